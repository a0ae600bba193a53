"""Lets one record stand for all repetitions of a measurement."""

from collections.abc import Callable, Hashable, Iterable

from cksweep.store.schema import AnyResult, Result
from cksweep.support.groups import grouped


def series(record: Result) -> Hashable:
    """Returns what a plan's repetitions of one measurement have in common."""
    task = record.task
    return task.device.id, task.problem.key, task.treatment.cell, task.restriction.search_name


def gathered(records: Iterable[AnyResult], key: Callable[[Result], Hashable] = series) -> list[AnyResult]:
    """Returns a record for each measurement, in the order of their first repetitions."""
    records = list(records)
    if all(record.task.treatment.repetition == 1 for record in records):
        return records
    groups = grouped(sorted(records, key=lambda each: each.task.treatment.repetition), key)
    return [_standing_for(runs) for runs in groups.values() if runs[0].task.treatment.repetition == 1]


def _standing_for(runs: list[AnyResult]) -> AnyResult:
    """Takes the repetition with the median time, and widens its interval to hold the others' times."""
    if len(runs) == 1:
        return runs[0]
    wrong = set().union(*(run.disproved for run in runs))
    sound = [(run.best, run) for run in runs if run.best and run.name not in wrong]
    sound = [(best, run) for best, run in sound if best.is_checked] or sound
    sound = [(best, run) for best, run in sound if not best.is_busy] or sound
    update: dict[str, object] = {"repetitions": runs}
    if not sound:
        if any(run.best for run in runs):
            message = "each repetition's winner gave a wrong answer in another repetition"
            update |= {"status": "failed", "message": message}
        return runs[0].without(wrong).model_copy(update=update)
    sound.sort(key=lambda pair: pair[0].median_s)
    best, middle = sound[len(sound) // 2]
    bounds = {
        "ci_low_s": min(best.ci_low_s, sound[0][0].median_s),
        "ci_high_s": max(best.ci_high_s, sound[-1][0].median_s),
    }
    update["best"] = best.model_copy(update=bounds)
    if len(sound) < len(runs):
        update["message"] = f"only {len(sound)} of {len(runs)} repetitions have a valid result"
    return middle.without(wrong).model_copy(update=update)


def spread(records: Iterable[AnyResult]) -> list[AnyResult]:
    """Returns the stored records that these stand for."""
    return [run for record in records for run in record.runs]
