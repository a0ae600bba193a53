"""Named tunes side by side, for `run --op-tunes`."""

import math
from collections.abc import Iterator, Sequence

from cksweep.catalog.candidate import config_text
from cksweep.experiments.boda_tunes import AppliedTune
from cksweep.experiments.plan import Task
from cksweep.report import cells
from cksweep.report.tables import Table
from cksweep.store.schema import Record
from cksweep.support.groups import grouped


def tune_tables(records: Sequence[Record], named: Sequence[AppliedTune]) -> Iterator[Table]:
    """Yields two tables for each device: the tunes' times, and what each tune ran as."""
    tags = [*dict.fromkeys(tune.tag for tune in named)]
    pairs = zip(records, named, strict=True)
    for device, own in grouped(pairs, lambda pair: pair[0].task.device.id).items():
        own_records = [record for record, _ in own]  # each problem's tunes follow one another
        rows = [_times(own_records[at : at + len(tags)]) for at in range(0, len(own), len(tags))]
        note = (
            "Median time and rate. In brackets: against the fastest tune, "
            "or `tied` if their 95% intervals overlap."
        )
        yield Table(f"Tunes on {device}", ["problem", *tags], rows, note)
        header = ["problem", "tune", "status", "variant", "configuration", "error", "note"]
        details = [_details(*pair) for pair in own]
        yield Table(f"What ran on {device}", header, details, numeric={5}, ends_in_message=True)


def _times(records: Sequence[Record]) -> list[str]:
    leader = min((r.best for r in records if r.best), key=lambda best: best.median_s, default=None)
    row = [cells.title(records[0])]
    for record in records:
        best = record.best
        if not (best and leader):
            row.append(record.status)
            continue
        if best is leader:
            rank: str = "fastest"
        elif best.ci_low_s <= leader.ci_high_s:
            rank = "tied"
        else:
            rank = cells.relation(leader.median_s / best.median_s)
        row.append(f"{cells.duration(best.median_s)}, {cells.speed(best)} ({rank})")
    return row


def _details(record: Record, named: AppliedTune) -> list[str]:
    only = record.task.restriction
    error = cells.error(record.best.error) if record.best else ""
    note = "; ".join(filter(None, [named.note, record.message]))
    ran_as = [only.variant or "", config_text(only.fixed)]
    return [cells.title(record), named.tag, record.status, *ran_as, error, note]


def fastest_tunes(records: Sequence[Record]) -> list[Task]:
    """Returns the task of the fastest tune for each device and problem."""
    slowest_first = sorted(records, key=lambda record: -record.best.median_s if record.best else -math.inf)
    fastest = {record.task.key: record.task for record in slowest_first}  # the last of each key stays
    return list(fastest.values())
