"""The loop in C and the one in Python make the same calls, and stop at the same failure."""

import ctypes
import gc
from types import SimpleNamespace

import pytest

from cksweep.devices.local import launch_loop

POINTER, SIZES = ctypes.c_void_p, ctypes.POINTER(ctypes.c_size_t)
ENQUEUE = ctypes.CFUNCTYPE(
    ctypes.c_int, POINTER, POINTER, ctypes.c_uint, POINTER, SIZES, SIZES, ctypes.c_uint, POINTER, POINTER
)
FAILING = 13


@pytest.mark.parametrize("has_compiler", [True, False])
def test_it_queues_a_range_until_a_launch_fails(has_compiler, tmp_path, monkeypatch):
    if not has_compiler:
        monkeypatch.setenv("PATH", "")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(launch_loop, "_compiled", launch_loop._compiled.__wrapped__)
    assert bool(launch_loop._compiled()) == has_compiler
    calls = []

    @ENQUEUE
    def enqueue(queue, kernel, axes, offset, whole, group, *events):
        calls.append((queue, kernel, offset, whole[:axes], group[:axes] if group else None, *events))
        return -5 if kernel == FAILING else 0

    sizes = {10: ([1], None), 11: ([2**33, 6], [2, 3]), 12: ([5], None), FAILING: ([1], [1]), 14: ([1], [1])}
    launches = [(SimpleNamespace(int_ptr=kernel), *own) for kernel, own in sizes.items()]
    loop = launch_loop.launch_loop(enqueue, SimpleNamespace(int_ptr=2**40), launches)
    gc.collect()
    assert loop(1, 3) == 3
    assert calls == [(2**40, kernel, None, *sizes[kernel], 0, None, None) for kernel in (11, 12)]
    assert loop(2, 5) == 3
    assert [kernel for _, kernel, *_ in calls[2:]] == [12, FAILING]
