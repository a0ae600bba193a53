"""Finds the order in which a formula's elements lie in memory, through any reshapes and transposes."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cksweep.api import ceil_div
from cksweep.models.codegen.indices import Index, flattened, unflattened, variable
from cksweep.models.codegen.kernels import Body, Buffer, Formula

MOST_DIGITS = 12
MOST_INTERLEAVED = 4  # streams that a CPU's compiler takes apart or together with shuffles
SHORTEST_VECTOR = 8  # neighbours that a CPU's vector is worth
FEW_TO_GATHER = 4096  # elements, which cost less to gather than a launch does


class Digit(NamedTuple):
    """A factor of an axis, along which every load takes even steps."""

    axis: int
    size: int
    strides: tuple[int, ...] = ()  # in each of the largest buffers that are read; 0 where unknown
    edges: tuple[int, ...] = ()  # the places along it at which a padding or a part begins or ends


class _Probe(Body):
    """Notes the indices that a formula uses. It hides none in a variable, since its text is never built."""

    def __init__(self) -> None:
        super().__init__()
        self.indices: list[Index] = []
        self.bounds: list[tuple[Index, int]] = []  # indices that may leave their axes, with those axes' sizes

    def text(self, index: Index) -> str:
        self.indices.append(index)
        return super().text(index)

    def clamped(self, index: Index, size: int) -> Index:
        if index.outside(size):
            self.indices.append(index.in_units(size)[0])
            self.bounds.append((index, size))
        return index

    inside = clamped


def digits_of(x: Formula, shape: Sequence[int], only: Buffer | None = None) -> list[Digit]:
    """Splits the axes of x, seen in this shape, wherever an index would divide one. They keep their order.

    The strides are those in the largest buffers, or `only` in this one.
    """
    digits = [Digit(axis, size) for axis, size in enumerate(shape) if size > 1]
    while True:
        probe, sizes = _Probe(), {f"digit{at}": digit.size for at, digit in enumerate(digits)}
        flat = flattened([variable(*each) for each in sizes.items()], [*sizes.values()])
        probe.read(x, unflattened(flat, x.shape))
        cuts = (
            (name, cut)
            for name, cut in _divisions(probe.indices)
            if 1 < cut < sizes.get(name, 0) and sizes[name] % cut == 0
        )
        name, cut = next(cuts, ("", 1))
        if not name or len(digits) >= MOST_DIGITS:
            break
        at = [*sizes].index(name)
        digits[at : at + 1] = [digits[at]._replace(size=sizes[name] // cut), digits[at]._replace(size=cut)]
    loads = _main_loads(load for load in probe.loads.values() if only in (None, load[0]))
    factors = [{atom.text: factor for atom, factor in at.terms} for at in loads]
    return [
        digit._replace(
            strides=tuple(abs(each.get(name, 0)) for each in factors), edges=_edges(probe, name, sizes)
        )
        for name, digit in zip(sizes, digits, strict=True)
    ]


def needs_gathers(x: Formula) -> bool:
    """Says whether a CPU's vectors of neighbours in a large x would be loaded one element at a time."""
    if x.size <= FEW_TO_GATHER:
        return False
    last = digits_of(x, [x.size])[-1]
    return last.size < SHORTEST_VECTOR or max(last.strides, default=0) > 1


def _edges(probe: _Probe, name: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    """Returns the values of a digit at which an index that no other long one moves crosses its axis's end."""
    found, long = set(), [each for each, size in sizes.items() if size > MOST_INTERLEAVED]
    for index, size in probe.bounds:
        factor = next((factor for atom, factor in index.terms if atom.text == name), 0)
        rest = index + variable(name, sizes[name]) * -factor
        if factor > 0 and rest.variables.isdisjoint(long):
            found |= {ceil_div(-rest.least, factor), ceil_div(size - rest.most, factor)}
    return tuple(sorted(edge for edge in found if 0 < edge < sizes[name]))


def _divisions(indices: Iterable[Index]) -> Iterator[tuple[str, int]]:
    """Yields each variable that the indices divide, with the number that it is divided by."""
    for index in indices:
        for atom, _ in index.terms:
            if division := atom.quotient_of or atom.remainder_of:
                dividend, divisor = division
                yield from _divisions([dividend])
                for inner, factor in dividend.terms:
                    yield inner.text, divisor // math.gcd(divisor, factor)


def _main_loads(loads: Iterable[tuple[Buffer, Index]]) -> list[Index]:
    """Returns the indices into the buffers that are not much smaller than the largest, which comes first."""
    sized = sorted(((math.prod(buffer.shape), at) for buffer, at in loads), key=lambda load: -load[0])
    return [at for size, at in sized if 4 * size >= sized[0][0]]


def divisor_up_to(number: int, most: int) -> int:
    """Returns the largest divisor of a number that is no more than `most`."""
    return next(each for each in range(max(1, min(number, most)), 0, -1) if number % each == 0)
