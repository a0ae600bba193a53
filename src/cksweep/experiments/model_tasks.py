"""A whole model's tasks on a device: one for each distinct layer, and then its own."""

import math
from collections.abc import Collection, Iterator, Sequence

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import warn
from cksweep.experiments.design import Design
from cksweep.experiments.experiment import Experiment
from cksweep.experiments.plan import (
    METHOD,
    PORTABLE,
    ModelTask,
    Refusal,
    Restriction,
    Task,
    Treatment,
    layer_paths,
    make_task,
)
from cksweep.experiments.work import Work
from cksweep.files import digest
from cksweep.libraries import llama_cpp
from cksweep.libraries.lookup import installed
from cksweep.models.codegen.kernels import Buffer
from cksweep.models.graph.language import LanguageModel
from cksweep.models.layers.products import DEQUANTISED
from cksweep.models.memory import shared
from cksweep.models.steps import Steps
from cksweep.networks.own_programs import why_unused
from cksweep.networks.whole import Lowered, in_images, lowered, target_for
from cksweep.problems.limits import MAX_ELEMENTS, gib, host_memory, too_much_for_host
from cksweep.problems.problem import WholeModel

MODEL_METHOD = 2  # like METHOD, for how a whole model alone is checked and timed


def model_tasks(
    experiment: Experiment,
    catalog: Catalog,
    model: WholeModel,
    device: Device,
    only: Restriction,
    repetition: int,
) -> list[Task | ModelTask]:
    """Returns the layers' tasks, and then the model's. If that is refused, nothing is to be tuned for it."""
    parts = lowered(model, target_for(device, model), catalog)
    steps, problems = parts.steps, parts.layers.problems
    budget = experiment.budget
    treatment = Treatment(repetition=repetition, factors=PORTABLE if experiment.portable else {})

    def layer_tasks(own: Lowered) -> list[Task]:
        network, problems, _ = own.layers
        programs = {problem.program: catalog.program(problem.program) for problem in problems}
        found = Design(experiment, Work(problems, [network]), programs, only).tasks(device, repetition)
        return [*found, *_rivals(found, own, catalog)]

    tasks, digests = layer_tasks(parts), [steps.digest]
    if twin := in_images(model, device, catalog):
        known, more = {task.problem.key for task in tasks}, layer_tasks(twin)
        if not _refusal(twin.steps, more, device):
            tasks += [task for task in more if task.problem.key not in known]
            digests.append(twin.steps.digest)
    if repetition == 1:
        _warn_of(parts, catalog)
    lasting = (buffer for buffer in steps.buffers if buffer.load or buffer in steps.inputs_and_outputs)
    work = {
        "flops": sum(problem.flops * problem.repeats for problem in problems),
        "bytes_moved": sum(buffer.nbytes for buffer in lasting),
    }
    if isinstance(parts.model, LanguageModel):  # its time is that of one token
        work = {"flops": 2 * parts.model.parameters, "bytes_moved": parts.model.token_bytes}
        libraries = llama_cpp.on_path() if parts.model.workloads else []
    else:  # a library that lacks an operator would be timed without it
        libraries = [] if parts.model.stand_ins else [installed(parts.model.reference.library)]
    depends_on = [
        METHOD,
        MODEL_METHOD,
        model.identity(),
        device.fingerprint(),
        treatment.model_dump(),
        *digests,
    ]
    own = ModelTask(
        problem=model.model_copy(update=work),
        device=device,
        budget=budget,
        restriction=only,
        key=digest([*depends_on, [task.key for task in tasks]]),
        refusal=_refusal(steps, tasks, device),
        treatment=treatment,
        libraries=libraries,
        layers=layer_paths(tasks),
    )
    return [own] if own.refusal else [*tasks, own]


def _rivals(layers: Sequence[Task], parts: Lowered, catalog: Catalog) -> Iterator[Task]:
    """Yields a task like a layer's for each of the user's programs that competes for it on the device."""
    for layer in layers:
        for problem in parts.rivals[layer.problem.key]:
            asked = layer.device, layer.budget, layer.restriction, layer.caches, layer.treatment
            if not (task := make_task(catalog.program(problem.program), problem, *asked)).refusal:
                yield task


def _warn_of(parts: Lowered, catalog: Catalog) -> None:
    """Names what runs otherwise than the user may expect."""
    operators = dict.fromkeys(node.operator for node in parts.graph.nodes)
    for message in why_unused(parts.layers.problems, operators, catalog):
        warn(message)
    if names := [layer.name for layer in parts.layers.network.layers if DEQUANTISED in layer.note]:
        warn(f"quantised layers that run in floats: {len(names)}, such as {names[0]:.80}")


def _refusal(steps: Steps, layers: Sequence[Task], device: Device) -> Refusal | None:
    if steps.unsupported:
        return Refusal(status="unsupported", reason="; ".join(steps.reasons), operators=steps.unsupported)
    memory = shared([step.buffers.values() for step in steps.steps], steps.inputs_and_outputs)
    if reason := steps.too_large or too_large({*memory.values()}, device, steps.buffers):
        return Refusal(status="too_large", reason=reason)
    for task in layers:
        if task.refusal:
            return Refusal(status=task.refusal.status, reason=f"{task.problem.name}: {task.refusal.reason}")
    return None


def too_large(memory: Collection[Buffer], device: Device, tensors: Collection[Buffer] = ()) -> str | None:
    """Says why the device has no room for these buffers, or for one of the tensors in them."""
    if (most := max((math.prod(buffer.shape) for buffer in tensors), default=0)) > MAX_ELEMENTS:
        return f"a tensor has {most:,} elements; the limit for one is {MAX_ELEMENTS:,}"
    sizes = [buffer.nbytes for buffer in memory]
    if max(sizes, default=0) > device.max_buffer_bytes:
        return (
            f"a tensor needs {gib(max(sizes))}; the device's largest buffer is {gib(device.max_buffer_bytes)}"
        )
    if sum(sizes) > 0.9 * device.global_bytes:
        return f"it needs {gib(sum(sizes))}; the device has {gib(device.global_bytes)}"
    # A language model's weights stay in their file, and any other's are in memory, twice with the reference.
    copies = (0 if any(buffer.is_state for buffer in memory) else 2) + (device.type == "cpu")
    return too_much_for_host(copies * sum(sizes), host_memory())
