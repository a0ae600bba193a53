"""Builds each distinct program once on a worker, and ahead of time on helpers where cores are spare."""

import os
import queue
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

from cksweep.catalog.description import parse_int
from cksweep.devices.client import Worker
from cksweep.devices.device import Device
from cksweep.devices.link import Refused, WorkerError
from cksweep.errors import located

# Such as `//sm_90a wgmma...` in inline PTX: a comment to the first build, which targets plain sm_90.
LATE = re.compile(r"//(sm_\d+)a ")
MOST_HELPERS = 12
HELPER_BYTES = 4 << 30  # of device memory for each helper, of which its context takes about a tenth


class Build(NamedTuple):
    source: str
    options: str


def build(worker: Worker, source: str, options: str) -> int:
    """Goes by way of edited PTX where the source has instructions that NVIDIA's driver will not compile."""
    program = worker.build(source, options)
    if not (late := LATE.search(source)):
        return program
    ptx = worker.binary(program)
    worker.release(program)
    marker, target = late[0].encode(), f".target {late[1]}".encode()
    return worker.load(ptx.replace(marker, b"").replace(target, target + b"a"))


def helper_count(device: Device) -> int:
    """None beside a CPU's timings, or for a remote."""
    if device.type == "cpu" or device.remote:
        return 0
    if text := os.environ.get("CKSWEEP_BUILDERS", "").strip():
        with located("CKSWEEP_BUILDERS"):
            return parse_int(text, 0, 256)
    return max(1, min(MOST_HELPERS, (os.cpu_count() or 1) - 2, device.global_bytes // HELPER_BYTES))


class Helpers:
    """Workers that only build. Whatever goes wrong here is left for the trial's own worker to find."""

    def __init__(self, device: Device, start: Callable[[], Worker], timeout_s: float) -> None:
        self.count = helper_count(device)
        self._device, self._start, self._timeout_s = device, start, timeout_s
        self._building, self._hiring = (ThreadPoolExecutor(self.count or 1) for _ in range(2))
        self._hired = 0
        self._admitted = threading.Event()
        self.admit()
        # NVIDIA makes contexts one at a time, and those asked for together are all ready only at the end.
        self._opening = threading.Lock()
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()  # None: there will be no more
        self._workers: list[Worker] = []
        self._orders: dict[Build, Future[bytes | None]] = {}
        self._made: Mapping[Build, bytes | None] = {}

    def order(self, wanted: Build) -> None:
        if self.count and wanted not in self._orders:
            self._orders[wanted] = self._building.submit(self._make, wanted)
            if self._hired < min(self.count, sum(not order.done() for order in self._orders.values())):
                self._hired += 1
                self._hiring.submit(self._hire)

    def hold(self) -> None:
        """No helper opens the device until `admit`."""
        self._admitted.clear()

    def admit(self) -> None:
        self._admitted.set()

    def wait_for(self, wanted: Build) -> None:
        self.soonest([wanted])

    def soonest(self, wanted: Sequence[Build]) -> int:
        """Waits until one of these is made, or is not on order, and gives its place."""
        orders = [self._orders[build] for build in wanted if build in self._orders]
        if len(orders) == len(wanted):
            wait(orders, return_when=FIRST_COMPLETED)
        return next(at for at, b in enumerate(wanted) if b not in self._orders or self._orders[b].done())

    def take(self, wanted: Build) -> bytes | None:
        return self._orders.pop(wanted).result() if wanted in self._orders else self._made.get(wanted)

    def replace_with(self, made: Mapping[Build, bytes | None]) -> None:
        """Builds nothing, and gives out these binaries instead."""
        self.close()
        self._made = made

    def close(self) -> None:
        """From here on nothing is built ahead."""
        self.count, self._orders = 0, {}
        self._idle.put(None)
        self.admit()
        with ThreadPoolExecutor(len(self._workers) or 1) as killing:
            killing.map(lambda worker: worker.link.kill(), list(self._workers))
        self._building.shutdown(cancel_futures=True)
        self._hiring.shutdown(cancel_futures=True)
        while self._workers:
            self._workers.pop().close()

    def _make(self, wanted: Build) -> bytes | None:
        worker, binary = self._idle.get(), None
        try:
            if worker and self.count:
                worker.link.allow(self._timeout_s)
                with suppress(Refused):
                    program = build(worker, *wanted)
                    # NVIDIA's binary is only PTX. A second build finds the machine code in its cache.
                    binary = None if self._device.is_nvidia else worker.binary(program)
                    worker.release(program)
        except WorkerError:
            self._hire()
        else:
            self._idle.put(worker)
        return binary

    def _hire(self) -> None:
        with suppress(WorkerError, OSError):  # as on a GPU that admits one process
            if self.count:
                self._workers.append(worker := self._start())
                self._admitted.wait()
                with self._opening:
                    if self.count:
                        worker.link.allow(60)
                        worker.open(self._device.library_platform, self._device.device_id)
                        return self._idle.put(worker)
        self.count = 0
        self._idle.put(None)


class Builds:
    """The programs on one worker. They last as long as it does."""

    def __init__(self, worker: Worker, helpers: Helpers) -> None:
        self._worker, self._helpers = worker, helpers
        self.programs: dict[Build, int] = {}

    def program(self, wanted: Build) -> int:
        if wanted not in self.programs and (binary := self._helpers.take(wanted)):
            with suppress(Refused):
                self.programs[wanted] = self._worker.load(binary)
        if wanted not in self.programs:
            self.programs[wanted] = build(self._worker, *wanted)
        return self.programs[wanted]
