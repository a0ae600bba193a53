"""Each variant's best configuration and each library's time, over a record's repetitions."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from cksweep.store.objective import contenders, cost
from cksweep.store.schema import LibraryRun, Record, Result, Trial, Winner
from cksweep.support.groups import grouped
from cksweep.support.stats import Summary


class VariantBest(NamedTuple):
    """One variant's best configuration for a problem on a device."""

    result: Trial | Winner  # of the repetition with the median time; a winner has the time of its final
    time: Summary


def between_runs(summaries: Sequence[Summary]) -> Summary:
    """Returns the middle one of several measurements, with an interval that holds the others' medians."""
    middle = sorted(summaries)[len(summaries) // 2]
    return Summary(
        middle.median, min(middle.low, min(summaries).median), max(middle.high, max(summaries).median)
    )


def _time(result: Trial | Winner) -> Summary:
    median = result.median_s or 0.0
    return Summary(median, result.ci_low_s or median, result.ci_high_s or median)


def variant_bests(record: Record) -> dict[str, VariantBest]:
    """Returns the best of each variant that passed, by the record's objective."""
    wrong = record.disproved
    treatment = record.task.treatment
    found: dict[str, list[Trial | Winner]] = {}
    quiet_runs = [run for run in record.runs if not (run.best and run.best.is_busy)]
    for run in quiet_runs if any(run.best for run in quiet_runs) else record.runs:
        passed = (trial for trial in run.trials if trial.median_s and not (wrong and trial.name in wrong))
        winners = (best for best in (run.best_plain, run.best) if best and best.name not in wrong)
        finals = {best.variant: best for best in winners}
        for variant, trials in grouped(passed, lambda trial: trial.variant).items():
            best = finals.get(variant) or min(contenders(trials), key=lambda t: cost(t, treatment))
            found.setdefault(variant, []).append(best)
    return {
        variant: VariantBest(sorted(bests, key=_time)[len(bests) // 2], between_runs([*map(_time, bests)]))
        for variant, bests in found.items()
    }


def library_runs(record: Result) -> list[LibraryRun]:
    """Returns a run for each library. A failure in any repetition stands for all of them."""
    found = grouped((each for run in record.runs for each in run.libraries), lambda each: each.name)
    return [
        next((each for each in runs if not each.time), None) or _together(runs) for runs in found.values()
    ]


def _together(runs: Sequence[LibraryRun]) -> LibraryRun:
    runs = [run for run in runs if not run.is_busy] or runs
    update: dict[str, object] = {"time": between_runs([run.time for run in runs if run.time])}
    if speedups := [run.speedup for run in runs if run.speedup]:
        update["speedup"] = between_runs(speedups)
        update["winner_s"] = statistics.median_high(run.winner_s for run in runs if run.winner_s)
    return runs[0].model_copy(update=update)
