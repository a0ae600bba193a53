"""The commands that the Snakemake rules run.

They are `tune_all PLAN DEVICE`, `transfer PLAN DEVICE` and `report PLAN`.
"""

import multiprocessing
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import c_int
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.devices.cluster import confirm
from cksweep.errors import BadInput, CksweepError, DeviceError, exit_on_error
from cksweep.experiments.plan import AnyTask, Plan, Task, result_key
from cksweep.inference.completing import complete
from cksweep.report.roofline import probes_by_device
from cksweep.store.folders import Results
from cksweep.store.journal import Journal
from cksweep.store.records import any_outcome, outcome
from cksweep.store.repetitions import gathered
from cksweep.store.reuse import current_result, reopen_all
from cksweep.support.process import INTERRUPTED, stopping_like_ctrl_c
from cksweep.tuning.choosing.preparing import prepared
from cksweep.tuning.choosing.transfer import transfer
from cksweep.tuning.running.workers import Workers


def tune_all_job(plan: Plan, device_id: str) -> None:
    """Tunes one device's problems, and then measures again any probe that their results show to be low."""
    tasks = [task for task in plan.runnable if task.device.id == device_id]
    due = [task for task in tasks if not current_result(task, plan.results)]
    if not due:
        return
    if due[0].device.node:
        confirm(due[0].device)
    _tune(due, plan.results)
    probes = [outcome(task, plan.results) for task in plan.probes if task.device.id == device_id]
    results = [any_outcome(task, plan.results) for task in tasks]
    if own := probes_by_device(probes).get(device_id):
        again = [probe.task for probe in own.refuted(Results(results).records)]
        reopen_all(again, plan.results, fresh=True, retry_failed=False)
        _tune(again, plan.results)
    if faults := dict.fromkeys(record.message for record in results if not record.is_finished):
        raise DeviceError("\n".join(faults))


def _tune(tasks: Sequence[AnyTask], results: Path) -> None:
    """Tunes in a child process. If that is killed, as for want of memory, it costs only the task at hand."""
    forking = multiprocessing.get_context("fork")
    position = forking.RawValue(c_int, 0)
    while position.value < len(tasks):
        child = forking.Process(target=_serve, args=(tasks, results, position))
        child.start()
        try:
            child.join()
        finally:
            child.terminate()
            child.join()
        status = child.exitcode or 0
        if status == INTERRUPTED:
            raise KeyboardInterrupt
        if position.value < len(tasks):
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            journal = Journal(tasks[position.value].journal_path(results))
            journal.note("device_error", message=f"the process that tuned it died ({cause})", in_trial=True)
            position.value += 1


def _serve(tasks: Sequence[AnyTask], results: Path, position: c_int) -> None:
    """Tunes the tasks from `position` on with one set of workers, and keeps `position` up to date."""
    with _as_a_command(), ExitStack() as stack:
        catalog, workers = Catalog(), Workers(tasks[0].device)
        stack.callback(workers.close)
        for task in prepared(catalog, tasks[position.value :], results, workers):
            try:
                if isinstance(task, Task):  # a model's file is checked when it is read
                    _require_as_planned(catalog, task)
                complete(catalog, task, results, workers)
            except CksweepError as error:
                journal = Journal(task.journal_path(results))
                journal.note("device_error", message=str(error))
            position.value += 1


def _require_as_planned(catalog: Catalog, task: Task) -> None:
    program = catalog.program(task.problem.program)
    if (
        result_key(program, task.problem, task.device, task.caches, task.treatment, task.restriction)
        != task.key
    ):
        raise BadInput(f"{program.folder} was edited during the sweep; run the sweep again")


def transfer_job(plan: Plan, device_id: str) -> None:
    """Runs the winners of the other devices and shapes on one device."""
    own = [task for task in plan.tunings if task.device.id == device_id]
    if own[0].device.node:
        confirm(own[0].device)
    catalog = Catalog()
    for task in own:
        _require_as_planned(catalog, task)
    records = gathered(outcome(task, plan.results) for task in plan.tunings)
    transfer(catalog, records, own[0].device, plan.results)


def report_job(plan: Plan) -> None:
    """Writes the tables and reports, and stamps them as up to date."""
    # Imported here, since the other jobs need no templates.
    from cksweep.report.grid import Grid
    from cksweep.report.publish import write_reports
    from cksweep.sweep.stamp import stamp_reports

    write_reports(Grid.of(plan), plan.results)
    stamp_reports(plan)


@contextmanager
def _as_a_command() -> Iterator[None]:
    """Ends the process with a message or a status, and never with a traceback for an expected cause."""
    try:
        with stopping_like_ctrl_c(), exit_on_error():
            yield
    except KeyboardInterrupt:
        raise SystemExit(INTERRUPTED) from None


def main(job: str, plan_file: str, subject: str = "") -> None:
    """Runs one job of a saved plan. `subject` is the device's id, for the jobs that have one."""
    with _as_a_command():
        plan = Plan.model_validate_json(Path(plan_file).read_bytes())
        if job == "report":
            report_job(plan)
        else:
            device_jobs = {"tune_all": tune_all_job, "transfer": transfer_job}
            device_jobs[job](plan, subject)


if __name__ == "__main__":
    main(*sys.argv[1:])
