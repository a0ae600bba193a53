"""Where a search starts: the program's defaults, and stored winners of similar problems and devices."""

import math
from pathlib import Path

from cksweep.experiments.plan import Task
from cksweep.experiments.task_space import TaskSpace
from cksweep.store.schema import Step
from cksweep.store.winners import PastWinner, past_winners

LEADING = 2  # defaults, ahead of any past winner
MOST = 3  # past winners
UNLIKE = 6.0  # what another dtype, device or choice counts for; twice the size in one input counts 1
NEAR = 14.0  # a problem within this distance says something about this one
OUTCLASSED = 2.0  # times the winner's time


def starts(space: TaskSpace, task: Task, results: Path) -> list[Step]:
    """Returns a search's first steps, the likeliest winners first.

    A past winner that a search found nearby goes ahead of most defaults. One that was only a default itself
    goes behind them, since the defaults are made for this very shape. A variant that was outclassed on the
    nearest problem that tried it goes last, or for a model's layer is left out.
    """
    defaults = [Step(**candidate.model_dump(), origin="default") for candidate in space.starts()]
    latest = past_winners(results, task.problem.program) if task.restriction.warm_start else []
    usable = [p for p in latest if p.variant in space.values and p.device_type == task.device.type]
    by_distance = sorted(((_distance(p, task), p) for p in usable), key=lambda pair: pair[0])
    near = [past_winner for distance, past_winner in by_distance if distance <= NEAR]

    outclassed = _outclassed(near, {step.variant for step in defaults}, task)
    promising = [step for step in defaults if step.variant not in outclassed]
    if task.is_layer:  # one unlucky trial nearby must not cost it the start that its program favours
        promising = _diagonally([step for step in defaults if step in promising or step is defaults[0]])
    steps: dict[str, Step] = {}
    found: list[Step] = []
    carried: list[Step] = []
    for distance, past_winner in by_distance:
        if len(steps) == MOST:
            break
        candidate = space.nearest(past_winner.variant, past_winner.config)
        if candidate.name not in steps and candidate.variant not in outclassed and space.valid(candidate):
            origin = f"{past_winner.label} on {past_winner.device}"
            step = steps[candidate.name] = Step(**candidate.model_dump(), origin=origin)
            (found if distance <= NEAR and not past_winner.was_default else carried).append(step)

    distinct: dict[str, Step] = {}
    last = [] if task.is_layer else defaults
    for step in (*promising[:LEADING], *found, *promising[LEADING:], *carried, *last):
        distinct.setdefault(step.name, step)
    return [*distinct.values()]


def _diagonally(defaults: list[Step]) -> list[Step]:
    """Lets each variant begin one turn later than the one before it, since a program lists its best first."""
    turns = {variant: at for at, variant in enumerate(dict.fromkeys(step.variant for step in defaults))}
    placed = []
    for step in defaults:
        placed.append((turns[step.variant], step))
        turns[step.variant] += 1
    order = [*turns]
    return [step for _, step in sorted(placed, key=lambda pair: (pair[0], order.index(pair[1].variant)))]


def _outclassed(near: list[PastWinner], offered: set[str], task: Task) -> set[str]:
    """Names the variants that were far behind one that is on offer here, on this device and in this type."""
    behind: dict[str, float] = {}
    for past_winner in near:
        is_alike = (past_winner.device, past_winner.dtype) == (task.device.id, task.problem.dtype)
        if is_alike and past_winner.variant in offered:
            behind = past_winner.behind | behind
    outclassed = {variant for variant, ratio in behind.items() if ratio > OUTCLASSED}
    return set() if offered <= outclassed else outclassed


def steps_after_edit(steps: list[Step], edited: set[str], space: TaskSpace, first: list[Step]) -> list[Step]:
    """Returns a search's steps as they are to be once these variants have been edited or added.

    The steps that are still in the space stay, so the other variants need no new trial. An edited variant's
    defaults get the places that they have among the defaults of `first`, the starts of a new search.
    """
    kept = [step for step in steps if space.holds(step)]
    defaults = [start for start in first if start.origin == "default"]
    for at, start in enumerate(defaults if steps else ()):
        is_missing = start.name not in [step.name for step in kept]
        if start.variant in edited and is_missing:
            kept.insert(at, start)
    return kept


def _distance(past_winner: PastWinner, task: Task) -> float:
    """Measures how unlike the task a past winner's problem and device are."""
    distance = 0.0
    if past_winner.dtype != task.problem.dtype:
        distance += UNLIKE
    if past_winner.device_name != task.device.name:
        distance += UNLIKE
    for name, value in task.problem.inputs.items():
        other = past_winner.inputs.get(name, value)
        if type(value) is int and type(other) is int:
            distance += abs(math.log2((abs(value) + 1) / (abs(other) + 1)))
        elif value != other:
            distance += UNLIKE
    return distance
