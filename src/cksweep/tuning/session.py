"""A disposable worker with a task's tensors on it: started when needed, replaced when in doubt."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.devices.client import Worker, start_local
from cksweep.devices.device import Device
from cksweep.devices.link import Crashed, Refused, TimedOut, WorkerError
from cksweep.devices.remote.connection import start_remote
from cksweep.errors import DeviceError
from cksweep.plan import Task, device_bytes
from cksweep.store.models import Candidate
from cksweep.tuning.bench import Bench, Rejected
from cksweep.tuning.building import Build, Builds, Helpers
from cksweep.tuning.cases import Case, fresh_case, make_cases
from cksweep.tuning.cooling import Thermostat
from cksweep.tuning.operation import Recipe
from cksweep.tuning.screen import Screen

USES_PER_WORKER = 200  # drivers keep some memory for every program they have built

Starter = Callable[[Device, bool], Worker]


def start_worker(device: Device, driver_cache: bool) -> Worker:
    if device.remote:
        return start_remote(device, driver_cache=driver_cache)
    return start_local(device.library, driver_cache=driver_cache)


@contextmanager
def _within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise DeviceError("the host ran out of memory for this problem's reference") from None


class Session:
    bench_type = Bench

    def __init__(
        self,
        program: Program,
        task: Task,
        results: Path,
        own: Arrays | None = None,
        start: Starter = start_worker,
    ) -> None:
        self.program, self.task = program, task
        self._results, self._own, self._start = results, own, start
        self._driver_cache = True
        self._worker: Worker | None = None
        self._benches: list[Bench] = []
        self._uses = 0
        self._forgiven: set[str] = set()
        self.helpers = Helpers(task.device, lambda: start(task.device, True), task.timeout_s)
        self.thermostat = Thermostat(task.device)
        # Enough to move every tensor; adb over Wi-Fi manages a few MB/s.
        self.transfer_s = device_bytes(program, task.problem) / (1e6 if task.device.remote else 1e7)

    @cached_property
    def cases(self) -> list[Case]:
        with _within_memory():
            return make_cases(self.program, self.task.problem, self._own, self._results / "cache")

    @cached_property
    def fresh_case(self) -> Case:
        with _within_memory():
            return fresh_case(self.program, self.task.problem, self._results / "cache")

    def recipe(self, candidate: Candidate) -> Recipe:
        return Recipe(self.program, self.task, candidate)

    def build_ahead(self, builds: Iterable[Build]) -> None:
        if not self._worker:  # it goes first, in case the device admits only one process
            self._worker = self._start(self.task.device, self._driver_cache)
            self.helpers.hold()
        for build in builds:
            if not (self._benches and build in self.builds.programs):
                self.helpers.order(build)
        if not self._benches:
            self.benches()

    def benches(self) -> list[Bench]:
        """One for each case, on a working worker."""
        self._uses += 1
        if self._uses > USES_PER_WORKER:
            self.discard_worker()
        retries = int(bool(self.task.device.remote))
        while not self._benches or self._benches[0].case is not self.cases[0]:
            try:
                self._set_up()
            except WorkerError as error:
                self.discard_worker()
                if retries and isinstance(error, Crashed):
                    retries -= 1
                elif isinstance(error, TimedOut) or not self.distrust_cache():
                    raise DeviceError(f"{self.task.device.id} cannot be used: {error}") from None
        return self._benches

    def forgives(self, status: str, what: str) -> bool:
        """True once for each thing that crashed on a remote, where a cut link looks like a crash."""
        if not self.task.device.remote or status != "crashed" or what in self._forgiven:
            return False
        self._forgiven.add(what)
        return True

    def distrust_cache(self) -> bool:
        """Turns PoCL's kernel cache off, in which one damaged file fails every time. False if it was off."""
        if not (self._driver_cache and self.task.device.is_pocl):
            return False
        self._driver_cache = False
        self.discard_worker()
        return True

    def trust_cache(self) -> None:
        self._driver_cache = True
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
            self.discard_worker()  # after one bad address, NVIDIA fails every later call
            if isinstance(error, Refused):
                raise Rejected("launch_error", str(error)) from None
            raise Rejected("crashed" if isinstance(error, Crashed) else "timeout", str(error)) from None

    def close(self) -> None:
        self.helpers.close()
        self.discard_worker()

    def vacate(self) -> Worker | None:
        """Gives up the worker, emptied for another task, if there is one and it still answers."""
        if worker := self._worker:
            with suppress(WorkerError):
                worker.link.allow(60)
                worker.release_all()
                self._worker, self._benches = None, []
                return worker
        return None

    def discard_worker(self) -> None:
        if self._worker:
            self._worker.close()
        self._worker, self._benches, self._uses = None, [], 0

    def _set_up(self) -> None:
        if self._benches:  # they hold the fresh data that a winner was checked on
            self._benches[0].worker.link.allow(60 + self.transfer_s)
            return self._benches[0].load(self.cases[0])
        problem, device, cases = self.task.problem, self.task.device, self.cases
        worker = self._worker = self._worker or self._start(device, self._driver_cache)
        worker.link.allow(60 + self.transfer_s)
        if not worker.opened:
            worker.open(device.library_platform, device.device_id, performance_hint=device.performance_hint)
        self.helpers.admit()
        screen, tensors = Screen(worker, device, problem.dtype), self.program.tensors(problem.p)
        benches = [self.bench_type(worker, screen, tensors, problem.dtype, case) for case in cases]
        # PoCL compiles at the first launch. Get that done before any kernel can be blamed for it.
        with suppress(Rejected):
            benches[0].reset()
            benches[0].check_on_device(1.0)
        if self.task.caches == "cold":
            benches[-1].restores.append(screen.flush())
        self._benches, self.builds = benches, Builds(worker, self.helpers)

    def _heed_simulator(self) -> None:
        log = self._worker.link.take_log() if self._worker else ""
        if self.task.device.is_simulator:
            if "Invalid read" in log or "Invalid write" in log:
                raise Rejected("out_of_bounds", log[:1000])
            if "data race" in log or "divergence detected" in log or "Invalid memory" in log:
                raise Rejected("wrong", log[:1000])
