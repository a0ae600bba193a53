"""Writes the CSV tables, report.md and report.html. Names from drivers and users stay text in each."""

import csv
import html
import io
import re
from collections.abc import Iterable
from pathlib import Path

import jinja2

from cksweep.files import PACKAGE, write_text
from cksweep.report import cells, portability
from cksweep.report.tables import Grid, Table, comparison, device_table, limits, missing, ranking, winners
from cksweep.store.models import Record, config_text

COLUMNS = """
    device device_name program problem dtype status variant config median_s ci_low_s ci_high_s gflops
    gbps error name repeats arithmetic tolerance clock prepare_s trials ended_by seed driver message
    record transport host thermal_status temperature_c gpu_clock_hz battery_percent
    plain_median_s roofline_share caches ties doubts energy_j power_w
""".split()

DEVICE_TABLE = re.compile(r"[a-z0-9-]+-[0-9a-f]{6}\.csv")


def all_tables(grid: Grid) -> list[Table]:
    tables = [ranking(grid), comparison(grid), missing(grid), *(winners(grid, d) for d in grid.devices)]
    tables += [
        portability.transfer_matrix(grid),
        portability.across_devices(grid),
        portability.across_shapes(grid),
    ]
    return [table for table in (*tables, limits(grid), device_table(grid.devices)) if table.rows]


def write_reports(grid: Grid, results: Path) -> None:
    records, folder = grid.records, results / "tables"
    sheets = {f"{device.id}.csv": grid.on(device) for device in grid.devices} | {"all.csv": list(records)}
    for old in folder.glob("*.csv"):
        if DEVICE_TABLE.fullmatch(old.name) and old.name not in sheets:
            old.unlink()  # of a device outside this sweep; its results stay in the store
    inputs = list(dict.fromkeys(f"input_{name}" for r in records for name in r.task.problem.inputs))
    for name, rows in sheets.items():
        write_text(folder / name, _csv((_row(grid, record) for record in rows), [*COLUMNS, *inputs]))
    (folder / "transfer.csv").unlink(missing_ok=True)
    if len(grid.devices) > 1:
        write_text(
            folder / "transfer.csv", _csv(portability.transfer_rows(grid), portability.TRANSFER_COLUMNS)
        )
    tables = all_tables(grid)
    write_text(results / "report.md", "\n".join(["# cksweep report\n", *map(_markdown, tables)]))
    page = jinja2.Template((PACKAGE / "templates" / "report.html").read_text(), autoescape=True)
    write_text(results / "report.html", page.render(tables=tables))


def _csv(rows: Iterable[dict[str, object]], columns: list[str]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _spreadsheet_text(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _row(grid: Grid, record: Record) -> dict[str, object]:
    task, problem = record.task, record.task.problem
    row = problem.model_dump() | {f"input_{name}": value for name, value in problem.inputs.items()}
    row |= {"device": task.device.id, "device_name": task.device.name, "driver": task.device.driver}
    row |= {"problem": problem.label, "status": record.status, "message": " ".join(record.message.split())}
    row |= {"trials": len(record.trials), "ended_by": record.ended_by, "caches": task.caches}
    row |= {"transport": task.device.transport, "host": task.device.host and task.device.host.model}
    if record.ended_by:
        row["record"] = task.record_path(Path()).as_posix()
    if record.best:
        row |= record.best.model_dump() | {"config": config_text(record.best.config)}
        row |= {"ties": cells.ties(record.best), "doubts": " ".join(record.best.doubts)}
        row |= record.best.conditions.model_dump() if record.best.conditions else {}
    row["plain_median_s"] = record.best_plain and record.best_plain.median_s
    return row | {"roofline_share": grid.share(record)}


def _spreadsheet_text(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
    )


def _markdown(table: Table) -> str:
    def text(cell: str) -> str:
        # An underscore inside a word is no markup.
        escaped = re.sub(
            r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])", r"\\\g<0>", " ".join(cell.split())
        )
        return html.escape(escaped, quote=False)

    rule = ["---:" if at in table.numeric else "---" for at in range(len(table.header))]
    lines = [[*map(text, table.header)], rule, *([*map(text, row)] for row in table.rows)]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"## {text(table.title)}\n\n" + (f"{table.note}\n\n" if table.note else "") + body
