"""The memory that a problem needs, and whether a device and its host have it."""

from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.problems.limits import gib, host_memory, reference_bytes, too_many_elements, too_much_for_host
from cksweep.problems.problem import Problem

MOST_COPIED = 256 << 20


def device_bytes(program: Program, problem: Problem) -> int:
    """Returns the device memory that running and checking the problem needs.

    That is the tensors, and for each output its reference, its limits and, if it is also read, a copy.
    """
    once = 0
    for tensor in program.tensors(problem.p).values():
        itemsize = tensor.element(problem.dtype).itemsize
        per_element = {"in": itemsize, "out": itemsize + 8, "inout": 2 * itemsize + 8}
        once += tensor.size * (per_element[tensor.role] + (itemsize if tensor.image else 0))
    return once * (2 if problem.own_data else 1)


def copies_bytes(program: Program, problem: Problem, device: Device) -> int:
    """Returns the memory for the copies that let each trial change its inputs, or 0 if that is much."""
    size = device_bytes(program, problem)
    most = min(MOST_COPIED * (8 if device.is_local_gpu else 1), device.global_bytes // 16)
    return 2 * size if size <= most else 0


def too_large(program: Program, problem: Problem, device: Device) -> str | None:
    """Says which limit of the device or the host the problem is past, if any."""
    tensors = program.tensors(problem.p)
    if reason := too_many_elements(tensors):
        return reason
    for name, tensor in tensors.items():
        # An output's reference and its limits each take 4 bytes an element, whatever its own type.
        itemsize = max(tensor.element(problem.dtype).itemsize, 0 if tensor.role == "in" else 4)
        size = tensor.size * itemsize
        if size >= device.max_buffer_bytes - (1 << 16):
            return f"{name} needs {gib(size)}; the device's largest buffer is {gib(device.max_buffer_bytes)}"
    on_device = device_bytes(program, problem)
    if on_device > 0.9 * device.global_bytes:
        return f"running and checking it needs {gib(on_device)}; the device has {gib(device.global_bytes)}"
    on_host = reference_bytes(tensors, own_data=bool(problem.own_data))
    if device.type == "cpu":  # its buffers come from the same memory
        on_host += on_device
    return too_much_for_host(on_host, host_memory())
