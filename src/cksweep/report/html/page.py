"""report.html: the results as JSON, with the styles and scripts that draw them, in one file."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from cksweep.catalog.candidate import config_text
from cksweep.devices.device import Device
from cksweep.files import read_source
from cksweep.report import cells, model_tables, portability
from cksweep.report.answer import answer
from cksweep.report.grid import Grid, differences
from cksweep.report.html.commands import ReproducingCommands, shown_results
from cksweep.report.importance import importance
from cksweep.report.networks import TOKEN_BOUND, Timed, timed_networks
from cksweep.report.ranking import comparable, ranked
from cksweep.report.roofline import SHARE
from cksweep.report.studies.bests import against_library, library_runs, variant_bests
from cksweep.report.tables import ADVICE, FIRST_FAILURE, Table, layouts_note, shared_title, trial_counts
from cksweep.store.folders import slot
from cksweep.store.schema import AnyRecord, ModelRecord, Record, Result, Transferred

TEMPLATES = Path(__file__).parent
SCRIPTS = "base address saving table chart details overview plots models networks study transfer lists main"
MAX_LOG = 20_000  # characters
MAX_LOGS = 10  # of that length, for each device and problem; the later ones get a fortieth of it


class Cell(NamedTuple):
    """One device on one problem. It is written as a list; the script names its fields again."""

    status: str
    message: int  # like every log and piece of a command, a place in the list of texts
    replay: list[int]
    conditions: int
    run: Sequence[int] = ()
    trials: Sequence[float | str] = ()  # each as a multiple of the winner's time, or its status
    counts: str = ""
    failures: Sequence[list[Any]] = ()
    exhausted: bool = False  # whether the search tried every configuration
    model: dict[str, Any] | None = None  # the rest of a whole model's result
    median: float | None = None
    low: float | None = None
    high: float | None = None
    likeness: int | None = None  # equal for a row's results that were made alike; None if it is not ranked
    variant: str = ""
    special: bool = False  # the variant's arithmetic, tolerance or clock is not the usual one
    config: int = 0
    doubts: Sequence[str] = ()
    error: float | None = None
    share: float | None = None
    plain: float | None = None
    prepare: float | None = None
    energy: float | None = None
    ties: int = 0
    constants: Sequence[str] = ()
    shareNote: int = 0
    errors: Sequence[
        tuple[int, float | None, float | None]
    ] = ()  # by variant and library: name, slowdown, error


def page(grid: Grid, results: Path, text_tables: Sequence[Table], fallback: Sequence[Table]) -> str:
    """Returns the text of report.html. `fallback` is shown to a reader who has scripts switched off."""
    data = _Data(grid, results).document(text_tables)
    script = "\n".join(read_source(TEMPLATES / f"{name}.js") for name in SCRIPTS.split())
    template = jinja2.Environment(autoescape=True).from_string(read_source(TEMPLATES / "page.html"))
    return template.render(
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=read_source(TEMPLATES / "page.css"),
        answer=answer(grid),
        tables=[table for table in fallback if table.rows],
    )


def _short(value: float | None, digits: int = 5) -> float | None:
    return float(f"{value:.{digits}g}") if value else value


def _log(text: str, limit: int = MAX_LOG) -> str:
    """Keeps a log whole, or else says that it does not."""
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[{len(text) - limit:,} more characters, which the replay command prints]"


def _as_json(table: Table) -> dict[str, Any]:
    """Writes a cell with numbers behind it as [text, numbers]."""
    rows = [
        [[cell, cell.numbers] if isinstance(cell, cells.Figure) else cell for cell in row]
        for row in table.rows
    ]
    return vars(table) | {"rows": rows, "numeric": sorted(table.numeric)}


def _slowdown(transferred: Transferred) -> list[float | str]:
    """Returns the status of a failure, or else the slowdown, and its interval if it has one."""
    if not transferred.slowdown:
        return [transferred.outcome]
    bounds = transferred.interval or ()
    return [round(ratio, 3) for ratio in (transferred.slowdown.median, *bounds)]


def _conditions(record: Result) -> str:
    """Describes how a record was measured, in all the respects that `differences` looks at."""
    task = record.task
    only = task.restriction
    limited = [only.variant, config_text(only.fixed), "plain arithmetic" if only.plain else ""]
    parts = [
        "own tensors" if task.problem.own_data else f"seed {task.problem.seed}",
        f"layout {layout}" if (layout := task.problem.inputs.get("layout")) else "",
        f"{task.caches} caches",
        f"method {record.method}",
        f"kernels {record.program_digest[:8]}" if record.program_digest else "",
        f"{only.strategy} search of {cells.budget(task.budget)}",
        *(f"only {limit}" for limit in limited if limit),
        f"the median of {len(record.runs)} repetitions" if record.repetitions else "",
        *(f"{name} {version}" for name, version in record.versions.items()),
    ]
    return ", ".join(filter(None, parts))


class _Data:
    """Gathers the JSON document that the page's scripts draw."""

    def __init__(self, grid: Grid, results: Path) -> None:
        self._live = grid
        self._grid = grid.whole
        self._results = results
        self._commands = ReproducingCommands(self._grid, results)
        self._columns = {device.id: at for at, device in enumerate(self._grid.devices)}
        self._texts = {"": 0}
        self._unbeaten = set(map(id, model_tables.unbeaten(self._grid.models)))

    def document(self, text_tables: Sequence[Table]) -> dict[str, Any]:
        rows: list[Sequence[AnyRecord]] = [*self._grid.rows, *self._grid.model_rows]
        is_alike = not any(any(numbers.values()) for numbers in self._grid.likeness)
        return {
            "fields": Cell._fields,
            "advice": ADVICE,
            "aboutShares": SHARE,
            "aboutModels": model_tables.about(self._grid),
            "results": str(shown_results(self._results)),
            "devices": [self._device(device) for device in self._grid.devices],
            "rows": [*map(self._row, rows, self._grid.likeness)],
            "ranking": self._ranking(alike_only=False),
            "alikeRanking": None if is_alike else self._ranking(alike_only=True),
            "networks": [self._network(network) for network in timed_networks(self._live)],
            "transfers": self._transfers(),
            "transfersInWords": portability.in_words(self._grid),
            "effects": [
                {"device": self._columns[id_], "program": program, "found": [e._asdict() for e in found]}
                for (id_, program), found in importance(self._grid).items()
            ],
            "tables": [*map(_as_json, text_tables)],
            "texts": list(self._texts),
        }

    def _text(self, text: str) -> int:
        """Returns a text's place in the list of texts, which holds each one once."""
        return self._texts.setdefault(text, len(self._texts))

    def _ranking(self, *, alike_only: bool) -> dict[str, Any]:
        """Gives the answer, the devices from the leader on, and how each does against each other."""
        ranking, devices = ranked(self._live, alike_only), self._grid.devices

        def versus(device: Device, other: Device) -> dict[str, Any] | None:
            match = ranking.match(device, other)
            return match._asdict() | match.speed._asdict() if match else None

        return {
            "answer": [finding._asdict() for finding in answer(self._live, alike_only=alike_only)],
            "order": [self._columns[device.id] for device in ranking.order],
            "matches": [[versus(device, other) for other in devices] for device in devices],
        }

    def _device(self, device: Device) -> dict[str, Any]:
        grid = self._grid
        own = [record for record in grid.results if record.task.device.id == device.id]
        roof = grid.rooflines.get(device.id)
        origin = grid.origin(device)
        probes = [probe for probe in grid.probes if probe.task.device.id == device.id]
        states = [r.best.conditions for r in own if r.best and r.best.conditions]
        degrees = [state.temperature_c for state in states if state.temperature_c is not None]
        shown = {"id", "name", "type", "version", "transport", "compute_units", "max_group_size"}
        shown |= {"local_bytes", "global_bytes", "max_buffer_bytes", "environment"}
        return device.model_dump(include=shown) | {
            "label": grid.label(device),
            "platform": cells.driver(device),
            "drivers": list(dict.fromkeys(record.task.device.driver for record in own)),
            "host": cells.host(device) if device.host else "",
            "origin": origin.name,
            "recorded": origin.recorded,
            "hardware": origin.hardware,
            "dates": grid.dates(device),
            "roof": roof._asdict() if roof else None,
            "probes": [self._probe(probe) for probe in probes],
            "temperatures": [min(degrees), max(degrees)] if degrees else [],
            "throttled": sum(state.throttled for state in states),
        }

    def _probe(self, probe: Record) -> dict[str, Any]:
        problem = probe.task.problem
        cell = self._cell(probe)
        about = {"key": slot(probe.task)[:8], "name": problem.name, "title": cells.title(probe)}
        return about | {"flops": problem.flops, "bytes": problem.bytes_moved, "cell": cell}

    def _row(self, row: Sequence[AnyRecord], likeness: Mapping[str, int]) -> dict[str, Any]:
        problem = row[0].task.problem
        by_device = {record.task.device.id: self._cell(record) for record in row}
        for id_ in comparable(row):
            by_device[id_] = by_device[id_]._replace(likeness=likeness[id_])
        return {
            "key": f"{slot(row[0].task)[:8]}-{problem.seed}",  # names the row in the page's address
            "title": shared_title(row),
            "program": problem.program,
            "isModel": isinstance(row[0], ModelRecord),
            "name": problem.name,
            "models": self._grid.models_with(row),
            "repeats": problem.repeats,
            "flops": problem.flops,
            "bytes": problem.bytes_moved,
            "differs": differences(row),
            "cells": [*map(by_device.get, self._columns)],
        }

    def _cell(self, record: AnyRecord) -> Cell:
        cell = Cell(
            status=record.status,
            message=self._text(_log(record.message.partition(FIRST_FAILURE)[0])),
            replay=[*map(self._text, self._commands.replay(record))],
            conditions=self._text(_conditions(record)),
        )
        if best := record.best:
            cell = cell._replace(
                median=_short(best.median_s),
                low=_short(best.ci_low_s),
                high=_short(best.ci_high_s),
                special=bool(best.arithmetic),
                doubts=best.doubts,
                error=_short(best.error, 2),
            )
        if isinstance(record, ModelRecord):
            return self._of_model(cell, record)
        return self._of_problem(cell, record)

    def _of_model(self, cell: Cell, record: ModelRecord) -> Cell:
        return cell._replace(
            run=[*map(self._text, self._commands.infer(record.task))],
            variant=cells.setup(record),
            config=self._text(config_text(record.setup.config)),
            model=self._model(record),
        )

    def _of_problem(self, cell: Cell, record: Record) -> Cell:
        best = record.best
        unit = best.median_s if best else 1
        cell = cell._replace(
            trials=[round(t.median_s / unit, 3) if t.median_s else t.status for t in record.trials],
            counts=trial_counts(record),
            failures=self._failures(record),
            run=[*map(self._text, self._commands.run(record))],
            exhausted=record.ended_by == "space",
        )
        if not best:
            return cell
        variant = cells.variant(best)
        return cell._replace(
            variant=variant,
            special=bool(best.arithmetic) or variant != best.variant,
            config=self._text(config_text(best.config)),
            share=_short(self._grid.share(record), 3),
            plain=_short(record.best_plain.median_s) if best.arithmetic and record.best_plain else None,
            prepare=_short(best.prepare_s),
            energy=_short(best.energy_j),
            ties=self._text(cells.ties(best)),
            constants=best.constants,
            shareNote=self._text(self._grid.share_note(record)),
            errors=self._errors(record),
        )

    def _model(self, record: ModelRecord) -> dict[str, Any] | None:
        if not (model := record.model):
            return None
        run = model_tables.reference_run(record)
        shown = {"launches", "peak_bytes", "file_bytes", "accuracy", "sustained"}
        shown |= {"build_s", "load_s", "p90_s", "p99_s", "first_result_s"}
        return model.model_dump(include=shown) | {
            "isUnbeaten": id(record) in self._unbeaten,
            "steady_s": model.sustained and model.sustained.steady_s,
            "library": run and run.time and run.time._asdict() | {"name": run.name},
            "speedup": run and run.speedup and run.speedup._asdict(),
            "against": run and against_library(record, run),
            "layers": [
                [self._text(each.name), self._text(each.kind), _short(each.seconds)]
                for each in record.time_by_layer
            ],
        }

    def _errors(self, record: Record) -> list[tuple[int, float | None, float | None]]:
        found = [(name, best.slowdown, best.result.error) for name, best in variant_bests(record).items()]
        runs = library_runs(record)
        found += [(f"library {run.name}", run.speedup.median, run.error) for run in runs if run.speedup]
        return [
            (self._text(name), _short(ratio, 3), _short(error, 2)) for name, ratio, error in found if error
        ]

    def _failures(self, record: Record) -> list[list[Any]]:
        """Lists each distinct log as [status, log, [[a trial's number, its name, its command], ...]]."""
        found: dict[tuple[str, str], list[Any]] = {}
        for number, trial in enumerate(record.trials, 1):
            if not trial.failed:
                continue
            key = (trial.status, trial.message)
            if key not in found:
                limit = MAX_LOG if len(found) < MAX_LOGS else MAX_LOG // 40
                found[key] = [trial.status, self._text(_log(trial.message, limit)), []]
            name = self._text(f"{trial.variant} {config_text(trial.config)}")
            found[key][-1].append([number, name, [*map(self._text, self._commands.run(record, trial))]])
        return list(found.values())

    def _network(self, network: Timed) -> dict[str, Any]:
        return {
            "name": network.name,
            "layers": [
                {"name": layer.name, "repeats": layer.repeats, "row": at} for layer, at in network.layers
            ],
            "totals": [
                {
                    "device": self._columns[total.device.id],
                    "text": total.text,
                    "lacks": total.lacks,
                    "covers": str(total.coverage),
                    "cold": total.cold,
                    "tokenRate": network.token_rate(total),
                    **total.time._asdict(),
                }
                for total in network.totals
            ],
            "leftOut": [group._asdict() for group in network.left_out],
            "flopsLeftOut": network.flops_left_out,
            "layouts": layouts_note(self._grid, network),
            "tokenBound": TOKEN_BOUND if network.tokens else "",
        }

    def _transfers(self) -> list[list[Any]]:
        """Lists each winner as [row, its device, [[device, and what `_slowdown` gives], ...]]."""
        row_of = {id(record): at for at, row in enumerate(self._grid.rows) for record in row}
        winners = []
        for source, transfers in portability.visits(self._grid):
            slowdowns = [[self._columns[target.task.device.id], *_slowdown(run)] for target, run in transfers]
            winners.append([row_of[id(source)], self._columns[source.task.device.id], slowdowns])
        return winners
