"""Launch geometry that fits any device."""

from collections.abc import Sequence

from cksweep.api import Argument, Config, Device, Launch, round_up


def group_limit(device: Device) -> int:
    """The largest one-dimensional group."""
    return min(device.max_group_size, device.max_group_shape[0])


def flat(kernel: str, args: Sequence[Argument], items: int, group: int) -> Launch:
    """At least `items` work-items in one dimension; the kernel ignores those past the end."""
    return Launch(kernel, args, [round_up(items, group)], [group])


def power_of_two(at_least: int) -> int:
    return 1 << (max(at_least, 1) - 1).bit_length()


def cpu_vector_width(device: Device) -> int:
    return min(16, max(4, device.vector_width))


def hardware(device: Device) -> Config:
    """The defines that element.h takes.

    PTX allows inline assembly for NVIDIA's GPUs since Ampere, and VOLTA_PTX only what Volta and Turing have.
    SUB_GROUPS allows shuffles. A phone's compiler may name that extension and yet need OpenCL C 2.0 for it.
    """
    defines = {"NATIVE_VW": device.vector_width, "HALVES_AS_WORDS": device.is_nvidia}
    defines |= {"PTX": "nv_sm_80" in device.extensions}
    if "cl_khr_subgroup_shuffle" in device.extensions and not device.is_mobile_gpu:
        defines["SUB_GROUPS"] = True
    return defines | ({"VOLTA_PTX": 1} if "nv_sm_7x" in device.extensions else {})
