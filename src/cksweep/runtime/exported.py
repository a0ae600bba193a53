"""The operations of a folder that `cksweep export` wrote, which need neither results nor programs."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyopencl as cl

from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.errors import BadInput, DeviceError, unknown
from cksweep.export.digests import chip_in
from cksweep.problems.problem import Problem, make_problem
from cksweep.runtime.compiler import Compiler
from cksweep.runtime.language import ExportedLanguageModel
from cksweep.runtime.manifest import ListedOperation, ListedProgram, read_manifest
from cksweep.runtime.model import ExportedModel
from cksweep.runtime.operation import NoKernel, Operation


class ExportedOperation(Operation):
    """An operation as a manifest describes it."""

    def __init__(self, queue: Any, about: ListedOperation, built: Any) -> None:
        self.inputs, self.variant, self.config = about.inputs, about.variant, about.config
        self.tuned_for, self.rejected, self.arithmetic = about.problem, {}, about.arithmetic
        self.factors = about.factors
        super().__init__(queue, built, about)


class Export:
    """An exported folder, on the model of device and the driver that its kernels were checked with."""

    def __init__(self, queue: Any, device: Device, folder: Path, *, plain: bool, any_driver: bool) -> None:
        self._queue, self._folder, self._plain = queue, folder, plain
        manifest = read_manifest(folder)
        checked_on = manifest.device
        if checked_on.name != device.name or chip_in(checked_on.version) not in device.version:
            was, now = (f"{each.name} ({each.version})" for each in (checked_on, device))
            raise NoKernel(f"{folder} was exported for {was}, and this is {now}")
        self._same_driver = (checked_on.version, checked_on.driver) == (device.version, device.driver)
        if not (self._same_driver or any_driver):
            was, now = (f"{each.driver} ({each.version})" for each in (checked_on, device))
            raise NoKernel(
                f"{folder} was checked with the driver {was}, and this is {now}; tune and export it again, "
                "or pass any_driver=True to run it unchecked"
            )
        self._layers, self._manifest = manifest.layers, manifest
        self._entries = {about.name: about for about in manifest.operations if about.source}
        self._built: dict[str, Operation] = {}

    def layer(self, name: str) -> Operation:
        """Returns the operation of the layer with this name, or else the operation with it."""
        layers = [layer for layer in self._layers if layer.name == name]
        served_by = next((layer.operation for layer in layers if layer.operation), name)
        if served_by in self._entries:
            return self._operation(self._entries[served_by])
        if layers:
            raise NoKernel(f"{self._folder} has no kernel for {name}: {layers[0].left_out}")
        raise unknown("layer", name, [layer.name for layer in self._layers if layer.operation])

    def serving(self, program: Program, problem: Problem) -> Operation:
        """Returns the operation that was tuned for this very problem."""
        own = [about for about in self._entries.values() if about.program == program.name]
        for about in own:
            tuned_for = make_problem(program, about.inputs, about.dtype)
            if (tuned_for.used_inputs, tuned_for.dtype) == (problem.used_inputs, problem.dtype):
                return self._operation(about)
        tuned = ", ".join(f"{about.problem} in {about.dtype}" for about in own)
        raise NoKernel(
            f"{self._folder} has no {program.name} {problem.label} in {problem.dtype}, and an export "
            f"serves only what it was tuned for: {tuned or 'no problem of this program'}"
        )

    def model(self) -> ExportedModel:
        """Builds the whole model, and loads its weights."""
        if not (model := self._manifest.model):
            raise NoKernel(f"{self._folder} holds no whole model; `cksweep export --whole` writes one")
        about = self._manifest.operations[0]
        self._require_arithmetic(about)
        if model.most_queued:
            count = len(about.launches)
            about = about.with_batches([*pairwise([*range(0, count, model.most_queued), count])])
        with self._manifest.open_file(self._folder, model.weights) as weights, self._loading():
            if os.fstat(weights.fileno()).st_size != model.weight_bytes:
                raise BadInput(f"{weights.name} is not the {model.weight_bytes:,} bytes that were exported")
            parts = self._queue, about, [*map(self._build, model.programs)], weights
            return ExportedLanguageModel(*parts, model.language) if model.language else ExportedModel(*parts)

    def _require_arithmetic(self, about: ListedOperation) -> None:
        if self._plain and about.arithmetic:
            raise NoKernel(f"{about.name} has other arithmetic ({about.arithmetic}); export it with --plain")

    def _operation(self, about: ListedOperation) -> Operation:
        self._require_arithmetic(about)
        if about.name not in self._built:
            with self._loading():
                self._built[about.name] = ExportedOperation(self._queue, about, self._build(about))
        return self._built[about.name]

    def _build(self, about: ListedProgram) -> Any:
        """Loads the binary if it is whole and the driver is its own, and else builds the source."""
        compiler = Compiler(self._queue)
        if about.binary and self._same_driver:
            try:
                return compiler.load(self._read(about.binary))
            except (BadInput, cl.Error) as error:
                warnings.warn(f"{error}; building {about.source} instead", stacklevel=2)
        source = self._read(str(about.source)).decode("utf-8-sig", errors="replace")
        return compiler.program(f"#define TUNED_EDITS_PTX\n{source}", about.options)

    def _read(self, name: str) -> bytes:
        with self._manifest.open_file(self._folder, name) as file:
            return file.read()

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Says what the driver refused. An export without digests shows its damage no sooner."""
        try:
            yield
        except cl.Error as error:
            if isinstance(error, cl.MemoryError) or self._manifest.digests:
                raise DeviceError(f"the driver could not load {self._folder}: {error}") from None
            raise BadInput(f"{self._folder} is damaged, or the driver refuses it: {error}") from None
