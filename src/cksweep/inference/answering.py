"""Runs whole models for a person who waits: first an answer from the starts, and then the search."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.loading import Catalog
from cksweep.errors import DeviceError
from cksweep.experiments.plan import AnyTask, ModelTask, Plan, Task, layer_paths
from cksweep.experiments.task_space import TaskSpace
from cksweep.inference.completing import complete, complete_model
from cksweep.store.records import write_record
from cksweep.store.schema import ModelRecord
from cksweep.tuning.checking.cases import is_built_in
from cksweep.tuning.choosing.starts import starts
from cksweep.tuning.choosing.tuner import device_by_device
from cksweep.tuning.running.workers import Workers

if TYPE_CHECKING:
    from cksweep.inference.measuring import ModelRunner

LONG_SEARCH = 12  # trials beyond each layer's first. After fewer, the result itself comes about as soon


class Answering:
    """Runs a plan's tasks, and calls `show` with each model's first answer.

    If it is interrupted, the first answer of the model that was being tuned goes into the store.
    """

    def __init__(self, catalog: Catalog, plan: Plan, show: Callable[[ModelRecord], None]) -> None:
        self._catalog, self._plan, self._show = catalog, plan, show
        self._runners: dict[str, ModelRunner] = {}  # of the models that wait for their layers, by key
        self._first_answers: dict[str, ModelRecord] = {}
        self._layers = {path: task for task in plan.tunings for path in layer_paths([task]).values()}
        self._answered_first = {model.key for model in plan.models if self._is_worth_a_first_answer(model)}
        self.reused: dict[str, bool] = {}  # whether the store already held each task, by key

    def run(self) -> None:
        try:
            device_by_device(self._catalog, self._order(), self._plan.results, self._complete)
        except KeyboardInterrupt:
            for record in self._first_answers.values():
                write_record(record, self._plan.results)
            raise
        finally:
            for runner in self._runners.values():
                runner.close()

    def _order(self) -> list[AnyTask]:
        """Lists the plan's tasks. A model that is worth a first answer also stands ahead of its layers."""
        order: list[AnyTask] = []
        layers: list[AnyTask] = []
        for task in self._plan.tasks:
            layers.append(task)
            if isinstance(task, ModelTask):
                order += [task, *layers] if task.key in self._answered_first else layers
                layers = []
        return order + layers

    def _untuned(self, model: ModelTask) -> list[Task]:
        return [
            self._layers[path] for path in model.layers.values() if not (self._plan.results / path).exists()
        ]

    def _is_worth_a_first_answer(self, model: ModelTask) -> bool:
        """A kernel must pass a trial first if it is a user's own, or if it may trip a phone's watchdog."""
        if model.refusal or model.device.is_mobile_gpu:
            return False
        untuned = self._untuned(model)
        is_trusted = all(is_built_in(self._catalog.program(task.problem.program)) for task in untuned)
        return is_trusted and sum(task.budget.trials - 1 for task in untuned) >= LONG_SEARCH

    def _complete(self, task: AnyTask, workers: Workers) -> None:
        results = self._plan.results
        if isinstance(task, ModelTask) and task.key in self._runners:
            runner = self._runners[task.key]
            self.reused[task.key] = complete_model(task, results, workers, partial(runner.run, results))
            self._first_answers.pop(task.key, None)
            self._runners.pop(task.key).close()
        elif isinstance(task, ModelTask) and task.key in self._answered_first:
            self._answer_first(task, workers)
        else:
            self.reused[task.key] = complete(self._catalog, task, results, workers)

    def _answer_first(self, model: ModelTask, workers: Workers) -> None:
        from cksweep.inference.measuring import ModelRunner  # other commands need no onnx

        runner = self._runners[model.key] = ModelRunner(self._catalog, model, workers)
        winners = first_winners(self._catalog, model, self._untuned(model), self._plan.results)
        with suppress(DeviceError):  # the first layer will meet it again, and report it
            if winners.keys() == model.layers.keys() and (record := runner.first_answer(winners)):
                self._first_answers[model.key] = record
                self._show(record)


def first_winners(
    catalog: Catalog, model: ModelTask, untuned: Sequence[Task], results: Path
) -> dict[str, Candidate]:
    """Returns the winner of each layer that has one, and the first start of each of the others."""
    from cksweep.inference.winners import tuned_winners

    winners = dict(tuned_winners(model, results))
    for layer in untuned:
        space = TaskSpace(catalog.program(layer.problem.program), layer)
        for start in starts(space, layer, results)[:1]:
            winners[layer.problem.key] = start.candidate
    return winners
