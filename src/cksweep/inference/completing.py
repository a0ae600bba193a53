"""Gives any task of a plan its record: a problem is tuned, and a whole model is run after its layers."""

from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.errors import DeviceError
from cksweep.experiments.plan import AnyTask, Task
from cksweep.store.journal import Journal
from cksweep.store.records import write_record
from cksweep.store.reuse import current_model_record
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.workers import Workers


def complete(catalog: Catalog, task: AnyTask, results: Path, workers: Workers) -> bool:
    """Measures and stores whatever the store lacks of a task. Returns whether it already held all of it."""
    if isinstance(task, Task):
        return tune(catalog.program(task.problem.program), task, results, workers=workers).reused
    from cksweep.inference.measuring import run_model  # other tasks need no onnx

    if task.refusal:
        return False
    if current_model_record(task, results):
        return True
    workers.reserve()
    task.record_path(results).unlink(missing_ok=True)
    journal = task.journal_path(results)  # it only ever says why a model has no record
    try:
        write_record(run_model(catalog, task, results, workers), results)
        journal.unlink(missing_ok=True)
    except DeviceError as error:
        Journal(journal).note("device_error", message=str(error))
    return False
