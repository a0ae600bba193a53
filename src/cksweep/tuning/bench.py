"""One case's tensors on a device, and what must be true of them after a kernel has run."""

from collections.abc import Mapping

import numpy as np

from cksweep.api import Array, Arrays, Tensor
from cksweep.devices.client import Worker
from cksweep.store.models import TrialStatus
from cksweep.tuning.cases import Case
from cksweep.tuning.screen import Guarded, Screen, Zone
from cksweep.tuning.tolerance import Comparison, compare, complaint


class Rejected(Exception):
    """Ends a trial with this status."""

    def __init__(self, status: TrialStatus, message: str, *, damaged: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.damaged = damaged  # the worker's memory can no longer be trusted


class Seals:
    """Notices any change to the guard zones of some buffers, and to the contents of the read-only ones."""

    def __init__(self, screen: Screen, buffers: Mapping[str, Guarded], read_only: list[str]) -> None:
        self._screen = screen
        self._seals: list[tuple[Zone, TrialStatus, str]] = [
            (zone, "out_of_bounds", f"wrote {side} of {name}")
            for name, buffer in buffers.items()
            for side, zone in screen.guards(buffer).items()
        ]
        for name in read_only:
            zone = Zone(buffers[name].whole, 0, buffers[name].whole_size)
            self._seals.append((zone, "wrong", f"changed its input {name}"))
        self._intact = self._fingerprints()

    def verify(self) -> None:
        for (_, status, message), now, intact in zip(
            self._seals, self._fingerprints(), self._intact, strict=True
        ):
            if now != intact:
                raise Rejected(status, message, damaged=True)

    def _fingerprints(self) -> list[int]:
        return self._screen.fingerprints([zone for zone, _, _ in self._seals])


class Bench:
    def __init__(
        self, worker: Worker, screen: Screen, tensors: Mapping[str, Tensor], dtype: str, case: Case
    ) -> None:
        self.worker, self.screen = worker, screen
        self._tensors, self._dtypes = tensors, {name: t.element(dtype) for name, t in tensors.items()}
        self.buffers = {n: screen.allocate(t.size * self._dtypes[n].itemsize) for n, t in tensors.items()}
        self._originals = {
            name: worker.allocate(self.buffers[name].size) for name, t in tensors.items() if t.role == "inout"
        }
        # To be launched before every run.
        self.restores = [screen.restore(self.buffers[name], copy) for name, copy in self._originals.items()]
        self._answers = {
            name: (worker.allocate(4 * tensors[name].size), worker.allocate(4 * tensors[name].size))
            for name in case.expected
        }
        self.load(case)

    def load(self, case: Case) -> None:
        self.case = case
        for name, array in case.inputs.items():
            self.worker.write(self._originals.get(name, self.buffers[name].handle), array.data)
        for name, (reference, limits) in self._answers.items():
            word = np.float32 if self._dtypes[name].kind == "f" else np.int32
            self.worker.write(reference, case.expected[name].reference.astype(word).data)
            self.worker.write(limits, case.expected[name].limits.data)
        read_only = [name for name, tensor in self._tensors.items() if tensor.role == "in"]
        self.seals = Seals(self.screen, self.buffers, read_only)

    def reset(self) -> None:
        for name in self._answers:
            self.screen.poison(self.buffers[name])
        if self.restores:
            self.worker.launch(self.restores)

    def check_on_device(self, looseness: float) -> float:
        """The relative error, unless the outputs are wrong."""
        comparisons = {
            name: self.screen.compare(
                self.buffers[name].handle, self._dtypes[name].name, *self._answers[name], expected, looseness
            )
            for name, expected in self.case.expected.items()
        }
        return self._judge(comparisons, looseness)

    def check_on_host(self, looseness: float) -> tuple[float, Arrays]:
        """The same verdict without trusting the device, and the outputs."""
        outputs = {name: self._download(name) for name in self._answers}
        for name in self.case.inputs.keys() - outputs.keys():
            if (
                self.worker.read(self.buffers[name].handle, self.buffers[name].size)
                != self.case.inputs[name].tobytes()
            ):
                raise Rejected("wrong", f"changed its input {name}", damaged=True)
        comparisons = {name: compare(outputs[name], e, looseness) for name, e in self.case.expected.items()}
        return self._judge(comparisons, looseness), outputs

    def _judge(self, comparisons: Mapping[str, Comparison], looseness: float) -> float:
        for name, comparison in comparisons.items():
            expected = self.case.expected[name]
            if message := complaint(name, comparison, expected, looseness):
                if comparison.wrong:
                    at, dtype = comparison.first_wrong, self._dtypes[name]
                    data = self.worker.read(self.buffers[name].handle, dtype.itemsize, at * dtype.itemsize)
                    got = np.frombuffer(data, dtype).item()
                    message += f": {got:.10g} instead of {expected.reference[at]:.10g}"
                raise Rejected("wrong", message)
        return max(self.case.expected[name].relative(c.error_norm) for name, c in comparisons.items())

    def _download(self, name: str) -> Array:
        data = self.worker.read(self.buffers[name].handle, self.buffers[name].size)
        return np.frombuffer(data, self._dtypes[name]).reshape(self._tensors[name].shape)
