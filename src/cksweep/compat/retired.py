"""What an earlier release had and cksweep no longer uses, in terms of what took its place."""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.devices.client import Worker
from cksweep.devices.device import Device
from cksweep.errors import BadInput, DeviceError
from cksweep.experiments.plan import Plan, Task
from cksweep.report.grid import Grid
from cksweep.report.ranking import comparable
from cksweep.store.models import Record
from cksweep.support import layout
from cksweep.sweep.workflow import Sweep
from cksweep.tuning.choosing.runner import Runner, journaled
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.builders import Build
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.workers import Starter, Workers

BUILD_VARIABLES = (
    "CL_CONFIG_USE_VECTORIZER",
    "OCLGRIND_BUILD_OPTIONS",
    "POCL_AFFINITY",
    "POCL_EXTRA_BUILD_FLAGS",
    "POCL_WORK_GROUP_METHOD",
    "PYOPENCL_BUILD_OPTIONS",
)


class Tour:
    """Runs many tasks on one set of workers. The caller holds the device's lock."""

    def __init__(self, device: Device, results: Path, start: Starter) -> None:
        self._workers, self._results = Workers(device, start), results

    def build(self, builds: Collection[Build], timeout_s: float) -> None:
        self._workers.builders.timeout_s = timeout_s
        self._workers.builders.build_all(builds)

    @contextmanager
    def running(self, program: Program, task: Task) -> Iterator[Runner]:
        session = Session(program, task, self._results, workers=self._workers)
        with closing(session), journaled(session, self._results) as runner:
            yield runner

    def close(self) -> None:
        self._workers.close()


def tune_job(plan: Plan, record_path: str) -> None:
    """Tunes the one task of a sweep that has this record."""
    task = next((task for task in plan.runnable if task.record_path(plan.results) == Path(record_path)), None)
    if task is None:
        raise BadInput(f"{record_path} is not part of this sweep")
    record = tune(Catalog().program(task.problem.program), task, plan.results).record
    if not record.ended_by:
        raise DeviceError(record.message)


def vacate(session: Session) -> Worker | None:
    """Gives up the session's worker, emptied for another task."""
    worker, session.workers.worker = session.workers.worker, None
    session.discard_worker()
    if worker:
        worker.link.allow(60)
        worker.release_all()
    return worker


def common_rows(grid: Grid) -> list[list[Record]]:
    """Returns the rows of the whole grid that every working live device completed."""
    working = {record.task.device.id for record in grid.basis.records if record.best}
    return [row for row in grid.whole.rows if working and working <= comparable(row).keys()]


def record_path(sweep: Sweep, wildcards: Any) -> str:
    """Returns the path of the record that these wildcards name."""
    folder = layout.task_folder(wildcards.device, wildcards.program, wildcards.key)
    return str(sweep.plan.results / folder / f"{wildcards.budget}.json")
