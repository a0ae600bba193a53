"""From an experiment, the CK_* variables and the devices to a plan."""

import os
from pathlib import Path

from cksweep.catalog.folders import Catalog
from cksweep.devices.cluster import Cluster
from cksweep.devices.remote.address import parse_remote
from cksweep.devices.selection import select, usable_devices
from cksweep.errors import BadInput
from cksweep.plan import Plan, Restriction, make_task
from cksweep.problems.experiment import PROBE_SUITE, Experiment, load_suite, problems_of
from cksweep.problems.variables import Variables, read_variables


def plan_experiment(experiment: Experiment, cluster: Cluster | None = None) -> Plan:
    if not experiment.results or set(experiment.results) & set("{}"):
        raise BadInput(f"results={experiment.results!r}: Snakemake needs a folder name without braces")
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    problems = problems_of(experiment, catalog, variables)
    patterns = variables.devices or experiment.devices
    remotes = [*map(parse_remote, experiment.remotes), *variables.remotes]
    found = cluster.devices(remotes) if cluster else usable_devices(remotes)
    devices = select(found, patterns, variables.platform_id, variables.device_id)
    only = Restriction(plain=experiment.plain, strategy=experiment.strategy)
    tasks = [
        make_task(catalog.program(p.program), p, d, experiment.budget, only, experiment.caches)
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
        portability=experiment.portability,
    )
