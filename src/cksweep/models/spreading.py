"""Lets the team that folds a row go on to store what is made of it, so that a norm is one kernel."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from cksweep.models.codegen.indices import Index, flattened, unflattened, variable
from cksweep.models.codegen.kernels import Body, Buffer, Formula, Generated, Spread
from cksweep.models.codegen.schedules import CPU_LANES, SHORTEST_SHARED, geometry_of
from cksweep.models.codegen.strides import digits_of, divisor_up_to
from cksweep.models.operators.folds import ENOUGH_GROUPS
from cksweep.models.steps import GraphStep

SHORTEST_RUN = 32  # of neighbours that a team stores. Shorter ones fill only part of a cache line
SHORT_ROW = 8192  # columns, which one team stores in less time than a launch takes


def with_folds_spread(steps: Sequence[GraphStep], kept: Collection[Buffer]) -> list[GraphStep]:
    """Joins each kernel of folds with the next one, if that alone reads its result, which is not `kept`."""
    uses = Counter(buffer for step in steps for buffer in set(step.buffers.values()))
    found: list[GraphStep] = []
    for step in steps:
        is_private = found and uses[found[-1].result] == 2 and found[-1].result not in kept
        if is_private and (joined := _joined(found[-1], step)):
            found[-1] = joined
        else:
            found.append(step)
    return found


def _joined(first: GraphStep, second: GraphStep) -> GraphStep | None:
    folding, using, totals = first.kernel, second.kernel, first.result
    if not (folding and using and first.formula and second.formula and totals in using.reads):
        return None
    if using.folds or second.result in first.buffers.values() or totals.is_image or second.result.is_image:
        return None
    if totals.dtype == "float16":  # which storing rounds
        return None
    spread = _spread(using.tensor, totals) if folding.folds else None
    if not (spread and _pays(folding, spread)):
        return None
    reads = [each for each in dict.fromkeys([*folding.reads, *using.reads]) if each is not totals]
    places = [reads.index(each) if each in reads else None for each in using.reads]
    source = f"{folding.source}\n// then, with the parameters {places}\n{using.source}"
    kernel = folding._replace(source=source, reads=reads, dtype=using.dtype, spread=spread)
    # A sum in place leaves a step with another buffer than its formula names.
    given = dict(zip(folding.reads, first.buffers.values(), strict=False))
    given |= zip(using.reads, second.buffers.values(), strict=False)
    buffers = {str(at): buffer for at, buffer in enumerate([*(given[each] for each in reads), second.result])}
    return replace(second, buffers=buffers, kernel=kernel, formula=None)


def _spread(formula: Formula, totals: Buffer) -> Spread | None:
    """Takes a formula as a row for each of the totals, and proves that a row reads only its own."""
    digits = digits_of(formula, [formula.size], only=totals)
    sizes, strides = [digit.size for digit in digits], [max(digit.strides, default=0) for digit in digits]
    down = sorted((at for at, stride in enumerate(strides) if stride), key=lambda at: -strides[at])
    along = [at for at, stride in enumerate(strides) if not stride]
    rows = math.prod(totals.shape)
    if math.prod(sizes[at] for at in down) != rows or not along or strides[-1]:
        return None

    def flat(row: Index, column: Index) -> Index:
        place: dict[int, Index] = {}
        for index, own in ((row, down), (column, along)):
            place |= zip(own, unflattened(index, [sizes[at] for at in own]), strict=True)
        return flattened([place[at] for at in range(len(sizes))], sizes)

    body, row = Body(), variable("row", rows)
    body.read(formula, unflattened(flat(row, variable("column", formula.size // rows)), formula.shape))
    reads_own = {at for buffer, at in body.loads.values() if buffer is totals} == {row}
    return Spread(formula, totals, flat, sizes[-1]) if reads_own else None


def _pays(folding: Generated, spread: Spread) -> bool:
    """Says whether the teams are enough to store the rows, in whole vectors."""
    geometry, rows = geometry_of(folding), folding.tensor.size
    columns = spread.formula.size // rows
    if not (geometry.fold and geometry.has_lanes_in_fold and columns <= 2 * geometry.fold.length):
        return False
    run = divisor_up_to(spread.run, CPU_LANES) if folding.in_runs else spread.run
    is_small = columns <= SHORT_ROW and rows <= 2 * ENOUGH_GROUPS and run >= SHORTEST_SHARED
    return is_small or (run >= SHORTEST_RUN and (rows >= ENOUGH_GROUPS or columns <= SHORT_ROW))
