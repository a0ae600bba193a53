"""A list of each program's winners, so that a search can start from them without reading every record."""

import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from pydantic import Field

from cksweep.catalog.candidate import Candidate
from cksweep.catalog.description import Value
from cksweep.catalog.program import Program
from cksweep.store.schema import Record
from cksweep.support import layout

REMEMBERED = 2000
LONGEST_LINE = 1000  # bytes, as a rule


class PastWinner(Candidate):
    """A winning configuration, with enough of its problem and device to judge how alike another is."""

    label: str
    inputs: dict[str, Value]
    dtype: str
    device: str
    device_name: str
    device_type: str
    was_default: bool = False
    # Each variant's best time in that search, over the best of all. Plain ones are held to plain ones.
    behind: dict[str, float] = Field(default_factory=dict)


def remember(record: Record, program: Program, results: Path) -> None:
    """Appends the record's winners to its program's list."""
    problem, device = record.task.problem, record.task.device
    about = problem.model_dump(include={"label", "inputs", "dtype"})
    about |= {"device": device.id, "device_name": device.name, "device_type": device.type}
    about["behind"] = _behind(record, program)
    defaults = {step.name for step in record.warm_start if step.origin == "default"}
    winners = {best.name: best.candidate for best in (record.best_plain, record.best) if best}
    with (results / layout.winners_file(problem.program)).open("a") as file:
        for winner in winners.values():
            past_winner = PastWinner(**winner.model_dump(), **about, was_default=winner.name in defaults)
            file.write(past_winner.model_dump_json() + "\n")


def _behind(record: Record, program: Program) -> dict[str, float]:
    """Compares trials only with trials, since a final's time is taken otherwise."""
    fastest: dict[str, float] = {}
    for trial in record.trials:
        if trial.median_s and not trial.is_busy:
            fastest[trial.variant] = min(trial.median_s, fastest.get(trial.variant, math.inf))
    plain = {
        name: time for name, time in fastest.items() if not program.description.variants[name].arithmetic
    }
    ratios = {
        name: time / min((plain if name in plain else fastest).values()) for name, time in fastest.items()
    }
    winners = {best.variant: 1.0 for best in (record.best, record.best_plain) if best}
    return {name: round(ratio, 1) for name, ratio in ratios.items()} | winners


def past_winners(results: Path, program: str) -> list[PastWinner]:
    """Lists the latest winners, newest first. A damaged line is only a hint lost."""
    path = results / layout.winners_file(program)
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - REMEMBERED * LONGEST_LINE))
        lines = file.read().splitlines()[-REMEMBERED:]
    return [past_winner for past_winner in map(_parsed, reversed(lines)) if past_winner]


@lru_cache(maxsize=2 * REMEMBERED)
def _parsed(line: bytes) -> PastWinner | None:
    with suppress(ValueError):
        return PastWinner.model_validate_json(line)
    return None
