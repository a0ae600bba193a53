"""Gives generated kernels random schedules, so that small tensors meet what only large ones get."""

import random
import shlex
import sys

from helpers import DATA
from phone import Phone, script

from cksweep.devices.remote import connection
from cksweep.devices.selection import usable_devices
from cksweep.models.codegen import writing
from cksweep.models.codegen.schedules import default_schedule, schedule_of, schedule_space


def at_random(monkeypatch, seed):
    rng = random.Random(seed)

    def walked(kernel, geometry, device):
        schedule = default_schedule(kernel, geometry, device)
        space = schedule_space(kernel, geometry, device)
        for _ in range(8):
            near = [schedule_of(each.config) for each in space.around(schedule.candidate, rng)]
            wider = [each for each in near if each.lanes * each.rows > schedule.lanes * schedule.rows]
            schedule = rng.choice([*near, *wider * 3, schedule])
        return schedule

    monkeypatch.setattr(writing, "default_schedule", walked)


def device_of(request, driver):
    """Returns the device of a fixture, or for "agent" the stand-in for a phone, behind the real agent."""
    if driver != "agent":
        return request.getfixturevalue(driver)
    folder, monkeypatch, adreno = map(request.getfixturevalue, ("tmp_path", "monkeypatch", "adreno"))
    adb = script(folder / "adb", f'exec {shlex.join([sys.executable, "-S", str(DATA / "adb.py")])} "$@"')
    (folder / "phones").mkdir()
    monkeypatch.setenv("CKSWEEP_ADB", str(adb))
    monkeypatch.setenv("PHONES", str(folder / "phones"))
    monkeypatch.setattr(connection, "_strays", {})
    Phone(folder / "phones" / "R58M", adreno)
    return next(device for device in usable_devices() if device.remote)
