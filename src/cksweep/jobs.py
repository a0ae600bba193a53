"""The commands that the Snakemake rules run.

`tune PLAN RECORD`, `tune_all PLAN DEVICE`, `transfer PLAN DEVICE` and `report PLAN`.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from cksweep.catalog.folders import Catalog
from cksweep.devices.cluster import confirm
from cksweep.errors import BadInput, DeviceError, exit_on_error
from cksweep.plan import Plan, Task, result_key
from cksweep.store.records import outcome
from cksweep.tuning.transfer import transfer
from cksweep.tuning.tuner import tune


def _as_planned(tasks: Sequence[Task]) -> Catalog:
    """For one device's tasks."""
    if tasks[0].device.node:
        confirm(tasks[0].device)
    catalog = Catalog()
    for task in tasks:
        program = catalog.program(task.problem.program)
        if result_key(program, task.problem, task.device, task.caches) != task.key:
            raise BadInput(f"{program.folder} was edited during the sweep; run the sweep again")
    return catalog


def tune_job(plan: Plan, record_path: str) -> None:
    task = next((task for task in plan.runnable if task.record_path(plan.results) == Path(record_path)), None)
    if task is None:
        raise BadInput(f"{record_path} is not part of this sweep")
    _tune(plan, [task])


def tune_all_job(plan: Plan, device_id: str) -> None:
    _tune(plan, [task for task in plan.runnable if task.device.id == device_id])


def _tune(plan: Plan, tasks: Sequence[Task]) -> None:
    catalog = _as_planned(tasks)
    records = (tune(catalog.program(task.problem.program), task, plan.results).record for task in tasks)
    if faults := dict.fromkeys(record.message for record in records if not record.ended_by):
        raise DeviceError("\n".join(faults))


def transfer_job(plan: Plan, device_id: str) -> None:
    own = [task for task in plan.tasks if task.device.id == device_id]
    records = [outcome(task, plan.results) for task in plan.tasks]
    transfer(_as_planned(own), records, own[0].device, plan.results)


def report_job(plan: Plan) -> None:
    # Imported here, since a sweep starts many tuning jobs and only one of these.
    from cksweep.report.files import write_reports
    from cksweep.report.tables import Grid

    write_reports(Grid.of(plan), plan.results)


def main(job: str, plan_file: str, subject: str = "") -> None:
    with exit_on_error():
        plan = Plan.model_validate_json(Path(plan_file).read_bytes())
        if job == "report":
            report_job(plan)
        else:
            {"tune": tune_job, "tune_all": tune_all_job, "transfer": transfer_job}[job](plan, subject)


if __name__ == "__main__":
    main(*sys.argv[1:])
