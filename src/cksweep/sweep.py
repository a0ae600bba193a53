"""What the Snakemake rules need: the plan, each job's files and resources, and a sweep's start and end."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cksweep.catalog.folders import Catalog
from cksweep.devices.remote.address import parse_remote
from cksweep.devices.selection import claims, select, usable_devices
from cksweep.errors import BadInput, exit_on_error
from cksweep.files import locked, write_text
from cksweep.plan import Plan, Restriction, make_task
from cksweep.problems.experiment import PROBE_SUITE, Experiment, load_experiment, load_suite, problems_of
from cksweep.problems.variables import Variables, read_variables
from cksweep.report.files import write_reports
from cksweep.report.progress import Watcher
from cksweep.report.tables import Grid, comparison, missing, ranking
from cksweep.report.terminal import console, show
from cksweep.store.records import needs_redoing, reopen


def plan_experiment(experiment: Experiment) -> Plan:
    if not experiment.results or set(experiment.results) & set("{}"):
        raise BadInput(f"results={experiment.results!r}: Snakemake needs a folder name without braces")
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    problems = problems_of(experiment, catalog, variables)
    patterns = variables.devices or experiment.devices
    found = usable_devices([*map(parse_remote, experiment.remotes), *variables.remotes])
    devices = select(found, patterns, variables.platform_id, variables.device_id)
    only = Restriction(plain=experiment.plain)
    tasks = [
        make_task(catalog.program(p.program), p, d, experiment.budget, only)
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
    return Plan(results=Path(experiment.results).expanduser(), tasks=tasks, probes=probes)


class Sweep:
    """Made while the Snakefile is parsed, which `-n` and `--lint` do too: it writes nothing until `start`."""

    def __init__(self, workflow: Any) -> None:
        settings = workflow.config_settings
        with exit_on_error():
            experiment = load_experiment([Path(file) for file in settings.configfiles], settings.config)
            self.plan = plan_experiment(experiment)
            results = self.plan.results
            self._again = {"fresh": experiment.fresh, "retry_failed": experiment.retry_failed}
            self._redo = {t.key for t in self.plan.runnable if needs_redoing(t, results, **self._again)}
        self._open = ExitStack()
        self._watching = ExitStack()

        self.python = sys.executable
        self.plan_file = str(results / "sweep" / "plan.json")
        # A file that never exists yet. Whatever depends on it runs, however new its own output is.
        self.trigger = str(results / "sweep" / f"{os.urandom(4).hex()}.started")
        self.record_pattern = str(results / "store" / "{device}" / "{program}" / "{key}" / "{budget}.json")
        self.records = [str(task.record_path(results)) for task in self.plan.runnable]
        self.tables = [
            str(results / "tables" / f"{name}.csv") for name in ("all", *(d.id for d in self.plan.devices))
        ]
        self.reports = [str(results / name) for name in ("report.md", "report.html")]
        self.logs = results / "logs"
        self.resources = self._register_resources(workflow)

    def reasons_to_redo(self, wildcards: Any) -> list[str]:
        return [self.trigger] if wildcards.key in self._redo else []

    def start(self) -> None:
        results = self.plan.results
        with exit_on_error():
            self._open.enter_context(locked(results / "sweep" / "lock", f"the folder {results}"))
            write_text(Path(self.plan_file), self.plan.model_dump_json())
            for task in self.plan.runnable:
                reopen(task, results, **self._again)
        self._watching.enter_context(Watcher(self.plan))
        for handler in logging.getLogger("snakemake.logging").handlers:
            if isinstance(handler, logging.StreamHandler) and handler.name == "DefaultStreamHandler":
                handler.setLevel(logging.WARNING)  # the bars say it better; the log file keeps it all
                handler.setStream(sys.stderr)

    def finish(self, *, complete: bool) -> None:
        """Snakemake skips the report rule once any job has failed, so then the report is written here."""
        self._watching.close()
        with self._open, exit_on_error():
            Path(self.trigger).unlink(missing_ok=True)
            grid = Grid.of(self.plan)
            if not complete:
                write_reports(grid, self.plan.results)
        show(comparison(grid), ranking(grid), missing(grid))
        console().print(f"Wrote {', '.join(self.reports)} and {self.tables[0]}", soft_wrap=True)
        if complete and any(record.status == "failed" for record in grid.records):
            raise SystemExit(1)

    def _register_resources(self, workflow: Any) -> dict[str, Callable[[Any], int]]:
        """A job takes its device and a share of each machine it uses. A CPU's job takes all of its own."""
        devices = self.plan.devices
        needs = {f"device_{at}": {device.id: 1} for at, device in enumerate(devices)}
        for at, machine in enumerate(dict.fromkeys(machine for d in devices for machine in claims(d))):
            users = [device for device in devices if machine in claims(device)]
            needs[f"host_{at}"] = {d.id: len(devices) if claims(d)[machine] else 1 for d in users}

        def claim(amounts: dict[str, int]) -> Callable[[Any], int]:
            return lambda wildcards: amounts.get(wildcards.device, 0)

        for name in needs:
            workflow.register_resource(name, len(devices) if name.startswith("host") else 1)
        return {name: claim(amounts) for name, amounts in needs.items()}
