"""Gives generated kernels random schedules, so that small tensors meet what only large ones get."""

import random

from cksweep.models.codegen import writing
from cksweep.models.codegen.schedules import default_schedule, schedule_of, schedule_space


def at_random(monkeypatch, seed):
    rng = random.Random(seed)

    def walked(kernel, geometry, device):
        schedule = default_schedule(kernel, geometry, device)
        space = schedule_space(kernel, geometry, device)
        for _ in range(8):
            near = [schedule_of(each.config) for each in space.around(schedule.candidate, rng)]
            wider = [each for each in near if each.lanes * each.rows > schedule.lanes * schedule.rows]
            schedule = rng.choice([*near, *wider * 3, schedule])
        return schedule

    monkeypatch.setattr(writing, "default_schedule", walked)
