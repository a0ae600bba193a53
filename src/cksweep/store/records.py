"""Reading and writing finished records."""

import json
from pathlib import Path

from cksweep.files import write_text
from cksweep.plan import Task
from cksweep.store.journal import Journal
from cksweep.store.models import Record, require_known_format


def read_record(path: Path) -> Record | None:
    """None if it is missing or damaged: the journal can make it again."""
    try:
        document = json.loads(path.read_bytes())
        require_known_format(document, path)
        return Record.model_validate(document)
    except (FileNotFoundError, ValueError):
        return None


def write_record(record: Record, results: Path) -> None:
    write_text(record.task.record_path(results), record.model_dump_json(indent=1) + "\n")


def outcome(task: Task, results: Path) -> Record:
    """The task's record, or one that says why there is none."""
    if task.refusal:
        return Record(task=task, status=task.refusal.status, message=task.refusal.reason)
    if record := read_record(task.record_path(results)):
        return record.model_copy(update={"task": task})  # names and repeats are the experiment's
    message = Journal(task.journal_path(results)).device_error or "the tuning did not finish"
    return Record(task=task, status="failed", message=message)


def needs_redoing(task: Task, results: Path, *, fresh: bool, retry_failed: bool) -> bool:
    """Whether the task must run although its record exists."""
    path = task.record_path(results)
    record = read_record(path)
    if record is None:
        return path.exists()
    return fresh or (retry_failed and any(trial.failed for trial in record.trials))


def reopen(task: Task, results: Path, *, fresh: bool, retry_failed: bool) -> None:
    """Voids what `--fresh` or `--retry-failed` is to measure again. The journal keeps the old lines."""
    if needs_redoing(task, results, fresh=fresh, retry_failed=retry_failed):
        task.record_path(results).unlink(missing_ok=True)
    journal = Journal(task.journal_path(results))
    if fresh and journal.trials:
        journal.note("fresh")
    elif retry_failed and any(trial.failed for trial in journal.trials.values()):
        journal.note("retry_failed")
