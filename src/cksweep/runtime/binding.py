"""An executable's memory and launches in the caller's context."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyopencl as cl

from cksweep.api import Local
from cksweep.devices.worker import BoundLaunches
from cksweep.executable.executable import Allocation
from cksweep.executable.launches import Dispatch, bind


def allocate(context: Any, buffer: Allocation, nbytes: int = 0) -> Any:
    """Makes an image, or a buffer with room for at least `nbytes`."""
    access = cl.mem_flags.READ_WRITE
    if buffer.is_image:
        return cl.create_image(context, access, cl.ImageFormat(*buffer.pixel_format), buffer.region)
    return cl.Buffer(context, access, max(buffer.nbytes, nbytes, 1))


def bind_launches(
    queue: Any, programs: Sequence[Any], launches: Sequence[Dispatch], memory: Mapping[str, Any]
) -> BoundLaunches:
    """Gives each launch a kernel of its own, with its arguments set."""
    bound = []
    for launch in launches:
        call = bind(programs[launch.program], launch, memory)
        kernel = cl.Kernel(call.program, call.kernel)
        for index, arg in enumerate(call.args):
            if arg is not None:  # the caller's array, which each call sets
                kernel.set_arg(index, cl.LocalMemory(arg.nbytes) if isinstance(arg, Local) else arg)
        bound.append((kernel, call.global_size, call.local_size))
    return BoundLaunches(queue, bound)


def is_in_order(queue: Any) -> bool:
    return not queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
