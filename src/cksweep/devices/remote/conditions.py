"""A remote's heat, clock, battery and screen. Vendors block some of these, so each may be unknown."""

import re

from pydantic import BaseModel, ConfigDict

from cksweep.devices.address import Remote
from cksweep.devices.remote.host import ask
from cksweep.errors import DeviceError

THROTTLING = 2  # Android's "moderate"
GPU_SENSOR = 1
QUESTIONS = {
    "thermal": "dumpsys thermalservice",
    "battery": "dumpsys battery",
    "power": "dumpsys power | grep mWakefulness=",
    "zone": "cat /sys/class/thermal/thermal_zone0/temp",
    "clock": "cat /sys/class/kgsl/kgsl-3d0/gpuclk || cat /sys/class/devfreq/*gpu*/cur_freq",
}


class Conditions(BaseModel):
    """The heat, clock and battery of a remote system or an NVIDIA GPU at one moment."""

    model_config = ConfigDict(frozen=True)

    thermal_status: int | None = None  # Android's, from 0 (none) to 6 (shutdown)
    temperature_c: float | None = None
    gpu_clock_hz: int | None = None
    battery_percent: float | None = None
    battery_c: float | None = None
    charging: bool | None = None
    screen_on: bool | None = None
    slowed_by: str | None = None  # why a local NVIDIA GPU has lowered its clock

    @property
    def throttled(self) -> bool:
        return (self.thermal_status or 0) >= THROTTLING or bool(self.slowed_by)


def read_conditions(remote: Remote) -> Conditions | None:
    """Asks a remote for its conditions.

    Returns None if it does not answer; whatever talks to it next deals with that.
    """
    try:
        return parse_conditions(ask(remote, QUESTIONS))
    except DeviceError:
        return None


def parse_conditions(texts: dict[str, str]) -> Conditions:
    """Reads the conditions from the answers to `QUESTIONS`."""

    def number(source: str, label: str = "") -> int | None:
        match = re.search(rf"^\s*{label}\s*(-?\d{{1,18}})\s*$", texts[source], re.MULTILINE)
        return int(match[1]) if match else None

    level = number("battery", "level:")
    scale = number("battery", "scale:")
    tenths = number("battery", "temperature:")
    status = number("battery", "status:")
    zone = None if texts["thermal"] else number("zone")  # a phone's first zone can be anything
    wakefulness = re.search(r"mWakefulness=(\w+)", texts.get("power", ""))
    return Conditions(
        thermal_status=number("thermal", "Thermal Status:"),
        temperature_c=_hottest(texts["thermal"]) if zone is None else zone / 1000,
        gpu_clock_hz=number("clock"),
        battery_percent=100 * level / scale if level is not None and scale else None,
        battery_c=None if tenths is None else tenths / 10,
        charging=None if status is None else status == 2,
        screen_on=wakefulness[1] == "Awake" if wakefulness else None,
    )


def _hottest(dump: str) -> float | None:
    """Returns the highest temperature of the GPU's sensors, or else of the CPU, battery and skin."""
    # The rows before this heading are stale.
    current = dump.partition("Current temperatures from HAL:")[2].partition("Current cooling")[0]
    rows = re.findall(r"Temperature\{mValue=(-?\d+(?:\.\d+)?), mType=([0-3]),", current)
    gpu = [row for row in rows if int(row[1]) == GPU_SENSOR]
    return max((float(value) for value, _ in gpu or rows), default=None)
