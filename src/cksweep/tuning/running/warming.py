"""Has PoCL compile for a local CPU on all its cores, so that trials find their kernels in its cache.

PoCL compiles half of a kernel when it is built, and the rest at its first launch with each size of group.
"""

from collections.abc import Iterable
from functools import partial

from cksweep.api import round_up
from cksweep.devices.client import Worker
from cksweep.executable.executable import Executable
from cksweep.executable.launches import bind, buffers_of
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.workers import Workers

SMALL_GRID = 1 << 16  # PoCL compiles apart for grids that have fewer work-items along every axis


def warm_cache(workers: Workers, programs: Iterable[tuple[Build, Executable, int]]) -> None:
    """Builds and launches programs side by side, and returns once all the compilers are idle again.

    Each is given with an executable, and its index among that one's programs.
    """
    if workers.compilers.count < 2:
        return
    built = workers.builds.programs if workers.worker else {}
    for build, executable, index in programs:
        if build not in built:
            workers.compilers.order(build, partial(_launch_briefly, executable, index))
    workers.compilers.finish()


def _launch_briefly(executable: Executable, index: int, worker: Worker, program: int) -> None:
    """Runs each launch on as few groups as are compiled alike. One buffer of zeros stands for all memory."""
    launches = [each for each in (*executable.prepare, *executable.launches) if each.program == index]
    names = buffers_of(launches)
    buffers = [buffer for buffer in executable.buffers if buffer.name in names]
    if any(buffer.is_image for buffer in buffers):
        return
    size = round_up(max(buffer.nbytes for buffer in buffers), 4)
    zeros = worker.allocate(size)
    try:
        worker.fill(zeros, size, 0)
        for launch in launches:
            if launch.local_size:  # the driver's own choice would need the whole grid
                call = bind(program, launch, dict.fromkeys(names, zeros))
                sizes = zip(launch.global_size, launch.local_size, strict=True)
                grid = [own if whole < SMALL_GRID else round_up(SMALL_GRID, own) for whole, own in sizes]
                worker.launch([call._replace(global_size=grid)])
    finally:
        worker.release(zeros)
