"""Writes formulas as the functions that a layer's kernels call in place of their store.

programs/common/layers/epilogue.h is the other side of this.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cksweep.api import Launch
from cksweep.models.codegen import formulas
from cksweep.models.codegen.indices import Index, Place, unflattened, variable
from cksweep.models.codegen.kernels import TEXEL, Buffer, Formula, Shape
from cksweep.models.codegen.lanes import LANE, LaneBody, Team, array_of
from cksweep.models.codegen.writing import ACCESSES, CPU_MATH, IMAGE_RESULT, operand_parameter, stored_type

MARK = "// <epilogue>"  # where the functions go in a source
OPERAND = "epilogue "  # begins a step's names for the buffers that its epilogue reads
WIDTHS = (1, 4, 8)  # of the aligned vectors that a kernel may have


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
    sums = Formula(shape, "float32", lambda body, at: f"sums[{LANE}]")
    added = formulas.mapped("{0} + {1}", sums, residual) if residual else sums
    return formulas.mapped("ACTIVATED_FLOAT({0})", added)


class _EpilogueBody(LaneBody):
    """The statements that take `width` aligned sums through a hook's formulas, and store the last."""

    def __init__(self, hook: Hook, result: Buffer, width: int, reads: Sequence[Buffer]) -> None:
        super().__init__(reads, Team(), vectors=True)
        self._unstored: dict[Buffer, tuple[Formula, Place]] = {}
        formula = hook.own
        with self.lanes(width) as lane:
            vector = variable("vector", hook.row // width)
            flat = variable("line", formula.size // hook.row) * hook.row + vector * width + lane
            for chain in hook.chains:
                self._unstored[chain.reads] = formula, unflattened(flat, formula.shape)
                formula, flat = chain.formula, chain.own_index(flat)
            value = self.read(formula, unflattened(flat, formula.shape))
            if result.is_image:
                self.store_texel("y", result.dtype, result.image_width, flat, value)
            else:
                self.store(f"((__global {stored_type(result.dtype)} *)y)", result.dtype, flat, value)

    def load(self, buffer: Buffer, at: Index) -> str:
        """Computes what an earlier formula would have stored, instead of loading it."""
        if buffer in self._unstored:
            return self.let(buffer.dtype, self.read(*self._unstored[buffer]))
        return super().load(buffer, at)


def generate_epilogue(hook: Hook, result: Buffer) -> GeneratedEpilogue:
    """Writes the code for a hook. An image takes only whole texels."""
    narrowest, *wider = (TEXEL,) if result.is_image else WIDTHS
    single = _EpilogueBody(hook, result, narrowest, ())
    parameters = (f", {operand_parameter(each, name, 'kind')}" for each, name in single.buffers.items())
    target = IMAGE_RESULT if result.is_image else "__global void *y"
    lines = [
        "#define EPILOGUE 1",
        f"#define EPILOGUE_ROW {hook.row}",
        f"#define EPILOGUE_PARAMETERS(kind) {''.join(parameters)}",
        f"#define EPILOGUE_NAMES {''.join(f', {name}' for name in single.buffers.values())}",
        # These come again, to the same effect.
        *(f"#undef {name}" for name in ("PRAGMA", "UNROLL", "UNROLL_BY")),
        ACCESSES,
        f"#if ON_CPU\n{CPU_MATH}#endif",
        *_function(narrowest, target, [f"    const int {LANE} = 0;", *single.lines]),
        "INLINE void prefetch_epilogue(int line, int vector EPILOGUE_PARAMETERS()) {",
        *(
            f"    PREFETCH_OPERAND({single.parameter(buffer)} + ({at}));"
            for buffer, at in single.loads.values()
            if at.variables == {"line", "vector"} and math.prod(buffer.shape) >= hook.own.size
            if not buffer.is_image
        ),
        "}",
    ]
    for width in wider:
        is_called = hook.row % width == 0
        body = _EpilogueBody(hook, result, width, [*single.buffers]).lines if is_called else []
        lines += _function(width, target, body)
    operands = {f"{OPERAND}{at}": buffer for at, buffer in enumerate(single.buffers)}
    return GeneratedEpilogue("\n".join(lines), hook.output, operands)


def _function(width: int, target: str, statements: list[str]) -> list[str]:
    vector = f"float{width}" if width > 1 else "float"
    lanes = [f"sum.s{lane}" for lane in range(width)] if width > 1 else ["sum"]
    parameters = f"{vector} sum, {target}, int line, int vector EPILOGUE_PARAMETERS()"
    return [
        f"EPILOGUE_FUNCTION void epilogue{width}({parameters}) {{",
        "    " + array_of("float", "sums", lanes),
        *statements,
        "}",
    ]
