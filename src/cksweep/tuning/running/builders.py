"""Builds each distinct program once on a worker, and ahead of time on builders where cores are spare."""

import os
import queue
import re
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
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
MOST_BUILDERS = 12
STARTING_TOGETHER = 4  # processes; more would only delay the first
OPENING_TOGETHER = 2
IDLE_S = 1.0
MOST_KEPT = 256  # binaries
BUILDER_BYTES = 4 << 30  # of device memory for each builder, of which its context takes about a tenth

Use = Callable[[Worker, int], None]  # does something with a program on the worker that built it


class Build(NamedTuple):
    """All that the compiler is given. Configurations with equal builds share one program."""

    source: str
    options: str


def build(worker: Worker, source: str, options: str) -> int:
    """Builds a program on the worker, and returns its handle.

    It goes by way of edited PTX where the source has instructions that NVIDIA's driver will not compile.
    """
    program = worker.build(source, f"{options} -cl-kernel-arg-info")  # for the check of its arguments
    late = LATE.search(source)
    if not late:
        return program
    ptx = worker.binary(program)
    worker.release(program)
    marker = late[0].encode()
    target = f".target {late[1]}".encode()
    return worker.load(ptx.replace(marker, b"").replace(target, target + b"a"))


def builder_count(device: Device) -> int:
    """Returns how many builders a local device gets. Those of a CPU work only between its timings."""
    if text := os.environ.get("CKSWEEP_BUILDERS", "").strip():
        with located("CKSWEEP_BUILDERS"):
            return parse_int(text, 0, 256)
    if device.type == "cpu":
        return min(MOST_BUILDERS, device.compute_units)
    spare_cores = (os.cpu_count() or 1) - 2
    return max(1, min(MOST_BUILDERS, spare_cores, device.global_bytes // BUILDER_BYTES))


class Builders:
    """A pool of workers that only build. Whatever goes wrong here is left for the trial's own worker."""

    def __init__(self, device: Device, start: Callable[[], Worker], timeout_s: float, count: int) -> None:
        self.count = count  # 0 once the pool is closed or has failed
        self.timeout_s = timeout_s
        self.seconds: dict[Build, float] = {}  # what each build took, here or on the trial's own worker
        self._device, self._start = device, start
        self._building = ThreadPoolExecutor(self.count or 1)
        self._starting = ThreadPoolExecutor(STARTING_TOGETHER)
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()  # None: there will be no more
        self._workers: list[Worker] = []
        self._orders: dict[Build, Future[bytes | None]] = {}
        self._made: dict[Build, bytes | None] = {}
        self._started = 0
        self._changed = threading.Condition()  # guards the four below
        self._unfinished = 0  # orders
        self._open = 0  # builders
        self._is_held = False
        self._opening = 0  # builders

    def order(self, wanted: Build, use: Use | None = None) -> None:
        """Queues a build, and starts another builder if there is work for one.

        With `use`, the builder calls that with the program, and gives out no binary.
        """
        if not self.count or wanted in self._orders or wanted in self._made:
            return
        self._count_order(1)
        self._orders[wanted] = self._building.submit(self._make, wanted, use)
        self._orders[wanted].add_done_callback(lambda _: self._count_order(-1))
        if self._started < min(self.count, self._unfinished):
            self._started += 1
            self._starting.submit(self._start_one)

    def has_made(self, wanted: Build) -> bool:
        return wanted in self._made

    def hold(self) -> None:
        """Keeps builders from opening the device until `admit`."""
        with self._changed:
            self._is_held = True

    def admit(self) -> None:
        """Lets builders open the device."""
        with self._changed:
            self._is_held = False
            self._changed.notify_all()

    def fall_idle(self) -> bool:
        """Drops all orders, and waits briefly for those under way.

        Returns False if some builder is still busy.
        """
        for order in self._orders.values():
            order.cancel()
        self._orders = {}
        with self._changed:
            return self._changed.wait_for(lambda: not (self._unfinished or self._opening), IDLE_S)

    def wait_for(self, wanted: Build) -> None:
        self.soonest([wanted])

    def soonest(self, wanted: Sequence[Build]) -> int:
        """Waits until one of these is made, or is not on order, and returns its index."""
        orders = [self._orders[build] for build in wanted if build in self._orders]
        if len(orders) == len(wanted):
            wait(orders, return_when=FIRST_COMPLETED)
        return next(at for at, b in enumerate(wanted) if b not in self._orders or self._orders[b].done())

    def take(self, wanted: Build) -> bytes | None:
        """Waits for a build and returns its binary, or None if the caller has to build it itself."""
        if wanted in self._orders:
            return self._orders.pop(wanted).result()
        return self._made.get(wanted)

    def finish(self) -> None:
        """Waits for every order. Of what it had made before, it keeps only the latest."""
        made = self._made | {wanted: self.take(wanted) for wanted in list(self._orders)}
        self._made = dict([*made.items()][-MOST_KEPT:])
        self.fall_idle()
        if self._device.type == "cpu":  # a process that is still starting would disturb its timings
            with self._changed:
                self._changed.wait_for(lambda: not self.count or self._open == self._started, self.timeout_s)

    def build_all(self, builds: Collection[Build]) -> None:
        """Makes these side by side. From then on it builds nothing, and only gives out their binaries."""
        for wanted in builds:
            self.order(wanted)
        self.replace_with({wanted: self.take(wanted) for wanted in builds})

    def replace_with(self, made: Mapping[Build, bytes | None]) -> None:
        """Builds nothing, and gives out these binaries instead."""
        self.close()
        self._made = dict(made)

    def close(self, *, wait: bool = True) -> None:
        """Ends the builders. NVIDIA frees their contexts one by one, which a caller need not `wait` for."""
        self.count = 0
        self._orders = {}
        self._idle.put(None)
        self.admit()
        for worker in list(self._workers):
            worker.link.kill(wait=False)
        self._building.shutdown(cancel_futures=True)
        self._starting.shutdown(cancel_futures=True)
        while self._workers:
            worker = self._workers.pop()
            worker.link.kill(wait=False)
            if wait:
                worker.close()

    def _count_order(self, change: int) -> None:
        with self._changed:
            self._unfinished += change
            self._changed.notify_all()

    def _make(self, wanted: Build, use: Use | None) -> bytes | None:
        """Makes one build on the next idle builder, and replaces that builder if it dies."""
        worker = self._idle.get()
        binary = None
        try:
            if worker and self.count:
                worker.link.allow(self.timeout_s)
                with suppress(Refused):
                    began = time.monotonic()
                    program = build(worker, *wanted)
                    self.seconds[wanted] = time.monotonic() - began
                    if use:
                        use(worker, program)
                    elif not self._device.is_nvidia:  # its binary is PTX, and its cache has the machine code
                        binary = worker.binary(program)
                    worker.release(program)
        except WorkerError:
            with self._changed:
                self._open -= 1
            with suppress(RuntimeError):  # the builders are being closed
                self._starting.submit(self._start_one)
        else:
            self._idle.put(worker)
        return binary

    def _start_one(self) -> None:
        """Starts a builder. If that fails, nothing more is built ahead."""
        with suppress(WorkerError, OSError):  # as on a GPU that admits one process
            if self.count:
                worker = self._start()
                self._workers.append(worker)
                if self._open_when_needed(worker):
                    self._idle.put(worker)
                    return
        with self._changed:
            self.count = 0
            self._changed.notify_all()
        self._idle.put(None)

    def _open_when_needed(self, worker: Worker) -> bool:
        """Opens the device once an order waits for this builder. Returns False if the pool closes first.

        NVIDIA makes contexts largely one at a time, and many asked for together are all ready late.
        """

        def is_needed() -> bool:
            is_free = not self._is_held and self._opening < OPENING_TOGETHER
            return is_free and (self._device.type == "cpu" or self._unfinished > self._open + self._opening)

        with self._changed:
            self._changed.wait_for(lambda: not self.count or is_needed())
            if not self.count:
                return False
            self._opening += 1
        try:
            worker.link.allow(60)
            worker.open(self._device.library_platform, self._device.device_id)
        finally:
            with self._changed:
                self._opening -= 1
                if worker.opened:
                    self._open += 1
                self._changed.notify_all()
        return True


class Builds:
    """Keeps the programs that are built on one worker. They last as long as it does."""

    def __init__(self, worker: Worker, builders: Builders) -> None:
        self._worker, self.builders = worker, builders
        self.programs: dict[Build, int] = {}

    def program(self, wanted: Build) -> int:
        """Returns the program's handle, loading a builder's binary or else building it on the worker."""
        if wanted not in self.programs and (binary := self.builders.take(wanted)):
            with suppress(Refused):
                self.programs[wanted] = self._worker.load(binary)
        if wanted not in self.programs:
            began = time.monotonic()
            try:
                self.programs[wanted] = build(self._worker, *wanted)
            finally:  # a builder's time stands, since this build may have come from the driver's cache
                self.builders.seconds.setdefault(wanted, time.monotonic() - began)
        return self.programs[wanted]
