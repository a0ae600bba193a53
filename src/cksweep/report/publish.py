"""Writes the CSV tables, report.md and report.html."""

import gc
import multiprocessing
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from cksweep.errors import CksweepError, exit_on_error
from cksweep.files import uncollected, write_text
from cksweep.report.answer import answer
from cksweep.report.grid import Grid
from cksweep.report.html.page import page
from cksweep.report.output.csv_tables import write_tables
from cksweep.report.output.markdown import markdown_answer, markdown_table
from cksweep.report.sections import SECTIONS
from cksweep.store.scrubbing.results import Scrubber
from cksweep.support import layout

MANY = 2000  # records, whose tables are worth a process of their own


@uncollected()
def write_reports(grid: Grid, results: Path) -> None:
    """Writes every table and both reports into the results folder. They are made to be passed on."""
    public = _scrubbed(grid, Scrubber(grid.whole.results))
    with _writing_tables(public, results):
        _write_pages(public, results)
    if len(grid.records) >= MANY:
        _abandon(grid, public)


def _scrubbed(grid: Grid, scrubber: Scrubber) -> Grid:
    public = scrubber.results(grid)
    return (
        replace(public, with_recorded=_scrubbed(grid.with_recorded, scrubber))
        if grid.with_recorded
        else public
    )


@contextmanager
def _writing_tables(grid: Grid, results: Path) -> Iterator[None]:
    """Writes the CSV tables, and those of a large grid on another core while the block runs."""
    if len(grid.records) < MANY:
        write_tables(grid, results)
        yield
        return

    def write() -> None:
        with exit_on_error():
            write_tables(grid, results)

    child = multiprocessing.get_context("fork").Process(target=write)
    child.start()
    try:
        yield
    finally:
        child.join()
    if child.exitcode:
        raise CksweepError(f"the tables in {results / layout.TABLES} could not be written")


def _abandon(*grids: Grid) -> None:
    """Keeps Python from ever searching or freeing grids, which would delay the exit by many seconds."""
    cycle: list[object] = [*grids]
    cycle.append(cycle)
    gc.freeze()


def _write_pages(grid: Grid, results: Path) -> None:
    made = [(section, table) for section in SECTIONS for table in section.tables(grid) if table.rows]
    blocks = [markdown_answer(answer(grid)), *(markdown_table(table) for _, table in made)]
    write_text(results / layout.MARKDOWN_REPORT, "\n".join(["# cksweep report\n", *blocks]))
    text_tables = [replace(table, heading=section.heading) for section, table in made if section.heading]
    fallback = [table for section, table in made if section.without_scripts]
    html = page(grid, results, text_tables, fallback)
    write_text(results / layout.HTML_REPORT, html)
