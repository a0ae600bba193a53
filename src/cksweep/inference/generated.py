"""Tunes the schedules of a model's costliest generated kernels."""

import math
import random
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from cksweep.api import Array, round_up
from cksweep.catalog.candidate import Candidate
from cksweep.devices.client import POISON, START_S, Call, Worker
from cksweep.devices.device import Device
from cksweep.devices.link import Refused, WorkerError
from cksweep.experiments.plan import ModelTask
from cksweep.experiments.shares import CPU, GPU
from cksweep.inference.checking.answers import LIMITS, error_of
from cksweep.models.codegen.kernels import Buffer
from cksweep.models.codegen.schedules import default_schedule, geometry_of, schedule_space
from cksweep.models.codegen.writing import Written, program_source, written_for
from cksweep.models.steps import GraphStep, Steps
from cksweep.tuning.running.workers import Workers
from cksweep.tuning.timing.race import Race
from cksweep.tuning.timing.timer import Timer

LEAST_BYTES = 8 << 20  # that a kernel moves. Any schedule of a smaller one takes about as long as its launch
LEAST_SHARE = 0.02  # of the model's time
MOST_KERNELS = 4
PATIENCE_S = 0.05  # for each stage of a kernel's race
PERIOD = 65521  # of the seeded data. It is prime, so that no row repeats another


def tune_generated(steps: Steps, task: ModelTask, workers: Workers) -> dict[str, Candidate]:
    """Returns the schedules that are right, and surely faster than the defaults, by their kernels' keys."""
    costliest = _costliest(steps, task) if task.budget.trials > 1 else []
    return tune_steps(costliest, workers, task.budget.trials, task.timeout_s)


def tune_steps(
    steps: Sequence[GraphStep], workers: Workers, trials: int, limit_s: float
) -> dict[str, Candidate]:
    """Races each kernel's default with the schedules around it. They all share one build."""
    fields = {step: _field(step, workers.device, trials) for step in steps}
    names = {
        kernel: f"trial_{number:04}"
        for number, kernel in enumerate(dict.fromkeys(k for field in fields.values() for k in field))
    }
    winners: dict[str, Candidate] = {}
    if not names:
        return winners
    try:
        worker, _ = workers.open("float32")
        worker.link.allow(limit_s + START_S)
        program = worker.build(program_source(names, workers.device), "")
        workers.quiet_builders()
        for step, field in fields.items():
            worker.link.allow(limit_s + START_S)
            if step.kernel and (
                winner := _winner(worker, program, step, {each: names[each] for each in field})
            ):
                winners[step.kernel.key] = field[winner]
        worker.release(program)
    except WorkerError as error:
        workers.rejection(error)  # the model's own run tells whether the defaults fail too
    return winners


def _costliest(steps: Steps, task: ModelTask) -> list[GraphStep]:
    """Returns a step for each kernel that is worth tuning, by a roofline's guess of its share."""
    flops_a_byte, launch = CPU if task.device.type == "cpu" else GPU
    total = task.problem.flops / flops_a_byte + sum(launch + _bytes_moved(step) for step in steps.steps)
    examples, costs = {}, Counter[str]()
    for step in steps.steps:
        if step.kernel and not step.takes_images and _bytes_moved(step) >= LEAST_BYTES:
            examples[step.kernel.source] = step
            costs[step.kernel.source] += _bytes_moved(step)
    return [
        examples[source] for source, cost in costs.most_common(MOST_KERNELS) if cost >= LEAST_SHARE * total
    ]


def _bytes_moved(step: GraphStep) -> int:
    """Counts of a table no more than a kernel can look up in it."""
    most = step.kernel.tensor.size * max(1, step.kernel.tensor.work) * 8 if step.kernel else math.inf
    return int(sum(min(buffer.nbytes, most) for buffer in step.buffers.values()))


def _field(step: GraphStep, device: Device, trials: int) -> dict[Written, Candidate]:
    """Writes a step's kernel in its default schedule, and then in others."""
    assert step.kernel
    kernel, geometry = step.kernel, geometry_of(step.kernel)
    default = default_schedule(kernel, geometry, device).candidate
    others = schedule_space(kernel, geometry, device).around(default, random.Random(0))
    field: dict[Written, Candidate] = {}
    for candidate in [default, *others][:trials]:
        field.setdefault(written_for(kernel, device, candidate), candidate)
    return field


def _winner(worker: Worker, program: int, step: GraphStep, names: Mapping[Written, str]) -> Written | None:
    """Returns the fastest kernel, unless it ties with the first, or gives another result."""
    handles = [_seeded(worker, buffer) for buffer in step.buffers.values()]
    calls = {
        kernel: Call(program, name, handles, [kernel.items], [kernel.group]) for kernel, name in names.items()
    }
    field, timer = [], Timer()
    for kernel, call in calls.items():
        with suppress(Refused):  # its group is over the kernel's own limit
            worker.launch([call])
            field.append(kernel)

    def turn(at: int) -> float:
        return statistics.median(timer.once(worker.launch([calls[field[at]]])) for _ in range(3))

    def result(kernel: Written) -> Array:
        worker.fill(handles[-1], round_up(step.result.nbytes, 4), POISON)
        worker.launch([calls[kernel]])
        return np.frombuffer(worker.read(handles[-1], step.result.nbytes), _as_floats(step.result))

    winner = None
    if len(field) > 1:
        race = Race(turn, PATIENCE_S).decide(len(field))
        if race.winner and 0 not in race.ties and _agree(result(field[race.winner]), result(field[0])):
            winner = field[race.winner]
    worker.release(*handles)
    return winner


def _as_floats(buffer: Buffer) -> str:
    """Returns a buffer's type, or that of the pairs which a fold packs into it."""
    return "float32" if buffer.dtype == "uint64" else buffer.dtype


def _seeded(worker: Worker, buffer: Buffer) -> int:
    """Allocates a buffer of positive floats, or of integers that are small enough to be indices."""
    handle, dtype = worker.allocate(round_up(buffer.nbytes, 4)), np.dtype(_as_floats(buffer))
    period = np.random.default_rng(0).uniform(0.5, 2, PERIOD).astype(dtype)
    worker.write(handle, np.resize(period, buffer.nbytes // dtype.itemsize).view(np.uint8).data)
    return handle


def _agree(found: Array, expected: Array) -> bool:
    """Only a fold rounds otherwise in another schedule."""
    return found.tobytes() == expected.tobytes() or error_of(found, expected) <= LIMITS["float32"]
