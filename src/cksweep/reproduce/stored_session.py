"""A session on a record's own source, data and launches. No Python comes out of the record.

The right answer is the installed program's, if that gives the values that the record has kept of it.
Otherwise those values are all there is to check against.
"""

import base64
import math
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import Description
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.errors import BadInput, DeviceError
from cksweep.experiments.plan import Task, Treatment, make_task
from cksweep.problems.problem import Problem, with_defaults
from cksweep.problems.tensors import seeded
from cksweep.store.operations import StoredOperation
from cksweep.store.schema import Answer, Winner
from cksweep.support.documents import validate
from cksweep.tuning.checking.buffers import Buffers
from cksweep.tuning.checking.cases import USUAL_DEVICE, Baseline, Case, digests, fresh_case, make_cases
from cksweep.tuning.checking.rejection import Rejected
from cksweep.tuning.checking.tolerance import Expected
from cksweep.tuning.running.baseline import baseline_outputs
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.recipe import Recipe
from cksweep.tuning.running.session import Session

NORM_SLACK = 1e-3


class SpotCheckedBuffers(Buffers):
    """Buffers whose reference is known only at some places.

    Elsewhere any finite value passes, if the norm is right.
    """

    def check_on_device(self, looseness: float) -> float | None:
        return self.check_on_host(looseness)[0]

    def check_on_host(self, looseness: float) -> tuple[float | None, Arrays]:
        outputs = super().check_on_host(looseness)[1]
        for name, expected in self.case.expected.items():
            limit = expected.limits.min() * math.sqrt(expected.limits.size) + NORM_SLACK * expected.norm
            norm = math.sqrt(np.square(outputs[name], dtype=np.float64).sum())
            if abs(norm - expected.norm) > limit * looseness:
                raise Rejected("wrong", f"{name} has a norm of {norm:.6g} instead of {expected.norm:.6g}")
        return 0.0, outputs


class _Installed(NamedTuple):
    """An installed program, with the problem and the data on which it agrees with a record."""

    program: Program
    problem: Problem
    case: Case


def task_again(
    program: Program, was: Task, device: Device, timeout_s: float | None, treatment: Treatment | None = None
) -> Task:
    """Makes a record's task for this device, on seeded data."""
    budget = was.budget.model_copy(update={"timeout": timeout_s or was.budget.timeout})
    task = make_task(program, was.problem.seeded(), device, budget, None, was.caches, treatment)
    if task.refusal:
        raise DeviceError(f"{device.id}: {task.refusal.reason}")
    return task


class StoredSession(Session):
    """A session that runs a stored operation. `folder` is a temporary one."""

    def __init__(
        self, stored: StoredOperation, device: Device, timeout_s: float | None, folder: Path
    ) -> None:
        self.stored = stored
        program = _as_program(stored)
        super().__init__(program, task_again(program, stored.record.task, device, timeout_s), folder)
        self._installed = self._agreeing_program()
        self.buffers_type = Buffers if self._installed else SpotCheckedBuffers

    @property
    def checks_in_full(self) -> bool:
        """Says whether every output value is checked, and not just the few that the record keeps."""
        return bool(self._installed)

    @cached_property
    def cases(self) -> list[Case]:
        if not self._installed:
            return [_spot_case(self.stored)]
        program, problem, usual = self._installed
        if self.quirks <= USUAL_DEVICE:
            return [usual]
        return make_cases(
            program, problem, None, self.results, self._baseline_of(program, problem), self.quirks
        )

    @cached_property
    def fresh_case(self) -> Case:
        if not self._installed:
            return self.cases[0]
        program, problem, _ = self._installed
        return fresh_case(program, problem, self.results, self._baseline_of(program, problem), self.quirks)

    def recipe(self, candidate: Candidate) -> Recipe:
        """Returns the candidate's recipe, with the record's own source and build options."""
        recipe = super().recipe(candidate)
        recipe.options = self.stored.options
        recipe.build = Build(self.stored.source, self.stored.options)
        return recipe

    def _baseline_of(self, program: Program, problem: Problem) -> Baseline:
        return partial(
            baseline_outputs, program, self.task.model_copy(update={"problem": problem}), self.workers
        )

    def _agreeing_program(self) -> _Installed | None:
        """Returns the installed program, if it gives the record's tensors, inputs and answers."""
        problem = self.task.problem
        tensors = self.stored.record.tensors
        with suppress(BadInput):  # it may be gone, or half edited
            program = Catalog().program(problem.program)
            inputs = with_defaults(program.description, problem.inputs)
            problem = problem.model_copy(update={"inputs": inputs})
            now = {
                name: (tuple(t.shape), t.role, t.dtype or problem.dtype)
                for name, t in program.tensors(problem.p).items()
            }
            if now != {name: (t.shape, t.role, t.dtype) for name, t in tensors.items()}:
                return None
            (case,) = make_cases(program, problem, None, self.results, self._baseline_of(program, problem))
            if digests(case.inputs) != {name: t.digest for name, t in tensors.items() if t.role != "out"}:
                return None
            if all(_agrees(case.expected[name], t.answer) for name, t in tensors.items() if t.answer):
                return _Installed(program, problem, case)
        return None


def _agrees(expected: Expected, answer: Answer) -> bool:
    """Says whether a reference is the record's. Two in float64 differ by far less than a kernel may."""
    errors = np.abs(expected.reference[list(answer.spots)] - list(answer.spots.values()))
    spots_agree = bool(np.all(errors <= answer.limit / 16))
    return spots_agree and math.isclose(expected.norm, answer.norm, rel_tol=1e-9)


def _as_program(stored: StoredOperation) -> Program:
    """Makes a program that has only the stored configuration, and no reference."""
    problem, result = stored.record.task.problem, stored.result
    tensors = stored.tensors
    module = ModuleType(problem.program)
    vars(module).update(
        tensors=lambda p: tensors, launches=lambda *_: stored.schedule, reference=None, flops=None
    )
    arithmetic = result.arithmetic if isinstance(result, Winner) else ""
    variant = {"source": "record", "tolerance": stored.tolerance, "arithmetic": arithmetic}
    about = {"summary": "", "dtypes": [problem.dtype], "variants": {result.variant: variant}}
    sources = {result.variant: stored.source}
    return Program(problem.program, Path("record"), validate(Description, about), module, sources, "", "")


def _spot_case(stored: StoredOperation) -> Case:
    """Makes a case from the record alone. Only the places whose answers it keeps get a finite limit."""
    record, problem = stored.record, stored.record.task.problem
    inputs = {name: _input(name, stored) for name, t in record.tensors.items() if t.role != "out"}
    lost = [name for name, found in digests(inputs).items() if found != record.tensors[name].digest]
    lost += [
        name for name, t in record.tensors.items() if t.answer and not (t.answer.finite and t.answer.spots)
    ]
    if lost:
        raise BadInput(f"{lost[0]} cannot be made again without the program {problem.program} as it was")
    expected = {}
    for name, tensor in record.tensors.items():
        if answer := tensor.answer:
            size = math.prod(tensor.shape)
            spots = list(answer.spots)
            reference = np.zeros(size)
            reference[spots] = list(answer.spots.values())
            limits = np.full(size, np.inf)
            limits[spots] = answer.limit
            expected[name] = Expected(reference, limits, math.inf, answer.norm)
    return Case(inputs, expected)


def _input(name: str, stored: StoredOperation) -> Array:
    tensor, problem = stored.record.tensors[name], stored.record.task.problem
    with suppress(ValueError):  # there is no such data, or it is damaged and the digest will say so
        return np.frombuffer(base64.b64decode(tensor.data), tensor.dtype).reshape(tensor.shape)
    return seeded(name, stored.tensors[name], problem.dtype, problem.seed)
