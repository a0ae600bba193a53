"""The host's side of the worker protocol: one method for each request."""

import fcntl
import io
import itertools
import mmap
import os
import sys
import tempfile
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from functools import cache
from typing import IO, Any, Literal, NamedTuple

from cksweep.devices.driver_settings import allowed_cores
from cksweep.devices.link import Link
from cksweep.devices.protocol import CHUNK, WINDOW, Code, Field, Local

# OpenCL's codes for an image's channels: by their number, and by their type and whether they are normalised.
CHANNEL_ORDERS = {1: 0x10B0, 2: 0x10B2, 4: 0x10B5}
CHANNEL_TYPES = {
    ("int8", True): 0x10D0,
    ("int16", True): 0x10D1,
    ("uint8", True): 0x10D2,
    ("uint16", True): 0x10D3,
    ("int8", False): 0x10D7,
    ("int16", False): 0x10D8,
    ("int32", False): 0x10D9,
    ("uint8", False): 0x10DA,
    ("uint16", False): 0x10DB,
    ("uint32", False): 0x10DC,
    ("float16", False): 0x10DD,
    ("float32", False): 0x10DE,
}
# A NaN as one float and as two halves. It signals, so even `y[i] *= 1` past the end changes its bits.
POISON = 0x7FA07D00
START_S = 60  # for a worker to start, or to do anything else that should be quick
ADDRESS_SPACES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}

# What a worker's event stamps are worth, as nanoseconds for each tick. Apple's count at 24 MHz.
DeviceClock = Literal["event", "scaled", "wall"]
TICK_NS: dict[DeviceClock, Fraction] = {"event": Fraction(1), "scaled": Fraction(125, 3), "wall": Fraction(0)}


class Call(NamedTuple):
    """A launch as a worker takes it: an argument is a handle, a scalar's bytes or local memory."""

    program: int
    kernel: str
    args: Sequence[Field | Local]
    global_size: Sequence[int]
    local_size: Sequence[int] | None


class Stamps(NamedTuple):
    """The wall time of a whole request, and each launch's start and end by the device, in nanoseconds."""

    wall: int
    events: list[tuple[int, int]]


class Parameter(NamedTuple):
    """One of a kernel's parameters. All is empty if the driver does not say, as for a loaded binary."""

    space: str
    type: str
    name: str


def pixel_format(channels: int, dtype: str, *, normalized: bool = False) -> tuple[int, int]:
    """Returns OpenCL's channel order and channel type."""
    return CHANNEL_ORDERS[channels], CHANNEL_TYPES[dtype, normalized]


class Worker:
    """Sends requests to one worker process. What it makes goes by integer handles.

    Tensors pass through the `window` that it shares with the host, if it has one, and else in frames.
    """

    def __init__(self, link: Link, window: mmap.mmap | None = None) -> None:
        self.link = link
        self._window = window and memoryview(window)
        self._piece = WINDOW if window else CHUNK
        self._handles = itertools.count(1)
        self._held: set[int] = set()
        self._kernels: dict[tuple[int, str], list[Any]] = {}  # the replies to INSPECT
        self.opened = False
        self.clock: DeviceClock = "event"

    def describe(self) -> list[tuple[str, str]]:
        """Lists the driver's properties by name and value. `platform` and `device` each begin a new one."""
        texts = [text.decode(errors="replace") for text in self.link.call(Code.DESCRIBE)]
        return list(zip(texts[::2], texts[1::2], strict=True))

    def open(self, platform: int, device: int, *, performance_hint: bool = False) -> None:
        """Makes a context and a queue on the device with these indices in the worker's driver."""
        fields = [platform, device]
        if performance_hint:
            fields.append(1)
        self.link.call(Code.OPEN, fields)
        self.opened = True

    def allocate(self, size: int) -> int:
        return self._create(Code.ALLOCATE, size)

    def view(self, parent: int, offset: int, size: int) -> int:
        """Makes a sub-buffer of `parent`."""
        return self._create(Code.VIEW, parent, offset, size)

    def image(self, width: int, height: int, pixel: tuple[int, int]) -> int:
        """Makes a 2D image of a `pixel_format`."""
        return self._create(Code.IMAGE, width, height, *pixel)

    def pixels(
        self, image: int, buffer: int, offset: int, width: int, height: int, *, into_image: bool
    ) -> None:
        """Copies a buffer into an image, or the image into the buffer."""
        self.link.call(Code.PIXELS, [image, buffer, offset, width, height, int(into_image)])

    def paint(self, image: int, width: int, height: int, word: int) -> None:
        """Sets every channel to the float whose bits are `word`."""
        self.link.call(Code.PAINT, [image, width, height, word])

    def write(self, buffer: int, data: memoryview, offset: int = 0) -> None:
        flat = data.cast("B")
        for at in range(0, len(flat), self._piece):
            piece = flat[at : at + self._piece]
            if self._window:
                self._window[: len(piece)] = piece
                self.link.call(Code.UPLOAD, [buffer, offset + at, len(piece)])
            else:
                self.link.call(Code.WRITE, [buffer, offset + at, bytes(piece)])

    def read(self, buffer: int, size: int, offset: int = 0) -> bytes:
        data = io.BytesIO()
        for at in range(0, size, self._piece):
            length = min(self._piece, size - at)
            if self._window:
                self.link.call(Code.DOWNLOAD, [buffer, offset + at, length])
                data.write(self._window[:length])
            else:
                data.write(self.link.call(Code.READ, [buffer, offset + at, length])[0])
        return data.getvalue()

    def fill(self, buffer: int, size: int, word: int, offset: int = 0) -> None:
        """Repeats a 32-bit word over `size` bytes."""
        self.link.call(Code.FILL, [buffer, offset, size, word])

    def copy(self, target: int, source: int, size: int) -> None:
        self.link.call(Code.COPY, [target, source, size])

    def build(self, source: str, options: str) -> int:
        return self._create(Code.BUILD, source, options)

    def binary(self, program: int) -> bytes:
        return bytes(self.link.call(Code.BINARY, [program])[0])

    def load(self, binary: bytes) -> int:
        """Makes a program from what `binary` returned."""
        return self._create(Code.LOAD, binary)

    def inspect(self, program: int, kernel: str) -> tuple[int, int]:
        """Returns the kernel's own group limit, and the local memory that it declares."""
        group_size, local_bytes, *_ = self._inspected(program, kernel)
        return group_size, local_bytes

    def signature(self, program: int, kernel: str) -> list[Parameter]:
        """Returns the kernel's parameters."""
        fields = self._inspected(program, kernel)[2:]
        return [
            Parameter(
                ADDRESS_SPACES.get(space, ""), kind.decode(errors="replace"), name.decode(errors="replace")
            )
            for space, kind, name in zip(fields[::3], fields[1::3], fields[2::3], strict=True)
        ]

    def launch(self, calls: Sequence[Call], order: Sequence[int] | None = None) -> Stamps:
        """Queues `calls` once each, or by the indices in `order`, and waits for all."""
        return self._stamps(*self.link.call(Code.LAUNCH, [*_fields(calls), *(order or range(len(calls)))]))

    def launch_marked(
        self, calls: Sequence[Call], order: Sequence[int], marked: Collection[int]
    ) -> list[int]:
        """Launches with events only at the `marked` places of `order`, which must include the last.

        Returns the end of each marked launch by the device's clock, in nanoseconds.
        """
        indices = [index if place in marked else len(calls) + index for place, index in enumerate(order)]
        return [end for _, end in self.launch(calls, indices).events]

    def bind(self, calls: Sequence[Call]) -> int:
        """Gives each call its own kernel, with its arguments set. Their memory must outlive the handle."""
        return self._create(Code.BIND, *_fields(calls))

    def run(self, bound: int, batches: Iterable[tuple[int, int]]) -> list[int]:
        """Runs each range of bound calls with no events, and returns each one's wall time in ns."""
        return self.link.call(Code.RUN, [bound, *itertools.chain(*batches)])

    def profile(self, bound: int, start: int, end: int) -> Stamps:
        """Does what `launch` does, for a range of bound calls."""
        return self._stamps(*self.link.call(Code.PROFILE, [bound, start, end]))

    def release(self, *handles: int) -> None:
        self.link.call(Code.RELEASE, handles)
        self._held.difference_update(handles)

    def release_all(self, but: Collection[int] = ()) -> None:
        self.release(*sorted(self._held.difference(but), reverse=True))  # views before their parents

    def close(self, *, wait: bool = True) -> None:
        """Kills the worker. Without `wait`, it returns before a GPU's driver has freed its memory."""
        self.link.close(wait=wait)
        self._window = None

    def _stamps(self, wall: int, *ticks: int) -> Stamps:
        stamps = ticks if self.clock == "event" else [int(tick * TICK_NS[self.clock]) for tick in ticks]
        return Stamps(wall, list(zip(stamps[::2], stamps[1::2], strict=True)))

    def _inspected(self, program: int, kernel: str) -> list[Any]:
        if program not in self._held or (program, kernel) not in self._kernels:
            self._kernels[program, kernel] = self.link.call(Code.INSPECT, [program, kernel])
        return self._kernels[program, kernel]

    def _create(self, code: Code, *fields: Field | str) -> int:
        handle = next(self._handles)
        self.link.call(code, [handle, *fields])
        self._held.add(handle)
        return handle


def _fields(calls: Sequence[Call]) -> list[Field | str]:
    """Returns the count and the launches as LAUNCH and BIND take them."""
    fields: list[Field | str] = [len(calls)]
    for call in calls:
        axes = len(call.global_size)
        fields += [call.program, call.kernel, axes, len(call.args)]
        fields += map(int, call.global_size)
        fields += map(int, call.local_size or [0] * axes)
        for arg in call.args:
            fields += [b"", int(arg.nbytes)] if isinstance(arg, Local) else [arg]
    return fields


@cache
def _passing_folder() -> tempfile.TemporaryDirectory[str]:
    """Returns a folder that lasts as long as this process."""
    return tempfile.TemporaryDirectory(prefix="cksweep-", ignore_cleanup_errors=True)


def driver_environment(library: str, *, driver_cache: bool = True) -> dict[str, str]:
    """Returns the variables of a process that loads this one driver: two in one can crash each other."""
    environment = dict(os.environ, PYOPENCL_NO_CACHE="1")
    environment.setdefault("OCLGRIND_DATA_RACES", "1")
    # A worker has one queue. NVIDIA's driver would set up eight channels, which doubles a context's start.
    environment.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "1")
    environment.setdefault("CUDA_DEVICE_MAX_COPY_CONNECTIONS", "1")
    if sys.platform == "linux" and not allowed_cores():
        # Unpinned, PoCL's threads often wake on one core. It pins them to cores 0, 1, ..., allowed or not.
        environment.setdefault("POCL_AFFINITY", "1")
    environment.pop("OCL_ICD_FILENAMES", None)
    if library:
        # ocl-icd takes a library in the first. The Khronos loader then finds no folder, and takes the second.
        environment |= {"OCL_ICD_VENDORS": library, "OCL_ICD_FILENAMES": library}
    if not driver_cache:
        environment["POCL_KERNEL_CACHE"] = "0"
    if environment.get("CUDA_CACHE_DISABLE") == "1":
        # Builds made ahead reach the trial's worker through NVIDIA's cache, so use one that nothing outlives.
        environment |= {"CUDA_CACHE_DISABLE": "0", "CUDA_CACHE_PATH": _passing_folder().name}
    return environment


def start_local(library: str, *, driver_cache: bool = True) -> Worker:
    """Starts a worker that loads this one driver."""
    environment = driver_environment(library, driver_cache=driver_cache)
    environment |= {"OPENBLAS_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
    with _anonymous_file() as file:
        file.truncate(WINDOW)
        shared = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 3)  # never the number of a closed standard stream
    try:
        command = [sys.executable, "-P", "-m", "cksweep.devices.worker", str(shared)]
        return Worker(Link(command, environment, [shared]), mmap.mmap(shared, WINDOW))
    finally:
        os.close(shared)


def _anonymous_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("cksweep"), "r+b")
    return tempfile.TemporaryFile()
