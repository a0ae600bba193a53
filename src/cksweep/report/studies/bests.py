"""Each variant's best configuration and each library's time, over a record's repetitions."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from cksweep.report import cells
from cksweep.store.objective import contenders, cost
from cksweep.store.schema import LibraryRun, Record, Result, Trial, Winner
from cksweep.support.groups import grouped
from cksweep.support.stats import Summary


class VariantBest(NamedTuple):
    """One variant's best configuration for a problem on a device."""

    result: Trial | Winner  # of the repetition with the median time; a winner has the time of its final
    time: Summary
    slowdown: float  # against the winner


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
    found: dict[str, list[tuple[Trial | Winner, float]]] = {}
    quiet_runs = [run for run in record.runs if not (run.best and run.best.is_busy)]
    for run in quiet_runs if any(run.best for run in quiet_runs) else record.runs:
        passed = (trial for trial in run.trials if trial.median_s and not (wrong and trial.name in wrong))
        winners = (best for best in (run.best_plain, run.best) if best and best.name not in wrong)
        finals = {best.variant: best for best in winners}
        trial_s = _winners_trial_s(run)
        for variant, trials in grouped(passed, lambda trial: trial.variant).items():
            best = finals.get(variant) or min(contenders(trials), key=lambda t: cost(t, treatment))
            found.setdefault(variant, []).append((best, _slowdown(best, run, trial_s)))
    return {variant: _over_runs(bests) for variant, bests in found.items()}


def _over_runs(bests: Sequence[tuple[Trial | Winner, float]]) -> VariantBest:
    results = sorted((result for result, _ in bests), key=_time)
    slowdown = statistics.median_high(ratio for _, ratio in bests)
    return VariantBest(results[len(results) // 2], between_runs([*map(_time, results)]), slowdown)


def _winners_trial_s(run: Record) -> float | None:
    winner = run.best and (run.best.variant, run.best.config)
    return next((trial.median_s for trial in run.trials if (trial.variant, trial.config) == winner), None)


def _slowdown(result: Trial | Winner, run: Record, trial_s: float | None) -> float:
    """Holds a final's time against the winner's final, and a trial's against the winner's own trial.

    The final has the last word, so what lost a race is never ahead, however its trial went.
    """
    if not run.best:
        return 1.0
    winner_s = trial_s if isinstance(result, Trial) else None
    ratio = _time(result).median / (winner_s or run.best.median_s)
    return max(ratio, 1.0) if run.task.treatment.objective == "time" else ratio


def library_runs(record: Result) -> list[LibraryRun]:
    """Returns a run for each library. A failure in any repetition stands for all of them."""
    found = grouped((each for run in record.runs for each in run.libraries), lambda each: each.name)
    return [
        next((each for each in runs if not each.time), None) or _together(runs) for runs in found.values()
    ]


def _together(runs: Sequence[LibraryRun]) -> LibraryRun:
    """Joins a library's repetitions.

    The speed-up is the ratio of the two times that stand beside it. Its interval is that of the ratios of the
    single turns, whose own median can be another, and so it is widened to hold both.
    """
    runs = [run for run in runs if not run.is_busy] or runs
    time = between_runs([run.time for run in runs if run.time])
    doubts = {*runs[0].doubts, "noisy"} if time.is_noisy else runs[0].doubts
    update: dict[str, object] = {"time": time, "doubts": sorted(doubts)}
    if speedups := [run.speedup for run in runs if run.speedup]:
        winner_s = statistics.median_high(run.winner_s for run in runs if run.winner_s)
        ratio, (_, low, high) = time.median / winner_s, between_runs(speedups)
        update |= {"winner_s": winner_s, "speedup": Summary(ratio, min(low, ratio), max(high, ratio))}
    return runs[0].model_copy(update=update)


def against_library(record: Result, run: LibraryRun) -> str:
    """Words how a result does against a library, with the interval and the warnings of both."""
    if not run.speedup:
        return "busy" if run.is_busy else ""
    return cells.compared(
        run.speedup, *dict.fromkeys([*(record.best.doubts if record.best else ()), *run.doubts])
    )
