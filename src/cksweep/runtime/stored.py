"""The operations of a results folder. An export needs none of this, and starts sooner without its imports."""

from pathlib import Path
from typing import Any

from cksweep.catalog.program import Program
from cksweep.devices.device import Device
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Task, make_task
from cksweep.export.fastest import by_problem, fastest, usable
from cksweep.problems.problem import Problem
from cksweep.runtime.choice import Choice, built_as, choose
from cksweep.runtime.compiler import Compiler
from cksweep.runtime.operation import Operation
from cksweep.store.folders import read_folder
from cksweep.store.schema import Record
from cksweep.tuning.running.recipe import Recipe


class ChosenOperation(Operation):
    """An operation with a stored configuration."""

    def __init__(self, queue: Any, program: Program, task: Task, choice: Choice) -> None:
        self.inputs = task.problem.inputs
        self.variant, self.config = choice.candidate.variant, choice.candidate.config
        self.tuned_for, self.rejected = choice.tuned_for, choice.rejected
        self.factors = choice.treatment.factors
        self.arithmetic = program.description.variants[self.variant].arithmetic
        recipe = Recipe(program, built_as(program, task, choice.treatment), choice.candidate)
        super().__init__(queue, Compiler(queue).program(*recipe.build), recipe.executable())


class StoredWinners:
    """The winners that a results folder has for this model of device."""

    def __init__(
        self, queue: Any, device: Device, results: Path, *, plain: bool, timeout: float | None
    ) -> None:
        self._queue, self._device, self._plain = queue, device, plain
        self._budget = Budget(timeout=timeout)
        self._records = _records_for(device, results, plain=plain)
        self._by_problem: dict[str, Operation] = {}

    def serving(self, program: Program, problem: Problem) -> Operation:
        """Returns the operation of the best configuration that is right for the problem."""
        if problem.key not in self._by_problem:
            task = make_task(program, problem, self._device, self._budget)
            records = [record for record in self._records if record.task.problem.program == program.name]
            choice = choose(program, task, records, plain=self._plain)
            self._by_problem[problem.key] = ChosenOperation(self._queue, program, task, choice)
        return self._by_problem[problem.key]


def _records_for(device: Device, results: Path, *, plain: bool) -> list[Record]:
    """Reads the records of this model of device: its own first, and of those each problem's fastest."""
    model = device.name, device.platform
    folder = usable(read_folder(results))
    stored = [*folder.records, *folder.others]
    alike = [record for record in stored if (record.task.device.name, record.task.device.platform) == model]
    leading = {id(fastest(records, plain=plain)) for records in by_problem(folder.records).values()}
    return sorted(alike, key=lambda record: (record.task.device.id != device.id, id(record) not in leading))
