"""Integer expressions that index tensors.

They simplify themselves, so that reshapes and transposes which undo each other need no kernel.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Atom:
    """A variable, or the quotient or the remainder of an index by a number. It runs from 0 to `most`."""

    text: str
    most: int
    quotient_of: "tuple[Index, int] | None" = field(default=None, compare=False)
    divided: frozenset[str] = field(default=frozenset(), compare=False)  # the variables in its dividend
    remainder_of: "tuple[Index, int] | None" = field(default=None, compare=False)


@dataclass(frozen=True)
class Index:
    """A sum of whole multiples of atoms, and an offset."""

    terms: tuple[tuple[Atom, int], ...] = ()
    offset: int = 0

    @property
    def least(self) -> int:
        return self.offset + sum(min(0, factor * atom.most) for atom, factor in self.terms)

    @property
    def most(self) -> int:
        return self.offset + sum(max(0, factor * atom.most) for atom, factor in self.terms)

    @property
    def atom(self) -> Atom | None:
        """Returns the atom that it is, if it is no more than one."""
        return (
            self.terms[0][0] if len(self.terms) == 1 and (self.terms[0][1], self.offset) == (1, 0) else None
        )

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(atom.divided or {atom.text} for atom, _ in self.terms))

    def __str__(self) -> str:
        parts = [atom.text if factor == 1 else f"{factor} * {atom.text}" for atom, factor in self.terms]
        if self.offset or not parts:
            parts.append(str(self.offset))
        return " + ".join(parts)

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        return _joined(factors, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Index":
        return _joined({atom: own * factor for atom, own in self.terms}, self.offset * factor)

    def __divmod__(self, divisor: int) -> "tuple[Index, Index]":
        """Divides an index that is never negative."""
        multiples = tuple((atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0)
        whole = Index(multiples, self.offset // divisor)
        rest = self + whole * -divisor
        if rest.least < 0:  # C rounds such a quotient the other way
            whole, rest = Index(), self
        if rest.most < divisor:
            return whole, rest
        coarse, unit, fine = rest.in_units(divisor)
        if unit > 1:
            above, below = divmod(coarse, divisor // unit)
            return whole + above, below * unit + fine
        if (inner := rest.atom and rest.atom.remainder_of) and inner[1] % divisor == 0:
            above, below = divmod(inner[0], divisor)
            return whole + above % (inner[1] // divisor), below
        return whole + Index(((_quotient(rest, divisor), 1),)), Index(((_remainder(rest, divisor), 1),))

    def __floordiv__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[0]

    def __mod__(self, divisor: int) -> "Index":
        return divmod(self, divisor)[1]

    def in_units(self, size: int) -> "tuple[Index, int, Index]":
        """Writes it as coarse * unit + fine, with the largest unit that divides `size` and exceeds fine.

        Only the coarse part then matters to a division by `size`, or to a comparison with it.
        """
        unit, units = size, []
        for factor in sorted((abs(factor) for _, factor in self.terms), reverse=True):
            unit = math.gcd(unit, factor)
            units.append(unit)
        for unit in units:
            fine = Index(tuple(term for term in self.terms if term[1] % unit), self.offset % unit)
            if fine.least >= 0 and fine.most < unit:
                multiples = tuple((atom, factor // unit) for atom, factor in self.terms if factor % unit == 0)
                return Index(multiples, self.offset // unit), unit, fine
        return self, 1, Index()

    def outside(self, size: int) -> list[str]:
        """Returns the C conditions under which it lies outside an axis, but none that can never hold."""
        coarse, unit, _ = self.in_units(size)
        conditions = {f"{coarse} < 0": self.least < 0, f"{coarse} >= {size // unit}": self.most >= size}
        return [condition for condition, may_hold in conditions.items() if may_hold]


Place = tuple[Index, ...]  # an index for each axis


def _quotient(index: Index, divisor: int) -> Atom:
    if inner := index.atom and index.atom.quotient_of:
        index, divisor = inner[0], inner[1] * divisor
    return Atom(f"(({index}) / {divisor})", index.most // divisor, (index, divisor), index.variables)


def _remainder(index: Index, divisor: int) -> Atom:
    return Atom(f"(({index}) % {divisor})", divisor - 1, None, index.variables, (index, divisor))


def _joined(factors: Mapping[Atom, int], offset: int) -> Index:
    """Makes an index of these terms. d * (x / d) + x % d is x, and d * (x / d % e) + x % d is x % de."""
    for atom, factor in factors.items():
        if not (atom.remainder_of and factor):
            continue
        dividend, divisor = atom.remainder_of
        for upper in (each for each, own in factors.items() if own == factor * divisor):
            digits, wrap = upper.remainder_of or (Index(((upper, 1),)), 0)
            if digits.atom == _quotient(dividend, divisor):
                others = {each: own for each, own in factors.items() if each not in (atom, upper)}
                return _joined(others, offset) + (dividend % (divisor * wrap) if wrap else dividend) * factor
    terms = ((atom, factor) for atom, factor in factors.items() if factor)
    return Index(tuple(sorted(terms, key=lambda term: term[0].text)), offset)


def variable(name: str, size: int) -> Index:
    """Returns the index that a C variable holds, which is below `size`."""
    return Index(((Atom(name, size - 1), 1),)) if size > 1 else Index()


def flattened(place: Sequence[Index], shape: Sequence[int]) -> Index:
    """Returns a place's index in row-major order."""
    flat = Index()
    for index, size in zip(place, shape, strict=True):
        flat = flat * size + index
    return flat


def unflattened(flat: Index, shape: Sequence[int]) -> Place:
    """Returns the place that has this index in row-major order."""
    place: list[Index] = []
    for size in reversed(shape):
        flat, index = divmod(flat, max(size, 1))
        place.insert(0, index)
    return tuple(place)


def moved(place: Place, axis: int, index: Index) -> Place:
    """Returns the place with another index on one axis."""
    return (*place[:axis], index, *place[axis + 1 :])
