"""What a whole model's result needs in an artifact, and the tasks that measure it again."""

from collections.abc import Iterable
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput
from cksweep.experiments.experiment import Experiment
from cksweep.experiments.model_tasks import model_tasks
from cksweep.experiments.plan import AnyTask, ModelTask, Task, layer_paths
from cksweep.formats.hub import is_on_hub
from cksweep.inference.winners import programs_digest
from cksweep.networks.whole import lowered, target_for
from cksweep.store.schema import ModelRecord
from cksweep.store.scrubbing.texts import within_workspace


def model_files(record: ModelRecord, catalog: Catalog) -> list[Path]:
    """Lists the files to pack for a model. Raises `BadInput` if today's workspace would not repeat it.

    A model on the hub needs none, since its record has its name and its digest.
    """
    problem, device = record.task.problem, record.task.device
    if problem.own_data:
        raise BadInput("it was measured on tensors of --input")
    file = Path(problem.source["file"])
    if not (is_on_hub(file) or within_workspace(file)):
        raise BadInput(f"{file} is outside this folder, so copy it in")
    try:
        parts = lowered(problem, target_for(device, problem), catalog)
    except OSError as error:
        raise BadInput(f"{file} cannot be read: {error.strerror}") from None
    if programs_digest(parts, catalog, device) != record.program_digest:
        raise BadInput("the programs of its layers have changed since")
    return [] if is_on_hub(file) else [file, *parts.model.weights_files]


def tasks_again(
    original: ModelTask, device: Device, catalog: Catalog, tunings: Iterable[Task]
) -> list[AnyTask]:
    """Returns the tasks of a model's layers on this device, and then its own.

    A layer that is among `tunings` keeps that task, and so the budget that it first had.
    """
    treatment = original.treatment
    experiment = Experiment(portable=treatment.is_portable).model_copy(update={"budget": original.budget})
    *tasks, own = model_tasks(
        experiment, catalog, original.problem, device, original.restriction, treatment.repetition
    )
    known = {task.key: task for task in tunings}
    layers = [known.get(task.key, task) for task in tasks if isinstance(task, Task)]
    return [*layers, own.model_copy(update={"layers": layer_paths(layers)})]
