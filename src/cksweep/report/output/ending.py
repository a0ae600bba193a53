"""How a command that has measured or merged ends: its tables, the answer, and what to open."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from rich.text import Text

from cksweep.errors import printable, warn
from cksweep.report import cells
from cksweep.report.answer import answer
from cksweep.report.grid import Grid
from cksweep.report.output.terminal import GAP, console, say, show
from cksweep.report.sections import summary
from cksweep.report.tables import Table
from cksweep.store.schema import Result
from cksweep.support import layout

MAX_SHOWN_ROWS = 100  # a longer table is only in the files
MOST_IN_FULL = 3  # with more findings, only the first says what it rests on; the tables have the rest


def end_report(
    grid: Grid, results: Path, said: str = "", *, layers: bool = False, has_report: bool = True
) -> None:
    """Ends a command that has written the reports. `said` has the messages that it has printed already.

    Whole models' layers are left to the reports, unless `layers` asks for them. They still count in any
    ranking of the devices, so that its figures are the page's.
    """
    listed = grid if layers else grid.without_layers()
    ranked = grid if listed.rows else listed
    tables = summary(listed, ranked, layers=layers)
    show(*(table for table in tables if len(table.rows) <= MAX_SHOWN_ROWS), said=said)
    _conclude(ranked, _what_to_open(results) if has_report else "")


def end_run(grid: Grid, results: Path, first: Sequence[Table] = ()) -> None:
    """Ends a command that only stores its results. The tables of `first` come before the usual ones."""
    show(*first, *summary(grid, grid))
    option = "" if results == Path("results") else f" --results {shlex.quote(str(results))}"
    _conclude(grid, f"For the charts, run `cksweep report{option}` and open {results / layout.HTML_REPORT}.")


def warn_of_failures(records: Sequence[Result]) -> None:
    """Names each task without a result, for a command that prints no table."""
    for record in records:
        if not record.best:
            warn(f"{record.task.device.id}: {cells.title(record)}: {record.status}: {record.message}")


def _what_to_open(results: Path) -> str:
    others = f"{layout.MARKDOWN_REPORT} and {layout.MAIN_TABLE}"
    return f"Open {results / layout.HTML_REPORT}. Beside it are {others}."


def _conclude(grid: Grid, next_step: str) -> None:
    out = console()
    findings = answer(grid)
    for at, finding in enumerate(findings):
        say(out, f"{finding.claim}.", "" if at else "bold", rest=GAP)
        if not at or len(findings) <= MOST_IN_FULL:
            say(out, finding.basis, "dim", GAP, GAP)
    if next_step:
        out.print(Text(f"\n{printable(next_step)}"), soft_wrap=True)  # a path must stay whole
