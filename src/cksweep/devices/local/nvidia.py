"""What a local NVIDIA GPU tells through NVML, and OpenCL does not: its heat, its clock and its throttling."""

import uuid
from functools import cache
from typing import Any

from cksweep.devices.device import Device
from cksweep.devices.remote.conditions import Conditions

# NVML's reasons for a lower clock. The power cap is left out, since it holds every card under a full load.
SLOWDOWNS = {0x08: "hardware slowdown", 0x20: "heat", 0x40: "overheating", 0x80: "power brake"}


def board_conditions(device: Device) -> Conditions | None:
    """Returns the conditions of a device that has an energy counter, or None if NVML does not answer."""
    import pynvml  # slow to load, and of no use with other devices

    try:
        board = _board(device.uuid)
        reasons = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(board)
        return Conditions(
            temperature_c=pynvml.nvmlDeviceGetTemperature(board, pynvml.NVML_TEMPERATURE_GPU),
            gpu_clock_hz=1_000_000 * pynvml.nvmlDeviceGetClockInfo(board, pynvml.NVML_CLOCK_SM),
            slowed_by=", ".join(name for bit, name in SLOWDOWNS.items() if reasons & bit) or None,
        )
    except pynvml.NVMLError:
        return None


@cache
def _board(device_uuid: str) -> Any:
    import pynvml

    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(device_uuid)}")
