"""An executable on a worker or an agent, bound once and then run by its handle."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from cksweep.api import Array, round_up
from cksweep.devices.client import POISON, START_S, Stamps, Worker
from cksweep.executable.executable import MAIN, Batch, Executable, LoadStep
from cksweep.executable.launches import bind

BYTES_PER_S = 1e6  # at least; adb over Wi-Fi manages a few MB/s

Weights = Mapping[str, Callable[[], Array]]  # loaded one at a time, to spare the host's memory


class BoundExecutable:
    """Allocates the memory, uploads and prepares the weights, and binds the launches.

    `programs` are handles on the worker. One run may take `limit_s`.
    """

    def __init__(
        self,
        worker: Worker,
        executable: Executable,
        programs: Sequence[int],
        weights: Weights,
        limit_s: float,
    ) -> None:
        self.executable = executable
        self._worker, self._limit_s = worker, limit_s
        self._buffers = {buffer.name: buffer for buffer in executable.buffers}
        self._handles: dict[str, int] = {}
        for step in executable.loading():
            worker.link.allow(limit_s if step.action == "prepare" else START_S)
            if step.action == "prepare":
                launch = executable.prepare[step.at]
                worker.launch([bind(programs[launch.program], launch, self._handles)])
            elif step.action == "free":
                worker.release(self._handles.pop(executable.buffers[step.at].name))
            else:
                self._provide(step, weights)
        worker.link.allow(START_S)
        calls = [bind(programs[launch.program], launch, self._handles) for launch in executable.launches]
        self._launches = worker.bind(calls)

    def run(self, entry_point: str = MAIN, count: int = 1) -> list[float]:
        """Runs an entry point `count` times in one request, and returns each run's seconds on the worker."""
        self._worker.link.allow(count * self._limit_s)
        walls = self._worker.run(self._launches, self.executable.entry_points[entry_point].batches * count)
        return [float(each) / 1e9 for each in np.reshape(walls, (count, -1)).sum(axis=1)]

    def profile(self, batch: Batch) -> Stamps:
        """Runs some of the launches with events."""
        self._worker.link.allow(self._limit_s)
        return self._worker.profile(self._launches, *batch)

    def write(self, name: str, array: Array) -> None:
        self._worker.link.allow(START_S + array.nbytes / BYTES_PER_S)
        self._worker.write(self._handles[name], array.ravel().view(np.uint8).data)

    def read(self, name: str, nbytes: int) -> bytes:
        self._worker.link.allow(START_S + nbytes / BYTES_PER_S)
        if not (buffer := self._buffers[name]).is_image:
            return self._worker.read(self._handles[name], nbytes)
        copy = self._worker.allocate(nbytes)
        self._worker.pixels(self._handles[name], copy, 0, *buffer.region, into_image=False)
        data = self._worker.read(copy, nbytes)
        self._worker.release(copy)
        return data

    def fill(self, name: str, word: int) -> None:
        self._worker.link.allow(START_S)
        self._worker.fill(self._handles[name], _padded(self._buffers[name].nbytes), word)

    def _provide(self, step: LoadStep, weights: Weights) -> None:
        """Makes an image, or a buffer that holds its weights, zeros for state, or else NaN."""
        buffer = self.executable.buffers[step.at]
        if buffer.is_image:
            self._handles[buffer.name] = self._worker.image(*buffer.region, buffer.pixel_format)
            return
        if step.action == "reuse":
            self._handles[buffer.name] = self._handles.pop(self.executable.buffers[step.previous].name)
        else:
            self._handles[buffer.name] = self._worker.allocate(_padded(step.nbytes))
        if buffer.role == "weights":
            self.write(buffer.name, weights[buffer.name]())
        else:
            self.fill(buffer.name, 0 if buffer.role == "state" else POISON)


def _padded(nbytes: int) -> int:
    """Returns the bytes to allocate: whole words, and at least one."""
    return round_up(nbytes or 1, 4)
