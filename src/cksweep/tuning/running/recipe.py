"""What to build and launch for one configuration, and whether the device has room for it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from cksweep.api import Argument, Launch, Local
from cksweep.catalog import portable
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.executable.executable import Executable, channel_type, single_operation
from cksweep.executable.launches import Dispatch, buffers_of
from cksweep.experiments.footprint import copies_bytes, device_bytes
from cksweep.experiments.plan import Task
from cksweep.problems.limits import MAX_ELEMENTS
from cksweep.store.operations import encode_schedule
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.signature import IMAGE

MOST_LOAD = 1 / 3  # of the spare memory for one operation's scratch, so that finalists fit together


class Recipe:
    """Says what to build and launch for a candidate. Making one costs no device time.

    `load` is its scratch memory as a share of what the device has to spare. `obstacle` says why the device
    cannot run it, if that is so.
    """

    def __init__(self, program: Program, task: Task, candidate: Candidate) -> None:
        variant = program.description.variants[candidate.variant]
        schedule = program.schedule(task.problem.p, candidate.variant, candidate.config, task.visible_device)
        tensors = program.tensors(task.problem.p)
        doubles = any(tensor.element(task.problem.dtype) == np.float64 for tensor in tensors.values())
        self.schedule = replace(
            schedule, prepare=_typed(schedule.prepare, doubles), launches=_typed(schedule.launches, doubles)
        )
        self._tensors, self._dtype = tensors, task.problem.dtype
        self.source = program.sources[candidate.variant]
        self.looseness = variant.tolerance
        optional = {"CK_FLOAT64": int(task.problem.dtype == "float64"), **candidate.config}
        defines = {
            "CK_FLOAT16": int(task.problem.dtype == "float16"),
            **({portable.DEFINE: 1} if task.treatment.is_portable else {}),
            **self.schedule.defines,
            **{key: value for key, value in optional.items() if _may_read(self.source, key)},
        }
        flags = [
            f"-D{name}={value if isinstance(value, str) else int(value)}" for name, value in defines.items()
        ]
        self.options = " ".join(filter(None, [*flags, variant.options, task.treatment.options])).strip()
        self.build = Build(self.source, self.options)
        self.launches = [*self.schedule.prepare, *self.schedule.launches]
        self.images = {name: (int(w), int(h)) for name, (w, h) in self.schedule.images.items()}
        self.channel_type = channel_type(task.problem.dtype)
        # In floats: a pixel's four channels take as many as one channel has bytes.
        lengths = [
            *self.schedule.scratch.values(),
            *(w * h * np.dtype(self.channel_type).itemsize for w, h in self.images.values()),
        ]
        taken = device_bytes(program, task.problem) + copies_bytes(program, task.problem, task.device)
        self.load = 4 * sum(lengths) / (task.device.global_bytes - taken)
        prepare_args = buffers_of(self.schedule.prepare)
        self.memory = {
            name: IMAGE if t.image else t.dtype or task.problem.dtype for name, t in tensors.items()
        }
        self.memory |= dict.fromkeys(self.images, IMAGE)
        roles = {name: tensor.role for name, tensor in tensors.items() if name in prepare_args}
        self.constants = [name for name, role in roles.items() if role != "out"]  # what `prepare` may read
        self.exposed_outputs = [name for name, role in roles.items() if role != "in"]
        self.obstacle = (
            _group_obstacle(self.launches, task.device)
            or _image_obstacle(self.images, task.device)
            or _scratch_obstacle(lengths, self.load, task.device)
        )

    def executable(self) -> Executable:
        return single_operation(self._tensors, self._dtype, self.schedule)

    def as_json(self) -> dict[str, Any]:
        """Returns the schedule as a record stores it."""
        return encode_schedule(self.schedule)


def _typed(launches: Sequence[Launch], doubles: bool) -> list[Dispatch]:
    """Gives each scalar its NumPy type. With `doubles`, a float stays a double."""

    def passed(arg: Argument) -> Argument:
        if isinstance(arg, str | Local):
            return arg
        return np.float64(arg) if doubles and isinstance(arg, float) else typed(arg)

    return [
        Dispatch(
            launch.kernel,
            [*map(passed, launch.args)],
            [*map(int, launch.global_size)],
            [*map(int, launch.local_size)] if launch.local_size else None,
        )
        for launch in launches
    ]


@lru_cache(maxsize=1024)
def _may_read(source: str, name: str) -> bool:
    """Says whether the source may use this macro, by name or by pasting two halves of it together.

    It is false for a parameter that only shapes the launches, whose values can then share one build.
    """
    words = set(re.findall(r"\w+", source))
    halves = ({name[:at], name[at:]} for at in range(1, len(name)))
    return name in words or ("##" in source and any(pair <= words for pair in halves))


def _group_obstacle(launches: Sequence[Launch], device: Device) -> str | None:
    for launch in launches:
        shape = launch.local_size or ()
        too_long = any(size > most for size, most in zip(shape, device.max_group_shape, strict=False))
        if too_long or math.prod(shape) > device.max_group_size:
            group = "x".join(map(str, shape))
            return f"a group of {group} is above the device's limit of {device.max_group_size}"
    return None


def _image_obstacle(images: Mapping[str, tuple[int, int]], device: Device) -> str | None:
    widest, tallest = device.max_image_shape
    for width, height in images.values():
        if width > widest or height > tallest:
            return f"an image of {width}x{height} is above the device's limit of {widest}x{tallest}"
    return None


def _scratch_obstacle(lengths: Sequence[int], load: float, device: Device) -> str | None:
    longest = min(MAX_ELEMENTS, device.max_buffer_bytes // 4 - (1 << 14))
    if load > MOST_LOAD or max(lengths, default=0) > longest:
        return f"{4 * sum(lengths) / 2**20:.0f} MiB of scratch memory is more than the device can spare"
    return None


def typed(value: float | np.generic) -> np.generic:
    """Returns a scalar as a NumPy value. Python's ints become int32, and all doubles float32."""
    if isinstance(value, np.generic) and not isinstance(value, float):
        return value
    return np.int32(value) if isinstance(value, int) else np.float32(value)
