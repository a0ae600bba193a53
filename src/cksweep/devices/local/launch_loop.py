"""Queues launches with no events, and with no Python between them.

On NVIDIA's driver, a call through ctypes adds a fifth to each launch, which an application in C would not
pay. So the loop is compiled once, into the user's cache folder. Without a C compiler it runs in Python.
"""

import ctypes
import platform
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from cksweep.files import digest, replacing

SOURCE = Path(__file__).with_suffix(".c")

KernelLaunch = tuple[
    Any, Sequence[int], Sequence[int] | None
]  # a kernel with its arguments set, and its sizes
Loop = Callable[[int, int], int]  # queues from a start to an end, and returns where it stopped
Sizes = ctypes.POINTER(ctypes.c_size_t)


class _Launch(ctypes.Structure):
    _fields_ = (
        ("enqueue", ctypes.c_void_p),
        ("queue", ctypes.c_void_p),
        ("kernel", ctypes.c_void_p),
        ("axes", ctypes.c_size_t),
        ("global_size", Sizes),
        ("local_size", Sizes),
    )


def launch_loop(enqueue: Any, queue: Any, launches: Sequence[KernelLaunch]) -> Loop:
    """Binds pyopencl's launches, which the caller keeps alive. `enqueue` is clEnqueueNDRangeKernel."""
    if not (launches and (library := _compiled())):
        return partial(_in_python, [_as_call(enqueue, queue, *launch) for launch in launches])
    address = ctypes.cast(enqueue, ctypes.c_void_p)
    rows = [
        _Launch(address, queue.int_ptr, kernel.int_ptr, len(whole), _array(whole), _array(group))
        for kernel, whole, group in launches
    ]
    return partial(library.enqueue_all, (_Launch * len(rows))(*rows))


@cache
def _compiled() -> ctypes.CDLL | None:
    name = digest([SOURCE.read_text(), platform.system(), platform.machine()])
    path = user_cache_path("cksweep") / "launch-loop" / f"{name}.so"
    try:
        if not path.exists():
            with tempfile.TemporaryDirectory() as folder:
                command = ["cc", "-O2", "-shared", "-fPIC", str(SOURCE), "-o", "loop.so"]
                subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
                with replacing(path) as file:
                    file.write(Path(folder, "loop.so").read_bytes())
        return ctypes.CDLL(str(path))
    except (OSError, subprocess.CalledProcessError):
        return None


def _in_python(calls: Sequence[Callable[[], int]], start: int, end: int) -> int:
    for at in range(start, end):
        if calls[at]():
            return at
    return end


def _as_call(
    enqueue: Any, queue: Any, kernel: Any, whole: Sequence[int], group: Sequence[int] | None
) -> Callable[[], int]:
    handles = [ctypes.c_void_p(each.int_ptr) for each in (queue, kernel)]
    return partial(enqueue, *handles, len(whole), None, _array(whole), _array(group), 0, None, None)


def _array(sizes: Sequence[int] | None) -> Any:
    return (ctypes.c_size_t * len(sizes))(*sizes) if sizes else None
