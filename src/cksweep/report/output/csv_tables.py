"""Writes the CSV tables. Names from drivers and users stay text in a spreadsheet."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace

from cksweep.catalog.candidate import config_text
from cksweep.errors import printable
from cksweep.files import replacing, write_text
from cksweep.report import cells, portability
from cksweep.report.grid import Grid, differences
from cksweep.report.model_tables import unbeaten
from cksweep.report.studies.rows import RowGroup, columns_of, row_groups
from cksweep.store.schema import ModelRecord, Record, Result
from cksweep.support import layout
from cksweep.support.groups import grouped

COLUMNS = """
    device device_name program problem dtype status variant config median_s ci_low_s ci_high_s gflops
    gbps error name repeats arithmetic tolerance clock prepare_s trials ended_by seed driver message
    record transport host thermal_status temperature_c gpu_clock_hz battery_percent
    plain_median_s roofline_share caches ties doubts energy_j power_w origin differs
    constants restriction roofline_note check solves objective repetitions runs_low_s runs_high_s yardstick_s
    quirks screen_on
""".split()
MODEL_COLUMNS = """
    model device dtype status median_s p90_s p99_s first_result_s file_bytes peak_bytes error cosine top1
    perplexity reference samples unbeaten steady_s runs ci_low_s ci_high_s arithmetic doubts origin record
""".split()
WRITER = csv.writer(SimpleNamespace(write=str), lineterminator="\n")  # `writerow` returns the line
DEVICE_TABLE = re.compile(r"[a-z0-9-]+-[0-9a-f]{6}(@[\w-]+)*\.csv")


def write_tables(grid: Grid, results: Path) -> None:
    """Writes a table for each live device, one for them all, the study's tables and that of transfers."""
    names = {device.id: results / layout.device_table(device.id) for device in grid.devices}
    for old in (results / layout.TABLES).glob("*.csv"):
        if DEVICE_TABLE.fullmatch(old.name) and old not in names.values():
            old.unlink()  # of a device outside this report; its results stay in the store
    inputs = dict.fromkeys(f"input_{name}" for r in grid.results for name in r.task.problem.inputs)
    factors = dict.fromkeys(f"factor_{name}" for r in grid.results for name in r.task.treatment.factors)
    metrics = dict.fromkeys(f"metric_{name}" for r in grid.records if r.best for name in r.best.metrics)
    columns = [*COLUMNS, *inputs, *factors, *metrics]

    def line(row: dict[str, object]) -> str:
        return _line(map(row.get, columns))

    lines = {}  # by the record's id(); each goes into two tables
    for records in grid.all_rows:
        unlike = {"differs": " ".join(differences(records))}
        for record in records:
            lines[id(record)] = line(_row(grid, record) | unlike)
    for record in grid.other_results:
        lines[id(record)] = line(_row(grid, record))
    listed = [*grid.results, *grid.other_results]
    sheets = {results / layout.MAIN_TABLE: listed} | grouped(listed, lambda each: names[each.task.device.id])
    for path, records in sheets.items():
        write_text(path, _line(columns) + "".join(lines[id(record)] for record in records))
    for name, groups in row_groups(grid).items():
        with replacing(results / layout.STUDY_TABLES[name]) as file:
            file.writelines(text.encode() for text in _study_table(name, groups))
    _write_transfers_table(grid, results)
    _write_models_table(grid, results)


def _write_models_table(grid: Grid, results: Path) -> None:
    """Writes a row for each whole model on each device, if there are any."""
    front = set(map(id, unbeaten(grid.models)))
    lines = [_line(MODEL_COLUMNS)]
    for record in grid.models:
        row: dict[str, object] = {}
        if record.best and (run := record.model):
            row |= vars(run) | (vars(run.accuracy) if run.accuracy else {})
            row |= {"steady_s": run.sustained and run.sustained.steady_s, "runs": run.runs or None}
        row |= _row(grid, record) | {"model": record.task.problem.label, "unbeaten": id(record) in front}
        lines.append(_line(map(row.get, MODEL_COLUMNS)))
    (results / layout.MODELS_TABLE).unlink(missing_ok=True)
    if grid.models:
        write_text(results / layout.MODELS_TABLE, "".join(lines))


def _write_transfers_table(grid: Grid, results: Path) -> None:
    """Writes how each winner did on each device, if there are several."""
    (results / layout.TRANSFER_TABLE).unlink(missing_ok=True)
    if len(grid.devices) > 1:
        rows = [portability.TRANSFER_COLUMNS, *portability.transfer_rows(grid)]
        write_text(results / layout.TRANSFER_TABLE, "".join(map(_line, rows)))


def _study_table(name: str, groups: Sequence[RowGroup]) -> Iterator[str]:
    """Yields a table's text, group by group. The columns that a group has in common lie at both ends."""
    header = columns_of(name, itertools.chain(*([common, *rows] for common, rows in groups)))
    yield _line(header)
    shared = {column for common, _ in groups for column in common}
    places = [at for at, column in enumerate(header) if column not in shared]
    before, own, after = header[: places[0]], header[places[0] : places[-1] + 1], header[places[-1] + 1 :]
    for common, rows in groups:
        start = _line([*map(common.get, before), None]).removesuffix("\n")
        end = _line([None, *map(common.get, after)]) if after else "\n"
        yield "".join([start + _line(map(row.get, own))[:-1] + end for row in rows])


def _line(row: Iterable[object]) -> str:
    line: str = WRITER.writerow([_spreadsheet_text(cell) if type(cell) is str else cell for cell in row])
    return line


def _row(grid: Grid, record: Result) -> dict[str, object]:
    task, problem = record.task, record.task.problem
    row = problem.model_dump() | {f"input_{name}": value for name, value in problem.inputs.items()}
    row |= {"device": task.device.id, "device_name": task.device.name, "driver": task.device.driver}
    row |= {"problem": problem.label, "status": record.status, "message": " ".join(record.message.split())}
    row |= {"caches": task.caches, "trials": 0}
    row |= {"transport": task.device.transport, "host": task.device.host and task.device.host.model}
    row |= {"record": grid.file(record), "origin": grid.origin(task.device).name}
    if best := record.best:
        row |= best.model_dump(exclude={"schedule", "samples_s"})
        row["doubts"] = " ".join(best.doubts)
        row |= {"runs_low_s": min(record.medians_s), "runs_high_s": max(record.medians_s)}
        if best.conditions:
            row |= best.conditions.model_dump()
    row |= {f"factor_{name}": level for name, level in task.treatment.factors.items()}
    row |= {"objective": task.treatment.objective, "repetitions": len(record.runs)}
    row["restriction"] = task.restriction.text.replace("--", "")  # a leading dash would look like a formula
    if isinstance(record, ModelRecord) and best:
        row |= {"variant": record.setup.variant, "config": config_text(record.setup.config)}
        row["plain_median_s"] = record.best_plain and record.best_plain.median_s
    return row | _search_columns(grid, record) if isinstance(record, Record) else row


def _search_columns(grid: Grid, record: Record) -> dict[str, object]:
    row: dict[str, object] = {"trials": len(record.trials), "ended_by": record.ended_by}
    if best := record.best:
        row |= {"config": config_text(best.config), "ties": cells.ties(best)}
        row |= {"constants": " ".join(best.constants), "quirks": ", ".join(best.quirks)}
        row |= {f"metric_{name}": value for name, value in best.metrics.items()}
    row["plain_median_s"] = record.best_plain and record.best_plain.median_s
    return row | {"roofline_share": grid.share(record), "roofline_note": grid.share_note(record)}


@lru_cache(maxsize=4096)
def _spreadsheet_text(cell: str) -> str:
    """Makes a cell safe to open in a spreadsheet.

    That would run a cell that starts like a formula, and start a new row at a carriage return.
    """
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
