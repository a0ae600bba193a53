"""Lets a phone that reports throttling cool down before it is timed."""

import time

from cksweep.devices.device import Device
from cksweep.devices.local.nvidia import board_conditions
from cksweep.devices.remote.conditions import Conditions, read_conditions
from cksweep.errors import warn

COOLING_S = 120
POLL_S = 3


class Thermostat:
    """Reads a device's conditions, and waits while a phone is throttled."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._stays_hot = False  # one wait that was in vain is enough for a problem

    def read(self) -> Conditions | None:
        """Returns the conditions of a remote system or a local NVIDIA GPU, or None if there is no answer."""
        if self._device.has_energy_counter:
            return board_conditions(self._device)
        return read_conditions(self._device.remote) if self._device.remote else None

    def cool(self) -> Conditions | None:
        """Waits for a throttled phone to cool, and returns its conditions after the wait.

        Other devices are not waited for. Their results are only marked.
        """
        conditions = self.read() if self._device.transport == "adb" else None
        if conditions and conditions.throttled and not self._stays_hot:
            warn(f"{self._device.id} is throttled; waiting up to {COOLING_S} s for it to cool")
            deadline = time.monotonic() + COOLING_S
            while conditions and conditions.throttled and time.monotonic() < deadline:
                time.sleep(POLL_S)
                conditions = self.read()
            self._stays_hot = bool(conditions and conditions.throttled)
        return conditions
