"""A whole model on a worker, by its steps and its own names for its inputs and outputs."""

import statistics
import time
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.devices.client import POISON, START_S
from cksweep.executable.executable import MAIN, Batch
from cksweep.executable.on_worker import BoundExecutable
from cksweep.inference.assembly import Assembly
from cksweep.inference.resident.joining import with_resident_kernels
from cksweep.models.codegen.kernels import FAULT, Buffer, Shape
from cksweep.models.steps import Steps
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.workers import Workers
from cksweep.tuning.timing.timer import MOBILE_QUEUED, MOBILE_REQUEST_S, Timer, span


class LoadedModel:
    """Builds the programs, and binds the executable. One run may take `limit_s`."""

    def __init__(self, steps: Steps, assembly: Assembly, workers: Workers, limit_s: float) -> None:
        self._steps, self._places = steps, assembly.places
        self._step_of = [launch.step for launch in assembly.launches]
        self._is_mobile = workers.device.is_mobile_gpu
        self._run_as: dict[str, str] = {}  # the entry points that have a twin with resident kernels
        worker, _ = workers.open("float32")
        began = time.monotonic()
        if assembly.short_steps:
            assembly = self._with_twins(assembly, joined_on(workers, assembly, limit_s))
        programs = _built(workers, assembly.programs, limit_s)
        self.build_s = time.monotonic() - began
        self._bound = BoundExecutable(worker, assembly, programs, assembly.weights, limit_s)
        self.load_s = time.monotonic() - began - self.build_s

    def _with_twins(self, separate: Assembly, joined: Assembly) -> Assembly:
        """Keeps the separate launches beside the joined ones, since only they can be run step by step."""
        entry_points, first = dict(separate.entry_points), len(separate.launches)
        for name, entry in joined.entry_points.items():
            self._run_as[name] = f"{name}, joined"
            batches = [(first + start, first + end) for start, end in entry.batches]
            entry_points[self._run_as[name]] = entry.model_copy(update={"batches": batches})
        launches = [*separate.launches, *joined.launches]
        return joined.model_copy(update={"launches": launches, "entry_points": entry_points})

    @property
    def batches(self) -> list[Batch]:
        """Returns the batches in which the model is timed, and in which its export must run."""
        return self.batches_of(MAIN)

    def batches_of(self, entry_point: str) -> list[Batch]:
        return self._bound.executable.entry_points[entry_point].batches

    def _launches_of(self, entry_point: str) -> range:
        batches = self.batches_of(entry_point)
        return range(batches[0][0], batches[-1][1])

    def feed(self, inputs: Arrays) -> None:
        for name, buffer in self._steps.inputs.items():
            self.write(buffer, inputs[name])

    def write(self, buffer: Buffer, array: Array) -> None:
        self._bound.write(self._places[buffer], array)

    def clear_state(self) -> None:
        for name in self._bound.executable.names("state"):
            self._bound.fill(name, 0)

    def step_by_step(self, entry_point: str = MAIN) -> Iterator[tuple[int, float]]:
        """Runs the model with a wait after each step, and yields the step's index and its seconds."""
        for step, launches in groupby(self._launches_of(entry_point), self._step_of.__getitem__):
            own = [*launches]
            yield step, Timer().once(self._bound.profile((own[0], own[-1] + 1)))

    def first_run(self, entry_point: str = MAIN) -> None:
        """Runs each step by itself. For a phone, their times then say how many may be queued together."""
        seconds = dict(self.step_by_step(entry_point))
        if self._is_mobile:
            own = self._launches_of(entry_point)
            relative = _mobile_batches([seconds[self._step_of[at]] for at in own])
            batches = [(own.start + start, own.start + end) for start, end in relative]
            self._bound.executable = self._bound.executable.with_batches(batches, entry_point)

    def sample(self, count: int, entry_point: str = MAIN) -> list[float]:
        """Runs the model `count` times in one request. Returns each run's wall time."""
        return self._bound.run(self._run_as.get(entry_point, entry_point), count)

    def step_times(self, rounds: int, entry_point: str = MAIN) -> list[float]:
        """Returns the median time of each of an entry point's steps, by events if those can be trusted."""
        runs, own = [], [self._step_of[at] for at in self._launches_of(entry_point)]
        for _ in range(rounds):
            stamps = [*map(self._bound.profile, self.batches_of(entry_point))]
            if any(span(events, wall) is None for wall, events in stamps):
                runs.append([seconds for _, seconds in self.step_by_step(entry_point)])
            else:
                seconds = [(end - start) / 1e9 for each in stamps for start, end in each.events]
                runs.append(np.bincount(own, seconds)[own[0] :].tolist())
        return [statistics.median(times) for times in zip(*runs, strict=True)]

    def poison_outputs(self) -> None:
        for buffer in self._steps.outputs.values():
            self._bound.fill(self._places[buffer], POISON)

    def has_fault(self) -> bool:
        """Says whether a run has met an index outside its table."""
        return FAULT in self._places and bool(self.read(FAULT, ()))

    def outputs(self) -> Arrays:
        return {
            name: self.read(buffer, self._steps.shapes[name]) for name, buffer in self._steps.outputs.items()
        }

    def read(self, buffer: Buffer, shape: Shape) -> Array:
        data = self._bound.read(self._places[buffer], buffer.nbytes)
        return np.frombuffer(data, buffer.dtype).reshape(shape)


def joined_on(workers: Workers, assembly: Assembly, limit_s: float) -> Assembly:
    """Joins the launches of an assembly's short steps, from the PTX that the device's compiler gives."""
    worker, _ = workers.open("float32")
    binaries = [*map(worker.binary, _built(workers, assembly.programs, limit_s))]
    return with_resident_kernels(assembly, binaries, workers.device.compute_units)


def _built(workers: Workers, builds: Sequence[Build], limit_s: float) -> list[int]:
    """Builds programs side by side, and returns their handles on the worker."""
    worker, _ = workers.open("float32")
    for build in builds:
        workers.order(build)
    programs = []
    for build in builds:
        workers.builders.wait_for(build)
        worker.link.allow(limit_s + START_S)
        programs.append(workers.builds.program(build))
    workers.quiet_builders()
    return programs


def _mobile_batches(seconds: Sequence[float]) -> list[Batch]:
    """Splits launches that take up to these seconds into batches that a phone's driver can bear."""
    starts = [0]
    for at in range(1, len(seconds)):
        if at - starts[-1] == MOBILE_QUEUED or sum(seconds[starts[-1] : at + 1]) > MOBILE_REQUEST_S:
            starts.append(at)
    return [*pairwise([*starts, len(seconds)])]
