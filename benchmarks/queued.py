"""Runs one of our operations in this process, as an application would: with no event on most launches.

The worker asks for an event with every launch. On NVIDIA's driver that costs more than the launch itself,
and a peer's CUDA graph pays it only once for all its calls.
"""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from rivals import Rival, use_driver_of

from cksweep.api import Arrays, Device, Launch
from cksweep.libraries.backends import HOLD, calls_in_a_sample
from cksweep.tuning.running.recipe import Recipe, typed

HOLD_STEPS = 15_000  # for each launch, which keeps the device busy until all are queued


@cache
def _open_queue(platform: int, index: int) -> tuple[Any, Any]:
    """Returns pyopencl, and a queue on a device of the driver that it loads."""
    import pyopencl as cl

    context = cl.Context([cl.get_platforms()[platform].get_devices()[index]])
    return cl, cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def queued(
    device: Device, recipe: Recipe, binary: bytes, tensors: Arrays, output: str, seconds: float, sets: int = 1
) -> tuple[Rival, Callable[[], float]]:
    """Times an operation of roughly `seconds` over a queue of calls that follows another as long.

    The calls take turns on `sets` copies of all their buffers. The second timer has an event on every launch.
    """
    use_driver_of(device)
    cl, queue = _open_queue(device.library_platform, device.device_id)
    context, flags = queue.context, cl.mem_flags
    program = cl.Program(context, [queue.device], [binary]).build()
    hold, sink = cl.Program(context, HOLD).build().hold, cl.Buffer(context, flags.READ_WRITE, 4)
    enqueue = ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel  # pyopencl always asks for an event

    def bound(launch: Launch, buffers: dict[str, Any]) -> tuple[Any, Any, Any]:
        kernel = cl.Kernel(program, launch.kernel)
        kernel.set_args(*(buffers[arg] if isinstance(arg, str) else typed(arg) for arg in launch.args))
        return kernel, launch.global_size, launch.local_size

    def prepared() -> dict[str, Any]:
        buffers = {name: cl.Buffer(context, flags.COPY_HOST_PTR, hostbuf=a) for name, a in tensors.items()}
        for name, floats in recipe.schedule.scratch.items():
            buffers[name] = cl.Buffer(context, flags.READ_WRITE, 4 * floats)
        for launch in recipe.schedule.prepare:
            cl.enqueue_nd_range_kernel(queue, *bound(launch, buffers))
        return buffers

    def without_event(kernel: Any, *sizes: Any) -> None:
        handles = (ctypes.c_void_p(each.int_ptr) for each in (queue, kernel))
        arrays = ((ctypes.c_size_t * len(size))(*size) for size in sizes)
        if status := enqueue(*handles, len(sizes[0]), None, *arrays, 0, None, None):
            raise RuntimeError(f"a launch failed with status {status}")

    copies = [prepared() for _ in range(sets)]
    rounds = max(1, calls_in_a_sample(seconds) // sets)
    *earlier, last = [bound(launch, own) for own in copies for launch in recipe.schedule.launches] * rounds
    with_event = partial(cl.enqueue_nd_range_kernel, queue)

    def sample(launch_earlier: Callable[..., Any]) -> float:
        hold(queue, (1,), (1,), sink, np.uint32(HOLD_STEPS * len(earlier) + HOLD_STEPS))
        events = []
        for _ in range(2):
            for launch in earlier:
                launch_earlier(*launch)
            events.append(with_event(*last))
        queue.finish()
        return float(events[1].profile.end - events[0].profile.end) / 1e9 / (rounds * sets)

    def result() -> Any:
        array = np.empty_like(tensors[output])
        cl.enqueue_copy(queue, array, copies[-1][output])
        return array

    return Rival(partial(sample, without_event), result), partial(sample, with_event)
