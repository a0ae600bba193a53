"""The one kernel generator. A tensor is a function that writes the OpenCL C for any one of its elements.

So a chain of operators is a chain of calls, and only the tensor at its end is ever stored.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.files import content_digest, digest
from cksweep.models.codegen.indices import Index, Place, unflattened, variable

Shape = tuple[int, ...]
# What a kernel computes each type in. Halves are only stored as such, which needs no extension.
C_TYPES = {
    "float32": "float",
    "float16": "float",
    "bool": "uchar",
    "int8": "char",
    "uint8": "uchar",
    "int16": "short",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
}
MOST_UNROLLED = 4  # turns of a loop
TEXEL = 4  # elements


@dataclass(eq=False)
class Buffer:
    """Device memory that holds one tensor in row-major order."""

    shape: Shape
    dtype: str
    load: Callable[[], Array] | None = None  # gives what a constant one holds
    is_state: bool = False  # it starts as zeros, and lasts from run to run
    is_image: bool = False  # its last two axes are then an image's columns and channels

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def region(self) -> Shape:
        """Returns the shape, which for an image is its rows, columns and channels."""
        return (math.prod(self.shape[:-2]), *self.shape[-2:]) if self.is_image else self.shape

    @property
    def image_width(self) -> int:
        """Returns the texels in a row of an image, and 0 for a buffer."""
        return self.shape[-2] if self.is_image else 0


# A kernel that meets an index outside its table sets this to 1. Whoever runs the model reads and clears it.
FAULT = Buffer((1,), "int32", lambda: np.zeros(1, np.int32))
FAULT_MESSAGE = "an index lies outside its table"


@dataclass(eq=False)
class Formula:
    """A tensor, as the way to compute any of its elements. `element` returns a C expression."""

    shape: Shape
    dtype: str
    element: Callable[["Body", Place], str]
    work: int = 0  # roughly the operations for one element; none if it only reads memory
    load: Callable[[], Array] | None = None  # gives the value of a constant one
    storage: tuple[Buffer, str] | None = None  # the buffer and the layout that it is stored in
    name: str = ""  # if it is one of the model's tensors
    node: tuple[str, str] | None = None  # the name and the operator of the node that computes it

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def literal(value: float, dtype: str) -> str:
    """Writes a number as a C constant of the type that `dtype` is computed in."""
    if np.dtype(dtype).kind != "f":
        return (
            f"({C_TYPES[dtype]}){int(value) % 2**64:#x}UL" if abs(int(value)) >= 2**31 else f"({int(value)})"
        )
    with np.errstate(over="ignore"):
        text = str(np.float32(value))
    return {"inf": "INFINITY", "-inf": "(-INFINITY)", "nan": "NAN"}.get(text, f"({text}f)")


def texel_at(at: Index, width: int) -> str:
    """Returns the coordinates of the texel that holds an element of an image."""
    row, column = divmod(at // TEXEL, width)
    return f"(int2)({column}, {row})"


class Fold(NamedTuple):
    """A loop that combines terms in any order, so that work-items may share it."""

    length: int
    dtype: str
    step: str  # a C expression of two partial results, {0} and {1}
    initial: str
    run: int = 1  # so many terms in a row are neighbours in memory


class Body:
    """A kernel's statements. Whatever has been computed in the enclosing blocks is not computed again.

    Declare variables only by `variable` and `let`, and leave no `loop` by `break`, since a body may compute
    several elements side by side. A `block` may hold any C.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.buffers: dict[Buffer, str] = {}  # those that it reads, with their parameters' names
        self.loads: dict[str, tuple[Buffer, Index]] = {}  # where each loaded variable came from
        self.nodes: dict[str, str] = {}  # the operator of each node that it computes, in order
        self.folds: list[Fold] = []  # those outside any block
        self._names = (f"v{number}" for number in itertools.count())
        self._known: ChainMap[object, str] = ChainMap()

    def line(self, text: str) -> None:
        self._write(text)

    def _write(self, text: str) -> None:
        self.lines.append("    " * len(self._known.maps) + text)

    def variable(self, dtype: str, initial: str) -> str:
        """Declares a variable, and returns its name."""
        name = next(self._names)
        self._write(f"{C_TYPES[dtype]} {name} = {initial};")
        return name

    def _unchanging(self, dtype: str, expression: str) -> str:
        """Declares a variable that nothing assigns to."""
        return self.variable(dtype, expression)

    def let(self, dtype: str, expression: str) -> str:
        """Returns a variable that holds the expression's value."""
        key = C_TYPES[dtype], expression
        if key not in self._known:
            name = self._known[key] = self._unchanging(dtype, expression)
            self._known[C_TYPES[dtype], name] = name
        return self._known[key]

    def text(self, index: Index) -> str:
        """Returns the C expression of an index that the kernel uses."""
        return str(index)

    def index(self, expression: str, size: int) -> Index:
        """Returns an index whose value is known to lie on an axis of this size."""
        return variable(self.let("int32", expression), size) if size > 1 else Index()

    def inside(self, index: Index, size: int) -> Index:
        """Returns the index for use where a condition has shown it to lie on an axis of this size."""
        if not index.outside(size):
            return index
        coarse, unit, fine = index.in_units(size)
        return self.index(self.text(coarse), size // unit) * unit + fine

    def clamped(self, index: Index, size: int) -> Index:
        """Returns the nearest index on an axis of this size."""
        if not index.outside(size):
            return index
        own = self.text(index)
        low = f"max({own}, 0)" if index.least < 0 else own
        return self.index(f"min({low}, {size - 1})" if index.most >= size else low, size)

    def read(self, tensor: Formula, place: Sequence[Index]) -> str:
        """Returns a variable that holds one of the tensor's elements."""
        key = tensor, *place
        if key not in self._known:
            self._known[key] = self.let(tensor.dtype, tensor.element(self, tuple(place)))
            if tensor.node:
                self.nodes.update([tensor.node])
        return self._known[key]

    def parameter(self, buffer: Buffer) -> str:
        """Returns the name of the kernel's parameter for a buffer."""
        return self.buffers.setdefault(buffer, f"x{len(self.buffers)}")

    def fault_if(self, condition: str) -> None:
        """Sets `FAULT` where the condition holds."""
        if (FAULT, condition) not in self._known:
            self._known[FAULT, condition] = ""
            self.line(f"if ({condition}) *{self.parameter(FAULT)} = 1;")

    def load(self, buffer: Buffer, at: Index) -> str:
        name, index = self.parameter(buffer), self.text(at)
        if buffer.is_image:
            expression = f"COMPONENT(read_imagef({name}, {texel_at(at, buffer.image_width)}), {at % TEXEL})"
        elif buffer.dtype == "float16":
            expression = f"vload_half({index}, {name})"
        else:
            expression = f"{name}[{index}]"
        loaded = self.let(buffer.dtype, expression)
        self.loads[loaded] = buffer, at
        return loaded

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.line("}")

    @contextmanager
    def unless(self, conditions: Sequence[str]) -> Iterator[None]:
        """Opens a block that runs if none of the conditions holds."""
        if conditions:
            with self.block(f"if (!({' || '.join(conditions)}))"):
                yield
        else:
            yield

    @contextmanager
    def loop(self, count: int) -> Iterator[Index]:
        if count <= MOST_UNROLLED:
            self.line("#pragma unroll")
        name = next(self._names)
        with self.block(f"for (int {name} = 0; {name} < {count}; {name}++)"):
            yield variable(name, count)

    def fold(self, fold: Fold, term: Callable[[Index], str]) -> str:
        """Returns a variable that holds the combination of `term` at every index below the fold's length."""
        if len(self._known.maps) == 1:
            self.folds.append(fold)
        total = self.variable(fold.dtype, fold.initial)
        with self.loop(fold.length) as index:
            self.line(f"{total} = {fold.step.format(total, term(index))};")
        return total


class Spread(NamedTuple):
    """A tensor that is stored in place of a kernel's own, of which each of its rows reads one element."""

    formula: Formula
    reads: Buffer  # which stands for the kernel's own tensor
    flat: Callable[[Index, Index], Index]  # of the element in a row and a column
    run: int  # so many columns in a row are neighbours in the result


class Generated(NamedTuple):
    """A kernel that stores a tensor. Its parameters are the buffers that it reads, and then the result.

    How its work is shared among work-items is left to a `KernelSchedule`, which depends on the device.
    """

    source: str  # the statements for one element, so that equal kernels have equal sources
    reads: list[Buffer]
    nodes: dict[str, str]
    tensor: Formula
    dtype: str  # of the result
    folds: list[Fold]
    in_runs: bool  # whether it is for a CPU, whose work-items take long runs of elements
    image_width: int = 0  # if the result is an image
    spread: Spread | None = None

    @property
    def key(self) -> str:
        """Returns what its winner is stored under."""
        return digest(self.source)


def buffer_holding(tensor: Formula) -> Buffer | None:
    """Returns the buffer that already holds exactly this tensor in row-major order, if one does."""
    body, flat = Body(), variable("id", tensor.size)
    buffer, at = body.loads.get(body.read(tensor, unflattened(flat, tensor.shape)), (None, None))
    is_whole = buffer and at == flat and math.prod(buffer.shape) == tensor.size
    return buffer if is_whole and FAULT not in body.buffers else None


def generate(tensor: Formula, dtype: str, *, in_runs: bool, image_width: int = 0) -> Generated:
    """Returns the kernel that stores a tensor as `dtype`, in a buffer or in an image of this width."""
    body = Body()
    value = body.read(tensor, unflattened(variable("id", tensor.size), tensor.shape))
    types = [buffer.dtype for buffer in body.buffers]
    heading = f"// {tensor.size} of {dtype} from {types}, {in_runs=}, {image_width=}, by {_own_digest()}"
    source = "\n".join([heading, *map(str, body.folds), *body.lines, value])
    return Generated(source, [*body.buffers], body.nodes, tensor, dtype, body.folds, in_runs, image_width)


@cache
def _own_digest() -> str:
    """Digests the generator, so that no model's result outlives the kernels that it was measured with."""
    return digest([content_digest(file) for file in sorted(Path(__file__).parent.glob("[a-z]*.*"))])
