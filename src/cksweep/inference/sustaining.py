"""Runs a model without a pause, to find the speed that is left once the device is hot."""

import statistics
import time
from collections.abc import Callable

import psutil

from cksweep.devices.device import Device
from cksweep.devices.local.load import LoadWatch, cores_needed
from cksweep.store.schema import Stretch, Sustained
from cksweep.tuning.running.cooling import Thermostat

STRETCHES = 120  # in a run, if each then lasts long enough
SHORTEST_S = 0.25  # of a stretch
REMOTE_SHORTEST_S = 2.0  # a remote stands idle while it is asked for its temperature
REQUEST_S = 0.1  # of runs in one request
CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "cpu_thermal")

Readings = tuple[float | None, float | None]  # degrees Celsius, and the clock in hertz


def sustain(
    sample: Callable[[int], list[float]],
    device: Device,
    seconds: float,
    now: Callable[[], float] = time.monotonic,
) -> tuple[Sustained, list[float]]:
    """Returns the course of the run, and every run's time. `sample` makes so many runs, and times each."""
    stretch_s = max(seconds / STRETCHES, REMOTE_SHORTEST_S if device.remote else SHORTEST_S)
    watch, began = LoadWatch(), now()
    stretches: list[Stretch] = []
    runs = sample(1)
    while not stretches or now() - began < seconds:
        first, end = len(runs), min(now() + stretch_s, began + seconds)
        while len(runs) == first or now() < end:
            runs += sample(max(1, int(REQUEST_S / runs[-1])))
        temperature_c, clock_hz = readings(device)
        median_s = statistics.median(runs[first:])
        stretches.append(
            Stretch(end_s=now() - began, median_s=median_s, temperature_c=temperature_c, clock_hz=clock_hz)
        )
    return Sustained(stretches=stretches).marked(busy=watch.was_busy(cores_needed(device))), runs


def readings(device: Device) -> Readings:
    """Reads whichever of its temperature and its clock a device tells."""
    if device.type == "cpu" and not device.remote:
        return _of_cpu()
    found = Thermostat(device).read()
    if not found:
        return None, None
    return found.temperature_c, found.gpu_clock_hz if device.type == "gpu" else None


def _of_cpu() -> Readings:
    sensors = psutil.sensors_temperatures() if psutil.LINUX else {}
    degrees = [sensor.current for name in CPU_SENSORS for sensor in sensors.get(name, ())]
    clock = psutil.cpu_freq()
    return max(degrees, default=None), clock.current * 1e6 if clock else None
