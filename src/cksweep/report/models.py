"""The tables of whole models: each device's latency, and where its time goes."""

from collections import Counter
from collections.abc import Sequence

from cksweep.report import cells
from cksweep.report.tables import Table
from cksweep.store.models import ModelRun, Record

SHOWN_KINDS = 6
ABOUT = (
    "A time runs from queueing the first kernel to the end of the last, with the inputs on the device. "
    "The error is against onnxruntime's answer, and its time is that of this machine's CPU."
)


def model_tables(records: Sequence[Record]) -> list[Table]:
    """Makes two tables for each model among the records: the devices' latencies, and their time by layer."""
    tables = []
    for key in dict.fromkeys(record.task.problem.key for record in records if record.task.is_model):
        own = [record for record in records if record.task.problem.key == key]
        own.sort(key=lambda record: (not record.best, record.medians_s))
        tables += [_latencies(own), _by_layer(own)]
    return tables


def _latencies(records: Sequence[Record]) -> Table:
    rows = []
    notes = [ABOUT]
    for record in records:
        device, best = record.task.device.id, record.best
        theirs = next((cells.duration(run.time.median) for run in record.libraries if run.time), "")
        if not best:
            rows.append([device, record.status, "", "", theirs])
            continue
        rows.append(
            [device, cells.duration(best.median_s), cells.interval(best), cells.error(best.error), theirs]
        )
        if best.arithmetic:
            notes.append(
                f"On {device}, some layers use other arithmetic, which --plain avoids: {best.arithmetic}."
            )
    problem = records[0].task.problem
    header = ["device", "latency", "95% interval", "error", "onnxruntime"]
    return Table(f"{problem.label} in {problem.dtype}", header, rows, "\n".join(notes), {1, 2, 3, 4})


def _by_layer(records: Sequence[Record]) -> Table:
    runs = {record.task.device.id: record.model for record in records if record.best and record.model}
    times = {device: _by_kind(run) for device, run in runs.items()}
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
        rows.append(["launches", *(str(run.launches) for run in runs.values())])
        rows.append(["peak memory", *(f"{run.peak_bytes / 2**20:,.1f} MiB" for run in runs.values())])
        rows.append(["building", *(cells.duration(run.build_s) for run in runs.values())])
        rows.append(["loading", *(cells.duration(run.load_s) for run in runs.values())])
    note = "Layers are timed by events, without the gaps between them."
    return Table("Where the time goes", ["", *runs], rows, note, set(range(1, len(runs) + 1)))


def _by_kind(run: ModelRun) -> dict[str, float]:
    seconds: dict[str, float] = {}
    for layer in run.layers:
        seconds[layer.kind] = seconds.get(layer.kind, 0) + layer.seconds
    return seconds
