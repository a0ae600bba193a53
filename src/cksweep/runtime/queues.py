"""From a device as cksweep lists it to pyopencl's, and back."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pyopencl as cl

from cksweep.devices.device import Device
from cksweep.devices.discovery import clean, discover
from cksweep.devices.selection import select
from cksweep.errors import DeviceError

_opened: dict[int, Device] = {}  # by the address of OpenCL's device, which lasts as long as the process


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    """Sets environment variables for the length of the block. An empty value removes its variable."""

    def put(new: dict[str, str]) -> None:
        for name, value in new.items():
            os.environ.pop(name, None)
            if value:
                os.environ[name] = value

    before = {name: os.environ.get(name, "") for name in values}
    put(values)
    try:
        yield
    finally:
        put(before)


def _local_devices() -> list[Device]:
    with _variables(CKSWEEP_ADB="off"):
        return discover().devices


def _is(found: Any, device: Device) -> bool:
    """Says whether a pyopencl device has the name, platform and versions of one that cksweep lists."""
    texts = (found.name, found.platform.name, found.version, found.driver_version)
    return [*map(clean, texts)] == [device.name, device.platform, device.version, device.driver]


def open_queue(device: str = "", *, profiling: bool = False) -> Any:
    """Opens an in-order queue on the local device of this id or name. Profiling slows every launch.

    The default is CK_DEVICE, or else the first GPU. It loads that device's driver alone, if nothing in the
    process has used OpenCL yet.
    """
    pattern = device or os.environ.get("CK_DEVICE", "").strip()
    matching = select(_local_devices(), [pattern] if pattern else [])
    wanted = min(matching, key=lambda d: d.type != "gpu")  # the first GPU, or else the first
    alike = []
    with _variables(OCL_ICD_VENDORS=wanted.library, OCL_ICD_FILENAMES=""), suppress(cl.Error):
        platforms = [platform.get_devices() for platform in cl.get_platforms()]
        in_place = [devices[wanted.device_id] for devices in platforms if wanted.device_id < len(devices)]
        alike = [found for found in in_place if _is(found, wanted)]
    if not alike:
        raise DeviceError(
            f"this process has already loaded other OpenCL drivers than {wanted.id}'s; call open_queue "
            f"before any other use of OpenCL, or start it with OCL_ICD_VENDORS={wanted.library}"
        )
    _opened[alike[0].int_ptr] = wanted
    properties = cl.command_queue_properties.PROFILING_ENABLE if profiling else 0
    context = cl.Context(alike[:1])
    queue = cl.CommandQueue(context, properties=properties)
    queue.own_context = context  # Intel's CPU runtime ends a context that only a queue refers to
    return queue


def device_of(queue: Any) -> Device:
    """Returns a queue's device as cksweep lists it."""
    found = queue.device
    if found.int_ptr not in _opened:
        addresses = dict(enumerate(each.int_ptr for each in found.platform.get_devices()))
        alike = [device for device in _local_devices() if _is(found, device)]
        if not alike:
            raise DeviceError(f"{clean(found.name)} is not among `cksweep devices`; use open_queue()")
        in_place = (device for device in alike if addresses.get(device.device_id) == found.int_ptr)
        _opened[found.int_ptr] = next(in_place, alike[0])
    return _opened[found.int_ptr]
