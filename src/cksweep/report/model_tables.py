"""The tables of whole models: one of all of them on all devices, and where each one's time goes."""

import math
from collections import Counter
from collections.abc import Sequence

from cksweep.report import cells
from cksweep.report.cells import Figure
from cksweep.report.grid import Grid
from cksweep.report.studies.bests import against_library, library_runs
from cksweep.report.tables import ADVICE, Table
from cksweep.store.schema import GAPS, LibraryRun, ModelRecord

SHOWN_KINDS = 6
ABOUT = (
    "A time runs from queueing the first kernel to the end of the last, with the inputs on the device. "
    "The error is against onnxruntime's answer, and its time is always that of the host's CPU."
)


def model_rows(grid: Grid) -> list[list[ModelRecord]]:
    """Returns the records of each whole model, from the fastest device on."""
    return [
        sorted(row, key=lambda record: record.best.median_s if record.best else math.inf)
        for row in grid.model_rows
    ]


def reference_run(record: ModelRecord) -> LibraryRun | None:
    """Returns how onnxruntime did beside a model, if it was timed."""
    return next((run for run in library_runs(record) if run.time), None)


def latencies(grid: Grid) -> Table:
    """Makes the table of each model's latency on each device, beside onnxruntime's."""
    records = [record for row in model_rows(grid) for record in row]
    rows = [_latency_row(grid, record) for record in records]
    header = ["model", "device", "latency", "95% interval", "error", "onnxruntime", "against it"]
    bests = [record.best for record in records if record.best]
    notes = [
        ABOUT,
        *(advice for doubt, advice in ADVICE.items() if any(doubt in best.doubts for best in bests)),
    ]
    if other := sorted({best.arithmetic for best in bests} - {""}):
        notes.append(f"Some layers use other arithmetic, which --plain avoids: {'; '.join(other)}.")
    return Table("Models", header, rows, " ".join(notes), {2, 3, 4, 5})


def _latency_row(grid: Grid, record: ModelRecord) -> list[str]:
    best, run = record.best, reference_run(record)
    ours = [record.status, "", ""]
    if best:
        ours = [cells.time(best).noted(best.arithmetic), cells.interval(best), cells.error(best.error)]
    theirs = ["", ""]
    if run and run.time:
        theirs = [cells.marked(cells.duration(run.time.median), run.is_busy), against_library(record, run)]
    return [cells.title(record), grid.label(record.task.device), *ours, *theirs]


def costs(grid: Grid) -> list[Table]:
    """Makes a table for each model, of its time by kind of layer, its memory and its time to start."""
    return [_costs(grid, row) for row in model_rows(grid)]


def _costs(grid: Grid, records: Sequence[ModelRecord]) -> Table:
    runs = {
        grid.label(record.task.device): record.model for record in records if record.best and record.model
    }
    times = {grid.label(each.task.device): _by_kind(each) for each in records if each.best and each.model}
    gaps = [own.pop(GAPS, 0) for own in times.values()]
    shares: Counter[str] = Counter()
    for own in times.values():
        shares.update({kind: round(1000 * seconds / sum(own.values())) for kind, seconds in own.items()})
    shown = [kind for kind, _ in shares.most_common(SHOWN_KINDS)]
    rows = [
        [kind, *(cells.duration(own[kind]) if kind in own else "" for own in times.values())]
        for kind in shown
    ]
    if len(shares) > len(shown):
        rest = (sum(seconds for kind, seconds in own.items() if kind not in shown) for own in times.values())
        rows.append(["other layers", *(cells.duration(seconds) if seconds else "" for seconds in rest)])
    if runs:
        rows.append([GAPS, *map(cells.duration, gaps)])
        rows.append(["launches", *(Figure(str(run.launches), {"": run.launches}) for run in runs.values())])
        rows.append(["peak memory", *(cells.size(run.peak_bytes) for run in runs.values())])
        rows.append(["building", *(cells.duration(run.build_s) for run in runs.values())])
        rows.append(["loading", *(cells.duration(run.load_s) for run in runs.values())])
    note = (
        "Layers are timed by events, and the gaps between launches are the rest of the latency. "
        "Layers that come to more than the latency are scaled down to it."
    )
    return Table(
        f"Where the time goes in {cells.title(records[0])}",
        ["part", *runs],
        rows,
        note,
        set(range(1, len(runs) + 1)),
    )


def _by_kind(record: ModelRecord) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for layer in record.time_by_layer:
        seconds[layer.kind] = seconds.get(layer.kind, 0) + layer.seconds
    return seconds
