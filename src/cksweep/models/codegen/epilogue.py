"""Writes formulas as the functions that a layer's kernels call in place of their store.

programs/common/layers/epilogue.h is the other side of this.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from cksweep.api import Launch
from cksweep.models.codegen import formulas
from cksweep.models.codegen.indices import Index, Place, unflattened, variable
from cksweep.models.codegen.kernels import C_TYPES, FAULT, Body, Buffer, Formula, Shape

MARK = "// <epilogue>"  # where the functions go in a source
OPERAND = "epilogue "  # begins a step's names for the buffers that its epilogue reads
WIDTHS = (4, 8)  # of the aligned vectors that a kernel may have


class Chain(NamedTuple):
    """A formula that reads each element of a buffer once, for one element of its own."""

    formula: Formula
    reads: Buffer
    own_index: Callable[[Index], Index]  # of its element, given that of the buffer's


class Hook(NamedTuple):
    """The place for an epilogue in a layer's kernels, and what it is to compute there."""

    output: str  # the program's name for the tensor
    row: int  # that tensor's elements in a row, which no vector crosses
    own: Formula  # what the problem makes of its sums, in the order in which it stores that
    chains: tuple[Chain, ...] = ()  # each reads the result of the one before


class GeneratedEpilogue(NamedTuple):
    """The code for a hook."""

    source: str
    output: str
    operands: dict[str, Buffer]

    def spliced(self, source: str) -> str:
        """Returns a variant's source with this code in it."""
        return source.replace(MARK, self.source)

    def extended(self, launch: Launch) -> Launch:
        """Returns a launch with the operands after its output, if it has that."""
        names = [arg if isinstance(arg, str) else "" for arg in launch.args]
        if self.output not in names:
            return launch
        at = names.index(self.output) + 1
        return replace(launch, args=[*launch.args[:at], *self.operands, *launch.args[at:]])


def post_operations(shape: Shape, residual: Formula | None) -> Formula:
    """Returns what a problem makes of its biased and scaled sums. The macro is activation.h's."""
    sums = Formula(shape, "float32", lambda body, at: "sum")
    added = formulas.mapped("{0} + {1}", sums, residual) if residual else sums
    return formulas.mapped("ACTIVATED_FLOAT({0})", added)


class _EpilogueBody(Body):
    """A body that computes some buffers' elements instead of loading them."""

    def __init__(self) -> None:
        super().__init__()
        self.unstored: dict[Buffer, tuple[Formula, Place]] = {}

    def load(self, buffer: Buffer, at: Index) -> str:
        if buffer in self.unstored:
            return self.let(buffer.dtype, self.read(*self.unstored[buffer]))
        return super().load(buffer, at)


def generate_epilogue(hook: Hook, dtype: str) -> GeneratedEpilogue:
    """Writes the code that takes a layer's sums through its formulas, and stores the last as `dtype`."""
    body, formula = _EpilogueBody(), hook.own
    flat = variable("row", formula.size // hook.row) * hook.row + variable("column", hook.row)
    for chain in hook.chains:
        body.unstored[chain.reads] = formula, unflattened(flat, formula.shape)
        formula, flat = chain.formula, chain.own_index(flat)
    value, y = body.read(formula, unflattened(flat, formula.shape)), f"((__global {_stored(dtype)} *)y)"
    body.line(f"vstore_half({value}, {flat}, {y});" if dtype == "float16" else f"{y}[{flat}] = {value};")

    parameters = (
        f", __global {'' if each is FAULT else 'const '}{_stored(each.dtype)} *kind {name}"
        for each, name in body.buffers.items()
    )
    lines = [
        "#define EPILOGUE 1",
        f"#define EPILOGUE_ROW {hook.row}",
        f"#define EPILOGUE_PARAMETERS(kind) {''.join(parameters)}",
        f"#define EPILOGUE_NAMES {''.join(f', {name}' for name in body.buffers.values())}",
        *_function(1, body.lines),
    ]
    for width in WIDTHS:
        calls = [f"    epilogue1(sum.s{i}, y, row, column + {i} EPILOGUE_NAMES);" for i in range(width)]
        lines += _function(width, calls)
    operands = {f"{OPERAND}{at}": buffer for at, buffer in enumerate(body.buffers)}
    return GeneratedEpilogue("\n".join(lines), hook.output, operands)


def _function(width: int, lines: list[str]) -> list[str]:
    sums = f"float{width}" if width > 1 else "float"
    parameters = f"{sums} sum, __global void *y, int row, int column EPILOGUE_PARAMETERS()"
    return [f"INLINE void epilogue{width}({parameters}) {{", *lines, "}"]


def _stored(dtype: str) -> str:
    return "half" if dtype == "float16" else C_TYPES[dtype]
