"""Writes the CSV tables, report.md and report.html."""

from dataclasses import replace
from pathlib import Path

from cksweep.files import uncollected, write_text
from cksweep.report.answer import answer
from cksweep.report.grid import Grid
from cksweep.report.html.page import page
from cksweep.report.importance import importance
from cksweep.report.output.csv_tables import write_tables
from cksweep.report.output.markdown import markdown_answer, markdown_table
from cksweep.report.sections import SECTIONS
from cksweep.support import layout


@uncollected()
def write_reports(grid: Grid, results: Path) -> None:
    """Writes every table and both reports into the results folder."""
    write_tables(grid, results)
    made = [(section, table) for section in SECTIONS for table in section.tables(grid) if table.rows]
    blocks = [markdown_answer(answer(grid)), *(markdown_table(table) for _, table in made)]
    write_text(results / layout.MARKDOWN_REPORT, "\n".join(["# cksweep report\n", *blocks]))
    text_tables = [replace(table, heading=section.heading) for section, table in made if section.heading]
    fallback = [table for section, table in made if section.without_scripts]
    html = page(grid, results, importance(grid.whole), text_tables, fallback)
    write_text(results / layout.HTML_REPORT, html)
