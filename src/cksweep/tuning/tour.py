"""Short runs of many tasks on one device, which share a worker and one round of builds."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from cksweep.catalog.program import Program
from cksweep.devices.client import Worker
from cksweep.devices.device import Device
from cksweep.plan import Task
from cksweep.tuning.building import Build, Helpers
from cksweep.tuning.runner import Runner, journaled
from cksweep.tuning.session import Session, Starter


class Tour:
    """The device must be reserved for as long as this is open."""

    def __init__(self, device: Device, results: Path, start: Starter) -> None:
        self._device, self._results, self._start = device, results, start
        self._binaries: dict[Build, bytes | None] = {}
        self._vacant: Worker | None = None

    def build(self, builds: Collection[Build], timeout_s: float) -> None:
        """Side by side, where the device has helpers. What fails is left for its trial to find."""
        with closing(Helpers(self._device, lambda: self._start(self._device, True), timeout_s)) as helpers:
            for build in builds:
                helpers.order(build)
            self._binaries = {build: helpers.take(build) for build in builds}

    @contextmanager
    def running(self, program: Program, task: Task) -> Iterator[Runner]:
        session = Session(program, task, self._results, start=self._worker)
        session.helpers.replace_with(self._binaries)
        with closing(session), journaled(session, self._results) as runner:
            yield runner
            self._vacant = session.vacate() or self._vacant

    def close(self) -> None:
        if self._vacant:
            self._vacant.close()

    def _worker(self, device: Device, driver_cache: bool) -> Worker:
        vacant, self._vacant = self._vacant, None
        return vacant or self._start(device, driver_cache)
