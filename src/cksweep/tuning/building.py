"""Builds each distinct program once on a worker, and ahead of time on helpers where cores are spare."""

import os
import queue
import re
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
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
        self._threads = ThreadPoolExecutor(self.count or 1)
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._workers: list[Worker] = []
        self._orders: dict[Build, Future[bytes | None]] = {}

    def order(self, wanted: Build) -> None:
        if self.count and wanted not in self._orders:
            self._orders[wanted] = self._threads.submit(self._make, wanted)

    def wait_for(self, wanted: Build) -> None:
        if wanted in self._orders:
            self._orders[wanted].result()

    def take(self, wanted: Build) -> bytes | None:
        return self._orders.pop(wanted).result() if wanted in self._orders else None

    def close(self) -> None:
        """From here on nothing is built ahead."""
        self.count, self._orders = 0, {}
        for worker in list(self._workers):
            worker.link.kill()
        self._threads.shutdown(cancel_futures=True)
        while self._workers:
            self._workers.pop().close()

    def _make(self, wanted: Build) -> bytes | None:
        with suppress(WorkerError):
            worker, binary = self._worker(), None
            worker.link.allow(self._timeout_s)
            with suppress(Refused):
                program = build(worker, *wanted)
                # NVIDIA's binary is only PTX. The machine code is in its cache, which a second build finds.
                binary = None if self._device.is_nvidia else worker.binary(program)
                worker.release(program)
            self._idle.put(worker)
            return binary
        return None

    def _worker(self) -> Worker:
        with suppress(queue.Empty):
            return self._idle.get_nowait()
        self._workers.append(worker := self._start())
        try:
            worker.open(self._device.library_platform, self._device.device_id)
        except WorkerError:  # as on a GPU that admits one process
            self.count = 0
            worker.link.kill()
            raise
        return worker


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
