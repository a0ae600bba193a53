"""From an experiment, the CK_* variables and the devices to a plan."""

import os
from contextlib import suppress
from pathlib import Path

from cksweep.catalog.folders import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.cluster import Cluster
from cksweep.devices.device import Device
from cksweep.devices.remote.address import parse_remote
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import BadInput
from cksweep.files import write_text
from cksweep.plan import Plan, Refusal, Restriction, Task, make_task, result_key
from cksweep.problems.experiment import (
    PROBE_SUITE,
    Budget,
    Caches,
    Experiment,
    load_suite,
    problems_of,
    work_of,
)
from cksweep.problems.network import REFUSAL
from cksweep.problems.problem import Problem
from cksweep.problems.variables import Variables, read_variables
from cksweep.store.folders import PLAN


def plan_task(
    program: Program, problem: Problem, device: Device, budget: Budget, only: Restriction, caches: Caches
) -> Task:
    """A file's problem that cannot run has sizes that the program may not take, and still gets its row."""
    if REFUSAL not in problem.inputs:
        return make_task(program, problem, device, budget, only, caches)
    refusal = Refusal(status="unsupported", reason=str(problem.inputs[REFUSAL]))
    key = result_key(program, problem, device, caches)
    return Task(problem=problem, device=device, budget=budget, caches=caches, key=key, refusal=refusal)


def note_networks(plan: Plan) -> None:
    """Adds a run's networks to those of the last sweep, where reports and exports look for them."""
    if not plan.networks:
        return
    last, names = Plan(results=plan.results, tasks=[]), {network.name for network in plan.networks}
    with suppress(FileNotFoundError, ValueError):
        last = Plan.model_validate_json((plan.results / PLAN).read_bytes())
    networks = [*(network for network in last.networks if network.name not in names), *plan.networks]
    write_text(plan.results / PLAN, last.model_copy(update={"networks": networks}).model_dump_json())


def plan_experiment(experiment: Experiment, cluster: Cluster | None = None) -> Plan:
    if not experiment.results or set(experiment.results) & set("{}"):
        raise BadInput(f"results={experiment.results!r}: Snakemake needs a folder name without braces")
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    problems, networks = work_of(experiment, catalog, variables)
    patterns = variables.devices or experiment.devices
    remotes = [*map(parse_remote, experiment.remotes), *variables.remotes]
    found = cluster.devices(remotes) if cluster else usable_devices(remotes)
    devices = select(found, patterns, variables.platform_id, variables.device_id)
    only = Restriction(plain=experiment.plain, strategy=experiment.strategy)
    tasks = [
        plan_task(catalog.program(p.program), p, d, experiment.budget, only, experiment.caches)
        for p in problems
        for d in devices
    ]
    suite = load_suite(PROBE_SUITE)
    probes = [
        make_task(catalog.program(problem.program), problem, device, suite.budget)
        for problem in problems_of(suite, catalog, Variables({}))
        for device in devices
        if experiment.roofline and not device.is_simulator
    ]
    return Plan(
        results=Path(experiment.results).expanduser(),
        tasks=tasks,
        probes=probes,
        networks=networks,
        portability=experiment.portability,
    )
