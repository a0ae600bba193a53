"""What the Snakemake rules need: the plan, each job's files and resources, and a sweep's start and end."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from cksweep.devices.cluster import Cluster
from cksweep.devices.device import LOCAL
from cksweep.devices.selection import claims
from cksweep.errors import BadInput, exit_on_error, printable, warn
from cksweep.experiments.experiment import Experiment, load_experiment, module_experiment
from cksweep.experiments.plan import AnyTask
from cksweep.experiments.planner import plan_experiment
from cksweep.files import digest, locked, write_text
from cksweep.report.grid import Grid
from cksweep.report.output.ending import end_report
from cksweep.report.output.progress import Watcher
from cksweep.report.output.terminal import console, say
from cksweep.report.publish import write_reports
from cksweep.store.folders import note_asked, saved_plan
from cksweep.store.records import any_outcome, outcome, read_transfers
from cksweep.store.repetitions import gathered
from cksweep.store.reuse import current_result, is_quiet_for, needs_tuning, reopen_all
from cksweep.support import layout
from cksweep.support.process import escape_unencodable_output
from cksweep.sweep.quiet import hide_jobs, hide_preamble
from cksweep.sweep.stamp import reports_are_current

NODE_RULE = "tune_on_node"  # the name by which a cluster's profile knows the tuning rule
MARKERS = Path(".snakemake", "cksweep")


def module_config(workflow: Any) -> Mapping[str, Any] | None:
    """Returns the `config:` of the module being parsed. None outside a module, or if it has none."""
    with exit_on_error():
        if workflow.modifier.modify_path("results") != "results":
            raise BadInput("a module's `prefix` cannot move the results; set `results` in its config instead")
    return workflow.config if workflow.modifier.skip_configfile else None


def _experiment(workflow: Any, config: Mapping[str, Any] | None) -> Experiment:
    if config is not None:
        return module_experiment(config)
    settings = workflow.config_settings
    return load_experiment([Path(file) for file in settings.configfiles], settings.config)


def _cluster(workflow: Any) -> Cluster | None:
    """Returns the cluster that the profile describes, or None if there is none.

    The executor is not known while a Snakefile is parsed, so a cluster's profile names a launcher.
    """

    def texts(resources: Any) -> dict[str, str]:
        return {name: str(resource.raw).strip("'\"") for name, resource in (resources or {}).items()}

    settings = workflow.resource_settings
    rule = next((name for name in settings.overwrite_resources if name.endswith(NODE_RULE)), NODE_RULE)
    launcher = texts(settings.overwrite_resources.get(rule)).get("launcher")
    return Cluster(launcher, texts(settings.default_resources)) if launcher else None


class Sweep:
    """One run of an experiment, as the Snakemake rules see it.

    It is made while the Snakefile is parsed, which `-n` and `--lint` do too, so it stores nothing until
    `start`.

    Snakemake decides by files' times, and only cksweep knows what is out of date. So each job has a marker
    as an input: a file in .snakemake/ that is made new if the job is due, and very old if it is not.
    """

    def __init__(self, workflow: Any, config: Mapping[str, Any] | None = None) -> None:
        with exit_on_error():
            experiment = _experiment(workflow, config)
            if workflow.is_main_process:
                hide_preamble(workflow)
                self.plan = plan_experiment(experiment, _cluster(workflow))
                if self.plan.size:
                    say(console(stderr=True), self.plan.size)
            else:  # a cluster's node parses the Snakefile again, to run one job, which may be the user's own
                self.plan = saved_plan(Path(experiment.results).expanduser())
        self._workflow = workflow
        self._again = {"fresh": experiment.fresh, "retry_failed": experiment.retry_failed}
        self._open = ExitStack()
        self._watching = ExitStack()
        self._is_running = False

        results, devices = self.plan.results, self.plan.devices
        self._on_cluster = any(device.node for device in devices)
        self.tune_rule = NODE_RULE if self._on_cluster else "tune"
        # The rules read this. As one of their `params`, it would be in the page of `snakemake --report`.
        os.environ["CKSWEEP_PYTHON"] = sys.executable
        self.plan_file = str(results / layout.PLAN)
        # A file that never exists yet, so that `all` prints the comparison even with nothing to measure.
        self.trigger = str(results / layout.SWEEP / f"{os.urandom(4).hex()}.started")
        self.receipts = results / layout.RECEIPTS
        self.tunings = [str(self.receipts / device.id / "tune") for device in devices]
        self.transfers: list[str] = []
        if self._has_transfers:
            self.transfers = [str(self.receipts / device.id / "transfer") for device in devices]
        self.tables = [str(results / layout.MAIN_TABLE)]
        self.tables += [str(results / table) for table in layout.STUDY_TABLES.values()]
        self.tables += [str(results / layout.device_table(device.id)) for device in devices]
        self.reports = [str(results / layout.MARKDOWN_REPORT), str(results / layout.HTML_REPORT)]
        self.logs = results / layout.LOGS
        self.resources = self._register_resources(workflow)

    def marker(self, job: str) -> Callable[[Any], list[str]]:
        """Returns the input function of the rule for this kind of job: tune, transfer or report."""

        def path(wildcards: Any) -> list[str]:
            if not self._workflow.is_main_process:
                return []
            return [str(self._markers / f"{wildcards.get('device', 'all')}.{job}")]

        return path

    def start(self) -> None:
        """Locks the results folder, writes the plan, and voids what is to be measured again."""
        if self._is_running:
            return
        self._is_running = True
        results = self.plan.results
        escape_unencodable_output()
        with exit_on_error():
            if self._workflow.non_local_exec and not self._on_cluster:
                raise BadInput("this executor needs a cluster's profile, such as --profile profiles/slurm")
            self._open.enter_context(locked(results / layout.LOCK, f"the folder {results}"))
            write_text(Path(self.plan_file), self.plan.model_dump_json())
            note_asked(self.plan)
            if self._is_forced(self.tunings):
                self._again["fresh"] = True
                self._pending = self.plan.runnable
            elif self._is_forced(self.transfers):
                warn("transfers are stored with their winners; -R tune measures both again")
            reopen_all(self._pending, results, **self._again)
        self._watching.enter_context(self._watcher())
        hide_jobs(self._workflow)

    def finish(self, *, complete: bool) -> None:
        """Prints the answer. Snakemake skips the report rule if it lost a job, so then this writes it."""
        if not self._is_running:
            return
        self._is_running = False
        results = self.plan.results
        self._watching.close()
        with self._open, exit_on_error():
            Path(self.trigger).unlink(missing_ok=True)
            grid = Grid.of(self.plan)
            if not complete and not reports_are_current(self.plan):
                write_reports(grid, results)
            unfinished = [f"{t.device.id}/tune" for t in self._pending if not t.record_path(results).exists()]
            unfinished += [f"{device}/transfer" for device in self._awaiting_transfers()]
        logs = (self.logs / f"{name}.log" for name in dict.fromkeys(unfinished))
        texts = (printable(log.read_text(errors="replace")) for log in logs if log.exists())
        said = "".join(dict.fromkeys(texts))
        sys.stderr.write(said)
        end_report(grid, results, said)
        if complete and (unfinished or any(record.has_failed for record in grid.results)):
            raise SystemExit(1)

    def _watcher(self, pending: list[AnyTask] | None = None) -> Watcher:
        transfers = self._has_transfers and bool(self._pending or self._awaiting_transfers(or_busy=True))
        return Watcher(self.plan, pending, side_by_side=True, transfers=transfers)

    @cached_property
    def _pending(self) -> list[AnyTask]:
        """Lists the tasks that this sweep has to tune."""
        results = self.plan.results
        return [t for t in self.plan.runnable if needs_tuning(current_result(t, results), **self._again)]

    @cached_property
    def _has_transfers(self) -> bool:
        """Says whether any winner has another device or shape to run on."""
        tasks = [task for task in self.plan.tunings if task.treatment.repetition == 1]
        return self.plan.portability and len({task.kind for task in tasks}) < len(tasks)

    @cached_property
    def _markers(self) -> Path:
        """Sets every marker and returns their folder. Snakemake first asks once it has parsed everything."""
        folder = MARKERS / digest(self.plan.model_dump_json())
        with exit_on_error():
            execution = getattr(self._workflow, "execution_settings", None)  # None where nothing is to run
            if execution and execution.no_hooks:  # without `start`, jobs would take the last sweep's plan
                raise BadInput("a sweep starts and ends in Snakemake's handlers, so leave out --no-hooks")
            tuning = {task.device.id for task in self._pending}
            transferring = self._awaiting_transfers(or_busy=True)
            due = {"all.report": bool(tuning or transferring) or not reports_are_current(self.plan)}
            for device in self.plan.devices:
                due[f"{device.id}.tune"] = device.id in tuning
                due[f"{device.id}.transfer"] = device.id in transferring
            for name, is_due in due.items():
                write_text(folder / name, os.urandom(8).hex())  # Snakemake ignores a new time on an old text
                if not is_due:
                    os.utime(folder / name, (0, 0))
            if self._workflow.output_settings.dryrun:
                self._watcher(self._pending).announce()
        self._join_handlers()
        return folder

    def _join_handlers(self) -> None:
        """Adds `start` and `finish` to the workflow's handlers.

        `onstart:` and its kin would not do: a module's are dropped, and a user's own would replace ours.
        """
        workflow = self._workflow

        def both(theirs: Callable[[Any], object], ours: Callable[[], None]) -> Callable[[Any], None]:
            def handler(log: Any) -> None:
                theirs(log)
                ours()

            return handler

        workflow._onstart = both(workflow._onstart, self.start)
        workflow._onsuccess = both(workflow._onsuccess, lambda: self.finish(complete=True))
        workflow._onerror = both(workflow._onerror, lambda: self.finish(complete=False))

    def _is_forced(self, receipts: list[str]) -> bool:
        """Says whether --forceall or -R names the rule that makes these. Resuming a killed job does not."""
        settings = self._workflow.dag_settings
        rules = {job.rule.name for job in self._workflow.dag.jobs if set(job.output).intersection(receipts)}
        return any(settings.forceall or rule in settings.forcerun for rule in rules)

    def _awaiting_transfers(self, *, or_busy: bool = False) -> list[str]:
        """Lists the devices that have yet to run the winners of other devices or shapes.

        `or_busy` adds those that ran some on a busy machine, if that is quiet now.
        """
        if not self._has_transfers:
            return []
        plan = self.plan
        done = read_transfers(gathered(outcome(task, plan.results) for task in plan.tunings), plan.results)
        for task in plan.tunings if or_busy else ():
            runs = done[task.device.id].visits.get(task.key, []) if task.device.id in done else []
            if any(run.is_busy for run in runs) and is_quiet_for(task):
                del done[task.device.id]
        return [*dict.fromkeys(task.device.id for task in plan.tunings if task.device.id not in done)]

    def _register_resources(self, workflow: Any) -> dict[str, Callable[[Any], int | str]]:
        """Registers the resources that keep jobs apart, and returns for each the amount that a job takes.

        A job takes its device and a share of each machine that it uses. A CPU's job takes all of its own
        machine. One that measures busy results again takes all of this one, since the load may have been
        another job's.
        """
        devices = self.plan.devices
        # For each device, the machines that its job uses, and whether it needs each to itself.
        shares = {d.id: {d.node: True} if d.node else claims(d) for d in devices}
        if len(devices) > 1 and not self._on_cluster:
            with exit_on_error():
                for task in self._pending:
                    if any_outcome(task, self.plan.results).is_busy:
                        shares[task.device.id][LOCAL] = True
        machines = dict.fromkeys(machine for own in shares.values() for machine in own)
        needs: dict[str, Mapping[str, int | str]] = {}  # by resource, then by device id
        for at, id_ in enumerate(shares):
            needs[f"device_{at}"] = {id_: 1}
        for at, machine in enumerate(machines):
            alone = {id_: own[machine] for id_, own in shares.items() if machine in own}
            needs[f"host_{at}"] = {id_: len(devices) if alone[id_] else 1 for id_ in alone}
        for name in needs:
            workflow.register_resource(name, len(devices) if name.startswith("host") else 1)
        if self._on_cluster:
            needs["node_name"] = {d.id: d.node for d in devices}
            needs["slurm_extra"] = {d.id: f"--exclusive --nodelist={d.node}" for d in devices}
            needs["cpus_per_task"] = dict.fromkeys(shares, -1)  # to Slurm's plugin, no limit

        def claim(amounts: Mapping[str, int | str]) -> Callable[[Any], int | str]:
            return lambda wildcards: amounts.get(wildcards.device, 0)

        return {name: claim(amounts) for name, amounts in needs.items()}
