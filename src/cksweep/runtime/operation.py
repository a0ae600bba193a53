"""A checked configuration, built in the caller's context."""

import copy
import weakref
from collections import defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import pyopencl as cl
import pyopencl.array

from cksweep.catalog.candidate import Settings
from cksweep.catalog.description import Value
from cksweep.devices.worker import BoundLaunches
from cksweep.errors import BadInput, CksweepError
from cksweep.executable.executable import Executable
from cksweep.executable.launches import buffers_of
from cksweep.runtime.arrays import DeviceArray, Signature
from cksweep.runtime.binding import allocate, bind_launches, is_in_order

_Settled = tuple[str, Any, list[Any]]  # an array's name, a weak reference to it, and its events


class NoKernel(CksweepError):
    """No stored configuration is right for the problem."""


class Operation:
    """One problem's kernels. Call it with arrays by name; it serves one thread at a time."""

    inputs: Mapping[str, Value]
    variant: str
    config: Settings
    factors: Settings
    arithmetic: str
    tuned_for: str  # the label of the problem that its configuration comes from
    rejected: dict[str, str]  # why each better configuration failed here

    _launches: BoundLaunches
    _other_queues: list[Any]  # of the arrays, where they are not the operation's own
    _settled: list[_Settled]  # the last call's arrays, if repeating it takes nothing but its launches

    def __init__(self, queue: Any, built: Any, executable: Executable) -> None:
        self.queue, self._program, self._executable = queue, built, executable
        self._in_order = queue if is_in_order(queue) else cl.CommandQueue(queue.context, queue.device)
        tensors = {buffer.name: buffer for buffer in executable.buffers if buffer.is_tensor}
        self._signature = Signature(queue, tensors)
        self.shapes, self.dtypes = self._signature.shapes, self._signature.dtypes
        self._outputs_of = itemgetter(*self._signature.outputs)
        # Kernels get an image in place of each of these tensors' arrays.
        self._images = {name: tensor for name, tensor in tensors.items() if tensor.is_image}
        self._bind({})

    def __call__(self, **arrays: DeviceArray) -> Any:
        """Queues the work, and returns the output, or a tuple of several. Outputs left out are allocated."""
        # The last call's arrays, with no new event to wait for, need only the launches.
        for name, reference, events in self._settled:
            array = arrays.get(name)
            if array is None or array is not reference() or array.events != events:
                break
        else:
            if len(arrays) == len(self._settled) > 0:
                self._launches.enqueue_all()
                return self._outputs_of(arrays)
        self._set_arrays(arrays)
        self._enqueue(self._launches, arrays)
        if not (self._other_queues or self._images):
            self._settled = [(name, self._passed[name], [*array.events]) for name, array in arrays.items()]
        return self._outputs_of(arrays)

    def with_constants(self, **arrays: DeviceArray) -> "Operation":
        """Returns a copy with these weights fixed, which are prepared now instead of in every call.

        Leave the arrays unchanged afterwards.
        """
        self._signature.check(arrays)
        if outputs := [name for name in arrays if name in self._signature.outputs]:
            raise BadInput(f"{outputs[0]} is an output, so it cannot be constant")
        fixed = copy.copy(self)
        fixed._bind(self._constants | arrays)
        return fixed

    def _bind(self, constants: dict[str, DeviceArray]) -> None:
        """Makes memory and kernels of its own, and prepares the constants if it has them all."""
        executable = self._executable
        self._constants = constants
        self._passed: dict[str, Any] = {}  # a weak reference to each array that the kernels now have
        self._settled = []
        self._other_queues = self._queues_beside_own(constants)
        self._memory = dict.fromkeys(self.shapes) | {name: array.data for name, array in constants.items()}
        for buffer in executable.buffers:
            if buffer.is_image or not buffer.is_tensor:
                self._memory[buffer.name] = allocate(self.queue.context, buffer)
        is_ahead = buffers_of(executable.prepare) & self.shapes.keys() <= constants.keys()
        once = executable.prepare if is_ahead else []
        every_call = [*executable.prepare[len(once) :], *executable.launches]
        self._enqueue(bind_launches(self._in_order, [self._program], once, self._memory), constants)
        self._launches = bind_launches(self._in_order, [self._program], every_call, self._memory)
        self._parameters = defaultdict(list)  # the kernels that take each array, and at which index
        for launch, (kernel, *_) in zip(every_call, self._launches.launches, strict=True):
            for index, arg in enumerate(launch.args):
                if isinstance(arg, str) and arg not in self._images:
                    self._parameters[arg].append((kernel, index))

    def _set_arrays(self, arrays: dict[str, DeviceArray]) -> None:
        """Checks the arrays that have changed, adds the outputs that are left out, and passes those on."""
        if twice := arrays.keys() & self._constants.keys():
            raise BadInput(f"{min(twice)} was fixed by with_constants()")
        passed, self._settled = self._passed, []
        changed = {
            name: array for name, array in arrays.items() if name not in passed or passed[name]() is not array
        }
        self._signature.check(changed)
        self._signature.check_call(self._constants | arrays)
        for name in self.shapes.keys() - self._constants.keys() - arrays.keys():
            arrays[name] = changed[name] = cl.array.empty(self.queue, self.shapes[name], self.dtypes[name])
        for name, array in changed.items():
            for kernel, index in self._parameters[name]:
                kernel.set_arg(index, array.base_data)
            passed[name] = weakref.ref(array)
        self._other_queues = self._queues_beside_own(arrays)

    def _queues_beside_own(self, arrays: Mapping[str, DeviceArray]) -> list[Any]:
        return [array.queue for array in arrays.values() if array.queue is not self._in_order]

    def _enqueue(self, launches: BoundLaunches, arrays: Mapping[str, DeviceArray]) -> None:
        """Queues the launches. Events are made only where an array belongs to another queue."""
        events = [event for array in arrays.values() for event in array.events]
        for queue in filter(None, self._other_queues):  # an operation there leaves no event on its output
            events.append(cl.enqueue_marker(queue))
            queue.flush()
        if foreign := [event for event in events if event.command_queue != self._in_order]:
            cl.enqueue_barrier(self._in_order, foreign)
        if self._images:
            self._copy_pixels(arrays, into_image=True)
        launches.enqueue_all()
        if self._images:
            self._copy_pixels(arrays, into_image=False)
        if self._other_queues:
            done = cl.enqueue_marker(self._in_order)
            self._in_order.flush()
            cl.enqueue_marker(self.queue, [done])  # so that finishing a queue that is out of order waits too
            for array in arrays.values():
                array.add_event(done)

    def _copy_pixels(self, arrays: Mapping[str, DeviceArray], *, into_image: bool) -> None:
        """Copies the inputs that are images from their arrays, or the outputs back into theirs."""
        names = self._signature.inputs if into_image else self._signature.outputs
        for name in self._images.keys() & arrays.keys() & {*names}:
            image, buffer = self._memory[name], arrays[name].data
            target, source = (image, buffer) if into_image else (buffer, image)
            region = self._images[name].region
            cl.enqueue_copy(self._in_order, target, source, offset=0, origin=(0, 0), region=region)
