"""A results folder as a whole: which of its records are the current ones, wherever it was copied from."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from cksweep.errors import BadInput, warn
from cksweep.files import digest, locked, uncollected, write_text
from cksweep.plan import Plan, Task
from cksweep.problems.experiment import PROBE_SUITE, load_suite
from cksweep.problems.network import Network
from cksweep.problems.problem import Problem
from cksweep.store.models import FORMAT, Guest, Record, require_known_format
from cksweep.store.packed import RUN, read_run
from cksweep.store.records import outcome, read_record, read_transfers

PLAN = Path("sweep", "plan.json")
ASKED = Path("store", "asked.json")
RECORDS = "store/*/*/*/[0-9a-f]*.json"


@dataclass(frozen=True)
class Folder:
    """One record for each device and `shape`.

    A device id names a model and its driver, so another folder's equal id may be another machine.
    """

    path: Path
    records: Sequence[Record]
    probes: Sequence[Record] = ()  # of the devices' limits
    networks: Sequence[Network] = ()
    visits: Mapping[str, list[Guest]] = field(default_factory=dict)  # by task key
    recorded: bool = False  # a packed run, whose records have no files until it is unpacked
    hardware: str = ""  # what its maker says of a recorded run's machine

    def file(self, record: Record) -> Path | None:
        """None for a problem that was refused, or whose device failed, and in a recorded run."""
        return record.task.record_path(self.path) if record.ended_by and not self.recorded else None


def shape(problem: Problem) -> str:
    """Equal for problems that are the same work, whatever their names and data."""
    return digest([problem.program, problem.inputs, problem.dtype])


def note_asked(plan: Plan) -> None:
    """Makes the plan's records the current ones, even where they are older than others of their problems.

    Files' own times would do, but copying a folder loses them.
    """
    now = datetime.now(UTC).isoformat()
    with locked(plan.results / "sweep" / "asked.lock"):
        asked = _asked(plan.results)
        asked |= {task.record_path(Path()).as_posix(): now for task in (*plan.tasks, *plan.probes)}
        write_text(plan.results / ASKED, json.dumps({"format": FORMAT, "asked": asked}, indent=0) + "\n")


def read_sweep(plan: Plan) -> Folder:
    """The plan's own results, and no others."""
    with uncollected():
        records, probes = (
            [_light(_outcome(task, plan.results)) for task in tasks] for tasks in (plan.tasks, plan.probes)
        )
    transfers = read_transfers(records, plan.results).values() if plan.portability else ()
    visits = {key: guests for each in transfers for key, guests in each.visits.items()}
    return Folder(plan.results, records, probes, plan.networks, visits)


def read_folder(path: Path) -> Folder:
    """For each device and problem, the record last asked for, by a sweep or by `cksweep run`.

    Those of other budgets, seeds, kernels and drivers are left out. `path` may be a workspace or a
    recorded run too.
    """
    if not path.is_dir():
        raise BadInput(f"{path}: {'not a folder' if path.exists() else 'no such folder'}")
    if (path / RUN).is_file():
        run = read_run(path)
        return Folder(path, run.records, run.probes, run.networks, run.visits, True, run.hardware)
    if not has_results(path) and has_results(path / "results"):
        path = path / "results"
    sweep = _last_sweep(path)
    current = _current(path, sweep)
    planned, probing = ({id(record) for record in each} for each in (sweep.records, sweep.probes))
    suite = {(entry["program"], entry["name"]) for entry in load_suite(PROBE_SUITE).problems}
    records: list[Record] = []
    probes: list[Record] = []
    for record in current:
        problem = record.task.problem
        is_probe = (problem.program, problem.name) in suite and id(record) not in planned
        (probes if is_probe or id(record) in probing else records).append(record)
    if not records:
        raise BadInput(f"{path} holds no results; name a folder that `snakemake all` or `cksweep run` filled")
    kept = {r.task.key for r in records if id(r) in planned}
    visits = {key: guests for key, guests in sweep.visits.items() if key in kept}
    return replace(sweep, records=records, probes=probes, visits=visits)


def has_results(path: Path) -> bool:
    return (path / PLAN).is_file() or any(path.glob(RECORDS))


def _current(path: Path, sweep: Folder) -> list[Record]:
    """The last sweep's problems come first, in its order."""
    found = {record.task.record_path(path): record for record in (*sweep.records, *sweep.probes)}
    with uncollected():
        for file in sorted(set(path.glob(RECORDS)) - set(found)):
            if record := read_record(file):
                found[file] = _light(record)
            else:
                warn(f"{file} is damaged, and is left out")
    asked = _asked(path)
    latest: dict[tuple[str, str], tuple[datetime, Record]] = {}
    for file, record in found.items():
        known = [asked.get(file.relative_to(path).as_posix()), record.best and record.best.measured_at]
        when = max((datetime.fromisoformat(text) for text in known if text), default=None)
        when = when or datetime.fromtimestamp((file if file.exists() else path / PLAN).stat().st_mtime, UTC)
        slot = record.task.device.id, shape(record.task.problem)
        if slot not in latest or _rank(when, record) > _rank(*latest[slot]):
            latest[slot] = when, record
    return [record for _, record in latest.values()]


def _rank(when: datetime, record: Record) -> tuple[datetime, int]:
    """A larger budget that finds no new finalist keeps the smaller one's measurement."""
    return when, len(record.trials)


def _last_sweep(path: Path) -> Folder:
    try:
        plan = Plan.model_validate_json((path / PLAN).read_bytes())
    except FileNotFoundError:
        return Folder(path, [])
    except ValueError:
        warn(f"{path / PLAN} is damaged, so the last sweep's networks and refused problems are left out")
        return Folder(path, [])
    return read_sweep(plan.model_copy(update={"results": path}))


def _asked(path: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        document = json.loads((path / ASKED).read_bytes())
        require_known_format(document, path / ASKED)
        return dict(document["asked"])
    return {}


def _outcome(task: Task, results: Path) -> Record:
    """`outcome`, with a sound record parsed and checked in one pass, which takes half the time."""
    with suppress(FileNotFoundError, ValueError):
        record = Record.model_validate_json(task.record_path(results).read_bytes())
        if record.format <= FORMAT and not task.refusal:
            return record.model_copy(update={"task": task})
    return outcome(task, results)


def _light(record: Record) -> Record:
    """Thousands of records hold the same few sources."""
    record.sources.update({variant: sys.intern(text) for variant, text in record.sources.items()})
    return record
