"""A results folder as a whole: which of its records are the current ones, wherever it was copied from."""

import json
import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from cksweep.errors import BadInput, warn
from cksweep.experiments.experiment import PROBE_SUITE, load_suite
from cksweep.experiments.plan import AnyTask, Plan
from cksweep.files import digest, locked, uncollected, write_text
from cksweep.problems.network import Network
from cksweep.problems.problem import DEFAULT_SEED, Problem, WholeModel
from cksweep.store.packed import RUN, read_run
from cksweep.store.records import any_outcome, outcome, read_result, read_transfers, write_record
from cksweep.store.repetitions import gathered, series, spread
from cksweep.store.schema import (
    FORMAT,
    AnyResult,
    ModelRecord,
    Record,
    Result,
    Transferred,
    parse_moment,
    require_known_format,
)
from cksweep.support import layout
from cksweep.support.groups import grouped


@dataclass(eq=False)
class Results:
    """Records of both kinds, with all that a report shows beside them."""

    results: Sequence[Result]
    probes: Sequence[Record] = ()  # of the devices' limits
    networks: Sequence[Network] = ()
    visits: Mapping[str, list[Transferred]] = field(default_factory=dict)  # the transfers, by task key
    other_results: Sequence[Result] = ()  # of the same work under other restrictions, and no better

    @cached_property
    def records(self) -> list[Record]:
        """Returns the results of single problems."""
        return [each for each in self.results if isinstance(each, Record)]

    @cached_property
    def others(self) -> list[Record]:
        """Returns the other results of single problems."""
        return [each for each in self.other_results if isinstance(each, Record)]

    @cached_property
    def models(self) -> list[ModelRecord]:
        return [each for each in self.results if isinstance(each, ModelRecord)]


@dataclass(eq=False, kw_only=True)
class Folder(Results):
    """A results folder's current records, one for each device and `slot`.

    A device id names a model and its driver, so another folder's equal id may be another machine.
    """

    path: Path
    recorded: bool = False  # a packed run, whose records have no files until it is unpacked
    hardware: str = ""  # what its maker says of a recorded run's machine

    def file(self, record: Result) -> Path | None:
        """Returns the record's file.

        There is none for a problem that was refused, or whose device failed, nor in a recorded run.
        """
        return record.task.record_path(self.path) if record.is_finished and not self.recorded else None


def shape(problem: Problem) -> str:
    """Returns a digest that is equal for problems that are the same work, whatever their names and data."""
    return digest([problem.program, problem.used_inputs, problem.dtype])


def slot(task: AnyTask) -> str:
    """Returns a digest that is equal for the tasks of one row: the same work, at the same factors' levels.

    A model has a row for each of its data, since it may be right on some inputs and wrong on others.
    """
    problem = task.problem
    has_other_data = isinstance(problem, WholeModel) and (problem.own_data or problem.seed != DEFAULT_SEED)
    work = problem.key if has_other_data else shape(problem)
    return digest([work, task.treatment.cell]) if task.treatment.cell else work


def place(record: Result) -> tuple[str, str]:
    """Returns a record's device and `slot`, for which a folder has one current record."""
    return record.task.device.id, slot(record.task)


def note_asked(plan: Plan) -> None:
    """Makes the plan's records the current ones, even where they are older than others of their problems.

    Files' own times would do, but copying a folder loses them.
    """
    for task in plan.models:
        if task.refusal:  # it has no layers in the store, so nothing else would show it
            write_record(any_outcome(task, plan.results), plan.results)
    now = datetime.now(UTC).isoformat()
    with locked(plan.results / layout.ASKED_LOCK):
        asked = _asked(plan.results)
        asked |= {task.record_path(Path()).as_posix(): now for task in (*plan.tasks, *plan.probes)}
        text = json.dumps({"format": FORMAT, "asked": asked}, indent=0)
        write_text(plan.results / layout.ASKED, text + "\n")


def read_sweep(plan: Plan) -> Folder:
    """Reads the plan's own results, and no others."""
    with uncollected():
        records = gathered(_light(any_outcome(task, plan.results)) for task in plan.tasks)
        probes = [_light(outcome(task, plan.results)) for task in plan.probes]
    sweep = Folder(records, probes, plan.networks, path=plan.results)
    if not plan.portability:
        return sweep
    # An earlier release counted whole models among the winners that name a file of transfers.
    found = read_transfers(sweep.records, plan.results) or read_transfers(records, plan.results)
    return replace(sweep, visits={key: runs for each in found.values() for key, runs in each.visits.items()})


def read_folder(path: Path) -> Folder:
    """Reads, for each device and problem, the record last asked for, by a sweep or by `cksweep run`.

    Those of other budgets, seeds, kernels and drivers are left out. A run with `--variant`, `--set` or
    `--plain` takes the place of no better result. `path` may be a workspace or a recorded run too.
    """
    if not path.is_dir():
        raise BadInput(f"{path}: {'not a folder' if path.exists() else 'no such folder'}")
    if (path / RUN).is_file():
        run = read_run(path)
        results = gathered(run.records)
        return Folder(
            results, run.probes, run.networks, run.visits, path=path, recorded=True, hardware=run.hardware
        )
    if not layout.has_results(path) and layout.has_results(path / "results"):
        path = path / "results"
    sweep = read_sweep(saved_plan(path))
    planned = {id(record) for record in sweep.results}
    probing = {id(record) for record in sweep.probes}
    suite = {(entry["program"], entry["name"]) for entry in load_suite(PROBE_SUITE).problems}
    records: list[Result] = []
    probes: list[Record] = []
    others: list[Result] = []
    for history in _histories(path, sweep):
        record, *rest = _current(history, planned)
        problem = record.task.problem
        is_earlier_probe = (problem.program, problem.name) in suite and id(record) not in planned
        if isinstance(record, Record) and (id(record) in probing or is_earlier_probe):
            probes.append(record)
        else:
            records.append(record)
            others += rest
    if not records:
        raise BadInput(f"{path} holds no results; name a folder that `snakemake all` or `cksweep run` filled")
    kept = {r.task.key for r in records if id(r) in planned}
    transfers = {key: outcomes for key, outcomes in sweep.visits.items() if key in kept}
    return replace(sweep, results=records, probes=probes, visits=transfers, other_results=others)


def _histories(path: Path, sweep: Folder) -> list[list[Result]]:
    """Lists each device and problem's records, the last asked for first.

    The last sweep's problems lead, and the others follow in the order of their experiments.
    """
    planned = [*sweep.results, *sweep.probes]
    asked = _asked(path)
    places = {path / name: at for at, name in enumerate(asked)}
    unplanned = set(path.glob(layout.RECORDS)) - {r.task.record_path(path) for r in spread(planned)}
    others = []
    with uncollected():
        for file in sorted(unplanned, key=lambda file: (places.get(file, len(places)), file)):
            record = read_result(file)
            if not record:
                warn(f"{file} is damaged, and is left out")
            elif record.task.record_path(path) != file:  # what it names could be a link to any file
                warn(f"{file} belongs under another name, and is left out")
            else:
                others.append(_light(record))
    found = {
        record.task.record_path(path): record for record in (*planned, *gathered(others, _stored_series))
    }

    def recency(file: Path) -> tuple[datetime, int]:
        """Orders by time, and then by trials: a larger budget with no new finalist keeps the old time."""
        record = found[file]
        asked_at = asked.get(record.task.record_path(Path()).as_posix())
        measured_at = record.best and record.best.measured_at
        moments = [parse_moment(text) for text in (asked_at, measured_at) if text]
        if not moments:
            dated = file if file.exists() else path / layout.PLAN
            moments = [datetime.fromtimestamp(dated.stat().st_mtime, UTC)]
        return max(moments), len(record.trials) if isinstance(record, Record) else 0

    slots = grouped(found, lambda file: place(found[file]))
    for files in slots.values():
        if len(files) > 1:
            files.sort(key=recency, reverse=True)
    return [[found[file] for file in files] for files in slots.values()]


def _current(history: Sequence[Result], planned: Collection[int]) -> list[Result]:
    """Returns the record that stands for a problem, and then the latest one of each other restriction."""
    latest: dict[str, Result] = {}
    for record in history:
        if edition(record) == edition(history[0]):
            latest.setdefault(record.task.restriction.text, record)
    runs = list(latest.values())
    # A restricted run takes the place of the standing one only if it is newer, and beats it.
    standing = next((r for r in runs if not r.task.restriction.text or id(r) in planned), None)
    newer = takewhile(lambda record: record is not standing, runs)
    rivals = [record for record in newer if _beats(record, standing)]
    if rivals:
        chosen = min(rivals, key=lambda record: record.best.median_s if record.best else 0)
    else:
        chosen = standing or runs[0]
    return [chosen, *(record for record in runs if record is not chosen)]


def edition(record: Result) -> tuple[object, ...]:
    """Returns what two records must share for their times to be compared."""
    return record.program_version, record.method, record.task.device.driver


def _stored_series(record: Result) -> tuple[object, ...]:
    """Returns what the repetitions of one measurement share, among records of any age."""
    task = record.task
    return series(record), edition(record), task.budget, task.caches, digest(task.device.fingerprint())


def _beats(record: Result, other: Result | None) -> bool:
    """Says whether the record's winner is another configuration, and surely faster than the other's."""
    if not (record.best and other and other.best):
        return bool(record.best)
    alike = record.task.caches == other.task.caches and record.name != other.name
    if record.best.is_checked != other.best.is_checked:
        return record.best.is_checked
    return alike and record.best.ci_high_s < other.best.ci_low_s


def saved_plan(results: Path) -> Plan:
    """Reads the plan of a folder's last sweep. It is empty if there was none."""
    path = results / layout.PLAN
    try:
        return Plan.model_validate_json(path.read_bytes()).model_copy(update={"results": results})
    except FileNotFoundError:
        pass
    except ValueError:
        warn(f"{path} is damaged, so the last sweep's networks and refused problems are left out")
    return Plan(results=results, tasks=[])


def _asked(path: Path) -> dict[str, str]:
    """Returns when each record was last asked for, by its path within the folder, in first-asked order."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        document = json.loads((path / layout.ASKED).read_bytes())
        require_known_format(document, path / layout.ASKED)
        return {name: parse_moment(text).isoformat() for name, text in dict(document["asked"]).items()}
    return {}


def _light(record: AnyResult) -> AnyResult:
    """Interns the record's sources, since thousands of records hold the same few."""
    if isinstance(record, Record):
        record.sources.update({variant: sys.intern(text) for variant, text in record.sources.items()})
    return record


def note_networks(plan: Plan) -> None:
    """Adds a run's networks to those of the last sweep, where reports and exports look for them."""
    if not plan.networks:
        return
    names = {network.name for network in plan.networks}
    last = saved_plan(plan.results)
    networks = [*(network for network in last.networks if network.name not in names), *plan.networks]
    write_text(plan.results / layout.PLAN, last.model_copy(update={"networks": networks}).model_dump_json())
