"""A device's worker and its builders, which serve one task after another."""

from collections.abc import Callable, Collection
from concurrent import futures
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from cksweep.devices.client import START_S as START_S
from cksweep.devices.client import DeviceClock, Worker, start_local
from cksweep.devices.device import Device
from cksweep.devices.link import Crashed, Link, Refused, WorkerError
from cksweep.devices.local.load import LoadWatch
from cksweep.devices.remote.connection import start_remote
from cksweep.devices.remote.wakefulness import Wakefulness
from cksweep.devices.selection import reserved
from cksweep.devices.spares import take_worker
from cksweep.errors import DeviceError
from cksweep.store.schema import Step
from cksweep.tuning.checking.behaviour import float_quirks, half_quirks, tested_clock
from cksweep.tuning.checking.cases import Case
from cksweep.tuning.checking.device_checks import DeviceChecks
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.checking.tolerance import Quirk
from cksweep.tuning.running.builders import Build, Builders, Builds, builder_count

USES_PER_WORKER = 400  # drivers keep some memory for every program they have built

Starter = Callable[[Device, bool], Worker]


def start_worker(device: Device, driver_cache: bool) -> Worker:
    """Starts a worker for the device, here or on its remote system. A spare one is used if it fits."""
    if device.remote:
        return start_remote(device, driver_cache=driver_cache)
    return take_worker(device.library) if driver_cache else start_local(device.library, driver_cache=False)


@dataclass
class Prepared:
    """What has been done for a task ahead of its turn."""

    cases: Future[list[Case]]  # with the limits of a usual device
    fresh_case: Future[Case]
    starts: list[Step] = field(default_factory=list)  # of its search, once they have been built
    compiling_s: float = 0.0  # what a CPU took for those


class Workers:
    """Starts processes when they are first needed. Built programs last as long as the worker does."""

    def __init__(self, device: Device, start: Starter = start_worker) -> None:
        self.device, self._start = device, start
        self.driver_cache = True
        self.worker: Worker | None = None
        self.uses = 0
        self.builders = self._new_builders(START_S)
        is_pocl_cpu = device.is_pocl and device.type == "cpu" and not device.remote
        self.compilers = self._pool(START_S, is_wanted=is_pocl_cpu)  # for `warming`, between timings
        self.libraries: dict[str, Link] = {}  # their processes, by name
        self.prepared: dict[str, Prepared] = {}  # for tasks that are yet to run, by key
        self.quiet_watch: tuple[LoadWatch, float] | None = None  # of the last trials, and when it began
        self._repetition = 1
        self._checks: DeviceChecks | None = None
        self._clock: DeviceClock | None = None
        self._quirks: dict[object, set[Quirk]] = {}  # by their probe
        self._reservation: ExitStack | None = None
        self._wakefulness = Wakefulness(device.remote)

    def reserve(self) -> None:
        """Takes the device's lock, and holds it until `close`."""
        if self._reservation is None:
            self._reservation = ExitStack()
            self._reservation.enter_context(reserved(self.device))

    def start(self) -> Worker:
        """Starts the worker's process, unless it is running.

        The builders are held until it has opened the device, in case that admits only one process.
        """
        if not self.worker:
            self.worker = self._start(self.device, self.driver_cache)
            if self._reservation is not None:
                self._wakefulness.keep()
            self.builds = Builds(self.worker, self.builders)
            self.builders.hold()
        return self.worker

    def open(self, dtype: str) -> tuple[Worker, DeviceChecks]:
        """Returns the worker with the device open, and the checking kernels on it."""
        worker = self.start()
        device = self.device
        worker.link.allow(START_S)
        if not worker.opened:
            worker.open(device.library_platform, device.device_id, performance_hint=device.performance_hint)
        self.builders.admit()
        if not self._checks:
            checks = DeviceChecks(worker, device, dtype)
            worker.clock = self._clock = self._clock or tested_clock(worker, checks)
            self._checks = checks
        return worker, self._checks

    def quirks(self, dtypes: Collection[str]) -> frozenset[Quirk]:
        """Returns how the device's arithmetic is unusual, as far as that bears on tensors of these types."""
        probes = [float_quirks] if {"float32", "float16"} & {*dtypes} else []
        if "float16" in dtypes:
            probes.append(half_quirks)
        for probe in probes:
            if probe not in self._quirks:
                self._quirks[probe] = probe(*self.open("float32"))
        return frozenset().union(*map(self._quirks.__getitem__, probes))

    def begin_repetition(self, repetition: int) -> None:
        """Sees to it that no process serves two repetitions, which are to be independent."""
        if repetition != self._repetition:
            self.discard_worker()
            self._close_libraries()
        self._repetition = repetition

    def others(self) -> "Workers":
        """Returns another set for the same device, which takes no lock of its own."""
        return Workers(self.device, self._start)

    def order(self, build: Build) -> None:
        """Has the builders make a program, unless the worker has it already."""
        if not (self.worker and build in self.builds.programs):
            self.builders.order(build)

    def wait_for_references(self) -> None:
        """Sees to it that none is computed beside the timings that follow."""
        futures.wait([each.cases for each in self.prepared.values()])
        futures.wait([each.fresh_case for each in self.prepared.values()])

    def quiet_builders(self) -> None:
        """Sees to it that nothing is built beside the timings that follow."""
        if not self.builders.fall_idle():
            self.builders.close()
            self.builders = self._new_builders(self.builders.timeout_s)
            if self.worker:
                self.builds.builders = self.builders

    def vacate(self) -> None:
        """Frees a task's buffers for the next task. A worker that is in any doubt is replaced."""
        if self.worker and self._checks and self.driver_cache and not self.worker.link.is_busy:
            with suppress(WorkerError):
                self.worker.link.allow(START_S)
                self.worker.release_all(but={*self._checks.handles, *self.builds.programs.values()})
                return
        self.driver_cache = True
        self.discard_worker()

    def rejection(self, error: WorkerError) -> Rejected:
        """Ends a worker that failed, and returns the trial's outcome. Raises if it was ended from outside."""
        was_stopped = self.worker and self.worker.link.was_stopped
        self.discard_worker()  # after one bad address, NVIDIA fails every later call
        if was_stopped:
            raise DeviceError(f"something outside cksweep ended the run: {error}") from None
        if isinstance(error, Refused):
            return Rejected("launch_error", str(error))
        return Rejected("crashed" if isinstance(error, Crashed) else "timeout", str(error))

    def discard_worker(self, *, wait: bool = True) -> None:
        """Ends the worker, so that the next use starts a new one. The builders stay."""
        if self.worker:
            self.worker.close(wait=wait)
        self.worker = None
        self._checks = None
        self.uses = 0
        self.builders.admit()

    def close(self, *, wait: bool = True) -> None:
        """Ends every process, and frees the device's lock."""
        self.discard_worker(wait=wait)
        self._close_libraries()
        self.builders.close(wait=wait)
        self.compilers.close(wait=wait)
        self._wakefulness.close()
        if self._reservation is not None:
            self._reservation.close()
            self._reservation = None

    def _close_libraries(self) -> None:
        while self.libraries:
            self.libraries.popitem()[1].close()

    def _new_builders(self, timeout_s: float) -> Builders:
        return self._pool(timeout_s, is_wanted=self.device.is_local_gpu)

    def _pool(self, timeout_s: float, *, is_wanted: bool) -> Builders:
        count = builder_count(self.device) if is_wanted else 0
        return Builders(self.device, lambda: self._start(self.device, True), timeout_s, count)
