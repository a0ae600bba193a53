"""When a stored record may be served again, and how to void what must be measured again.

A problem's journal is the truth. Each budget's record is a view of it, made again once it falls behind.
"""

from collections.abc import Iterable
from pathlib import Path

from cksweep.devices.selection import reserved
from cksweep.experiments.plan import Task
from cksweep.files import digest, unchanged
from cksweep.store.journal import Journal
from cksweep.store.models import Attempt, Record, Trial
from cksweep.store.records import read_record, write_record
from cksweep.store.references import forget_references
from cksweep.support import layout


def current_record(task: Task, results: Path) -> Record | None:
    """Returns the task's record, unless a file that it rests on, or one of its trials, has changed since."""
    record = read_record(task.record_path(results))
    if not record or not unchanged(record.reads):
        return None
    journal = Journal(task.journal_path(results))
    search = task.restriction.search_name
    if journal.path.exists() and any(journal.known(search, t.name) != t for t in record.trials):
        return None
    record = record.as_asked(task)
    if task.is_model and record.rests_on != layers_digest(task, results):
        return None
    has_libraries = len(record.libraries) == len(task.libraries) or (task.is_model and not record.model)
    return record if has_libraries else None


def layers_digest(task: Task, results: Path) -> str:
    """Digests the winners that a whole model's layers have now."""
    records = (read_record(results / path) for path in task.layers.values())
    return digest([r and [best and best.name for best in (r.best, r.best_plain)] for r in records])


def needs_tuning(record: Record | None, *, fresh: bool, retry_failed: bool) -> bool:
    """Says whether there is work to do, given what `current_record` returned."""
    if fresh or not (record and record.ended_by):
        return True
    return retry_failed and (
        any(t.failed for t in record.trials) or any(run.failed for run in record.libraries)
    )


def reopen(task: Task, results: Path, *, fresh: bool, retry_failed: bool) -> None:
    """Voids what is out of date, and what the flags ask to measure again. The journal keeps the old lines."""
    if not needs_tuning(current_record(task, results), fresh=fresh, retry_failed=retry_failed):
        return
    task.record_path(results).unlink(missing_ok=True)
    journal = Journal(task.journal_path(results))
    if fresh:
        forget_references(task.problem, results / layout.CACHE)
    if not unchanged(journal.reads) or (fresh and journal.trials and not task.restriction.text):
        for path in _record_paths(task, results):  # first, so that a kill leaves none that is void
            path.unlink()
        journal.note("fresh")
    elif fresh and journal.trials:  # a restricted run leaves the rest of the space as it is
        journal.note("fresh", search=task.restriction.search_name)
    elif retry_failed and journal.has_failures:
        journal.note("retry_failed")


def reopen_all(tasks: Iterable[Task], results: Path, *, fresh: bool, retry_failed: bool) -> None:
    """Reopens each task that needs it under its device's lock, since another run may be tuning it."""
    for task in tasks:
        if needs_tuning(current_record(task, results), fresh=fresh, retry_failed=retry_failed):
            with reserved(task.device):
                reopen(task, results, fresh=fresh, retry_failed=retry_failed)


def overturn(task: Task, results: Path, failed: Trial, attempt: Attempt | None) -> None:
    """Carries the failure of a configuration that had passed into the records of every budget."""
    for path in list(results.glob(str(layout.transfers_file(task.device.id, "*")))):
        path.unlink()  # they may list it as portable; the next sweep makes them again from the journals
    for path in _record_paths(task, results):
        record = read_record(path)
        if not record or failed.name not in [trial.name for trial in record.trials]:
            continue
        winners = {"best": record.best, "best_plain": record.best_plain}
        if failed.name in [winner.name for winner in winners.values() if winner]:
            path.unlink()  # the next run chooses another winner
            continue
        for field, winner in winners.items():
            if winner:
                ties = [tie for tie in winner.ties if tie.name != failed.name]
                winners[field] = winner.model_copy(update={"ties": ties})
        trials = [failed if trial.name == failed.name else trial for trial in record.trials]
        attempts = record.attempts | ({failed.name: attempt} if attempt else {})
        write_record(record.model_copy(update={**winners, "trials": trials, "attempts": attempts}), results)


def _record_paths(task: Task, results: Path) -> list[Path]:
    return list(task.folder(results).glob(layout.RECORD_NAMES))
