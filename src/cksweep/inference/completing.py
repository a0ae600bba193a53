"""Gives any task of a plan its record: a problem is tuned, and a whole model is run after its layers."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.errors import DeviceError
from cksweep.experiments.plan import AnyTask, ModelTask, Task
from cksweep.store.journal import Journal
from cksweep.store.records import write_record
from cksweep.store.reuse import current_model_record
from cksweep.store.schema import ModelRecord
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.workers import Workers


def complete(catalog: Catalog, task: AnyTask, results: Path, workers: Workers) -> bool:
    """Measures and stores whatever the store lacks of a task. Returns whether it already held all of it."""
    if isinstance(task, Task):
        return tune(catalog.program(task.problem.program), task, results, workers=workers).reused

    def run() -> ModelRecord:
        from cksweep.inference.measuring import ModelRunner  # other tasks need no onnx

        with closing(ModelRunner(catalog, task, workers)) as runner:
            return runner.run(results)

    return complete_model(task, results, workers, run)


def complete_model(task: ModelTask, results: Path, workers: Workers, run: Callable[[], ModelRecord]) -> bool:
    """Stores the record that `run` makes, unless the store has a current one. Returns whether it had."""
    if task.refusal:
        return False
    if current_model_record(task, results):
        return True
    workers.reserve()
    task.record_path(results).unlink(missing_ok=True)
    journal = task.journal_path(results)  # it only ever says why a model has no record
    try:
        write_record(run(), results)
        journal.unlink(missing_ok=True)
    except DeviceError as error:
        Journal(journal).note("device_error", message=str(error))
    return False
