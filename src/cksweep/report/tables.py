"""The report's tables as plain text cells, shared by the terminal, Markdown and HTML."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from cksweep.catalog.candidate import config_text
from cksweep.devices.device import Device
from cksweep.report import cells
from cksweep.report.grid import Grid, differences
from cksweep.report.layer_rows import layouts
from cksweep.report.networks import TOKEN_BOUND, Timed, timed_networks
from cksweep.report.roofline import SHARE
from cksweep.store.folders import place
from cksweep.store.schema import AnyRecord, Measurement, ModelRecord, Record, Result, Winner
from cksweep.support.groups import grouped

NAMED_LAYERS = 4
FIRST_FAILURE = "; the first: "  # in a record's message, before a trial's
ADVICE = {
    "busy": "Busy: other programs took the cores during the timing, so it is compared with no other; "
    "the next run on a quiet machine measures it again.",
    "noisy": "Noisy: the interval is over 5% each way; close other programs, then measure with --fresh.",
    "drifting": "Drifting: the time moved during the final; cool the device or fix its clock first.",
    "overflow": "Overflow: some right answers are too large for the type, so they are infinite, and the "
    "error leaves them out; scale the inputs down or use float32.",
    "underflow": "Underflow: much of the right answer is too small for float16 on this device, which flushes "
    "it to zero; use float32.",
    "untuned": "Untuned: the run was stopped during the search, so this is its first answer, from each "
    "layer's first start; run it again to go on.",
    "unchecked": "Unchecked: the command wrote no outputs, so its answer may be wrong, and it is never "
    "ranked above a checked one.",
}


@dataclass(frozen=True)
class Table:
    """A titled table of text cells, which each kind of output lays out in its own way."""

    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""
    numeric: set[int] = field(default_factory=set)  # the columns to align right
    heading: str = "Transfer"  # what report.html shows it under, if it shows it as it is
    ends_in_message: bool = False  # whether a terminal prints the last column below its rows, and only once


def shared_rows(grid: Grid) -> list[list[list[Record]]]:
    """Groups the grid's rows: a problem's own, and then those of the programs that solve it."""
    if not any(record.task.problem.solves for record in grid.records):
        return [[row] for row in grid.rows]
    groups: dict[tuple[str, str], list[list[Record]]] = {}
    for row in grid.rows:
        problem = row[0].task.problem
        solved = problem.model_copy(update={"program": problem.solves or problem.program})
        groups.setdefault((solved.key, row[0].task.treatment.cell), []).append(row)
    return [sorted(rows, key=lambda row: bool(row[0].task.problem.solves)) for rows in groups.values()]


def ranked_winners(records: Sequence[Result]) -> list[Measurement]:
    """Returns the records' winners, without the busy ones, and the unchecked ones if any is checked."""
    winners = [record.best for record in records if record.best]
    checked = [best for best in winners if best.is_checked]
    return [best for best in checked or winners if not best.is_busy]


def comparison(grid: Grid) -> Table:
    """Makes the table of each problem's time, rate and winning variant on each device."""
    rows = []
    groups: list[Sequence[Sequence[AnyRecord]]] = [*shared_rows(grid), *([row] for row in grid.model_rows)]
    for shared in groups:
        records = [record for row in shared for record in row]
        times = [best.median_s for best in ranked_winners(records)]
        base_s = min(times) if times and len(grid.devices) * len(shared) > 1 else None
        texts: dict[str, list[str]] = {}
        for record in records:
            name = f"{record.task.problem.program}: " if len(shared) > 1 else ""
            if len(layouts(records)) > 1:
                name += f"{record.task.problem.inputs['layout']}: "
            texts.setdefault(record.task.device.id, []).append(name + _comparison_cell(record, base_s))
        unlike = ", ".join(dict.fromkeys(name for row in shared for name in differences(row)))
        rows.append(
            [row_title(grid, shared[0]), *(";\n".join(texts.get(d.id, [])) for d in grid.devices), unlike]
        )
    caches = " or ".join(sorted({record.task.caches for record in grid.results}))
    note = f"Median time with {caches} caches, rate and winning variant."
    if len(grid.devices) > 1:
        note += " In brackets: against the fastest device."
    found = {doubt for record in grid.results if record.best for doubt in record.best.doubts}
    note += "".join(f" {advice}" for doubt, advice in ADVICE.items() if doubt in found)
    header = ["problem", *map(grid.label, grid.devices)]
    if not any(row[-1] for row in rows):
        return Table("Comparison", header, [row[:-1] for row in rows], note)
    note += " The last column says what was not the same for all of a row's results."
    return Table("Comparison", [*header, "differs in"], rows, note)


def _comparison_cell(record: AnyRecord, base_s: float | None) -> str:
    """Sums up a result. With `base_s`, it also holds the time against that."""
    best = record.best
    if not best:
        return record.status
    ratio = "" if base_s is None or best.is_busy else f" ({_standing(best.median_s, base_s)})"
    if isinstance(record, ModelRecord):
        about = ["the whole model", cells.setup(record), *best.doubts]
    elif isinstance(best, Winner):
        about = [cells.speed(best), cells.variant(best), *(d for d in best.doubts if d != best.check)]
    text = f"{cells.duration(best.median_s)}{ratio}, {', '.join(about)}"
    if record.repetitions:
        times = record.medians_s
        text += f"; {len(times)} runs: {cells.duration(min(times))} to {cells.duration(max(times))}"
    if isinstance(best, Winner) and best.constants:
        text += f"; constant: {', '.join(best.constants)}"
    only = record.task.restriction
    if (only.variant or only.fixed or only.configurations) and not record.task.treatment.factors:
        text += "; restricted"
    if best.arithmetic and record.best_plain:
        text += f"; plain: {cells.time(record.best_plain)}"
    return text


def _standing(seconds: float, fastest_s: float) -> str:
    return "fastest" if seconds == fastest_s else cells.relation(fastest_s / seconds)


def shared_title(row: Sequence[Result]) -> str:
    """Names a row's problem, without a layout that not all of its devices have."""
    title = cells.title(row[0])
    return re.sub(r" layout=\w+", "", title) if len(layouts(row)) > 1 else title


def row_title(grid: Grid, row: Sequence[Result]) -> str:
    """Names a row's problem, and in brackets its layer, repeats and models if it has them."""
    problem = row[0].task.problem
    repeats = f"x{problem.repeats}" if problem.repeats > 1 else ""
    models = grid.models_with(row)
    layer = " ".join(filter(None, [problem.name, repeats, f"in {some_names(models)}" if models else ""]))
    title = shared_title(row)
    return f"{title} [{layer}]" if layer else title


def networks(grid: Grid, *, recorded: bool = True) -> list[Table]:
    """Makes a table of each network's time by layer and in total. `recorded` includes recorded devices."""
    return [_network(grid.whole, network, recorded) for network in timed_networks(grid)]


def _network(grid: Grid, network: Timed, recorded: bool) -> Table:
    rows = []
    totals = [total for total in network.totals if recorded or not grid.origin(total.device).recorded]
    for layer, at in network.layers:
        texts = {
            r.task.device.id: cells.time(r.best, layer.repeats) if r.best else r.status for r in grid.rows[at]
        }
        about = [layer.name, shared_title(grid.rows[at]), str(layer.repeats)]
        rows.append([*about, *(texts.get(total.device.id, "") for total in totals)])
    shown = {total.device.id for total in totals}
    count = str(sum(layer.repeats for layer, _ in network.layers))
    rows.append(["total", "", count, *(total.text for total in totals)])
    rows.append(["interval", "", "", *(cells.bounds(total.time, cells.duration) for total in totals)])
    rows.append(["covers", "", "", *(str(total.coverage) for total in totals)])
    note = "Each layer is timed alone, and counted as often as it occurs. " + left_out(network)
    if network.tokens:
        rows.append(["tokens a second", "", "", *map(network.token_rate, totals)])
        note += f" {TOKEN_BOUND}"
    records = (record for _, at in network.layers for record in grid.rows[at])
    bests = (record.best for record in records if record.task.device.id in shown)
    if other := sorted({best.arithmetic for best in bests if best and best.arithmetic}):
        note += f" Some winners have other arithmetic: {', '.join(other)}."
    note += layouts_note(grid, network)
    note += "".join(
        f" On {grid.label(t.device)} it also lacks {some_names(t.lacks)}." for t in totals if t.lacks
    )
    note += "".join(
        f" On {grid.label(t.device)}, layers timed with cold caches: {t.cold}." for t in totals if t.cold
    )
    header = ["layer", "problem", "count", *(grid.label(total.device) for total in totals)]
    return Table(f"Network {network.name}", header, rows, note, set(range(2, len(header))))


def layouts_note(grid: Grid, network: Timed) -> str:
    """Says in which layout each device has the convolutions, if that is not the same for all."""
    rows = (grid.rows[at] for _, at in network.layers)
    mixed = next((row for row in rows if len(layouts(row)) > 1), [])
    own = [f"{record.task.problem.inputs['layout']} on {grid.label(record.task.device)}" for record in mixed]
    return f" The layouts of the convolutions differ: {', '.join(own)}." if own else ""


def left_out(network: Timed) -> str:
    """Says which layers a network's total leaves out, and why."""
    if not network.left_out:
        return "The total leaves out no layer of the file."
    parts = []
    for reason, groups in grouped(network.left_out, lambda group: group.reason).items():
        layers = ", ".join(f"{group.layers} {group.kind} ({some_names(group.names)})" for group in groups)
        parts.append(f"{layers}: {reason}" if reason else layers)
    text = f"The total leaves out {'; '.join(parts)}."
    if network.flops_left_out:
        text += f" They hold {network.flops_left_out:.1%} of the counted FLOPs."
    return text


def some_names(names: Sequence[str]) -> str:
    """Lists the first few names, and counts the rest."""
    first = ", ".join(names[:NAMED_LAYERS])
    more = len(names) - NAMED_LAYERS
    return f"{first} and {more} more" if more > 0 else first


def missing(grid: Grid) -> Table:
    """Makes the table of the problems that have no winner on a device, with the reasons."""
    rows = []
    for record in grid.results:
        if not record.best:
            counts, _, first = record.message.partition(FIRST_FAILURE)
            status = f"{record.status}: {counts}" if first else record.status
            rows.append([cells.title(record), grid.label(record.task.device), status, first or counts])
    header = ["problem", "device", "status", "reason"]
    return Table("Problems without a result", header, rows, ends_in_message=True)


def restricted(grid: Grid) -> Table:
    """Lists all the runs of each problem that has been run under several restrictions."""
    others = grouped(grid.other_results, place)
    records = grid.results if others else ()  # `place` is too slow to take of them all for nothing
    rows = []
    for run in (run for first in records if place(first) in others for run in (first, *others[place(first)])):
        about = [grid.label(run.task.device), cells.title(run), run.task.restriction.text or "none"]
        if best := run.best:
            winner = (
                f"{cells.variant(best)} {config_text(best.config)}" if isinstance(best, Winner) else run.name
            )
            rows.append([*about, winner, cells.time(best), cells.interval(best)])
        else:
            rows.append([*about, run.status, "", ""])
    header = ["device", "problem", "restriction", "winner", "median", "95% interval"]
    note = "The first run of each problem stands for it in the other tables, in exports and in the runtime."
    return Table("Restricted runs", header, rows, note, {4, 5})


def winners(grid: Grid, device: Device) -> Table:
    """Makes the table of one device's winners, with all that was measured of each."""
    rows = []
    for record in grid.on(device):
        best = record.best
        if not best:
            continue
        share = grid.share(record)
        row = [
            cells.title(record),
            cells.variant(best),
            config_text(best.config),
            cells.time(best),
            cells.interval(best),
            cells.figure(best.gflops),
            cells.figure(best.gbps),
            f"{share:.0%} {grid.share_note(record)}".strip() if share else "",
            cells.error(best.error),
            cells.time(record.best_plain) if record.best_plain else "",
            cells.constants(best),
            cells.energy(best.energy_j),
            trial_counts(record),
            cells.ties(best),
        ]
        rows.append(row)
    header = ["problem", "variant", "configuration", "median", "95% interval", "GFLOP/s", "GB/s", "of limit"]
    header += ["error", "best plain", "preparing weights", "energy", "trials", "tied with"]
    note = (
        "Error is relative (Frobenius) against the reference. Weights are prepared once, outside the median. "
        + SHARE
    )
    return Table(f"Winners on {grid.label(device)}", header, rows, note, set(range(3, 12)))


def limits(grid: Grid) -> Table:
    """Makes the table of each device's roofline."""
    rows = []
    for device in grid.devices:
        if roof := grid.rooflines.get(device.id):
            figures = cells.figure(roof.gflops), cells.figure(roof.gbps), cells.duration(roof.latency_s)
            rows.append([grid.label(device), *figures, roof.doubt])
    note = "Plain float32 and main memory. Caches and matrix units can take a problem past 100% of these."
    return Table("Measured limits", ["device", "GFLOP/s", "GB/s", "launch", "doubt"], rows, note, {1, 2, 3})


def trial_counts(record: Record) -> str:
    """Counts a record's trials by status, as in "38 ok, 2 wrong"."""
    counts = Counter(trial.status for trial in record.trials)
    return ", ".join(f"{count} {status}" for status, count in counts.most_common())


def device_table(devices: Sequence[Device], grid: Grid | None = None) -> Table:
    """Makes the table of devices. With a `grid`, it marks those whose results come from elsewhere."""
    rows = [
        [
            d.id,
            grid.label(d) if grid else d.name,
            d.type,
            cells.driver(d),
            d.driver,
            f"{d.platform_id}:{d.device_id}",
            str(d.compute_units),
            "another machine" if grid and grid.origin(d).name and not d.host else cells.host(d),
        ]
        for d in devices
    ]
    note = "Place is CK_COMPUTE_PLATFORM_ID:CK_COMPUTE_DEVICE_ID."
    header = ["id", "name", "type", "platform", "driver", "place", "units", "host"]
    return Table("Devices", header, rows, note, {6})


def sources(grid: Grid) -> Table:
    """Makes the table of where each device's results come from. It is empty if all are the user's own."""
    rows = []
    for device in grid.devices:
        origin = grid.origin(device)
        kind = "recorded run" if origin.recorded else "merged folder"
        rows.append(
            [
                grid.label(device),
                f"{kind} {origin.name}" if origin.name else "this folder",
                grid.dates(device),
                origin.hardware,
            ]
        )
    others = any(origin.name for origin in grid.origins.values())
    return Table("Sources", ["device", "from", "measured", "hardware"], rows if others else [])
