"""One case's tensors on a device, and what must be true of them after a kernel has run."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from cksweep.api import Array, Arrays, Tensor
from cksweep.devices.client import Worker, pixel_format
from cksweep.store.schema import TrialStatus
from cksweep.tuning.checking.cases import Case
from cksweep.tuning.checking.device_checks import DeviceChecks, Zone
from cksweep.tuning.checking.guards import Guards
from cksweep.tuning.checking.rejection import Rejected

STRAY = "wrote far outside its buffers, into the data that it is checked against"
SOME_NUMBER = 0x3C003C00  # finite as one float and as two halves


def _has_same_bytes(first: Array, second: Array) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.ravel().view(bits), second.ravel().view(bits))


class Buffers:
    """Holds the tensors' buffers, and beside them the reference and the limits of each output."""

    def __init__(
        self, worker: Worker, checks: DeviceChecks, tensors: Mapping[str, Tensor], dtype: str, case: Case
    ) -> None:
        self.worker, self.checks = worker, checks
        self._tensors = tensors
        self._dtypes = {name: tensor.element(dtype) for name, tensor in tensors.items()}
        self.by_name = {
            name: checks.allocate(tensor.size * self._dtypes[name].itemsize)
            for name, tensor in tensors.items()
        }
        # Kernels get these in place of the buffers, which hold the same pixels for the checks.
        self.images = {
            name: worker.image(
                t.shape[1],
                t.shape[0],
                pixel_format(t.channels, self._dtypes[name].name, normalized=t.normalized),
            )
            for name, t in tensors.items()
            if t.image
        }
        # An unchanging copy of each tensor that is both read and written.
        self._originals = {
            name: worker.allocate(self.by_name[name].size) for name, t in tensors.items() if t.role == "inout"
        }
        # To be launched before every run.
        self.restores = [checks.restore(self.by_name[name], copy) for name, copy in self._originals.items()]
        # Each output's reference and limits, at four bytes an element, if the device is to compare.
        self._answers = {
            name: (worker.allocate(4 * tensors[name].size), worker.allocate(4 * tensors[name].size))
            for name in case.expected
            if not case.needs_host
        }
        self._inputs = {name: self._originals.get(name, self.by_name[name].handle) for name in case.inputs}
        # The size of each buffer that `load` fills, by its handle.
        self._sizes = {handle: self.by_name[name].size for name, handle in self._inputs.items()}
        for name, handles in self._answers.items():
            self._sizes.update(dict.fromkeys(handles, 4 * tensors[name].size))
        self._copies: dict[Case, dict[int, int]] = {}  # what `keep` made of each of those buffers
        self.guards = Guards(checks, self.by_name)
        self.load(case)

    def keep(self, case: Case) -> None:
        """Holds a copy of the case on the device, so that loading it sends nothing."""
        if case in self._copies:
            return
        copies = {handle: self.worker.allocate(size) for handle, size in self._sizes.items()}
        if case is self.case:
            for handle, copy in copies.items():
                self.worker.copy(copy, handle, self._sizes[handle])
        else:
            for handle, array in self._contents(case, copies):
                self.worker.write(copies[handle], array.data)
        self._copies[case] = copies
        zones = [Zone(copy, 0, self._sizes[handle]) for handle, copy in copies.items()]
        self.guards.watch(dict.fromkeys(zones, ("out_of_bounds", STRAY)))

    def load(self, case: Case, only: Collection[str] | None = None) -> None:
        """Puts the case's data into the same buffers: all of it, or only the inputs of these names."""
        self.case = case if only is None else replace(case)  # a part of a case must not pass for all of it
        handles = list(self._sizes) if only is None else [self._inputs[name] for name in only]
        if case in self._copies:
            for handle in handles:
                self.worker.copy(handle, self._copies[case][handle], self._sizes[handle])
        else:
            for handle, array in self._contents(case, handles):
                self.worker.write(handle, array.data)
        self._mirror(self._inputs, into_image=True)
        self._watch_contents()

    def reset(self) -> None:
        """Poisons the outputs, and puts back those that are also read."""
        for name in self.case.expected:
            self.checks.poison(self.by_name[name])
        self._mirror(self.case.expected, into_image=True)
        self.restore()

    def restore(self) -> None:
        """Puts back the tensors that the operation both reads and writes."""
        if self.restores:
            self.worker.launch(self.restores)

    def spoil_answers_shared_with(self, earlier: Case) -> None:
        """Writes a wrong number over each output that `earlier` left right, as fixed inputs do."""
        for name, expected in self.case.expected.items():
            buffer = self.by_name[name]
            if expected.norm == earlier.expected[name].norm and buffer.size >= 4:
                self.worker.fill(buffer.whole, buffer.size // 4 * 4, SOME_NUMBER, buffer.guard)
                self._mirror([name], into_image=True)

    def check_on_device(self, looseness: float) -> float | None:
        """Compares the outputs, on the device if it can. Returns the relative error or raises `Rejected`."""
        if self.case.needs_host:
            return self.case.check(self.outputs(), looseness)
        self._mirror(self.case.expected, into_image=False)
        comparisons = {
            name: self.checks.compare(
                self.by_name[name].handle, self._dtypes[name].name, *self._answers[name], expected, looseness
            )
            for name, expected in self.case.expected.items()
        }
        return self.case.verdict(comparisons, looseness, self._element)

    def check_on_host(self, looseness: float) -> tuple[float | None, Arrays]:
        """Makes the same check without trusting the device, and returns the error and the outputs."""
        outputs = self.outputs()
        for name in self.case.inputs.keys() - outputs.keys():
            if not _has_same_bytes(self._download(name), self.case.inputs[name]):
                raise Rejected("wrong", f"changed its input {name}")
        return self.case.check(outputs, looseness), outputs

    def recheck_on_host(self, looseness: float, right: Arrays) -> None:
        """Checks a later run on the same case. Outputs that equal those found `right` need no comparison."""
        if not all(_has_same_bytes(output, right[name]) for name, output in self.outputs().items()):
            self.check_on_host(looseness)

    def outputs(self) -> Arrays:
        """Fetches the outputs as they are now."""
        self._mirror(self.case.expected, into_image=False)
        return {name: self._download(name) for name in self.case.expected}

    def _mirror(self, names: Collection[str], *, into_image: bool) -> None:
        """Copies those of these tensors that are images from their buffers, or back into them."""
        for name in self.images.keys() & names:
            height, width = self._tensors[name].shape[:2]
            buffer = self.by_name[name]  # PoCL 3 crashes on a sub-buffer here
            self.worker.pixels(
                self.images[name], buffer.whole, buffer.guard, width, height, into_image=into_image
            )

    def _contents(self, case: Case, handles: Collection[int]) -> Iterator[tuple[int, Array]]:
        """Yields each of these buffers' handle, with what `load` is to put into it."""
        for name, array in case.inputs.items():
            if self._inputs[name] in handles:
                yield self._inputs[name], array
        for name, (reference, limits) in self._answers.items():
            if reference in handles:
                yield reference, case.expected[name].reference.astype(self._dtypes[name].kind + "4")
                yield limits, case.expected[name].limits

    def _watch_contents(self) -> None:
        read_only = {self.by_name[name].handle: name for name in self._inputs.keys() - self._originals.keys()}
        faults: dict[Zone, tuple[TrialStatus, str]] = {}
        for handle, size in self._sizes.items():
            if name := read_only.get(handle):
                faults[self.by_name[name].zone] = "wrong", f"changed its input {name}"
            else:
                faults[Zone(handle, 0, size)] = "out_of_bounds", STRAY
        self.guards.watch(faults)

    def _element(self, name: str, at: int) -> float:
        dtype = self._dtypes[name]
        data = self.worker.read(self.by_name[name].handle, dtype.itemsize, at * dtype.itemsize)
        value: float = np.frombuffer(data, dtype).item()
        return value

    def _download(self, name: str) -> Array:
        data = self.worker.read(self.by_name[name].handle, self.by_name[name].size)
        return np.frombuffer(data, self._dtypes[name]).reshape(self._tensors[name].shape)
