"""The report's sections, in order. To add one, write a function that makes its tables and list it here."""

from collections.abc import Callable
from typing import NamedTuple

from cksweep.report import model_tables, portability, tables
from cksweep.report.grid import Grid
from cksweep.report.importance import effects_table
from cksweep.report.ranking import ranking
from cksweep.report.studies.tables import study_summary, variants
from cksweep.report.tables import Table


class ReportSection(NamedTuple):
    """Tables for report.md. One without rows is left out."""

    tables: Callable[[Grid], list[Table]]
    # The heading of report.html to show them under: Winners, Transfer or a new one.
    # None if a script draws them.
    heading: str | None = None
    without_scripts: bool = False  # whether report.html shows them to a reader who has scripts switched off


SECTIONS = [
    ReportSection(lambda grid: [model_tables.choices(grid.whole)], without_scripts=True),
    ReportSection(lambda grid: [model_tables.language_tests(grid.whole)], "Models", without_scripts=True),
    ReportSection(lambda grid: model_tables.costs(grid.whole), "Models"),
    ReportSection(lambda grid: [ranking(grid), tables.comparison(grid.whole)], without_scripts=True),
    ReportSection(tables.networks),
    ReportSection(lambda grid: study_summary(grid.whole), "Study", without_scripts=True),
    ReportSection(lambda grid: [variants(grid.whole)], "Study"),
    ReportSection(lambda grid: [tables.missing(grid.whole)]),
    ReportSection(lambda grid: [tables.restricted(grid.whole)], "Winners", without_scripts=True),
    ReportSection(lambda grid: [tables.winners(grid.whole, device) for device in grid.whole.devices]),
    ReportSection(lambda grid: [portability.transfer_matrix(grid.whole)]),
    ReportSection(lambda grid: [portability.across_devices(grid.whole)], "Transfer"),
    ReportSection(lambda grid: [portability.across_shapes(grid.whole)], "Transfer"),
    ReportSection(lambda grid: [effects_table(grid.whole)]),
    ReportSection(lambda grid: [tables.limits(grid.whole)]),
    ReportSection(lambda grid: [tables.device_table(grid.whole.devices, grid.whole)], without_scripts=True),
    ReportSection(lambda grid: [tables.sources(grid.whole)], without_scripts=True),
]


def summary(grid: Grid, ranked: Grid, *, layers: bool = False) -> list[Table]:
    """Returns the tables that a terminal shows. What went wrong comes last, just before the answer.

    The devices are ranked over the problems of `ranked`. With `layers`, the tables say where each whole
    model's time goes.
    """
    return [
        *([tables.comparison(grid)] if grid.rows else []),
        tables.restricted(grid),
        *study_summary(grid),
        *tables.networks(grid, recorded=not grid.results),
        ranking(ranked),
        *(model_tables.costs(grid) if layers else []),
        model_tables.choices(grid),
        model_tables.language_tests(grid),
        tables.missing(grid),
    ]
