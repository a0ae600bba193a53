"""What the Snakemake rules need: the plan, each job's files and resources, and a sweep's start and end."""

import logging
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cksweep.devices.cluster import Cluster
from cksweep.devices.selection import claims
from cksweep.errors import BadInput, exit_on_error
from cksweep.files import locked, write_text
from cksweep.plan import Plan, Task
from cksweep.planning import plan_experiment
from cksweep.problems.experiment import load_experiment
from cksweep.report.files import write_reports
from cksweep.report.progress import Watcher
from cksweep.report.tables import Grid, comparison, missing, ranking
from cksweep.report.terminal import console, show
from cksweep.store.folders import PLAN, note_asked
from cksweep.store.records import families, needs_tuning, outcome, read_transfers, reopen


def _job_name(task: Task) -> str:
    """A cluster's job waits in a queue, so there one does all of a device's tasks."""
    if task.device.node:
        return f"{task.device.id}/all"
    return f"{task.device.id}/{task.problem.program}-{task.key}-{task.record_path(Path()).stem}"


def _cluster(workflow: Any) -> Cluster | None:
    """The executor is not known while a Snakefile is parsed, so a cluster's profile names a launcher."""

    def texts(resources: Any) -> dict[str, str]:
        return {name: str(resource.raw).strip("'\"") for name, resource in (resources or {}).items()}

    settings = workflow.resource_settings
    launcher = texts(settings.overwrite_resources.get("tune_on_node")).get("launcher")
    return Cluster(launcher, texts(settings.default_resources)) if launcher else None


class Sweep:
    """Made while the Snakefile is parsed, which `-n` and `--lint` do too: it writes nothing until `start`."""

    def __init__(self, workflow: Any) -> None:
        settings = workflow.config_settings
        with exit_on_error():
            experiment = load_experiment([Path(file) for file in settings.configfiles], settings.config)
            if workflow.is_main_process:
                self.plan = plan_experiment(experiment, _cluster(workflow))
            else:  # a cluster's node parses the Snakefile again, to run one job
                saved = Path(experiment.results).expanduser() / PLAN
                self.plan = Plan.model_validate_json(saved.read_bytes())
            results = self.plan.results
            self._again = {"fresh": experiment.fresh, "retry_failed": experiment.retry_failed}
            ours = self.plan.runnable if workflow.is_main_process else []
            self._pending = [task for task in ours if needs_tuning(outcome(task, results), **self._again)]
            hosts = self._awaiting_guests(anew=bool(self._pending)) if workflow.is_main_process else []
        self._workflow = workflow
        self._open = ExitStack()
        self._watching = ExitStack()

        self.python = sys.executable
        self.plan_file = str(results / PLAN)
        # A file that never exists yet. Whatever depends on it runs, however new its own output is.
        self.trigger = str(results / "sweep" / f"{os.urandom(4).hex()}.started")
        self.after_start = [self.trigger] if workflow.is_main_process else []
        self.receipts = results / "sweep" / "done"
        self.tunings = list(dict.fromkeys(str(self.receipts / _job_name(task)) for task in self._pending))
        self.transfers = [str(self.receipts / device / "transfer") for device in hosts]
        self.tables = [
            str(results / "tables" / f"{name}.csv") for name in ("all", *(d.id for d in self.plan.devices))
        ]
        self.reports = [str(results / name) for name in ("report.md", "report.html")]
        self.logs = results / "logs"
        self.resources = self._register_resources(workflow)

    def record(self, wildcards: Any) -> str:
        name = f"{wildcards.device}/{wildcards.program}/{wildcards.key}/{wildcards.budget}.json"
        return str(self.plan.results / "store" / name)

    def start(self) -> None:
        results = self.plan.results
        with exit_on_error():
            if self._workflow.non_local_exec and not self.plan.devices[0].node:
                raise BadInput("this executor needs a cluster's profile, such as --profile profiles/slurm")
            self._open.enter_context(locked(results / "sweep" / "lock", f"the folder {results}"))
            write_text(Path(self.plan_file), self.plan.model_dump_json())
            note_asked(self.plan)
            for task in self._pending:
                reopen(task, results, **self._again)
        self._watching.enter_context(Watcher(self.plan))
        for handler in logging.getLogger("snakemake.logging").handlers:
            if isinstance(handler, logging.StreamHandler) and handler.name == "DefaultStreamHandler":
                handler.setLevel(logging.WARNING)  # the bars say it better; the log file keeps it all
                handler.setStream(sys.stderr)

    def finish(self, *, complete: bool) -> None:
        """Snakemake skips the report rule if it lost a job, so then the report is written here."""
        self._watching.close()
        with self._open, exit_on_error():
            Path(self.trigger).unlink(missing_ok=True)
            grid = Grid.of(self.plan)
            if not complete:
                write_reports(grid, self.plan.results)
            unfinished = [
                _job_name(t) for t in self._pending if not t.record_path(self.plan.results).exists()
            ]
            unfinished += [f"{device}/transfer" for device in self._awaiting_guests(anew=False)]
        logs = (self.logs / f"{name}.log" for name in unfinished)
        sys.stderr.writelines(dict.fromkeys(log.read_text(errors="replace") for log in logs if log.exists()))
        show(comparison(grid), ranking(grid), missing(grid))
        console().print(f"Wrote {', '.join(self.reports)} and {self.tables[0]}", soft_wrap=True)
        if complete and (unfinished or any(record.status == "failed" for record in grid.records)):
            raise SystemExit(1)

    def _awaiting_guests(self, *, anew: bool) -> list[str]:
        """The devices that have yet to run the winners of other devices or shapes."""
        plan = self.plan
        if not plan.portability:
            return []
        records = [outcome(task, plan.results) for task in plan.tasks]
        if len(plan.devices) == 1 and len(families(records)) == len(records):
            return []
        done = {} if anew else read_transfers(records, plan.results)
        return [device.id for device in plan.devices if device.id not in done]

    def _register_resources(self, workflow: Any) -> dict[str, Callable[[Any], int | str]]:
        """A job takes its device and a share of each machine it uses. A CPU's job takes all of its own."""
        devices = self.plan.devices
        shares = {d.id: {d.node: True} if d.node else claims(d) for d in devices}
        needs: dict[str, Mapping[str, int | str]] = {
            f"device_{at}": {id_: 1} for at, id_ in enumerate(shares)
        }
        for at, machine in enumerate(dict.fromkeys(machine for own in shares.values() for machine in own)):
            alone = {id_: own[machine] for id_, own in shares.items() if machine in own}
            needs[f"host_{at}"] = {id_: len(devices) if alone[id_] else 1 for id_ in alone}
        for name in needs:
            workflow.register_resource(name, len(devices) if name.startswith("host") else 1)
        if devices[0].node:
            needs["node_name"] = {d.id: d.node for d in devices}
            needs["slurm_extra"] = {d.id: f"--exclusive --nodelist={d.node}" for d in devices}
            needs["cpus_per_task"] = dict.fromkeys(shares, -1)  # to Slurm's plugin, no limit

        def claim(amounts: Mapping[str, int | str]) -> Callable[[Any], int | str]:
            return lambda wildcards: amounts.get(wildcards.device, 0)

        return {name: claim(amounts) for name, amounts in needs.items()}
