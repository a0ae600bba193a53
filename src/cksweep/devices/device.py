"""What is known about a device without opening it."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

DeviceType = Literal["cpu", "gpu", "accelerator"]


class Device(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    name: str
    type: DeviceType
    platform: str
    driver: str
    transport: str = "local"
    platform_id: int = 0  # CK_COMPUTE_PLATFORM_ID
    device_id: int = 0  # CK_COMPUTE_DEVICE_ID
    vendor: str = ""
    version: str = ""
    platform_version: str = ""
    compute_units: int
    max_group_size: int
    max_group_shape: tuple[int, ...]
    local_bytes: int
    global_bytes: int
    max_buffer_bytes: int
    max_image_shape: tuple[int, int] = (0, 0)  # width and height; zeros without image support
    vector_width: int  # floats in a native vector
    extensions: tuple[str, ...] = ()
    environment: dict[str, str] = {}  # variables that change what this driver builds
    library: str = ""  # the driver to load; empty for the system's own OpenCL
    library_platform: int = 0  # the platform's index within that driver

    @property
    def is_pocl(self) -> bool:
        return self.platform == "Portable Computing Language"

    @property
    def is_simulator(self) -> bool:
        return self.platform == "Oclgrind"

    def fingerprint(self) -> dict[str, Any]:
        """What a measurement depends on. Places in a list and memory sizes move, and change no result."""
        moving = {"platform_id", "device_id", "library", "library_platform"}
        return self.model_dump(exclude=moving | {"global_bytes", "max_buffer_bytes"})
