"""The tables of whole models: one of all of them on all devices, and where each one's time goes."""

import math
from collections import Counter
from collections.abc import Sequence

from cksweep.report import cells
from cksweep.report.cells import Figure
from cksweep.report.grid import Grid
from cksweep.report.studies.bests import against_library, library_runs
from cksweep.report.tables import ADVICE, Table
from cksweep.store.schema import GAPS, LanguageTest, LibraryRun, ModelRecord
from cksweep.support.groups import grouped
from cksweep.support.stats import Summary

SHOWN_KINDS = 6
UNBEATEN = "unbeaten"
# What a choice rests on comes first, since a terminal prints the rest below it.
CHOICE_COLUMNS = [
    *("model", "device", "latency", "steady", "cosine", "top-1", "perplexity", "choice", "file", "memory"),
    *("p90", "p99", "first result", "95% interval", "error", "library", "against it"),
]
ABOUT = "A time runs from queueing the first kernel to the end of the last, with the inputs on the device."


def model_rows(grid: Grid) -> list[list[ModelRecord]]:
    """Returns the records of each whole model, from the fastest device on."""
    return [
        sorted(row, key=lambda record: record.best.median_s if record.best else math.inf)
        for row in grid.model_rows
    ]


def reference_run(record: ModelRecord) -> LibraryRun | None:
    """Returns how its reference, such as onnxruntime, did beside a model, if it was timed."""
    return next((run for run in library_runs(record) if run.time), None)


def references(records: Sequence[ModelRecord]) -> str:
    """Names the libraries that were timed beside these models."""
    return " or ".join(dict.fromkeys(run.name for run in map(reference_run, records) if run))


def unbeaten(records: Sequence[ModelRecord]) -> list[ModelRecord]:
    """Returns the results that no other beats on both time and cosine, from the fastest on.

    Only those are compared that were held against one reference on the same samples, on a quiet machine.
    """
    rated = [
        (record.model.accuracy, record.best.median_s, record)
        for record in records
        if record.model and record.model.accuracy and record.best and not record.best.is_busy
    ]
    front = []
    for rivals in grouped(rated, lambda each: each[0].basis).values():
        best_cosine = -math.inf
        for accuracy, _, record in sorted(rivals, key=lambda each: (each[1], -each[0].cosine)):
            if accuracy.cosine > best_cosine and len(rivals) > 1:
                best_cosine = accuracy.cosine
                front.append(record)
    return front


def about(grid: Grid) -> str:
    """Explains the figures that the table of models has for these results."""
    runs = [record.model for record in grid.models if record.best and record.model]
    notes = [ABOUT]
    if names := references(
        [record for record in grid.models if not (record.model and record.model.language)]
    ):
        notes.append(
            f"The error is against the answer of {names} for the same file, which runs on the host's CPU."
        )
    if counts := [run.runs for run in runs if run.runs]:
        notes.append(f"p90 and p99 are of {min(counts)} runs{' or more' if len({*counts}) > 1 else ''}.")
    rated = (run.accuracy for run in runs if run.accuracy)
    if bases := dict.fromkeys(
        f"{each.reference} on {cells.counted(each.samples, 'sample')}" for each in rated
    ):
        notes.append(f"Cosine and top-1 are against {', or '.join(bases)}.")
    if unbeaten(grid.models):
        notes.append(f"Nothing is both faster and nearer to that than a choice marked {UNBEATEN}.")
    if any(run.first_result_s for run in runs):
        notes.append("The first result is that of a new Python process, which runs the model's export.")
    if any(run.language for run in runs):
        notes.append("A language model's latency is that of one token, and its error is against NumPy's.")
    return " ".join(notes)


def choices(grid: Grid) -> Table:
    """Makes the table of each model on each device: its latency, accuracy, size and memory."""
    records = [record for row in model_rows(grid) for record in row]
    front = set(map(id, unbeaten(records)))
    rows = [_choice(grid, record, UNBEATEN if id(record) in front else "") for record in records]
    header = [name for name in CHOICE_COLUMNS if any(row.get(name) for row in rows)]
    bests = [record.best for record in records if record.best]
    notes = [about(grid), *(text for doubt, text in ADVICE.items() if any(doubt in b.doubts for b in bests))]
    if other := sorted({best.arithmetic for best in bests} - {""}):
        notes.append(f"Some layers use other arithmetic, which --plain avoids: {'; '.join(other)}.")
    numeric = {
        at for at, name in enumerate(header) if name not in ("model", "device", "choice", "against it")
    }
    lines = [[row.get(name, "") for name in header] for row in rows]
    header = [references(records) if name == "library" else name for name in header]
    return Table("Models", header, lines, " ".join(notes), numeric)


def _choice(grid: Grid, record: ModelRecord, mark: str) -> dict[str, str]:
    row = {"model": cells.title(record), "device": grid.label(record.task.device), "latency": record.status}
    if (run := reference_run(record)) and run.time:
        row["library"] = cells.marked(cells.duration(run.time.median), run.is_busy)
        row["against it"] = against_library(record, run)
    if not ((best := record.best) and (model := record.model)):
        return row
    row |= {
        "latency": cells.time(best).noted(best.arithmetic),
        "95% interval": cells.interval(best),
        "choice": mark,
    }
    row |= {"error": cells.error(best.error), "memory": cells.size(model.peak_bytes)}
    times = {"p90": model.p90_s, "p99": model.p99_s, "first result": model.first_result_s}
    row |= {name: cells.duration(seconds) for name, seconds in times.items() if seconds}
    if model.file_bytes:
        row["file"] = cells.size(model.file_bytes)
    if model.accuracy:
        row |= {"cosine": cells.cosine(model.accuracy.cosine), "top-1": f"{model.accuracy.top1:.1%}"}
    if model.accuracy and model.accuracy.perplexity:
        row["perplexity"] = f"{model.accuracy.perplexity:.2f}"
    if model.sustained:
        row["steady"] = cells.marked(cells.duration(model.sustained.steady_s), model.sustained.is_busy)
    return row


def language_tests(grid: Grid) -> Table:
    """Makes the table of each language model's tests on each device."""
    rows: list[list[str]] = []
    for record in (record for row in model_rows(grid) for record in row):
        tests = record.model.language.tests if record.best and record.model and record.model.language else []
        place = [cells.title(record), grid.label(record.task.device)]
        rows += ([*place, *_test(each, bandwidth_share(grid, record, each))] for each in tests)
    header = [
        "model",
        "device",
        "test",
        "tokens/s",
        "95% interval",
        "first token",
        "bandwidth",
        "a token",
        "llama.cpp",
        "against it",
    ]
    note = (
        "Tests are named as llama-bench names them. The bandwidth is that of reading the weights once for "
        "each token, as a share of a copy's on the device."
    )
    return Table("Language models", header, rows, note, {3, 4, 5, 6, 7, 8})


def bandwidth_share(grid: Grid, record: ModelRecord, test: LanguageTest) -> float | None:
    """Returns the rate at which decoding reads the weights, over the device's measured bandwidth."""
    roofline = grid.rooflines.get(record.task.device.id)
    if not (roofline and test.generated) or roofline.doubt:
        return None
    return test.tokens_per_s.median * record.task.problem.bytes_moved / 1e9 / roofline.gbps


def _test(test: LanguageTest, share: float | None) -> list[str]:
    def rate(speed: Summary) -> Figure:
        return Figure(cells.figure(speed.median), {"": speed.median})

    ours, theirs = test.tokens_per_s, test.peer_tokens_per_s
    return [
        test.test,
        rate(ours).noted(*test.doubts),
        Figure(cells.bounds(ours), {"low": ours.low, "high": ours.high}),
        cells.duration(test.tokens / ours.median) if test.prompt else "",
        "" if share is None else Figure(f"{share:.0%}", {"": share}),
        cells.energy(test.joules_per_token) if test.joules_per_token else "",
        rate(theirs) if theirs else "",
        cells.compared(ours.over(theirs), *test.doubts) if theirs and not test.is_busy else "",
    ]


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
