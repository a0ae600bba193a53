"""A device's power draw, where it has a sensor: NVML, on a local NVIDIA GPU."""

import time
import uuid
from collections.abc import Callable

from cksweep.devices.device import Device

SPAN_S = 0.25  # the counter moves every 20 to 100 ms
PATIENCE_S = 2.0


def power_while(device: Device, work: Callable[[], object]) -> float | None:
    """Returns the whole board's mean watts while `work` is repeated, or None if that is unknown."""
    if not device.has_energy_counter:
        return None
    import pynvml  # slow to load, and of no use with other devices

    try:
        pynvml.nvmlInit()
        try:
            board = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(device.uuid)}")
            return mean_power(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(board) / 1e3, work)
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return None


def mean_power(
    joules: Callable[[], float], work: Callable[[], object], now: Callable[[], float] = time.monotonic
) -> float | None:
    """Repeats `work`, and returns the mean watts by an energy counter, or None if the counter stalls.

    It measures from one step of the counter to a later one, so that no part of a step is lost.
    """
    last = joules()
    deadline = now() + PATIENCE_S
    first_step: tuple[float, float] | None = None  # its time and reading
    while True:
        work()
        reading = joules()
        at = now()
        if reading > last:
            last = reading
            deadline = at + PATIENCE_S
            first_step = first_step or (at, reading)
            first_at, first_reading = first_step
            if at - first_at >= SPAN_S:
                return (reading - first_reading) / (at - first_at)
        elif at > deadline:
            return None
