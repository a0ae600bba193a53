"""Reading and writing finished records."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from cksweep.experiments.plan import AnyTask, Task
from cksweep.files import digest, write_text
from cksweep.problems.problem import MODEL
from cksweep.store.journal import Journal
from cksweep.store.schema import AnyResult, ModelRecord, Record, Result, Transfers, require_known_format
from cksweep.support import layout
from cksweep.support.groups import grouped

Stored = TypeVar("Stored", bound=Result | Transfers)


def _read(model: type[Stored], path: Path) -> Stored | None:
    """Returns None for a file that is missing or damaged: the journals can make it again."""
    if not path.is_file():
        return None
    newest = model.model_fields["format"].default
    with suppress(FileNotFoundError, ValueError):
        stored = cast("Stored", model.model_validate_json(path.read_bytes()))
        if stored.format <= newest:
            return stored
    with suppress(FileNotFoundError, ValueError, RecursionError):  # a newer format may have any fields
        require_known_format(json.loads(path.read_bytes()), path, newest)
    return None


def read_record(path: Path) -> Record | None:
    """Returns the record at this path, or None if it is missing or damaged."""
    return _read(Record, path)


def read_result(path: Path) -> Result | None:
    """Does the same for a record of either kind."""
    is_among_models = path.parent.parent.name == MODEL
    return (_read(ModelRecord, path) if is_among_models else None) or read_record(path)


def write_record(record: Result, results: Path) -> None:
    write_text(record.task.record_path(results), record.model_dump_json(indent=1) + "\n")


def outcome(task: Task, results: Path) -> Record:
    """Returns a problem's record, or one that says why there is none."""
    return _outcome(Record, task, results)


def any_outcome(task: AnyTask, results: Path) -> Result:
    """Does the same for a task of either kind."""
    return outcome(task, results) if isinstance(task, Task) else _outcome(ModelRecord, task, results)


def _outcome(kind: type[AnyResult], task: AnyTask, results: Path) -> AnyResult:
    if task.refusal:
        return kind(task=task, status=task.refusal.status, message=task.refusal.reason)
    if record := _read(kind, task.record_path(results)):
        return record.as_asked(task)
    message = Journal(task.journal_path(results)).device_error or "the tuning did not finish, or was voided"
    return kind(task=task, status="failed", message=message)


def families(records: Iterable[Record]) -> list[list[Record]]:
    """Groups the records by device, program and dtype, and by the levels of any factors."""
    return [*grouped(records, lambda record: (record.task.device.id, *record.task.kind)).values()]


def _winners_digest(records: Sequence[Result]) -> str:
    """Names a set of winners, so that any other set has another file of transfers."""
    winners = [[r.task.key, r.name, r.best.measured_at] for r in records if r.best]
    return digest(sorted(winners))


def write_transfers(transfers: Transfers, records: Sequence[Result], results: Path) -> None:
    """Stores one device's transfers, under a name that holds only for these records' winners."""
    path = results / layout.transfers_file(transfers.device, _winners_digest(records))
    write_text(path, transfers.model_dump_json() + "\n")


def read_transfers(records: Sequence[Result], results: Path) -> dict[str, Transfers]:
    """Returns, by device id, the transfers that were run for these winners of a whole sweep."""
    winners = _winners_digest(records)
    found = {}
    for device_id in {record.task.device.id for record in records}:
        if transfers := _read(Transfers, results / layout.transfers_file(device_id, winners)):
            found[device_id] = transfers
    return found
