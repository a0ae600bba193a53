"""The winners of a results folder or an export, for one queue's device."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl.array

from cksweep.api import Inputs
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, unknown
from cksweep.export.digests import MANIFEST
from cksweep.problems.problem import Given, make_problem, parse_dtype, parse_inputs, with_defaults
from cksweep.runtime.arrays import Batch, DeviceArray, Shape, Signature, without_leading_ones
from cksweep.runtime.exported import Export
from cksweep.runtime.model import ExportedModel
from cksweep.runtime.operation import NoKernel, Operation
from cksweep.runtime.queues import device_of
from cksweep.support import layout

ARRAYS = pyopencl.array.Array, np.ndarray  # NumPy's are taken only to be refused by name


class Kernels:
    """The stored winners of a results folder or an export, ready to run on a queue's device.

    `workspace` holds your own `programs/`. `plain` rules out other arithmetic, such as tf32x3. `timeout` is
    the seconds that a check's build or run may take. `any_driver` runs an export, unchecked, with another
    driver than its own.
    """

    def __init__(
        self,
        queue: Any,
        results: str | Path = "results",
        *,
        workspace: str | Path = ".",
        plain: bool = False,
        timeout: float | None = None,
        any_driver: bool = False,
    ) -> None:
        self.queue = queue
        self.device = device_of(queue)
        self._catalog = Catalog(Path(workspace))
        self._export = None
        folder = Path(results)
        if (folder / MANIFEST).is_file() and not layout.has_results(folder):
            self._export = Export(queue, self.device, folder, plain=plain, any_driver=any_driver)
            self._serving = self._export.serving
        else:
            from cksweep.runtime.stored import StoredWinners  # an export starts sooner without it

            self._serving = StoredWinners(queue, self.device, folder, plain=plain, timeout=timeout).serving
        self._by_call: dict[object, tuple[Operation, dict[str, Shape]]] = {}

    def layer(self, name: str) -> Operation:
        """Returns the operation of one of an export's layers."""
        if not self._export:
            raise BadInput(
                "layer() needs a folder that `cksweep export` wrote; with results, use operation()"
            )
        return self._export.layer(name)

    def model(self) -> ExportedModel:
        """Returns the whole model of an export, ready to run."""
        if not self._export:
            raise BadInput("model() needs a folder that `cksweep export --whole` wrote")
        return self._export.model()

    def operation(self, program: str, /, dtype: Any = None, **inputs: Any) -> Operation:
        """Returns a program's operation for the inputs that `cksweep describe` lists.

        Its configuration is checked first, unless it was tuned for these inputs.
        """
        loaded = self._program(program)
        values = parse_inputs(loaded.description, _given(loaded, inputs))
        return self._serving(loaded, make_problem(loaded, values, _dtype_name(dtype)))

    def run(self, program: str, /, dtype: Any = None, **named: Any) -> Any:
        """Runs a program on arrays, and returns what calling an Operation does.

        The arrays' shapes set the sizes. Any other keyword is one of the program's inputs.
        """
        arrays = {}
        call: tuple[object, ...] = program, dtype
        for name, value in named.items():
            if isinstance(value, ARRAYS):
                arrays[name] = value
                call += name, value.shape, value.dtype
            elif np.isscalar(value):
                call += name, value
            else:
                raise BadInput(f"{name} is neither a pyopencl array nor a number or a word")
        if not (known := self._by_call.get(call)):
            inputs = {name: value for name, value in named.items() if name not in arrays}
            known = self._by_call[call] = self._for_arrays(self._program(program), dtype, inputs, arrays)
        operation, new_outputs = known
        for name, shape in new_outputs.items():
            arrays[name] = pyopencl.array.empty(self.queue, shape, operation.dtypes[name])
        return operation(**arrays)

    def _program(self, name: str) -> Program:
        program = self._catalog.program(name)
        if all(map(program.is_command, program.description.variants)):
            raise NoKernel(f"the variants of {name} are commands, which cannot run on a queue")
        return program

    def _for_arrays(
        self, program: Program, dtype: Any, inputs: Mapping[str, Any], arrays: Mapping[str, DeviceArray]
    ) -> tuple[Operation, dict[str, Shape]]:
        """Returns the operation that the arrays ask for, and the shapes of the outputs that they lack.

        Arrays that do not fit are refused before anything is checked or built.
        """
        about = program.description
        given = _given(program, inputs)
        dtype = _dtype_name(dtype) or _narrowest_dtype(program, arrays)
        stated = Inputs(**with_defaults(about, parse_inputs(about, given)), dtype=dtype)
        shapes = {name: array.shape for name, array in arrays.items()}
        batch = Batch.of(shapes, program.item_axes(stated, shapes))
        folded = {name: batch.folded(name, shape) for name, shape in shapes.items()}
        if hasattr(program.module, "sizes"):
            sizes = program.sizes(stated, folded)
            given += [Given(name, f"the arrays' {name}", value) for name, value in sizes.items()]
        problem = make_problem(program, parse_inputs(about, given), dtype)
        signature = Signature(self.queue, program.tensors(problem.p), problem.dtype)
        signature.check(arrays)
        signature.check_call(arrays)
        needed = {name: batch.unfolded(name, shape) for name, shape in signature.shapes.items()}
        for name, shape in shapes.items():  # these shapes set the sizes, so no other axes may merge
            if without_leading_ones(shape) != without_leading_ones(needed[name]):
                raise BadInput(f"{name} has the shape {shape}, but must be {needed[name]}")
        new_outputs = {name: needed[name] for name in signature.outputs if name not in arrays}
        return self._serving(program, problem), new_outputs


def _dtype_name(dtype: Any) -> str | None:
    if not dtype:
        return None
    return parse_dtype(dtype if isinstance(dtype, str) else np.dtype(dtype).name)


def _narrowest_dtype(program: Program, arrays: Mapping[str, Any]) -> str:
    """Returns the narrowest of the arrays' types that the program has kernels for, or else its first."""
    supported = program.description.dtypes
    held = sorted((array.dtype for array in arrays.values()), key=lambda dtype: dtype.itemsize)
    return next((dtype.name for dtype in held if dtype.name in supported), supported[0])


def _given(program: Program, inputs: Mapping[str, Any]) -> list[Given]:
    specs = program.description.inputs
    names = {alias: name for name, spec in specs.items() for alias in (name, *spec.aliases)}
    for name in inputs:
        if name.lower() not in names:
            raise unknown(f"{program.name} input", name, names)
    return [Given(names[name.lower()], name, value) for name, value in inputs.items()]
