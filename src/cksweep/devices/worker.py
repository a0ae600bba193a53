"""The local worker: serves the protocol with pyopencl on one driver, and decides nothing."""

import ctypes
import mmap
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyopencl as cl

from cksweep.devices.local.launch_loop import KernelLaunch, launch_loop
from cksweep.devices.protocol import FIELD, MAX_PAYLOAD, WINDOW, Reply, detach, serve

BAD_REQUESTS = (LookupError, TypeError, ValueError, AttributeError, OverflowError, StopIteration)
DEVICE_PROPERTIES = """
    type vendor version driver_version available compiler_available max_compute_units
    max_work_group_size local_mem_size global_mem_size max_mem_alloc_size native_vector_width_float
    image_support image2d_max_width image2d_max_height extensions global_mem_cache_size
""".split()

DEVICE_UUID = 0x106A
CUDA_L2_CACHE_SIZE = 38


class BoundLaunches:
    """Launches that are queued with no events, which pyopencl always asks for. The runtime uses it too."""

    def __init__(self, queue: Any, launches: Sequence[KernelLaunch]) -> None:
        self.queue, self.launches = queue, launches
        self._loop = launch_loop(_loader().clEnqueueNDRangeKernel, queue, launches)

    def enqueue(self, start: int, end: int) -> None:
        while (failed := self._loop(start, end)) < end:
            cl.enqueue_nd_range_kernel(self.queue, *self.launches[failed])  # raises the driver's error
            start = failed + 1

    def enqueue_all(self) -> None:
        count = len(self.launches)
        if (failed := self._loop(0, count)) < count:
            self.enqueue(failed, count)


class Server:
    """Serves each request with the method of its name.

    Buffers and programs go by numbers that the host picks. `client.Worker` says what each request does.
    """

    def __init__(self, window: mmap.mmap) -> None:
        self._window = memoryview(window)
        self.objects: dict[int, Any] = {}

    def describe(self) -> Reply:
        reply: Reply = []
        for platform in _platforms():
            reply += ["platform", platform.name, "platform_version", platform.version]
            for device in platform.get_devices():
                reply += ["device", device.name]
                for name in DEVICE_PROPERTIES:
                    reply += [name, str(getattr(device, name))]
                reply += ["max_work_item_sizes", " ".join(map(str, device.max_work_item_sizes))]
                reply += ["uuid", _uuid(device)]
                nvidia = "cl_nv_device_attribute_query" in device.extensions
                for name in ("compute_capability_major_nv", "compute_capability_minor_nv"):
                    reply += [name, str(getattr(device, name) if nvidia else 0)]
                reply += ["l2_cache_size_nv", _l2_bytes(device)] if nvidia else []
        return reply

    def open(self, platform: int, device: int) -> None:
        self.device = _platforms()[platform].get_devices()[device]
        self.context = cl.Context([self.device])
        self.queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    def allocate(self, handle: int, size: int) -> None:
        self.objects[handle] = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)

    def view(self, handle: int, parent: int, offset: int, size: int) -> None:
        self.objects[handle] = self.objects[parent].get_sub_region(offset, size)

    def image(self, handle: int, width: int, height: int, order: int, channel: int) -> None:
        form = cl.ImageFormat(order, channel)
        self.objects[handle] = cl.create_image(self.context, cl.mem_flags.READ_WRITE, form, (width, height))

    def pixels(self, image: int, buffer: int, offset: int, width: int, height: int, into_image: int) -> None:
        target, source = (image, buffer) if into_image else (buffer, image)
        place = {"offset": offset, "origin": (0, 0), "region": (width, height)}
        cl.enqueue_copy(self.queue, self.objects[target], self.objects[source], **place).wait()

    def paint(self, handle: int, width: int, height: int, word: int) -> None:
        color = np.full(4, word, np.uint32)
        cl.enqueue_fill_image(self.queue, self.objects[handle], color, (0, 0), (width, height)).wait()

    def write(self, handle: int, offset: int, data: bytes) -> None:
        cl.enqueue_copy(self.queue, self.objects[handle], data, dst_offset=offset)

    def read(self, handle: int, offset: int, size: int) -> Reply:
        if size > MAX_PAYLOAD - FIELD.size:
            raise ValueError("too long")
        data = bytearray(size)
        cl.enqueue_copy(self.queue, data, self.objects[handle], src_offset=offset)
        return [bytes(data)]

    def upload(self, handle: int, offset: int, size: int) -> None:
        cl.enqueue_copy(self.queue, self.objects[handle], self._start_of_window(size), dst_offset=offset)

    def download(self, handle: int, offset: int, size: int) -> None:
        cl.enqueue_copy(self.queue, self._start_of_window(size), self.objects[handle], src_offset=offset)

    def fill(self, handle: int, offset: int, size: int, word: int) -> None:
        cl.enqueue_fill_buffer(self.queue, self.objects[handle], np.uint32(word), offset, size).wait()

    def copy(self, target: int, source: int, size: int) -> None:
        cl.enqueue_copy(self.queue, self.objects[target], self.objects[source], byte_count=size).wait()

    def build(self, handle: int, source: bytes, options: bytes) -> None:
        self.objects[handle] = cl.Program(self.context, source.decode()).build(options.decode())

    def binary(self, program: int) -> Reply:
        return [bytes(self.objects[program].binaries[0])]

    def load(self, handle: int, binary: bytes) -> None:
        self.objects[handle] = cl.Program(self.context, [self.device], [binary]).build()

    def inspect(self, program: int, name: bytes) -> Reply:
        kernel = _kernel(self.objects[program], name)
        info = cl.kernel_work_group_info
        group_size = kernel.get_work_group_info(info.WORK_GROUP_SIZE, self.device)
        local_bytes = kernel.get_work_group_info(info.LOCAL_MEM_SIZE, self.device)
        reply: Reply = [group_size, local_bytes]
        asked = cl.kernel_arg_info.ADDRESS_QUALIFIER, cl.kernel_arg_info.TYPE_NAME, cl.kernel_arg_info.NAME
        for index in range(kernel.num_args):
            try:
                reply += [kernel.get_arg_info(index, query) for query in asked]
            except cl.Error:
                reply += [0, "", ""]
        return reply

    def launch(self, count: int, *fields: Any) -> Reply:
        rest = iter(fields)
        launches = [self._take_launch(rest, place) for place in range(count)]
        return self._with_events(launches, list(rest))

    def bind(self, handle: int, count: int, *fields: Any) -> None:
        rest = iter(fields)
        self.objects[handle] = BoundLaunches(
            self._plain_queue, [self._take_launch(rest) for _ in range(count)]
        )

    def run(self, handle: int, *limits: int) -> Reply:
        bound = self.objects[handle]
        batches = list(zip(limits[::2], limits[1::2], strict=True))
        _require_ranges(bound, batches)
        self.queue.finish()  # a blocking write may still be on its way to the device
        reply: Reply = []
        for start, end in batches:
            began = time.perf_counter_ns()
            bound.enqueue(start, end)
            bound.queue.finish()
            reply.append(time.perf_counter_ns() - began)
        return reply

    def profile(self, handle: int, start: int, end: int) -> Reply:
        _require_ranges(self.objects[handle], [(start, end)])
        return self._with_events(self.objects[handle].launches, range(start, end))

    def release(self, *handles: int) -> None:
        for handle in handles:
            self.objects.pop(handle, None)

    @cached_property
    def _plain_queue(self) -> Any:
        """Returns a queue like an application's, which does not profile."""
        return cl.CommandQueue(self.context)

    def _start_of_window(self, size: int) -> memoryview:
        if size > WINDOW:
            raise ValueError("too long")
        return self._window[:size]

    def _with_events(self, launches: Sequence[KernelLaunch], order: Sequence[int]) -> Reply:
        """Queues launches by their indices, to which their count is added to omit the event.

        Replies with the wall time, and then each event's start and end.
        """
        count = len(launches)
        if max(order) >= 2 * count:
            raise IndexError("no such launch")
        if order[-1] >= count:
            raise ValueError("the last launch needs an event")
        eventless = BoundLaunches(self.queue, launches if max(order) >= count else [])
        events = []
        began = time.perf_counter_ns()
        for index in order:
            if index < count:
                events.append(cl.enqueue_nd_range_kernel(self.queue, *launches[index]))
            else:
                eventless.enqueue(index - count, index - count + 1)
        cl.wait_for_events(events)
        reply: Reply = [time.perf_counter_ns() - began]
        for event in events:
            try:
                reply += [event.profile.start, event.profile.end]
            except cl.Error:
                reply += [0, 0]
        return reply

    def _take_launch(self, fields: Iterator[Any], place: int | None = None) -> KernelLaunch:
        """Reads one launch from the fields. Without a `place` in a request, its kernel is its own."""
        handle, name, axes, count = islice(fields, 4)
        program = self.objects[handle]
        kernel = cl.Kernel(program, name.decode()) if place is None else _kernel(program, name, place, count)
        global_size = tuple(islice(fields, axes))
        local_size = tuple(islice(fields, axes))  # zeros leave it to the driver
        for index in range(count):
            value = next(fields)
            if value == b"":
                kernel.set_arg(index, cl.LocalMemory(next(fields)))
            else:
                kernel.set_arg(index, self.objects[value] if isinstance(value, int) else value)
        return kernel, global_size, local_size if all(local_size) else None


def _require_ranges(bound: BoundLaunches, ranges: Iterable[tuple[int, int]]) -> None:
    if not all(start <= end <= len(bound.launches) for start, end in ranges):
        raise IndexError("no such launch")


def _platforms() -> list[Any]:
    """Lists each platform once. A loader that reads both of `driver_environment`'s variables has it twice."""
    return list(dict.fromkeys(cl.get_platforms()))


@cache
def _loader() -> ctypes.CDLL:
    """Returns the OpenCL loader that pyopencl is linked to, for the calls that pyopencl lacks."""
    return ctypes.CDLL(cl._cl.__file__)


@lru_cache(maxsize=4096)
def _kernel(program: Any, name: bytes, place: int = 0, arguments: int = 0) -> Any:
    """Returns a cached kernel, since pyopencl is slow to make one, and slower with each.

    A kernel keeps its arguments, so each place in a request has its own, and so has a launch that leaves some
    out.
    """
    return cl.Kernel(program, name.decode())


def _uuid(device: Any) -> str:
    """Reads the device's UUID, for which pyopencl has no getter."""
    if "cl_khr_device_uuid" not in device.extensions.split():
        return ""
    uuid = ctypes.create_string_buffer(16)
    size = ctypes.c_size_t(16)
    failed = _loader().clGetDeviceInfo(ctypes.c_void_p(device.int_ptr), DEVICE_UUID, size, uuid, None)
    return "" if failed else uuid.raw.hex()


def _l2_bytes(device: Any) -> str:
    """Asks CUDA for an NVIDIA GPU's L2, since OpenCL reports the sum of its L1s. Empty if it does not say."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    count, card, size = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    uuid = ctypes.create_string_buffer(16)
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))  # a call that fails leaves its result at 0
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(card), index)
        cuda.cuDeviceGetUuid(uuid, card)
        if uuid.raw.hex() == _uuid(device):
            cuda.cuDeviceGetAttribute(ctypes.byref(size), CUDA_L2_CACHE_SIZE, card)
    return str(size.value or "")


def _refusal(error: Exception) -> Reply | None:
    if isinstance(error, cl.Error):
        return [abs(error.code), str(error)]
    return [0, f"bad request: {error!r}"] if isinstance(error, BAD_REQUESTS) else None


def main() -> None:
    """Answers requests from standard input until it closes."""
    replies = detach()
    with suppress(cl.Error):  # the first request will meet the same error
        cl.get_platforms()  # loads the driver while the host is still busy with other things
    serve(Server(mmap.mmap(int(sys.argv[1]), WINDOW)), replies, _refusal)


if __name__ == "__main__":
    main()
