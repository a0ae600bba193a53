"""Joins one model's executables for several sizes into one, with an entry point for each size."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.executable.executable import MAIN, Allocation, EntryPoint, Executable
from cksweep.executable.launches import Dispatch, buffers_of
from cksweep.executable.on_worker import Weights
from cksweep.tuning.running.builders import Build


class ModelParts(NamedTuple):
    """An executable, and what travels beside it."""

    executable: Executable
    programs: Sequence[Build]
    weights: Weights  # in the order of the buffers


def joined(sizes: Mapping[str, ModelParts]) -> ModelParts:
    """Returns one executable whose entry points have these names, from the largest tensors on.

    Each size keeps its launches, and what its `prepare` makes of the weights. A single size stays as it is.
    """
    if len(sizes) == 1:
        return next(iter(sizes.values()))
    programs = [*dict.fromkeys(build for parts in sizes.values() for build in parts.programs)]
    memory = _SharedMemory()
    prepare: list[tuple[float, Dispatch]] = []
    launches: list[Dispatch] = []
    entry_points = {}
    fault = None
    for name, parts in sorted(sizes.items(), key=lambda pair: -_tensor_bytes(pair[1].executable)):
        own = parts.executable
        names = memory.add(name, parts)
        numbers = [programs.index(build) for build in parts.programs]
        for at, launch in enumerate(own.prepare):
            prepare.append((at / len(own.prepare), _moved(launch, names, numbers)))
        entry, first = own.entry_points[MAIN], len(launches)
        entry_points[name] = EntryPoint(
            inputs=entry.inputs,
            outputs=entry.outputs,
            batches=[(first + start, first + end) for start, end in entry.batches],
            shapes={tensor.name: tensor.shape for tensor in own.tensors(MAIN).values()},
        )
        launches += [_moved(launch, names, numbers) for launch in own.launches]
        if own.fault:
            fault = names[own.fault]
    prepare.sort(key=lambda pair: pair[0])  # the sizes advance together, so that each weight is freed early
    executable = Executable.model_construct(
        buffers=[*memory.buffers.values()],
        prepare=[launch for _, launch in prepare],
        launches=launches,
        entry_points=entry_points,
        fault=fault,
    )
    return ModelParts(executable, programs, memory.weights)


class _SharedMemory:
    """The buffers of all sizes. Only one size runs at a time, so they share all that they can."""

    def __init__(self) -> None:
        self.buffers: dict[object, Allocation] = {}  # by what makes two sizes' buffers the same
        self.weights: dict[str, Callable[[], Array]] = {}

    def add(self, size: str, parts: ModelParts) -> dict[str, str]:
        """Makes room for one size's buffers, and returns the name that each of them now has."""
        own = parts.executable
        prepared = buffers_of(own.prepare)
        passing = [each for each in own.buffers if each.role == "scratch" and each.name not in prepared]
        passing.sort(key=lambda buffer: -buffer.nbytes)
        ranks = {buffer.name: rank for rank, buffer in enumerate(passing)}
        names = {}
        for buffer in own.buffers:
            key: object
            if buffer.is_tensor:
                key = "tensor", buffer.name
            elif buffer.role == "weights":
                values = parts.weights[buffer.name]().ravel().view(np.uint8).data
                key = "weights", buffer.dtype, buffer.shape, buffer.image, hashlib.sha256(values).digest()
            elif buffer.name in ranks:
                key = "scratch", ranks[buffer.name]
            elif buffer.name == own.fault:
                key = "fault"
            else:
                key = "own", size, buffer.name
            new_name = buffer.name if buffer.is_tensor else f"{buffer.name} at {size}"
            known = self.buffers.setdefault(key, buffer.model_copy(update={"name": new_name}))
            if buffer.nbytes > known.nbytes:
                self.buffers[key] = buffer.model_copy(update={"name": known.name})
            if buffer.role == "weights":
                self.weights.setdefault(known.name, parts.weights[buffer.name])
            names[buffer.name] = known.name
        return names


def _tensor_bytes(executable: Executable) -> int:
    return sum(buffer.nbytes for buffer in executable.buffers if buffer.is_tensor)


def _moved(launch: Dispatch, names: Mapping[str, str], programs: Sequence[int]) -> Dispatch:
    args = [names[arg] if isinstance(arg, str) else arg for arg in launch.args]
    return replace(launch, args=args, program=programs[launch.program])
