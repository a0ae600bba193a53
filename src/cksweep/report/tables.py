"""The report's tables as plain text cells, shared by the terminal, Markdown and HTML."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cksweep.devices.device import Device
from cksweep.plan import Plan
from cksweep.report import cells
from cksweep.report.roofline import rooflines
from cksweep.store.models import Guest, Record, config_text
from cksweep.store.records import outcome, read_transfers

ADVICE = {
    "noisy": "Noisy: the interval is over 5% each way; close other programs, then measure with --fresh.",
    "drifting": "Drifting: the time moved during the final; cool the device or fix its clock first.",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    numeric: set[int] = field(default_factory=set)  # the columns to align right


class Grid:
    """Records by problem and device."""

    def __init__(
        self,
        records: Sequence[Record],
        probes: Sequence[Record] = (),
        visits: Mapping[str, list[Guest]] | None = None,
    ) -> None:
        self.visits = visits or {}  # by task key: how other devices' and shapes' configurations did there
        self.records, self.rooflines = records, rooflines(probes)
        self.devices: list[Device] = list({r.task.device.id: r.task.device for r in records}.values())
        rows: dict[str, list[Record]] = {}
        for record in records:
            rows.setdefault(record.task.problem.key, []).append(record)
        self.rows = list(rows.values())

    @classmethod
    def of(cls, plan: Plan) -> "Grid":
        records, probes = (
            [outcome(task, plan.results) for task in tasks] for tasks in (plan.tasks, plan.probes)
        )
        transfers = read_transfers(records, plan.results).values() if plan.portability else ()
        return cls(
            records, probes, {key: guests for each in transfers for key, guests in each.visits.items()}
        )

    def share(self, record: Record) -> float | None:
        roofline = self.rooflines.get(record.task.device.id)
        return roofline.share(record) if roofline else None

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
                text += "".join(f", {doubt}" for doubt in best.doubts)
                if best.arithmetic and record.best_plain:
                    text += f"; plain: {cells.duration(record.best_plain.median_s)}"
            texts[record.task.device.id] = text
        problem = records[0].task.problem
        layer = " ".join(filter(None, [problem.name, f"x{problem.repeats}" * (problem.repeats > 1)]))
        title = cells.title(records[0]) + (f" [{layer}]" if layer else "")
        rows.append([title, *(texts.get(device.id, "") for device in grid.devices)])
    caches = " or ".join(sorted({record.task.caches for record in grid.records}))
    note = f"Median time with {caches} caches, rate and winning variant."
    if len(grid.devices) > 1:
        note += " In brackets: the time as a multiple of the fastest device's."
    found = {doubt for record in grid.records if record.best for doubt in record.best.doubts}
    note += "".join(f" {advice}" for doubt, advice in ADVICE.items() if doubt in found)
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
            f"{share:.0%}" if (share := grid.share(record)) else "",
            f"{best.error:.1e}",
            cells.duration(record.best_plain.median_s) if record.best_plain else "",
            cells.duration(best.prepare_s) if best.prepare_s else "",
            cells.energy(best.energy_j),
            trial_counts(record),
            cells.ties(best),
        ]
        for record in grid.on(device)
        if (best := record.best)
    ]
    header = ["problem", "variant", "configuration", "median", "95% interval", "GFLOP/s", "GB/s", "of limit"]
    header += ["error", "best plain", "preparing weights", "energy", "trials", "tied with"]
    note = "Error is relative (Frobenius) against float64. Weights are prepared once, outside the median."
    return Table(f"Winners on {device.id}", header, rows, note, set(range(3, 12)))


def limits(grid: Grid) -> Table:
    rows = [
        [device.id, cells.figure(roof.gflops), cells.figure(roof.gbps), cells.duration(roof.latency_s)]
        for device in grid.devices
        if (roof := grid.rooflines.get(device.id))
    ]
    note = "Plain float32 and main memory. Caches and matrix units can take a problem past 100% of these."
    return Table("Measured limits", ["device", "GFLOP/s", "GB/s", "launch"], rows, note, {1, 2, 3})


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
