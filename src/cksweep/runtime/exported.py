"""The operations of a folder that `cksweep export` wrote, which need neither results nor programs."""

import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyopencl as cl
from pydantic import ValidationError

from cksweep.api import Schedule, Tensor
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.errors import BadInput, unknown
from cksweep.export.folder import MANIFEST
from cksweep.files import read_source
from cksweep.problems.problem import Problem, make_problem
from cksweep.runtime.choice import NoKernel
from cksweep.runtime.manifest import ListedOperation, ListedProgram, Manifest
from cksweep.runtime.model import ExportedModel
from cksweep.runtime.operation import Compiler, Operation
from cksweep.store.folders import shape


class ExportedOperation(Operation):
    """An operation as a manifest describes it."""

    def __init__(self, queue: Any, about: ListedOperation, built: Any) -> None:
        self.inputs, self.variant, self.config = about.inputs, about.variant, about.config
        self.tuned_for, self.rejected, self.arithmetic = about.problem, {}, about.arithmetic
        self.factors = about.factors
        tensors, scratch, images = {}, {}, {}
        for each in about.buffers:
            if each.role == "scratch":
                scratch[each.name] = each.shape[0]
            elif each.role == "image":
                images[each.name] = each.shape[1], each.shape[0]
            else:
                tensors[each.name] = Tensor(**each.model_dump(exclude={"name"}))
        prepare = [launch.live() for launch in about.prepare]
        launches = [launch.live() for launch in about.launches]
        schedule = Schedule(launches, scratch=scratch, prepare=prepare, images=images)
        self._open(queue, built, tensors, about.dtype, schedule)


class Export:
    """An exported folder, on the model of device that its kernels were checked on."""

    def __init__(self, queue: Any, device: Device, folder: Path, *, plain: bool) -> None:
        self._queue, self._folder, self._plain = queue, folder, plain
        try:
            manifest = Manifest.model_validate_json(read_source(folder / MANIFEST))
        except ValidationError as error:
            first = error.errors()[0]
            cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
            raise BadInput(f"{folder / MANIFEST} is damaged, or from a newer cksweep: {cause}") from None
        checked_on = manifest.device
        if checked_on.name != device.name:
            raise NoKernel(f"{folder} was exported for {checked_on.name}, and this is {device.name}")
        self._same_driver = (checked_on.version, checked_on.driver) == (device.version, device.driver)
        if not self._same_driver:
            was, now = (f"{each.driver} ({each.version})" for each in (checked_on, device))
            warnings.warn(f"{folder} was checked with the driver {was}, and this is {now}", stacklevel=3)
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
            if shape(make_problem(program, about.inputs, about.dtype)) == shape(problem):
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
        return ExportedModel(self._queue, about, model, [*map(self._build, model.programs)], self._folder)

    def _require_arithmetic(self, about: ListedOperation) -> None:
        if self._plain and about.arithmetic:
            raise NoKernel(f"{about.name} has other arithmetic ({about.arithmetic}); export it with --plain")

    def _operation(self, about: ListedOperation) -> Operation:
        self._require_arithmetic(about)
        if about.name not in self._built:
            self._built[about.name] = ExportedOperation(self._queue, about, self._build(about))
        return self._built[about.name]

    def _build(self, about: ListedProgram) -> Any:
        """Loads the binary if there is one and the driver is its own, and else builds the source."""
        compiler = Compiler(self._queue)
        if about.binary and self._same_driver:
            with suppress(OSError, cl.Error):
                return compiler.load((self._folder / about.binary).read_bytes())
        source = self._folder / str(about.source)
        if not source.is_file():
            raise BadInput(f"{source} is missing")
        return compiler.program(f"#define TUNED_EDITS_PTX\n{read_source(source)}", about.options)
