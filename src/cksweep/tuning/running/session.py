"""One task's tensors on a disposable worker: set up when needed, and again when in doubt."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from cksweep.api import Arrays
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import UNCHECKED
from cksweep.catalog.program import Program
from cksweep.devices.link import Crashed, TimedOut, WorkerError
from cksweep.errors import BadInput, DeviceError
from cksweep.experiments.footprint import copies_bytes, device_bytes
from cksweep.experiments.plan import Task
from cksweep.support import layout
from cksweep.support.stats import summarise
from cksweep.tuning.checking.buffers import Buffers
from cksweep.tuning.checking.cases import USUAL_DEVICE, Case, Quirks, fresh_case, hard_case, make_cases
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.running.baseline import baseline_outputs
from cksweep.tuning.running.builders import Build, Builders, Builds
from cksweep.tuning.running.command import CommandRun
from cksweep.tuning.running.cooling import Thermostat
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.workers import START_S, USES_PER_WORKER, Starter, Workers, start_worker


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DeviceError("the host ran out of memory for this problem's reference") from None


class Session:
    """Keeps one task's tensors on a worker, and sets them up again whenever that is replaced.

    With `workers`, it borrows those and leaves them running. Otherwise it starts its own with `start`.
    """

    buffers_type = Buffers

    def __init__(
        self,
        program: Program,
        task: Task,
        results: Path,
        own: Arrays | None = None,
        start: Starter = start_worker,
        workers: Workers | None = None,
    ) -> None:
        self.program, self.task, self.results = program, task, results
        self.workers = workers or Workers(task.device, start)
        self._borrows = workers is not None
        self._own = own
        self.prepared = self.workers.prepared.pop(task.key, None)
        self._buffer_sets: list[Buffers] = []
        self._forgiven: set[str] = set()
        self.quirks: Quirks = frozenset()  # known once the device is open
        self.builders.timeout_s = task.timeout_s
        self.thermostat = Thermostat(task.device)
        # Whether the device holds copies of the cases, so that every trial can be checked on fresh data.
        self.keeps_copies = bool(copies_bytes(program, task.problem, task.device))
        # Enough to move every tensor twice; adb over Wi-Fi manages a few MB/s.
        bytes_per_s = 1e6 if task.device.remote else 1e7
        self.transfer_s = 2 * device_bytes(program, task.problem) / bytes_per_s

    @property
    def builders(self) -> Builders:
        return self.workers.builders

    @property
    def builds(self) -> Builds:
        return self.workers.builds

    @cached_property
    def cases(self) -> list[Case]:
        """Returns the seeded case, and then the user's own if there is one. The last one is timed."""
        with _within_memory():
            if self.prepared:
                return self.prepared.cases.result()
            return make_cases(
                self.program,
                self.task.problem,
                self._own,
                self.results / layout.CACHE,
                self._baseline,
                self.quirks,
            )

    @cached_property
    def fresh_case(self) -> Case:
        """Returns the data that takes the place of the inputs after timing."""
        with _within_memory():
            if self.prepared:
                return self.prepared.fresh_case.result()
            return fresh_case(
                self.program, self.task.problem, self.results / layout.CACHE, self._baseline, self.quirks
            )

    def hard_case(self, variant: str) -> Case | None:
        """Returns the data that a variant with other arithmetic must get right too."""
        if not self.program.description.variants[variant].arithmetic:
            return None
        with _within_memory():
            return hard_case(self.program, self.task.problem, variant, self._baseline, self.quirks)

    def recipe(self, candidate: Candidate) -> Recipe:
        return Recipe(self.program, self.task, candidate)

    def mistake(self, candidate: Candidate) -> str | None:
        """Returns the error that the program's Python raises for this configuration, if any."""
        return self.program.mistake(
            self.task.problem.p, candidate.variant, candidate.config, self.task.visible_device
        )

    def figures(
        self,
        candidate: Candidate,
        samples: Sequence[float],
        error: float | None,
        power_w: float | None,
        reported: Mapping[str, float] | None = None,
    ) -> dict[str, Any]:
        """Returns the fields of a trial or a winner that follow from its samples."""
        problem = self.task.problem
        median, low, high = summarise(samples)
        energy_j = power_w and power_w * median
        known = {
            "time": median,
            "energy": energy_j,
            "error": error,
            "flops": problem.flops,
            "bytes_moved": problem.bytes_moved,
        }
        measured = {**(reported or {}), **{name: value for name, value in known.items() if value is not None}}
        return {
            **{"median_s": median, "ci_low_s": low, "ci_high_s": high, "error": error, "energy_j": energy_j},
            "metrics": self.program.metrics(problem.p, candidate, self.task.device, measured),
            "check": self.program.description.check.name,
            "quirks": [] if self.program.is_command(candidate.variant) else sorted(self.quirks),
        }

    def figures_of_runs(self, candidate: Candidate, runs: Sequence[CommandRun]) -> dict[str, Any]:
        """Does what `figures` does, for a command's runs."""
        last = runs[-1]
        found = self.figures(candidate, [run.seconds for run in runs], last.error, None, last.figures)
        return found if all(run.outputs for run in runs) else found | {"check": UNCHECKED}

    def build_of(self, candidate: Candidate) -> Build | None:
        """Returns what to build for the candidate, or None if its trial will end before that."""
        if self.program.is_command(candidate.variant):
            return None
        with suppress(BadInput):
            recipe = self.recipe(candidate)
            return None if recipe.obstacle else recipe.build
        return None

    def compute_references(self) -> list[Case]:
        """Returns the cases that each trial uses, computing their references on the first call."""
        return [*self.cases, self.fresh_case] if self.keeps_copies else self.cases

    def build_ahead(self, builds: Iterable[Build]) -> None:
        """Orders these from the builders, and meanwhile sets up the buffers if there are none yet."""
        self.workers.start()
        for build in builds:
            self.workers.order(build)
        if not self._buffer_sets:
            self.buffer_sets()

    def buffer_sets(self) -> list[Buffers]:
        """Returns the buffers of each case, on a working worker.

        Each call counts as one use of the worker, which is replaced after `USES_PER_WORKER`.
        """
        self.workers.uses += 1
        if self.workers.uses > USES_PER_WORKER:
            self.discard_worker()
        may_reconnect = bool(self.task.device.remote)
        while True:
            try:
                self._set_up()
                return self._buffer_sets
            except WorkerError as error:
                self.discard_worker()
                if may_reconnect and isinstance(error, Crashed):
                    may_reconnect = False
                elif isinstance(error, TimedOut) or not self.distrust_cache():
                    raise DeviceError(f"{self.task.device.id} cannot be used: {error}") from None

    def forgives(self, status: str, what: str) -> bool:
        """Says whether to try again, which it does once for each thing that crashed on a remote.

        A cut link looks like a crash there.
        """
        if not self.task.device.remote or status != "crashed" or what in self._forgiven:
            return False
        self._forgiven.add(what)
        return True

    def distrust_cache(self) -> bool:
        """Turns PoCL's kernel cache off, in which one damaged file fails every time.

        Returns False if it was off already, or if the driver is another one.
        """
        if not (self.workers.driver_cache and self.task.device.is_pocl):
            return False
        self.workers.driver_cache = False
        self.discard_worker()
        return True

    def trust_cache(self) -> None:
        """Turns PoCL's kernel cache on again, for a new worker."""
        self.workers.driver_cache = True
        self.discard_worker()

    @contextmanager
    def judged(self) -> Iterator[None]:
        """Turns whatever goes wrong with the worker inside the block into a trial's status."""
        try:
            yield
            self._heed_simulator()
        except Rejected as rejection:
            try:
                self._heed_simulator()
            finally:
                if rejection.damaged:
                    self.discard_worker()
            raise
        except WorkerError as error:
            self._buffer_sets = []
            raise self.workers.rejection(error) from None

    def close(self) -> None:
        """Frees the task's buffers, and ends the workers unless they are borrowed."""
        self._buffer_sets = []
        if self._borrows:
            self.workers.vacate()
        else:
            self.workers.close()

    def discard_worker(self) -> None:
        self._buffer_sets = []
        self.workers.discard_worker()

    def _baseline(self, inputs: Arrays) -> Arrays:
        return baseline_outputs(self.program, self.task, self.workers, inputs)

    def _set_up(self) -> None:
        self._buffer_sets = self._buffer_sets or self._new_buffer_sets()
        for buffers, case in zip(self._buffer_sets, self.cases, strict=True):
            if buffers.case is not case:  # it still holds the fresh data of the last check
                buffers.worker.link.allow(START_S + self.transfer_s)
                buffers.load(case)

    def _new_buffer_sets(self) -> list[Buffers]:
        self.workers.start()  # its process gets ready while the reference is computed
        problem = self.task.problem
        cases = self.cases
        worker, checks = self.workers.open(problem.dtype)
        tensors = self.program.tensors(problem.p)
        quirks = self.workers.quirks({tensor.dtype or problem.dtype for tensor in tensors.values()})
        if not any(tensor.image and tensor.role == "out" for tensor in tensors.values()):
            quirks -= {"truncates float16 images"}
        has_other_limits = (quirks ^ self.quirks) - USUAL_DEVICE
        self.quirks = quirks
        if has_other_limits:
            self.prepared = None
            del self.cases
            vars(self).pop("fresh_case", None)
            cases = self.cases
        kept = self.compute_references() if self.keeps_copies else []
        worker.link.allow(START_S + 2 * self.transfer_s)
        buffer_sets = [self.buffers_type(worker, checks, tensors, problem.dtype, case) for case in cases]
        for case in kept:
            buffer_sets[-1].keep(case)
        # PoCL compiles at the first launch. Get that done before any kernel can be blamed for it.
        with suppress(Rejected):
            buffer_sets[0].reset()
            if not cases[0].needs_host:
                buffer_sets[0].check_on_device(1.0)
        if self.task.caches == "cold":
            buffer_sets[-1].restores.append(checks.flush())
        return buffer_sets

    def _heed_simulator(self) -> None:
        """Empties the worker's log, and rejects the trial if Oclgrind reported a fault in it."""
        log = self.workers.worker.link.take_log() if self.workers.worker else ""
        if self.task.device.is_simulator:
            if "Invalid read" in log or "Invalid write" in log:
                raise Rejected("out_of_bounds", log[:1000])
            if "data race" in log or "divergence detected" in log or "Invalid memory" in log:
                raise Rejected("wrong", log[:1000])
