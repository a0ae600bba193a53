"""Where a search starts: the program's defaults, and stored winners of similar problems and devices."""

import math

from cksweep.plan import Task
from cksweep.store.models import Step
from cksweep.store.winners import Precedent
from cksweep.tuning.space import Space

MOST = 3
UNLIKE = 6.0  # what another dtype, device or choice counts for; twice the size in one input counts 1


def starts(space: Space, task: Task, latest: list[Precedent]) -> list[Step]:
    defaults = [Step(**candidate.model_dump(), origin="default") for candidate in space.starts()]
    warm: dict[str, Step] = {}
    usable = [p for p in latest if p.variant in space.values and p.device_type == task.device.type]
    for precedent in sorted(usable, key=lambda p: _distance(p, task)):
        candidate = space.nearest(precedent.variant, precedent.config)
        if len(warm) < MOST and candidate.name not in warm and space.valid(candidate):
            origin = f"{precedent.label} on {precedent.device}"
            warm[candidate.name] = Step(**candidate.model_dump(), origin=origin)
    return [*defaults[:1], *warm.values(), *defaults[1:]]


def _distance(precedent: Precedent, task: Task) -> float:
    distance = UNLIKE * (
        (precedent.dtype != task.problem.dtype) + (precedent.device_name != task.device.name)
    )
    for name, value in task.problem.inputs.items():
        other = precedent.inputs.get(name, value)
        if type(value) is int and type(other) is int:
            distance += abs(math.log2((abs(value) + 1) / (abs(other) + 1)))
        else:
            distance += UNLIKE * (value != other)
    return distance
