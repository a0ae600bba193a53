"""A whole model that `cksweep export --whole` wrote, built in the caller's context."""

from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyopencl as cl
from numpy.typing import ArrayLike

from cksweep.api import Array, Arrays, Tensor
from cksweep.errors import BadInput, unknown
from cksweep.executable.executable import Allocation, Executable
from cksweep.models.codegen.kernels import FAULT_MESSAGE
from cksweep.runtime.binding import allocate, bind_launches, is_in_order

PIECE = 1 << 20  # bytes of weights that are in the host's memory at a time


class ExportedModel:
    """The model with its weights on the device. It serves one thread at a time, on an in-order queue."""

    def __init__(
        self, queue: Any, executable: Executable, programs: Sequence[Any], weights: BinaryIO
    ) -> None:
        if not is_in_order(queue):
            raise BadInput("a whole model needs an in-order queue")
        self.queue, self.entry_points, self._fault = queue, executable.entry_points, executable.fault
        self._buffers = {buffer.name: buffer for buffer in executable.buffers}
        self._tensors = {name: executable.tensors(name) for name in self.entry_points}
        self.inputs, self.outputs = (
            {
                each.name: Tensor(each.shape, role, dtype=each.dtype)
                for each in executable.buffers
                if each.role == role
            }
            for role in ("in", "out")
        )
        self._memory: dict[str, Any] = {}
        self._load(executable, programs, weights)
        self._launches = bind_launches(queue, programs, executable.launches, self._memory)

    def run(self, inputs: Mapping[str, ArrayLike], entry_point: str | None = None) -> Arrays:
        """Takes NumPy arrays by the model's names for its inputs, and returns its outputs likewise.

        Without a name, it runs the first entry point that takes these inputs at these sizes.
        """
        arrays = {name: np.asarray(array, order="C") for name, array in inputs.items()}
        entry_point = entry_point or self._entry_point_for(arrays)
        if not (entry := self.entry_points.get(entry_point)):
            raise unknown("entry point", entry_point, self.entry_points)
        for name in arrays.keys() - entry.inputs:
            raise unknown("input", name, entry.inputs[:12])
        tensors = self._tensors[entry_point]
        for name in entry.inputs:
            self._write(tensors[name], arrays)
        for start, end in entry.batches:
            self._launches.enqueue(start, end)
            self.queue.finish()
        if self._fault and self._read(self._buffers[self._fault]).any():
            self._clear(self._fault)
            raise BadInput(FAULT_MESSAGE)
        return {name: self._read(tensors[name]) for name in entry.outputs}

    def _entry_point_for(self, arrays: Arrays) -> str:
        """Chooses among the entry points with these inputs. If there is no choice, `run` names any fault."""
        alike = [name for name, entry in self.entry_points.items() if arrays.keys() == {*entry.inputs}]
        if len(alike) < 2:
            return [*alike, *self.entry_points][0]
        for name in alike:
            if all(array.shape == self._tensors[name][own].shape for own, array in arrays.items()):
                return name
        given = ", ".join(f"{name} {array.shape}" for name, array in [*arrays.items()][:12])
        raise BadInput(f"the inputs are {given}, and this export has only the sizes {', '.join(alike)}")

    def _load(self, executable: Executable, programs: Sequence[Any], weights: BinaryIO) -> None:
        offsets = executable.weight_offsets()
        for action, at, nbytes, previous in executable.loading():
            if action == "prepare":
                bind_launches(self.queue, programs, [executable.prepare[at]], self._memory).enqueue_all()
                self.queue.finish()
                continue
            buffer = executable.buffers[at]
            if action == "free":
                del self._memory[buffer.name]
                continue
            if action == "reuse":
                self._memory[buffer.name] = self._memory.pop(executable.buffers[previous].name)
            else:
                self._memory[buffer.name] = allocate(self.queue.context, buffer, nbytes)
            if buffer.role == "weights":
                weights.seek(offsets[buffer.name])
                self._upload(buffer, weights)
            elif buffer.role == "state":
                self._clear(buffer.name)

    def _upload(self, buffer: Allocation, weights: BinaryIO) -> None:
        for at in range(0, buffer.nbytes, PIECE):
            piece = weights.read(min(PIECE, buffer.nbytes - at))
            cl.enqueue_copy(self.queue, self._memory[buffer.name], piece, dst_offset=at)

    def _write(self, tensor: Allocation, arrays: Arrays) -> None:
        name = tensor.name
        if name not in arrays:
            raise BadInput(f"no array named {name!r}")
        array = arrays[name]
        if array.shape != tensor.shape or array.dtype != tensor.dtype:
            raise BadInput(
                f"{name} is {array.dtype} of {array.shape}, but must be {tensor.dtype} of {tensor.shape}"
            )
        if array.size:
            cl.enqueue_copy(self.queue, self._memory[name], array)

    def _read(self, tensor: Allocation) -> Array:
        array = np.empty(tensor.shape, tensor.dtype)
        if array.size:
            cl.enqueue_copy(self.queue, array, self._memory[tensor.name])
        return array

    def _clear(self, name: str) -> None:
        cl.enqueue_fill_buffer(self.queue, self._memory[name], np.uint8(0), 0, self._memory[name].size)
