"""An operator that a user's program implements."""

from collections.abc import Sequence
from functools import partial

from cksweep.api import Inputs
from cksweep.catalog.program import Program
from cksweep.formats.entries import Entry
from cksweep.models.codegen.kernels import Buffer, Formula
from cksweep.models.graph.graph import PLAIN
from cksweep.models.graph.supplied import Operand, call_of
from cksweep.models.operators.node import Op, Operator
from cksweep.models.steps import GraphStep, Unsupported


def supplied_by(program: Program) -> Operator:
    return Operator(partial(_run, program), frozenset(), "program", {}, None)


def _run(program: Program, op: Op) -> Sequence[Formula]:
    """Runs in float16 in a model that is converted, if the program has that type."""
    builder, operands = op.builder, [op.formula(each) for each in op.node.reads]
    call = call_of(program, op.node.settings, [Operand(x.shape, x.dtype) for x in operands])
    inputs = {name: value for name, value in vars(call.p).items() if name != "dtype"}
    converted = builder.dtype(call.p.dtype)
    p = Inputs(**inputs, dtype=converted if converted in program.description.dtypes else call.p.dtype)
    if reason := program.unsupported(p):
        raise Unsupported(f"the program {program.name}: {reason}")
    if len(call.writes) != len(op.node.results):
        raise Unsupported(f"the program {program.name} writes {len(call.writes)} tensors")

    buffers = {
        name: builder.buffer(x, dtype=tensor.element(p.dtype).name)
        for (name, tensor), x in zip(call.reads.items(), operands, strict=True)
    }
    results, needed = [], []
    for (name, tensor), result in zip(call.writes.items(), op.node.results, strict=True):
        if result.count != tensor.size:
            raise Unsupported(f"the program {program.name} gives {name} another size than the model does")
        buffers[name] = Buffer(result.known_sizes, tensor.element(p.dtype).name)
        results.append(builder.load(buffers[name], PLAIN, result.known_sizes, result.element))
        needed += [buffers[name]] * result.is_needed
    entry = Entry(program.name, inputs, program.flops(p), p.dtype, builder.name, keeps_dtype=True)
    builder.steps.append(GraphStep(builder.name, program.name, buffers, needed[0], entry))
    return results
