"""Tidy rows of every trial, every variant's best and every library; docs/results.md describes the columns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cksweep.catalog.candidate import config_text
from cksweep.report.grid import Grid
from cksweep.report.studies.bests import library_runs, variant_bests
from cksweep.store.models import Record, Trial, Winner

DataRow = dict[str, Any]

# A name that ends in * stands for all that the rows have with that start.
COLUMNS = {
    "trials": """repetition factor_* step variant param_* status median_s build_s error message
        ci_low_s ci_high_s samples clock check energy_j metric_* origin winner record input_*""",
    "variants": """factor_* variant config median_s ci_low_s ci_high_s error check timed energy_j metric_*
        input_*""",
    "libraries": """factor_* library version status median_s error speedup ci_low_s ci_high_s speedup_low
        speedup_high winner_s tolerance message input_*""",
}


def study_rows(grid: Grid) -> dict[str, list[DataRow]]:
    """Returns the rows of each of the three tables, by its name."""
    tables: dict[str, list[DataRow]] = {name: [] for name in COLUMNS}
    for record in (*grid.records, *grid.others):
        task, problem = record.task, record.task.problem
        about = {
            "device": task.device.id,
            "program": problem.program,
            "problem": problem.label,
            "dtype": problem.dtype,
        }
        about |= _prefixed("factor", task.treatment.factors) | _prefixed("input", problem.inputs)
        tables["trials"] += (about | row for row in _trials(grid, record))
        tables["variants"] += (about | row for row in _variants(record))
        tables["libraries"] += (about | row for row in library_rows(record))
    return tables


def columns_of(table: str, rows: Sequence[DataRow]) -> list[str]:
    """Returns a table's header for these rows."""
    present = dict.fromkeys(name for names in dict.fromkeys(map(tuple, rows)) for name in names)
    columns = ["device", "program", "problem", "dtype"]
    for column in COLUMNS[table].split():
        columns += (
            [name for name in present if name.startswith(column[:-1])] if column[-1] == "*" else [column]
        )
    return columns


def _prefixed(prefix: str, values: Mapping[str, Any]) -> DataRow:
    return {f"{prefix}_{name}": value for name, value in values.items()}


def _measured(result: Trial | Winner) -> DataRow:
    row = {
        "variant": result.variant,
        "error": result.error,
        "check": result.check,
        "energy_j": result.energy_j,
    }
    return row | _prefixed("metric", result.metrics)


def _trials(grid: Grid, record: Record) -> Iterator[DataRow]:
    for run in record.runs:
        about = {"repetition": run.task.treatment.repetition, "record": str(grid.file(record, run))}
        origins = {step.name: step.origin for step in run.warm_start}
        winner = run.best and run.best.name
        for step, trial in enumerate(run.trials, 1):
            name = trial.name
            yield {
                **about,
                **_measured(trial),
                **_prefixed("param", trial.config),
                **{"step": step, "status": trial.status, "message": " ".join(trial.message.split())},
                **{"median_s": trial.median_s, "ci_low_s": trial.ci_low_s, "ci_high_s": trial.ci_high_s},
                **{"build_s": trial.build_s, "samples": trial.samples, "clock": trial.clock},
                **{"origin": origins.get(name, ""), "winner": name == winner},
            }


def _variants(record: Record) -> Iterator[DataRow]:
    for result, time in variant_bests(record).values():
        yield {
            **_measured(result),
            "config": config_text(result.config),
            **dict(zip(("median_s", "ci_low_s", "ci_high_s"), time, strict=True)),
            "timed": "final" if isinstance(result, Winner) else "trial",
        }


def library_rows(record: Record) -> Iterator[DataRow]:
    """Yields a row for each of a record's libraries, without the columns that name its problem."""
    for run in library_runs(record):
        yield {
            "library": run.name,
            **run.model_dump(include={"version", "status", "error", "winner_s", "tolerance"}),
            **dict(zip(("median_s", "ci_low_s", "ci_high_s"), run.time or [None] * 3, strict=True)),
            **dict(zip(("speedup", "speedup_low", "speedup_high"), run.speedup or [None] * 3, strict=True)),
            "message": " ".join(run.message.split()),
        }
