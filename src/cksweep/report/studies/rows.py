"""Tidy rows of every trial, every variant's best and every library; docs/results.md describes the columns."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from cksweep.catalog.candidate import Candidate, config_text
from cksweep.report.grid import Grid
from cksweep.report.studies.bests import library_runs, variant_bests
from cksweep.store.schema import Record, Result, Trial, Winner

DataRow = dict[str, Any]

# A name that ends in * stands for all that the rows have with that start.
COLUMNS = {
    "trials": """repetition factor_* step variant param_* status median_s build_s error message
        ci_low_s ci_high_s samples clock check energy_j metric_* origin winner doubts record input_*""",
    "variants": """factor_* variant config median_s ci_low_s ci_high_s error check timed slowdown energy_j
        metric_* doubts input_*""",
    "libraries": """factor_* library version status median_s error speedup ci_low_s ci_high_s speedup_low
        speedup_high winner_s tolerance message doubts input_*""",
}


class RowGroup(NamedTuple):
    """The rows of one record. What they all have in common is held once, since there can be a million."""

    common: DataRow
    rows: list[DataRow]


def row_groups(grid: Grid) -> dict[str, list[RowGroup]]:
    """Returns the rows of each of the three tables by its name, in groups of which none is empty."""
    tables: dict[str, list[RowGroup]] = {name: [] for name in COLUMNS}
    for record in (*grid.results, *grid.other_results):
        task, problem = record.task, record.task.problem
        about = {
            "device": task.device.id,
            "program": problem.program,
            "problem": problem.label,
            "dtype": problem.dtype,
        }
        about |= _prefixed("factor", task.treatment.factors) | _prefixed("input", problem.inputs)
        tables["libraries"].append(RowGroup(about, [*library_rows(record)]))
        if not isinstance(record, Record):
            continue
        for run in record.runs:
            place = {"repetition": run.task.treatment.repetition, "record": str(grid.file(record, run))}
            tables["trials"].append(RowGroup(about | place, [*_trials(run)]))
        tables["variants"].append(RowGroup(about, [*_variants(record)]))
    return {name: [group for group in groups if group.rows] for name, groups in tables.items()}


def columns_of(table: str, rows: Iterable[DataRow]) -> list[str]:
    """Returns a table's header for these rows."""
    present = dict.fromkeys(name for names in dict.fromkeys(map(tuple, rows)) for name in names)
    columns = ["device", "program", "problem", "dtype"]
    for column in COLUMNS[table].split():
        columns += (
            [name for name in present if name.startswith(column[:-1])] if column[-1] == "*" else [column]
        )
    return columns


def _prefixed(prefix: str, values: Mapping[str, Any]) -> DataRow:
    return dict(zip(_names(prefix, *values), values.values(), strict=True))


@lru_cache(maxsize=1024)
def _names(prefix: str, *names: str) -> list[str]:
    return [f"{prefix}_{name}" for name in names]


def _measured(result: Trial | Winner) -> DataRow:
    row = {
        "variant": result.variant,
        "error": result.error,
        "check": result.check,
        "energy_j": result.energy_j,
        "doubts": " ".join(result.doubts),
    }
    return row | _prefixed("metric", result.metrics) if result.metrics else row


def _trials(run: Record) -> Iterator[DataRow]:
    for step, trial in enumerate(run.trials, 1):
        origins = [start.origin for start in run.warm_start if _is_same(trial, start)]
        yield {
            **_measured(trial),
            **_prefixed("param", trial.config),
            "step": step,
            "status": trial.status,
            "message": " ".join(trial.message.split()),
            "median_s": trial.median_s,
            "ci_low_s": trial.ci_low_s,
            "ci_high_s": trial.ci_high_s,
            "build_s": trial.build_s,
            "samples": trial.samples,
            "clock": trial.clock,
            "origin": origins[-1] if origins else "",
            "winner": bool(run.best and _is_same(trial, run.best)),
        }


def _is_same(one: Candidate, other: Candidate) -> bool:
    return one.variant == other.variant and one.config == other.config


def _variants(record: Record) -> Iterator[DataRow]:
    for result, time, slowdown in variant_bests(record).values():
        yield {
            **_measured(result),
            "config": config_text(result.config),
            **dict(zip(("median_s", "ci_low_s", "ci_high_s"), time, strict=True)),
            "timed": "final" if isinstance(result, Winner) else "trial",
            "slowdown": slowdown,
        }


def library_rows(record: Result) -> Iterator[DataRow]:
    """Yields a row for each of a record's libraries, without the columns that name its problem."""
    for run in library_runs(record):
        yield {
            "library": run.name,
            **run.model_dump(include={"version", "status", "error", "winner_s", "tolerance"}),
            **dict(zip(("median_s", "ci_low_s", "ci_high_s"), run.time or [None] * 3, strict=True)),
            **dict(zip(("speedup", "speedup_low", "speedup_high"), run.speedup or [None] * 3, strict=True)),
            "message": " ".join(run.message.split()),
            "doubts": " ".join(run.doubts),
        }
