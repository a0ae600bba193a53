"""The operators of a language model whose cache, position and next token stay on the device.

`used` is two numbers: the position after a run's last row, and the one after its last real token.
"""

from dataclasses import replace

from cksweep.api import Inputs
from cksweep.models.codegen.formulas import (
    concatenated,
    mapped,
    nearest_index,
    number,
    positions,
    sliced,
    view,
)
from cksweep.models.codegen.indices import Index
from cksweep.models.codegen.kernels import Buffer, Formula
from cksweep.models.graph.graph import PLAIN
from cksweep.models.operators.elementwise import LARGER
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import mean, reduced
from cksweep.models.steps import GraphStep, Unsupported
from cksweep.problems.problem import with_defaults


@operator("cksweep.State", "is_cache", kind="program")
def _state(op: Op) -> Formula:
    """Gives memory that lasts from run to run. A cache has the type in which the programs take it."""
    shape, own = op.output_shape(), op.output_dtype
    dtype = op.builder.dtype(own) if op.attributes["is_cache"] else own
    return op.builder.load(Buffer(shape, dtype, is_state=True), PLAIN, shape, own)


@operator("cksweep.Assign", kind="program", scores=1)
def _assign(op: Op) -> Formula:
    """Overwrites some state with the second operand."""
    state = op.builder.buffer(op.x, dtype=op.x.dtype)
    step = op.builder.store_step(op.tensor(1), state.dtype)
    buffers = {name: state if each is step.result else each for name, each in step.buffers.items()}
    op.builder.steps.append(replace(step, buffers=buffers, result=state))
    return op.builder.load(state, PLAIN, state.shape, state.dtype)


@operator("cksweep.Program", "entry takes gives", kind="program")
def _program(op: Op) -> list[Formula]:
    """Runs a tuned program, whose tensors `takes` and `gives` name. One in both is changed in place."""
    builder = op.builder
    entry = replace(op.attributes["entry"], name=builder.name, keeps_dtype=builder.target.halves)
    program = builder.catalog.program(entry.program)
    if builder.dtype(entry.dtype) in program.description.dtypes:
        entry.dtype = builder.dtype(entry.dtype)
    p = Inputs(**with_defaults(program.description, entry.inputs), dtype=entry.dtype)
    if reason := program.unsupported(p):
        raise Unsupported(reason)
    dtypes = {name: tensor.element(entry.dtype).name for name, tensor in program.tensors(p).items()}
    operands = zip(op.attributes["takes"], op.tensors, strict=True)
    buffers = {name: builder.buffer(x, dtype=dtypes[name]) for name, x in operands}
    results = dict(zip(op.attributes["gives"], op.node.results, strict=True))
    for name, result in results.items():
        buffers.setdefault(name, Buffer(result.known_sizes, dtypes[name]))
    builder.steps.append(GraphStep(builder.name, entry.program, buffers, buffers[next(iter(results))], entry))
    return [
        builder.load(buffers[name], PLAIN, each.known_sizes, each.element) for name, each in results.items()
    ]


def _element(x: Formula, at: int) -> Formula:
    return sliced(x, 0, range(at, at + 1))


@operator("cksweep.PromptPositions", "chunk context")
def _prompt_positions(op: Op) -> Formula:
    """Makes `used` of a chunk's first position and its number of tokens, which cannot leave the context."""
    chunk, context = op.number("chunk"), op.number("context")
    start = mapped(f"clamp({{0}}, 0, {context - 1})", op.x)
    end = mapped(f"min({{0}} + clamp({{1}}, 1, {chunk}), {context})", start, op.tensor(1))
    return concatenated([mapped(f"{{0}} + {chunk}", start), end], 0)


@operator("cksweep.DecodePositions", "context")
def _decode_positions(op: Op) -> Formula:
    """Makes `used` of the next token and its position."""
    end = mapped(f"clamp({{0}}, 0, {op.number('context') - 1}) + 1", _element(op.x, 1))
    return concatenated([end, end], 0)


@operator("cksweep.LastRow")
def _last_row(op: Op) -> Formula:
    """Takes the row of a chunk's last real token."""
    x, used = op.tensors
    rows, width = x.shape
    last = mapped(f"{{1}} - {{0}} + {rows - 1}", _element(used, 0), _element(used, 1))
    return view(
        x, (1, width), lambda body, at: (nearest_index(body, body.read(last, [Index()]), rows), at[1])
    )


@operator("cksweep.WideRmsNorm", "epsilon")
def _wide_rms_norm(op: Op) -> Formula:
    """Normalises in float32 whatever the model's type, since Gemma's residual stream outgrows float16."""
    x = op.builder.materialise(op.x)
    factor = mapped(
        "rsqrt({0} + {1})", mean(op, mapped("{0} * {0}", x), [1]), number(op.attributes["epsilon"])
    )
    return mapped("{0} * {1} * {2}", x, op.builder.materialise(factor), op.tensor(1))


@operator("cksweep.SoftCap", "cap")
def _soft_cap(op: Op) -> Formula:
    return mapped("{1} * tanh({0} / {1})", op.x, number(op.attributes["cap"]))


def _hashed(x: Formula) -> Formula:
    for factor in ("0x7FEB352Du", "0x846CA68Bu"):
        x = mapped(f"({{0}} ^ {{0}} >> 16) * {factor}", x)
    return mapped("{0} ^ {0} >> 16", x)


@operator("cksweep.NextToken")
def _next_token(op: Op) -> Formula:
    """Gives the token whose logit is largest, the first if several are, and the position that it will have.

    Gumbel's noise, times the temperature, makes that a draw from the softmax.
    """
    logits, used, temperature, seed = op.tensors
    position, ids = _element(used, 1), positions(logits.shape, 1)
    draw = _hashed(mapped("{0} + (uint){1} * 0x9E3779B9u", _hashed(seed), position))
    bits = _hashed(mapped("{0} + (uint){1} * 0x9E3779B9u", draw, ids))
    uniform = mapped("(({0} >> 9) + 0.5f) * 0x1p-23f", bits, dtype="float32")
    # Mesa's log has tables in private memory. Only the inner logarithm has to be exact.
    score = mapped("{1} > 0 ? {0} - {1} * native_log(-log1p(-{2})) : {0}", logits, temperature, uniform)
    # An integer that is ordered as the score is lies above the token, so that one fold finds both.
    ordered = mapped("as_int({0}) < 0 ? as_int({0}) ^ INT_MAX : as_int({0})", score, dtype="int32")
    best = reduced(
        op.builder, mapped("{0} * 0x100000000L + (INT_MAX - {1})", ordered, ids, dtype="int64"), [1], LARGER
    )
    best = op.builder.materialise(best)  # only a fold that a kernel stores is shared among work-items
    token = view(
        mapped("INT_MAX - (int)({0} & INT_MAX)", best, dtype="int32"), (1,), lambda _, at: (at[0], at[0])
    )
    return concatenated([token, position], 0)
