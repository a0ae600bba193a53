"""From an experiment, the CK_* variables and the devices to a plan."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.devices.address import parse_remote
from cksweep.devices.cluster import Cluster
from cksweep.devices.device import Device
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import BadInput, located
from cksweep.experiments.design import Design
from cksweep.experiments.experiment import PROBE_SUITE, Experiment, load_suite
from cksweep.experiments.plan import (
    NO_ENERGY_COUNTER,
    AnyTask,
    Plan,
    Restriction,
    Task,
    make_task,
)
from cksweep.experiments.task_space import TaskSpace
from cksweep.experiments.work import NO_STUDY_OF_MODELS, Work, problems_of, work_of
from cksweep.libraries.lookup import find_libraries
from cksweep.problems.variables import Variables, read_variables


def plan_experiment(experiment: Experiment, cluster: Cluster | None = None) -> Plan:
    """Plans a sweep. The CK_* variables take precedence over the experiment."""
    if not experiment.results or set(experiment.results) & set("{}"):
        raise BadInput(f"results={experiment.results!r}: Snakemake needs a folder name without braces")
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    work = work_of(experiment, catalog, variables)
    settled = {
        "devices": variables.devices or experiment.devices,
        "results": str(Path(experiment.results).expanduser()),
    }
    return make_plan(experiment.model_copy(update=settled), work, catalog, variables, cluster=cluster)


def make_plan(
    experiment: Experiment,
    work: Work,
    catalog: Catalog,
    variables: Variables,
    only: Restriction | None = None,
    cluster: Cluster | None = None,
) -> Plan:
    """Finds the experiment's devices, and makes a task for each of them and each problem of `work`.

    Both `snakemake all` and `cksweep run` come here. `only` takes the place of the experiment's restriction.
    """
    only = only or Restriction(plain=experiment.plain, lossy=experiment.lossy, strategy=experiment.strategy)
    is_study = experiment.factors or experiment.configurations or experiment.objective != "time"
    if work.models and is_study:
        raise BadInput(NO_STUDY_OF_MODELS)
    programs = {problem.program: catalog.program(problem.program) for problem in work.problems}
    design = Design(experiment, work, programs, only)
    if "seed" in design.factors and variables.seed is not None:
        raise BadInput("CK_SEED is set, and seed is a factor; unset one of them")
    design.require_within_limit(devices=1)
    conditions = design.conditions
    if conditions and all(condition.obstacle for condition in conditions):
        whole = "the study" if is_study else "this"
        raise BadInput(f"nothing of {whole} can run: {conditions[0].obstacle}")
    with located("libraries"):
        libraries = find_libraries(experiment.libraries, programs.values(), catalog)
    remotes = [*map(parse_remote, experiment.remotes), *variables.remotes]
    if cluster:
        found = cluster.devices(remotes)
    else:
        found = usable_devices(remotes, experiment.devices, variables.platform_id)
    devices = select(found, experiment.devices, variables.platform_id, variables.device_id)
    design.require_within_limit(len(devices))
    needs_energy = programs and all(
        program.description.needs_energy(experiment.objective) for program in programs.values()
    )
    if needs_energy and not any(device.has_energy_counter for device in devices):
        raise BadInput(f"the objective {experiment.objective} {NO_ENERGY_COUNTER}")
    tasks: list[AnyTask] = []
    # A repetition ends before the next begins, so that each meets the machine in another state.
    for repetition in range(1, experiment.repetitions + 1):
        on_each_device = itertools.zip_longest(*(design.tasks(device, repetition) for device in devices))
        for task in filter(None, itertools.chain.from_iterable(on_each_device)):
            tasks.append(task.model_copy(update={"libraries": libraries[task.problem.program]}))
    if work.models:
        from cksweep.experiments.model_tasks import model_tasks  # other sweeps need no onnx

        for model, device, repetition in itertools.product(
            work.models, devices, range(experiment.repetitions)
        ):
            tasks += model_tasks(experiment, catalog, model, device, design.restriction, repetition + 1)
        # Models may share layers with each other, and with the other problems.
        distinct = {task.record_path(Path()): task for task in reversed(tasks)}
        tasks = [task for task in tasks if distinct[task.record_path(Path())] is task]
    return Plan(
        results=Path(experiment.results),
        tasks=sorted(tasks, key=lambda task: task.treatment.repetition),
        probes=_probes(catalog, devices) if experiment.roofline else [],
        networks=work.networks,
        portability=experiment.portability,
    )


def require_something_to_try(plan: Plan, catalog: Catalog) -> None:
    """Refuses a plan in which no task has any valid configuration."""
    tasks = [task for task in plan.tunings if not task.refusal]

    def space(task: Task) -> TaskSpace:
        return TaskSpace(catalog.program(task.problem.program), task)

    if tasks and all(space(task).is_empty() for task in tasks):
        raise BadInput(f"{space(tasks[0]).why_empty}; see `cksweep describe {tasks[0].problem.program}`")


def _probes(catalog: Catalog, devices: Sequence[Device]) -> list[Task]:
    suite = load_suite(PROBE_SUITE)
    return [
        make_task(catalog.program(problem.program), problem, device, suite.budget)
        for problem in problems_of(suite, catalog, Variables({}))
        for device in devices
        if not device.is_simulator
    ]
