"""The commands that the Snakemake rules run: `tune PLAN RECORD` and `report PLAN`."""

import sys
from pathlib import Path

from cksweep.catalog.folders import Catalog
from cksweep.errors import BadInput, DeviceError, exit_on_error
from cksweep.plan import Plan, result_key
from cksweep.report.files import write_reports
from cksweep.report.tables import Grid
from cksweep.tuning.tuner import tune


def tune_job(plan: Plan, record_path: str) -> None:
    task = next((task for task in plan.runnable if task.record_path(plan.results) == Path(record_path)), None)
    if task is None:
        raise BadInput(f"{record_path} is not part of this sweep")
    program = Catalog().program(task.problem.program)
    if result_key(program, task.problem, task.device) != task.key:
        raise BadInput(f"{program.folder} was edited during the sweep; run the sweep again")
    record = tune(program, task, plan.results).record
    if not task.record_path(plan.results).exists():
        raise DeviceError(record.message)


def main(job: str, plan_file: str, *record_path: str) -> None:
    with exit_on_error():
        plan = Plan.model_validate_json(Path(plan_file).read_bytes())
        if job == "tune":
            tune_job(plan, *record_path)
        else:
            write_reports(Grid.of(plan), plan.results)


if __name__ == "__main__":
    main(*sys.argv[1:])
