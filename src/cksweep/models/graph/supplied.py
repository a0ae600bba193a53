"""The programs that users bring to a model, which implement an operator or solve a layer's problem."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from cksweep.api import Arrays, Inputs, Tensor
from cksweep.catalog.description import Value
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located, unknown
from cksweep.formats.entries import Shape, as_written, shape_text
from cksweep.models.graph.protos import RUNTIME_DOMAINS
from cksweep.problems.problem import with_defaults


def solvers_of(catalog: Catalog, name: str) -> list[Program]:
    """Lists the programs that solve another's problem with kernels. A command cannot be part of a model."""
    return [
        catalog.program(own)
        for own, description in catalog.own.items()
        if description.solves == name and not any(each.command for each in description.variants.values())
    ]


def implementer_of(catalog: Catalog, operator: str) -> Program | None:
    """Returns the program that implements an operator, which is named as a node's `operator` is."""
    spellings = {operator, *(f"{domain}.{operator}" for domain in ("ai.onnx", *RUNTIME_DOMAINS))}
    names = [name for name, description in catalog.own.items() if description.implements in spellings]
    if len(names) > 1:
        raise BadInput(f"the programs {' and '.join(names)} each implement {operator:.80}; keep one")
    return catalog.program(names[0]) if names else None


class Operand(NamedTuple):
    shape: Shape
    dtype: str


class SuppliedCall(NamedTuple):
    """A program's problem for one node. The tensors are in the order of the node's inputs and outputs."""

    program: Program
    p: Inputs
    reads: dict[str, Tensor]
    writes: dict[str, Tensor]
    results: list[Operand]


class StandIn(NamedTuple):
    """A node that the reference's library lacks, and the call whose own reference takes its place."""

    reads: Sequence[str]
    results: Mapping[str, Operand]
    call: SuppliedCall

    def computed(self, tensors: Arrays) -> Arrays:
        """Returns the node's results, given tensors among which are its operands."""
        program, data = self.call.program, {}
        for (own, tensor), name in zip(self.call.reads.items(), self.reads, strict=True):
            array = tensors[name].reshape(tensor.shape)
            stays_whole = program.description.integer_data and array.dtype.kind != "f"
            data[own] = array if stays_whole else array.astype(np.float64)
        pairs = zip(self.results.items(), program.reference(self.call.p, data).values(), strict=False)
        return {name: array.reshape(shape).astype(dtype) for (name, (shape, dtype)), array in pairs}


def call_of(program: Program, attributes: Mapping[str, Any], operands: Sequence[Operand]) -> SuppliedCall:
    """Works out the problem from a node's attributes and its operands' shapes, or raises BadInput."""
    description = program.description
    with located(f"the program {program.name}"):
        if description.check.baseline or description.check.function:
            raise BadInput("it needs a function reference(), by which the model is checked")
        given = {name: _input(program, name, value) for name, value in attributes.items()}
        dtypes = [each.dtype for each in operands if each.dtype in description.dtypes]
        dtype = (dtypes or description.dtypes)[0]
        p = Inputs(**with_defaults(description, given), dtype=dtype)
        names = [name for name, tensor in program.tensors(p).items() if tensor.role != "out"]
        if len(names) != len(operands):
            raise BadInput(f"it reads {len(names)} tensors, and the node has {len(operands)} inputs")
        if not hasattr(program.module, "sizes"):
            raise BadInput(
                "it needs a function sizes(), which gives its inputs from the shapes of the node's"
            )
        sizes = program.sizes(p, {name: each.shape for name, each in zip(names, operands, strict=True)})
        p = Inputs(**with_defaults(description, sizes | given), dtype=dtype)
        tensors = program.tensors(p)
        if any(tensor.role == "inout" or tensor.image for tensor in tensors.values()):
            raise BadInput("a node's tensors are buffers, and are either in or out")
        reads = {name: tensors[name] for name in names}
        for (name, tensor), (shape, own) in zip(reads.items(), operands, strict=True):
            if (tensor.size, tensor.element(dtype).name) != (math.prod(shape), own):
                wanted = f"{shape_text(tensor.shape)} of {tensor.element(dtype).name}"
                raise BadInput(f"its {name} is {wanted}, and the node gives {shape_text(shape)} of {own}")
    # A program may flatten what it takes. An output of an input's shape then has that input's axes too.
    unflattened = {
        tuple(tensor.shape): each.shape
        for tensor, each in reversed([*zip(reads.values(), operands, strict=True)])
    }
    writes = {name: tensor for name, tensor in tensors.items() if tensor.role == "out"}
    results = [
        Operand(unflattened.get(tuple(each.shape), tuple(each.shape)), each.element(dtype).name)
        for each in writes.values()
    ]
    return SuppliedCall(program, p, reads, writes, results)


def _input(program: Program, name: str, value: Any) -> Value:
    inputs = program.description.inputs
    if name not in inputs:
        raise unknown("input for the node's attribute", name, inputs)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    with located(name):
        if isinstance(value, bytes):
            return inputs[name].parse(value.decode(errors="replace"))
        if not isinstance(value, int | float):
            raise BadInput("only a number or a word can set an input")
        return inputs[name].parse(as_written(value) if isinstance(value, float) else value)
