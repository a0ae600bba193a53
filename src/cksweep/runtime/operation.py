"""A checked configuration, built in the caller's context."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyopencl as cl
import pyopencl.array

from cksweep.api import Launch, Local
from cksweep.catalog.program import Program
from cksweep.devices.client import Worker
from cksweep.errors import BadInput, unknown
from cksweep.experiments.plan import Task
from cksweep.runtime.choice import Choice
from cksweep.tuning.running.builders import build
from cksweep.tuning.running.recipe import Recipe

DeviceArray = Any  # a pyopencl.array.Array


class _Compiler:
    """The part of a worker that `build` uses."""

    def __init__(self, queue: Any) -> None:
        self._context, self._devices = queue.context, [queue.device]

    def build(self, source: str, options: str) -> Any:
        return cl.Program(self._context, source).build(options, self._devices)

    def binary(self, program: Any) -> bytes:
        return bytes(program.binaries[program.devices.index(self._devices[0])])

    def load(self, binary: bytes) -> Any:
        return cl.Program(self._context, self._devices, [binary]).build(devices=self._devices)

    def release(self, program: Any) -> None:
        """Does nothing, since pyopencl releases its own programs."""


class Operation:
    """One problem's kernels. Call it with arrays by name; it serves one thread at a time."""

    def __init__(self, queue: Any, program: Program, task: Task, choice: Choice) -> None:
        self.queue = queue
        self.inputs = task.problem.inputs
        self.variant, self.config = choice.candidate.variant, choice.candidate.config
        self.tuned_for, self.rejected = choice.tuned_for, choice.rejected
        self.arithmetic = program.description.variants[self.variant].arithmetic
        tensors = program.tensors(task.problem.p)
        self.shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        self.dtypes = {name: tensor.element(task.problem.dtype) for name, tensor in tensors.items()}
        self._roles = {name: tensor.role for name, tensor in tensors.items()}
        self._recipe = Recipe(program, task, choice.candidate)
        built = build(cast(Worker, _Compiler(queue)), *self._recipe.build)
        self._kernels = {launch.kernel: cl.Kernel(built, launch.kernel) for launch in self._recipe.launches}
        self._constants: dict[str, DeviceArray] = {}
        self._prepare = self._recipe.schedule.prepare
        self._allocate()

    def __call__(self, **arrays: DeviceArray) -> Any:
        """Queues the work, and returns the output, or a tuple of several. Outputs left out are allocated."""
        if twice := arrays.keys() & self._constants.keys():
            raise BadInput(f"{min(twice)} was fixed by with_constants()")
        given = self._checked(self._constants | arrays)
        if missing := [name for name, role in self._roles.items() if role != "out" and name not in given]:
            raise BadInput(f"no array named {missing[0]!r}")
        outputs = [name for name, role in self._roles.items() if role != "in"]
        for name in outputs:
            if name not in given:
                given[name] = cl.array.empty(self.queue, self.shapes[name], self.dtypes[name])
                continue
            for other, array in given.items():
                if other != name and array.base_data == given[name].base_data:
                    raise BadInput(f"the output {name} shares its memory with {other}")
        self._enqueue([*self._prepare, *self._recipe.schedule.launches], given)
        return given[outputs[0]] if len(outputs) == 1 else tuple(given[name] for name in outputs)

    def with_constants(self, **arrays: DeviceArray) -> "Operation":
        """Returns a copy with these weights fixed, which are prepared now instead of in every call.

        Leave the arrays unchanged afterwards.
        """
        fixed = copy.copy(self)
        fixed._constants = self._checked(self._constants | arrays)
        if outputs := [name for name in arrays if self._roles[name] != "in"]:
            raise BadInput(f"{outputs[0]} is an output, so it cannot be constant")
        fixed._allocate()
        prepare = self._recipe.schedule.prepare
        needed = {arg for launch in prepare for arg in launch.args if arg in self._roles}
        if needed <= fixed._constants.keys():
            fixed._enqueue(prepare, fixed._constants)
            fixed._prepare = ()
        return fixed

    def _allocate(self) -> None:
        """Gives this operation scratch buffers and images of its own."""
        context = self.queue.context
        recipe = self._recipe
        access = cl.mem_flags.READ_WRITE
        channel = cl.channel_type.HALF_FLOAT if recipe.channel_bytes == 2 else cl.channel_type.FLOAT
        pixel = cl.ImageFormat(cl.channel_order.RGBA, channel)
        self._scratch = {
            **{name: cl.Buffer(context, access, 4 * int(n)) for name, n in recipe.schedule.scratch.items()},
            **{name: cl.create_image(context, access, pixel, shape) for name, shape in recipe.images.items()},
        }
        self._last: list[Any] = []  # the event after which the scratch memory is free

    def _checked(self, arrays: Mapping[str, DeviceArray]) -> dict[str, DeviceArray]:
        for name, array in arrays.items():
            if name not in self.shapes:
                raise unknown("tensor", name, self.shapes)
            if not isinstance(array, cl.array.Array):
                raise BadInput(f"{name} is no pyopencl array; pyopencl.array.to_device makes one")
            shape, dtype = self.shapes[name], self.dtypes[name]
            padded = (1,) * (len(shape) - array.ndim) + array.shape  # leading axes of 1 may be left out
            if padded != shape or array.dtype != dtype:
                raise BadInput(f"{name} is {array.dtype} {array.shape}, but must be {dtype} {shape}")
            if array.offset or not array.flags.c_contiguous:
                raise BadInput(
                    f"{name} must be row-major and start its buffer, unlike a slice or a transpose"
                )
            if array.context != self.queue.context:
                raise BadInput(f"{name} belongs to another context than the queue")
        return dict(arrays)

    def _enqueue(self, launches: Sequence[Launch], arrays: Mapping[str, DeviceArray]) -> None:
        """Queues the launches.

        Events keep the order, on an out-of-order queue and among arrays of other queues.
        """
        memory = self._scratch | {name: array.data for name, array in arrays.items()}
        after = [*self._last, *(event for array in arrays.values() for event in array.events)]
        for launch in launches:
            kernel = self._kernels[launch.kernel]
            for at, arg in enumerate(launch.args):
                if isinstance(arg, Local):
                    kernel.set_arg(at, cl.LocalMemory(arg.nbytes))
                else:
                    kernel.set_arg(at, memory[arg] if isinstance(arg, str) else np.asarray(arg).tobytes())
            global_size = tuple(map(int, launch.global_size))
            local_size = tuple(map(int, launch.local_size)) if launch.local_size else None
            done = cl.enqueue_nd_range_kernel(self.queue, kernel, global_size, local_size, wait_for=after)
            after = self._last = [done]
        if launches:
            for array in arrays.values():
                array.add_event(self._last[0])
