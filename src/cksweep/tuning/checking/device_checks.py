"""Guarded buffers, and the device-side checks of device_checks.cl."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cksweep.api import round_up
from cksweep.devices.client import POISON, Call, Worker
from cksweep.devices.device import Device
from cksweep.tuning.checking.tolerance import Comparison, Expected

SOURCE = Path(__file__).with_name("device_checks.cl")
# A guard zone is as long as its buffer within these bounds, so that a write one stride too far lands in it.
GUARD_RANGE = (64 << 10, 1 << 20)
GUARD_BYTES = 16384  # the step of a zone's length, and all that is left beside a device's largest buffer
FLUSH_BYTES, MOBILE_FLUSH_BYTES = 256 << 20, 32 << 20
LEAST_FLUSH_BYTES, CACHES_FLUSHED = 64 << 20, 3
HOLD_STEPS = 10_000  # for each queued launch: 35 microseconds on an H100, where queueing one takes 15
YARDSTICK_STEPS = 400_000  # about half a millisecond on a CPU. Stored times depend on it, so it never changes
SHORT_LOOP_ITEMS = 1 << 15  # with so many, the loops over the largest tensor stay within llvmpipe's limit
ZONES = 8  # that one launch of the kernel `fingerprint` takes
MOST_QUEUED = 16  # launches in one request; a phone's driver can run out of memory on more
ELEMENTS = {
    "float32": "-DHALF=0",
    "float16": "-DHALF=1",
    "int8": "-DINTEGER=char",
    "uint8": "-DINTEGER=uchar",
    "int16": "-DINTEGER=short",
    "int32": "-DINTEGER=int",
    "uint16": "-DINTEGER=ushort",
    "uint32": "-DINTEGER=uint",
}


def _uints(*values: int) -> list[bytes]:
    return [struct.pack("<I", value) for value in values]


@dataclass(frozen=True)
class Guarded:
    """A buffer of `size` bytes at `handle`, inside the buffer `whole` with a guard zone on each side."""

    handle: int
    whole: int
    size: int
    guard: int

    @property
    def whole_size(self) -> int:
        return round_up(self.size, 4) + 2 * self.guard

    @property
    def zone(self) -> "Zone":
        """Returns the buffer's own bytes, between its guard zones."""
        return Zone(self.whole, self.guard, self.guard + round_up(self.size, 4))


@dataclass(frozen=True)
class Zone:
    """A range of bytes that no kernel may change, from `start` to the word at `end`."""

    buffer: int
    start: int
    end: int


class DeviceChecks:
    """Allocates guarded buffers on one worker, and launches the kernels of device_checks.cl there."""

    def __init__(self, worker: Worker, device: Device, dtype: str) -> None:
        self.device = device
        self._worker = worker
        self._has_long_runs = device.type == "cpu" and not device.cuts_loops
        self._group = 1 if self._has_long_runs else min(64, device.max_group_size, device.max_group_shape[0])
        self._items = SHORT_LOOP_ITEMS if device.cuts_loops else device.compute_units * 8 * self._group
        self._programs: dict[str, int] = {}
        self.program = self.built_for(dtype if dtype in ELEMENTS else "float32")
        self._results_size = 4 * max(self._items + 2, 1024)
        self._results = worker.allocate(self._results_size)

    @property
    def handles(self) -> set[int]:
        """Returns the worker's objects that the checks themselves use."""
        return {self._results, *self._programs.values()}

    def built_for(self, dtype: str) -> int:
        """Returns the kernels' program for outputs of this type."""
        if dtype not in self._programs:
            options = f"-DRUN={4096 if self._has_long_runs else 1} {ELEMENTS[dtype]}"
            self._programs[dtype] = self._worker.build(SOURCE.read_text(), options)
        return self._programs[dtype]

    def allocate(self, size: int) -> Guarded:
        """Allocates a poisoned buffer between two guard zones."""
        guard = self._guard_bytes(size)
        whole = self._worker.allocate(round_up(size, 4) + 2 * guard)
        inside = self._worker.view(whole, guard, size) if guard else whole
        buffer = Guarded(inside, whole, size, guard)
        self.poison(buffer)
        return buffer

    def poison(self, buffer: Guarded) -> None:
        """Fills the buffer and its guard zones with NaN.

        Each buffer has its own pattern, so copying one's guard zone to another's shows.
        """
        self._worker.fill(buffer.whole, buffer.whole_size, POISON | buffer.whole % 256)

    def guards(self, buffer: Guarded) -> dict[str, Zone]:
        """Returns the buffer's guard zones, by the words that name their side in a message."""
        before = Zone(buffer.whole, 0, buffer.guard)
        after = Zone(buffer.whole, buffer.guard + buffer.size, buffer.whole_size)
        return {"before the start": before, "past the end": after} if buffer.guard else {}

    def fingerprints(self, zones: Sequence[Zone]) -> list[int]:
        """Hashes each zone on the device, so that a change shows without reading the zone back."""
        if not zones:
            return []
        step = 1 if self.device.cuts_loops else ZONES
        calls = [self._fingerprint(zones[slot : slot + step], slot) for slot in range(0, len(zones), step)]
        return list(np.frombuffer(self._run(calls, 4 * len(zones)), np.uint32).tolist())

    def compare(
        self, output: int, dtype: str, reference: int, limits: int, expected: Expected, looseness: float
    ) -> Comparison:
        """Compares an output with its reference on the device, as `tolerance.compare` does on the host."""
        unit = min(max(expected.norm_limit, 1e-30), 1e30)  # keeps the squares within float32's range
        scalars = [
            *_uints(expected.reference.size),
            struct.pack("<f", looseness),
            struct.pack("<f", 1 / unit),
        ]
        args: list[int | bytes] = [output, reference, limits, *scalars, self._results]
        call = Call(self.built_for(dtype), "compare", args, [self._items], [self._group])
        verdict = self._run([call], 4 * (2 + self._items))  # device_checks.cl gives its layout
        wrong, first_flipped = struct.unpack_from("<II", verdict)
        squares = np.frombuffer(verdict, np.float32, offset=8).sum(dtype=np.float64)
        return Comparison(wrong, first_flipped ^ 0xFFFFFFFF, math.sqrt(squares) * unit)

    def restore(self, buffer: Guarded, copy: int) -> Call:
        """Returns the launch that puts `copy` back into the buffer."""
        words, odd_bytes = divmod(buffer.size, 4)
        return self._call("restore", buffer.handle, copy, *_uints(words, odd_bytes))

    def flush(self) -> Call:
        """Returns a launch that reads enough other memory to push every tensor out of the caches."""
        most = MOBILE_FLUSH_BYTES if self.device.is_mobile_gpu else FLUSH_BYTES
        if self.device.type == "cpu" and self.device.cache_bytes:  # only a CPU reports its last level
            most = min(most, max(LEAST_FLUSH_BYTES, CACHES_FLUSHED * self.device.cache_bytes))
        words = min(most, self.device.max_buffer_bytes, self.device.global_bytes // 16) // 4
        buffer = self._worker.allocate(4 * words)
        self._worker.fill(buffer, 4 * words, POISON)
        return self._fingerprint([Zone(buffer, 0, 4 * words)], 0)

    def hold(self, launches: int) -> list[Call]:
        """Returns a launch that keeps a GPU busy while the host queues this many. A CPU gets none."""
        return [] if self.device.type == "cpu" else [self.busy(HOLD_STEPS * launches, 1)]

    def yardstick(self) -> Call:
        """Returns a launch of fixed work for every compute unit, whose time shows how busy the device is."""
        return self.busy(YARDSTICK_STEPS, self.device.compute_units)

    def busy(self, steps: int, groups: int) -> Call:
        """Returns a launch in which each of some groups does a chain of so many multiplications."""
        return Call(self.program, "hold", [self._results, *_uints(steps)], [groups], [1])

    def _guard_bytes(self, size: int) -> int:
        if self.device.is_simulator:  # it sees every stray access itself, unless a guard zone makes it legal
            return 0
        shortest, longest = GUARD_RANGE
        wanted = round_up(min(max(size, shortest), longest), GUARD_BYTES)
        fits = round_up(size, 4) + 2 * wanted <= self.device.max_buffer_bytes
        return wanted if fits else GUARD_BYTES

    def _fingerprint(self, zones: Sequence[Zone], slot: int) -> Call:
        padded = [*zones, *[zones[0]] * (ZONES - len(zones))]
        firsts = [zone.start // 4 for zone in padded]
        ends = [zone.end // 4 for zone in padded]
        # A tensor may end inside a zone's first word.
        masks = [(0xFFFFFFFF << 8 * (zone.start % 4)) & 0xFFFFFFFF for zone in padded]
        vectors = [b"".join(_uints(*each)) for each in (firsts, ends, masks)]
        buffers = [zone.buffer for zone in padded]
        return self._call(
            "fingerprint", *buffers, *vectors, *_uints(len(zones)), self._results, *_uints(slot)
        )

    def _call(self, kernel: str, *args: int | bytes) -> Call:
        return Call(self.program, kernel, args, [self._items], [self._group])

    def _run(self, calls: Sequence[Call], size: int) -> bytes:
        """Launches the calls on a zeroed results buffer, and returns its first `size` bytes."""
        self._worker.fill(self._results, size, 0)
        for first in range(0, len(calls), MOST_QUEUED):
            self._worker.launch(calls[first : first + MOST_QUEUED])
        return self._worker.read(self._results, size)
