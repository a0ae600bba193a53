"""What is known about a device without opening it."""

import re
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from cksweep.devices.address import Remote

DeviceType = Literal["cpu", "gpu", "accelerator"]
LOCAL = "local"


class RemoteSystem(BaseModel):
    """The phone or board that a remote device is in."""

    model_config = ConfigDict(frozen=True)

    model: str
    soc: str
    system: str
    build: str  # Android's build fingerprint
    serial: str  # a phone's own; for ssh, the hostname and port
    machine: str  # equal for all devices that share processors

    def identity(self) -> dict[str, Any]:
        """Returns what must stay the same for this to count as the same system."""
        return self.model_dump(exclude={"machine"}, exclude_defaults=True)


class Device(BaseModel):
    """One OpenCL device: its names, its limits, and how to reach it."""

    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    type: DeviceType
    platform: str
    driver: str
    transport: str = "local"
    platform_id: int = 0  # CK_COMPUTE_PLATFORM_ID
    device_id: int = 0  # CK_COMPUTE_DEVICE_ID
    uuid: str = ""  # in hexadecimal, where the driver has one
    vendor: str = ""
    version: str = ""
    platform_version: str = ""
    compute_units: int
    max_group_size: int
    max_group_shape: tuple[int, ...]
    local_bytes: int
    global_bytes: int
    max_buffer_bytes: int
    cache_bytes: int = 0  # of global memory, as the driver reports it; the L2 of a local NVIDIA GPU
    max_image_shape: tuple[int, int] = (0, 0)  # width and height; zeros without image support
    vector_width: int  # floats in a native vector
    extensions: tuple[str, ...] = ()
    environment: dict[str, str] = {}  # the driver's variables that are set, and any limit on a CPU's cores
    library: str = ""  # the driver to load; empty for the system's own OpenCL
    library_platform: int = 0  # the platform's index within that driver
    remote: Remote | None = None  # how it is reached
    host: RemoteSystem | None = None  # the phone or board that it is in; None for a local device
    node: str = ""  # of a cluster; the device is local to the jobs that run there
    generation: str = ""  # such as "Adreno 650", which the name often leaves out
    compiler: str = ""  # the version of Qualcomm's, which its bugs follow
    performance_hint: bool = False  # Qualcomm's, asked for when it is opened

    @property
    def machine(self) -> str:
        """Returns a name that is equal for all devices that share processors."""
        return self.host.machine if self.host else LOCAL

    @property
    def is_local_gpu(self) -> bool:
        """Says whether the device works beside this machine's cores, which are then free for other work."""
        return self.type != "cpu" and not self.remote

    @property
    def is_mobile_gpu(self) -> bool:
        # Mesa calls an Adreno 630 FD630, and one of Qualcomm's drivers names only its maker.
        names = f"{self.name} {self.version} {self.vendor}".lower()
        family = re.search(r"adreno|mali|powervr|qualcomm|\bfd\d{3}", names)
        return self.type == "gpu" and (self.transport == "adb" or bool(family))

    @property
    def is_unsteady(self) -> bool:
        """Says whether its speed changes from moment to moment, with other work or its temperature."""
        return self.type == "cpu" or self.is_mobile_gpu

    @property
    def is_nvidia(self) -> bool:
        return self.platform == "NVIDIA CUDA"

    @property
    def has_energy_counter(self) -> bool:
        """Says whether NVML can be asked for its energy."""
        return self.is_nvidia and bool(self.uuid) and not self.remote

    @property
    def is_pocl(self) -> bool:
        return self.platform == "Portable Computing Language"

    @property
    def is_simulator(self) -> bool:
        return self.platform == "Oclgrind"

    @property
    def cuts_loops(self) -> bool:
        """Says whether it is Mesa's llvmpipe, which silently ends a work-item's loops at 65,535 turns."""
        return self.name.startswith("llvmpipe")

    def fingerprint(self) -> dict[str, Any]:
        """Returns what a measurement depends on.

        Places in a list and memory sizes move, and change no result. A field at its default is left out, so
        that adding one changes no key.
        """
        moving = {"platform_id", "device_id", "library", "library_platform", "remote", "host", "node"}
        memory = {"global_bytes", "max_buffer_bytes", "cache_bytes"}
        own = self.model_dump(exclude=moving | memory, exclude_defaults=True)
        if self.platform == "Apple":  # what was timed before clocks were tested may be 42 times too short
            own["clock"] = "tested"
        return own | {"host": self.host and self.host.identity()}


def matching(devices: Sequence[Device], pattern: str) -> set[str]:
    """Returns the ids of the devices that a pattern of `--device` matches."""
    pattern = pattern.strip().lower()
    exact = {d.id for d in devices if pattern == d.id}
    return exact or {d.id for d in devices if pattern == d.type or pattern in _names(d).lower()}


def _names(device: Device) -> str:
    names = [device.id, device.name, device.platform, device.generation, device.node]
    if device.host:
        names += [str(device.remote), device.host.model, device.host.serial]
    return "\n".join(names)
