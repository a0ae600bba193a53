"""When a stored record may be served again, and how to void what must be measured again.

A problem's journal is the truth. Each budget's record is a view of it, made again once it falls behind.
"""

from collections.abc import Iterable
from pathlib import Path

from cksweep.catalog.description import MOST_TOLERANCE
from cksweep.catalog.program import Program
from cksweep.devices.local.load import is_quiet, load_limit
from cksweep.devices.selection import reserved
from cksweep.experiments.plan import AnyTask, ModelTask, Task
from cksweep.files import digest, unchanged
from cksweep.store.journal import Journal
from cksweep.store.records import read_record, read_result, write_record
from cksweep.store.references import forget_references
from cksweep.store.schema import FAILURES, AnyResult, Attempt, ModelRecord, Record, Result, Trial, Winner
from cksweep.support import layout

UNASKED = "its winner is lossy, which was not asked for; tune it again, with --lossy if that accuracy will do"


def journal_of(task: AnyTask, results: Path) -> Journal:
    """Opens the task's journal, without what was measured of other versions of its variants."""
    return Journal(task.journal_path(results), task.variant_digests)


def is_edited(record: Record, program: Program) -> bool:
    """Says whether the program has changed in anything that this record of it rests on."""
    version = record.task.version
    if version:
        has_same_variants = version.variants.items() <= program.variant_digests.items()
        is_same = has_same_variants and version.on_device == program.digest_on(record.task.device)
    else:
        is_same = record.program_digest == program.digest
    return not (is_same and unchanged(record.reads, program.reads.workspace))


def is_lossy(winner: Winner) -> bool:
    return winner.tolerance > MOST_TOLERANCE


def without_unasked_lossy(record: AnyResult) -> AnyResult:
    """Returns the record as it may be used: a lossy winner that its run did not ask for is taken out.

    The winner with plain arithmetic takes its place, if there is one.
    """

    def is_usable(winner: Winner) -> bool:
        return not is_lossy(winner) or record.task.restriction.accepts_lossy(winner.variant)

    if not isinstance(record, Record) or not record.best or is_usable(record.best):
        return record
    if record.best_plain and is_usable(record.best_plain):
        return record.model_copy(update={"best": record.best_plain})
    return record.model_copy(
        update={"best": None, "best_plain": None, "status": "failed", "message": UNASKED}
    )


def current_record(task: Task, results: Path) -> Record | None:
    """Returns the task's record, unless something that it read, or one of its trials, has changed since."""
    record = read_record(task.record_path(results))
    if not record or not unchanged(record.reads):
        return None
    journal = journal_of(task, results)
    search = task.restriction.search_name
    if journal.path.exists() and any(journal.known(search, t.name) != t for t in record.trials):
        return None
    record = record.as_asked(task)
    if not all(unchanged(run.reads) for run in record.libraries):
        return None
    return record if len(record.libraries) == len(task.libraries) else None


def current_model_record(task: ModelTask, results: Path) -> ModelRecord | None:
    """Returns a model's record, unless its layers' winners or the reference's version have changed since."""
    record = read_result(task.record_path(results))
    if not isinstance(record, ModelRecord) or record.rests_on != layers_digest(task, results):
        return None
    record = record.as_asked(task)
    return record if len(record.libraries) == len(task.libraries) or not record.model else None


def current_result(task: AnyTask, results: Path) -> Result | None:
    """Returns the current record of a task of either kind."""
    if isinstance(task, ModelTask):
        return current_model_record(task, results)
    return current_record(task, results)


def layers_digest(task: ModelTask, results: Path) -> str:
    """Digests the winners that a whole model's layers have now."""
    records = (read_record(results / path) for path in task.layers.values())
    return digest([r and [best and best.name for best in (r.best, r.best_plain)] for r in records])


def is_quiet_for(task: AnyTask) -> bool:
    """Says whether the task could be timed undisturbed now. A cluster's job gets its node to itself."""
    return bool(task.device.node) or is_quiet(task.cores_needed)


def needs_tuning(record: Result | None, *, fresh: bool, retry_failed: bool) -> bool:
    """Says whether there is work to do, given what `current_result` returned."""
    if fresh or not (record and record.is_finished):
        return True
    trials = record.trials if isinstance(record, Record) else []
    if any(trial.variant in _unlisted(record.task) for trial in trials):
        return True
    if record.is_busy and is_quiet_for(record.task):
        return True
    failed_its_check = isinstance(record, ModelRecord) and record.verdict in FAILURES
    has_failure = any(t.failed for t in trials) or any(run.failed for run in record.libraries)
    return retry_failed and (failed_its_check or has_failure)


def reopen(task: AnyTask, results: Path, *, fresh: bool, retry_failed: bool) -> None:
    """Voids what is out of date, and what the flags ask to measure again. The journal keeps the old lines."""
    if not needs_tuning(current_result(task, results), fresh=fresh, retry_failed=retry_failed):
        return
    task.record_path(results).unlink(missing_ok=True)
    journal = journal_of(task, results)
    if fresh:
        forget_references(task.problem, results / layout.CACHE)
    if not unchanged(journal.reads) or (fresh and journal.path.exists() and not task.restriction.text):
        for path in _record_paths(task, results):  # first, so that a kill leaves none that is void
            path.unlink()
        journal.note("fresh")
    elif fresh and journal.trials:  # a restricted run leaves the rest of the space as it is
        journal.note("fresh", search=task.restriction.search_name)
    elif retry_failed and journal.has_failures:
        journal.note("retry_failed")
    # Nothing tells what such a command has read, so no earlier run vouches for it.
    if any(trial.variant in _unlisted(task) for trial in journal.trials.values()):
        journal.note("void", variants=_unlisted(task))
    if journal.has_busy_times and is_quiet_for(task):
        journal.note("quiet")


def reopen_all(tasks: Iterable[AnyTask], results: Path, *, fresh: bool, retry_failed: bool) -> None:
    """Reopens each task that needs it under its device's lock, since another run may be tuning it."""
    load_limit()  # refuses a bad one before anything is measured
    for task in tasks:
        if needs_tuning(current_result(task, results), fresh=fresh, retry_failed=retry_failed):
            with reserved(task.device):
                reopen(task, results, fresh=fresh, retry_failed=retry_failed)


def overturn(task: Task, results: Path, failed: Trial, variant_digest: str, attempt: Attempt | None) -> None:
    """Carries the failure of a configuration that had passed into the records of every budget."""
    for path in list(results.glob(str(layout.transfers_file(task.device.id, "*")))):
        path.unlink()  # they may list it as portable; the next sweep makes them again from the journals
    for path in _record_paths(task, results):
        record = read_record(path)
        if not record or failed.name not in [trial.name for trial in record.trials]:
            continue
        if record.task.variant_digests.get(failed.variant, variant_digest) != variant_digest:
            continue  # another version of the variant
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


def _unlisted(task: AnyTask) -> list[str]:
    return task.version.unlisted if isinstance(task, Task) and task.version else []


def _record_paths(task: AnyTask, results: Path) -> list[Path]:
    return list(task.folder(results).glob(layout.RECORD_NAMES))
