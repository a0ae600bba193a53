"""Plans a fold of any axes: in the order that the tensor has in memory, and in parts if it has few rows."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.api import ceil_div
from cksweep.models.codegen.formulas import number, padded, reshaped, transposed
from cksweep.models.codegen.kernels import Fold, Formula, literal
from cksweep.models.codegen.strides import Digit, digits_of, divisor_up_to
from cksweep.models.operators.elementwise import LARGER, SMALLER

SUM = "{0} + {1}"
# A fold of neighbours that is longer is done in parts, which more groups share and which round less.
LONGEST_FOLD, PART = 32768, 8192
COLUMNS = 16  # a group takes so many folds side by side if their terms lie apart, so those are shorter
ENOUGH_GROUPS = 64  # of a GPU, with which a fold is done at once though it is up to so many times as long
LONGER_WITH_ENOUGH = 8
SHORTEST_RUN = 64  # of neighbours. Shorter runs waste memory's bandwidth, and are folded in a later stage
CACHED = 3 << 20  # elements, up to which that costs a GPU less than the further launch


def neutral(step: str, dtype: str) -> float:
    """Returns the value that a fold starts from."""
    if step not in (LARGER, SMALLER):
        return int(step != SUM)
    if dtype == "bool":
        return step == SMALLER
    least, most = (
        (-math.inf, math.inf) if dtype.startswith("float") else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return least if step == LARGER else most


class FoldPlan(NamedTuple):
    """A tensor's elements as [results, terms, later]. The first kernel folds the terms, in so many parts."""

    results: int
    terms: int
    later: int
    run: int  # so many terms in a row are neighbours in memory
    parts: int
    arrange: Callable[[Formula], Formula]  # puts the tensor's elements in that order
    restore: Callable[[Formula], Formula]  # gives the results the tensor's axes again

    @property
    def is_last_stage(self) -> bool:
        return self.parts == self.later == 1

    @property
    def part(self) -> int:
        return ceil_div(self.terms, self.parts)

    def in_parts(self, x: Formula, fill: float = 0) -> Formula:
        """Returns x as [parts, results, later, part]. The parts of a run of neighbours count as `later`."""
        rows = reshaped(self.arrange(x), (self.results, self.terms, self.later))
        whole = (self.results, self.parts * self.part, self.later)
        filled = padded(rows, [0] * 3, whole, number(fill, x.dtype))
        order = (3, 0, 1, 2) if self.run > 1 else (1, 0, 3, 2)
        return transposed(reshaped(filled, (self.results, self.parts, self.part, self.later)), order)

    def fold(self, step: str, dtype: str) -> Fold:
        run = self.part if self.run == self.terms else math.gcd(self.run, self.part)
        return Fold(self.part, dtype, step, literal(neutral(step, dtype), dtype), run)


def _stride(digit: Digit) -> float:
    return next((stride for stride in digit.strides if stride), math.inf)


def plan_fold(x: Formula, axes: Sequence[int], *, is_cpu: bool) -> FoldPlan:
    """Plans the first kernel of a fold along these axes."""
    digits = digits_of(x, x.shape)
    order = sorted(range(len(digits)), key=lambda at: -_stride(digits[at]))
    kept = [at for at in order if digits[at].axis not in axes]
    folded = [at for at in order if at not in kept]
    results, terms = (math.prod(digits[at].size for at in each) for each in (kept, folded))
    run, later = 1, 1
    for at in reversed(order):
        if at in kept:
            break
        run *= digits[at].size
    is_cached = not is_cpu and x.size <= CACHED and 2 * results >= ENOUGH_GROUPS and run > 1
    if run < SHORTEST_RUN and terms // run > PART // SHORTEST_RUN and not is_cached:
        run, terms, later = 1, terms // run, run

    side_by_side = 1 if run > 1 else min(COLUMNS, results * later)
    has_enough = is_cached or (not is_cpu and results >= ENOUGH_GROUPS * side_by_side)
    longest = LONGEST_FOLD // side_by_side * (LONGER_WITH_ENOUGH if has_enough else 1)
    part = PART // side_by_side
    is_split = terms > (part if later > 1 else longest)  # a later stage joins parts at no further cost
    parts = _parts(terms, part) if is_split else 1

    def restore(result: Formula) -> Formula:
        in_order = transposed(reshaped(result, [digits[at].size for at in kept]), np.argsort(kept).tolist())
        return reshaped(in_order, [1 if axis in axes else size for axis, size in enumerate(x.shape)])

    def arrange(tensor: Formula) -> Formula:
        return transposed(reshaped(tensor, [digit.size for digit in digits]), [*kept, *folded])

    return FoldPlan(results, terms, later, run, parts, arrange, restore)


def _parts(terms: int, part: int) -> int:
    """Returns how many parts of about this length to make: equal ones of whole vectors, if there are such."""
    unit = math.gcd(terms, 8)
    equal = unit * divisor_up_to(terms // unit, 2 * part // unit - 1)
    return terms // equal if 4 * equal >= part else ceil_div(terms, part)
