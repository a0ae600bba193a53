"""The report's tables as plain text cells, shared by the terminal, Markdown and HTML."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from cksweep.devices.device import Device
from cksweep.files import digest
from cksweep.report import cells
from cksweep.store.models import Record, config_text


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    numeric: set[int] = field(default_factory=set)  # the columns to align right


class Grid:
    """Records by problem and device."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self.devices: list[Device] = list({r.task.device.id: r.task.device for r in records}.values())
        rows: dict[str, list[Record]] = {}
        for record in records:
            rows.setdefault(digest(record.task.problem.identity()), []).append(record)
        self.rows = list(rows.values())

    def on(self, device: Device) -> list[Record]:
        return [record for record in self.records if record.task.device.id == device.id]


def comparison(grid: Grid) -> Table:
    rows = []
    for records in grid.rows:
        fastest = min((r.best.median_s for r in records if r.best), default=0)
        texts = {}
        for record in records:
            text: str = record.status
            if best := record.best:
                ratio = f" ({cells.figure(best.median_s / fastest)}x)" if len(grid.devices) > 1 else ""
                text = f"{cells.duration(best.median_s)}{ratio}, {cells.speed(best)}, {cells.variant(best)}"
            texts[record.task.device.id] = text
        problem = records[0].task.problem
        layer = " ".join(filter(None, [problem.name, f"x{problem.repeats}" * (problem.repeats > 1)]))
        title = cells.title(records[0]) + (f" [{layer}]" if layer else "")
        rows.append([title, *(texts.get(device.id, "") for device in grid.devices)])
    note = "Median time, rate and winning variant."
    if len(grid.devices) > 1:
        note += " In brackets: the time as a multiple of the fastest device's."
    return Table("Comparison", ["problem", *(device.id for device in grid.devices)], rows, note)


def ranking(grid: Grid) -> Table:
    """Compares devices only on the problems that all of the working ones completed."""
    live = {record.task.device.id for record in grid.records if record.best}
    times = [{r.task.device.id: r.best.median_s for r in records if r.best} for records in grid.rows]
    shared = [
        (row, rs[0].task.problem.repeats)
        for row, rs in zip(times, grid.rows, strict=True)
        if row and set(row) == live
    ]
    scored = []
    for device in grid.devices:
        own = grid.on(device)
        row = [device.id, device.name, f"{sum(bool(r.best) for r in own)} of {len(own)}", "", ""]
        score = float("inf")
        if device.id in live and shared:
            score = statistics.geometric_mean(t[device.id] / min(t.values()) for t, _ in shared)
            total = sum(t[device.id] * repeats for t, repeats in shared)
            row[3:] = [cells.duration(total), f"{cells.figure(score)}x"]
        scored.append((score, row))
    note = (
        f"Over the problems that every working device completed ({len(shared)}). The total "
        "counts repeats; relative time is the geometric mean against each problem's fastest device."
    )
    header = ["device", "name", "completed", "total time", "relative time"]
    return Table("Ranking", header, [row for _, row in sorted(scored)], note, {2, 3, 4})


def missing(grid: Grid) -> Table:
    rows = [[r.task.device.id, cells.title(r), r.status, r.message[:600]] for r in grid.records if not r.best]
    return Table("Problems without a result", ["device", "problem", "status", "reason"], rows)


def winners(grid: Grid, device: Device) -> Table:
    rows = [
        [
            cells.title(record),
            cells.variant(best),
            config_text(best.config),
            cells.duration(best.median_s),
            cells.interval(best),
            cells.figure(best.gflops),
            cells.figure(best.gbps),
            f"{best.error:.1e}",
            cells.duration(best.prepare_s) if best.prepare_s else "",
            trial_counts(record),
        ]
        for record in grid.on(device)
        if (best := record.best)
    ]
    header = "problem|variant|configuration|median|95% interval|GFLOP/s|GB/s|error|preparing weights|trials"
    note = "Error is relative (Frobenius) against float64. Weights are prepared once, outside the median."
    return Table(f"Winners on {device.id}", header.split("|"), rows, note, set(range(3, 9)))


def trial_counts(record: Record) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(t.status for t in record.trials).most_common())


def device_table(devices: Sequence[Device]) -> Table:
    rows = [
        [
            d.id,
            d.name,
            d.type,
            d.platform,
            d.driver,
            f"{d.platform_id}:{d.device_id}",
            str(d.compute_units),
            cells.host(d),
        ]
        for d in devices
    ]
    note = "Place is CK_COMPUTE_PLATFORM_ID:CK_COMPUTE_DEVICE_ID."
    header = ["id", "name", "type", "platform", "driver", "place", "units", "host"]
    return Table("Devices", header, rows, note, {6})


def all_tables(grid: Grid) -> list[Table]:
    tables = [ranking(grid), comparison(grid), missing(grid), *(winners(grid, d) for d in grid.devices)]
    return [table for table in (*tables, device_table(grid.devices)) if table.rows]
