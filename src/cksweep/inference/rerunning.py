"""Loads and runs a model again as its record describes it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from cksweep.api import Arrays
from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.devices.link import WorkerError
from cksweep.errors import BadInput, DeviceError
from cksweep.experiments.plan import ModelTask
from cksweep.inference.assembly import Assembly, assemble
from cksweep.inference.loaded import LoadedModel
from cksweep.inference.measuring import ModelRunner
from cksweep.inference.tensors import digests
from cksweep.inference.winners import programs_digest, recipes_of
from cksweep.models.samples import samples
from cksweep.networks.whole import Lowered, lowered, target_for
from cksweep.store.schema import (
    ModelRecord,
)
from cksweep.tuning.running.workers import Workers


def as_recorded(record: ModelRecord, task: ModelTask, catalog: Catalog) -> tuple[Lowered, Assembly]:
    """Makes the executable that a record timed again, for the device of `task`."""
    if not record.model:
        raise BadInput(f"nothing was run: {record.message}")
    parts = lowered(task.problem, target_for(task.device, task.problem, record.model.layout), catalog)
    winners = record.model.winners
    executable = assemble(parts.steps, recipes_of(parts, task, winners, catalog), task.device, winners)
    if record.model.language and task.device.id == record.task.device.id:
        for entry_point, batches in record.model.language.batches.items():
            executable = executable.with_batches(batches, entry_point)
    if record.model.resident and task.device.id == record.task.device.id:
        executable = executable.model_copy(update={"short_steps": record.model.resident.steps})
    return parts, executable


def run_again(record: ModelRecord, device: Device, timeout_s: float | None, catalog: Catalog) -> ModelRecord:
    """Checks and times a recorded model again, with the same winners and layout. It stores nothing."""
    assert record.model
    winners, budget = record.model.winners, record.task.budget
    update = {"device": device, "budget": budget.model_copy(update={"timeout": timeout_s or budget.timeout})}
    task = record.task.model_copy(update=update)
    parts, _ = as_recorded(record, task, catalog)
    if programs_digest(parts, catalog, record.task.device) != record.program_digest:
        raise BadInput(
            f"this needs the programs of {task.problem.label} as they were, and they have been edited since"
        )
    with closing(Workers(device)) as workers, closing(ModelRunner(catalog, task, workers, parts)) as runner:
        again = runner.record(winners)
    if not again.verdict:
        raise DeviceError(f"{device.id}: {again.message}")
    return again


@contextmanager
def reloaded(record: ModelRecord, catalog: Catalog) -> Iterator[tuple[Lowered, LoadedModel, Arrays]]:
    """Loads a recorded model again, and runs it on the inputs that it was timed on, which it gives too."""
    task = record.task
    parts, executable = as_recorded(record, task, catalog)
    assert record.model
    firsts = (
        samples(parts.model, parts.graph, task.problem.seed, positive=each)[0] for each in (False, True)
    )
    inputs = next(sample.inputs for sample in firsts if sample.name == record.model.checked[0])
    with closing(Workers(task.device)) as workers:
        workers.reserve()
        try:
            loaded = LoadedModel(parts.steps, executable, workers, task.timeout_s)
            loaded.feed(inputs)
            loaded.first_run()
            if not record.best or digests(loaded.outputs()) != record.best.output_digests:
                raise DeviceError(
                    f"{task.device.id} now gives other outputs than were checked; --fresh checks them again"
                )
            yield parts, loaded, inputs
        except WorkerError as error:
            raise DeviceError(f"{task.device.id}: {error}") from None


def run_once(record: ModelRecord, catalog: Catalog) -> tuple[Arrays, Arrays]:
    """Runs a recorded model again. Returns its inputs, and its outputs if they are as they were checked."""
    with reloaded(record, catalog) as (_, loaded, inputs):
        return inputs, loaded.outputs()
