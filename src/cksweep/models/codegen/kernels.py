"""The one kernel generator. A tensor is a function that writes the OpenCL C for any one of its elements.

So a chain of operators is a chain of calls, and only the tensor at its end is ever stored.
"""

import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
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
RUN_WORK = 32768  # operations in one work-item's loop on a CPU
SHORTEST_RUN = 16
MOST_UNROLLED = 4  # turns of a loop. Only a run with no loop left inside it is vectorised
RUN_INDEX = "i"


@dataclass(eq=False)
class Buffer:
    """Device memory that holds one tensor in row-major order."""

    shape: Shape
    dtype: str
    load: Callable[[], Array] | None = None  # gives what a constant one holds
    is_state: bool = False  # it starts as zeros, and lasts from run to run

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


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


class Body:
    """A kernel's statements. Whatever has been computed in the enclosing blocks is not computed again."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.buffers: dict[Buffer, str] = {}  # those that it reads, with their parameters' names
        self.loads: dict[str, tuple[Buffer, Index]] = {}  # where each loaded variable came from
        self.nodes: dict[str, str] = {}  # the operator of each node that it computes, in order
        self.divided: set[str] = set()  # the variables of which its indices take a quotient or a remainder
        self._known: ChainMap[object, str] = ChainMap()

    def line(self, text: str) -> None:
        self.lines.append("    " * len(self._known.maps) + text)

    def variable(self, dtype: str, initial: str) -> str:
        """Declares a variable, and returns its name."""
        name = f"v{len(self.lines)}"
        self.line(f"{C_TYPES[dtype]} {name} = {initial};")
        return name

    def let(self, dtype: str, expression: str) -> str:
        """Returns a variable that holds the expression's value."""
        key = C_TYPES[dtype], expression
        if key not in self._known:
            name = self._known[key] = self.variable(dtype, expression)
            self._known[C_TYPES[dtype], name] = name
        return self._known[key]

    def text(self, index: Index) -> str:
        """Returns the C expression of an index that the kernel uses."""
        self.divided |= index.divided
        return str(index)

    def index(self, expression: str, size: int) -> Index:
        """Returns an index whose value is known to lie on an axis of this size."""
        return variable(self.let("int32", expression), size) if size > 1 else Index()

    def inside(self, index: Index, size: int) -> Index:
        """Returns the index for use where a condition has shown it to lie on an axis of this size."""
        return self.index(self.text(index), size) if index.outside(size) else index

    def clamped(self, index: Index, size: int) -> Index:
        """Returns the nearest index on an axis of this size."""
        if not index.outside(size):
            return index
        own = self.text(index)
        low = f"({own} < 0 ? 0 : {own})" if index.least < 0 else own
        return self.index(f"{own} >= {size} ? {size - 1} : {low}" if index.most >= size else low, size)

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
        expression = f"vload_half({index}, {name})" if buffer.dtype == "float16" else f"{name}[{index}]"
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
        name = f"v{len(self.lines)}"
        with self.block(f"for (int {name} = 0; {name} < {count}; {name}++)"):
            yield variable(name, count)


class Generated(NamedTuple):
    """A kernel that stores a tensor. Its parameters are the buffers that it reads, and then the result."""

    source: str  # from the parameters on, so that equal kernels have equal sources
    reads: list[Buffer]
    items: int
    nodes: dict[str, str]
    divides_its_run: bool  # an index takes a quotient or a remainder of the place in the run, which is slow


def buffer_holding(tensor: Formula) -> Buffer | None:
    """Returns the buffer that already holds exactly this tensor in row-major order, if one does."""
    body, flat = Body(), variable("id", tensor.size)
    buffer, at = body.loads.get(body.read(tensor, unflattened(flat, tensor.shape)), (None, None))
    is_whole = buffer and at == flat and math.prod(buffer.shape) == tensor.size
    return buffer if is_whole and FAULT not in body.buffers else None


def generate(tensor: Formula, dtype: str, *, in_runs: bool) -> Generated:
    """Writes the kernel that stores a tensor as `dtype`.

    A work-item takes one element, or with `in_runs` a run of them, which a CPU's compiler can vectorise.
    """
    for run in _runs(tensor) if in_runs else [1]:
        kernel = _kernel(tensor, dtype, run)
        if not kernel.divides_its_run:
            break
    return kernel


def _runs(tensor: Formula) -> list[int]:
    """Lists the lengths of run to try, longest first: whole trailing axes, or else part of the last."""
    longest = RUN_WORK // max(tensor.work, 8) or 1
    sizes = [size for size in tensor.shape if size > 1] or [1]
    whole = [math.prod(sizes[first:]) for first in range(len(sizes))]
    part = max(run for run in range(1, longest + 1) if sizes[-1] % run == 0)
    return [run for run in whole if run <= longest] or [
        part if part >= min(SHORTEST_RUN, longest) else sizes[-1]
    ]


def _kernel(tensor: Formula, dtype: str, run: int) -> Generated:
    body, items = Body(), tensor.size // run
    body.line("const int group = get_global_id(0);")
    body.line(f"if (group >= {items}) return;")
    flat = variable("group", items) * run + variable(RUN_INDEX, run)
    with body.block(f"for (int {RUN_INDEX} = 0; {RUN_INDEX} < {run}; {RUN_INDEX}++)"):
        value = body.read(tensor, unflattened(flat, tensor.shape))
        body.line(f"vstore_half({value}, {flat}, y);" if dtype == "float16" else f"y[{flat}] = {value};")
    parameters = [
        f"__global {'' if each is FAULT else 'const '}{_stored(each.dtype)} *restrict {name}"
        for each, name in body.buffers.items()
    ]
    parameters.append(f"__global {_stored(dtype)} *restrict y")
    source = "\n".join([f"({', '.join(parameters)}) {{", *body.lines, "}\n"])
    return Generated(source, [*body.buffers], items, body.nodes, RUN_INDEX in body.divided)


def _stored(dtype: str) -> str:
    return "half" if dtype == "float16" else C_TYPES[dtype]
