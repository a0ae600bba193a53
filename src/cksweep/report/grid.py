"""Records by problem and device, from one results folder or from many."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.experiments.plan import Plan
from cksweep.problems.network import Network
from cksweep.report import cells
from cksweep.report.layer_rows import row_name, rows_with_layers, slots_in_any_layout
from cksweep.report.roofline import rooflines
from cksweep.store.folders import Folder, Results, read_sweep, slot
from cksweep.store.recorded import recorded_runs
from cksweep.store.schema import AnyResult, Record, Result, Transferred
from cksweep.support.groups import grouped
from cksweep.support.stats import EQUAL


class Origin(NamedTuple):
    """Where a device's results come from."""

    device: str  # its id there
    name: str = ""  # of the merged folder or the recorded run; empty for the user's own
    recorded: bool = False
    hardware: str = ""
    path: Path = Path()

    @property
    def remark(self) -> str:
        """Returns what a device's name says of its origin."""
        if self.recorded:
            return "recorded"
        return f"from {self.name}" if self.name else ""


@dataclass(eq=False)
class Grid(Results):
    """Records arranged with a row for each problem, a row for each whole model, and a column for each device.

    A report's grid holds the live devices, which are those of the user's own and merged folders. Its `whole`
    has the devices of recorded runs too.
    """

    origins: Mapping[str, Origin] = field(default_factory=dict)  # by device id
    files: Mapping[str, Path] = field(default_factory=dict)  # each task's folder, by its key
    with_recorded: "Grid | None" = None

    def __post_init__(self) -> None:
        self.rooflines = rooflines(self.probes, self.records)
        self._paths: dict[int, tuple[Result, Path]] = {}  # by id(), which holding the record keeps unique
        self._columns = _by_device(self.records)
        self.devices: list[Device] = [column[0].task.device for column in _by_device(self.results).values()]
        self.rows, self.layer_rows = rows_with_layers(_rows(self.records), self.networks)
        self.model_rows = _rows(self.models)

    @classmethod
    def of(cls, plan: Plan) -> "Grid":
        """Reads the grid of a plan's results, with the recorded runs joined to it."""
        return combine(read_sweep(plan), [], recorded_runs(plan.results))

    @property
    def whole(self) -> "Grid":
        """Returns the grid of all devices, live and recorded."""
        return self.with_recorded or self

    @property
    def basis(self) -> "Grid":
        """Returns the grid whose devices set the problems: the live ones, if there are any."""
        return self if self.results else self.whole

    @property
    def all_rows(self) -> list[Sequence[Result]]:
        """Returns the problems' rows, and then the models'."""
        return [*self.rows, *self.model_rows]

    @cached_property
    def transfers(self) -> dict[str, dict[str, Transferred]]:
        """Returns how each configuration did on each task, by task key and then by configuration name.

        The task's own winner is included, with a slowdown of 1.
        """
        found = {
            key: {transferred.name: transferred for transferred in transfers}
            for key, transfers in self.visits.items()
        }
        for record in self.records:
            if best := record.best:
                about = best.model_dump(include={"variant", "config", "median_s", "arithmetic", "tolerance"})
                by_name = found.setdefault(record.task.key, {})
                by_name[best.name] = Transferred(**about, status="ok", slowdown=EQUAL)
        return found

    @cached_property
    def likeness(self) -> list[dict[str, int]]:
        """Numbers each row's results by device id, so that those that were made alike have equal numbers."""
        return [_likeness(row) for row in self.all_rows]

    @cached_property
    def _names(self) -> dict[str, str]:
        return cells.device_names(self.devices, {id_: origin.remark for id_, origin in self.origins.items()})

    @cached_property
    def _models_by_layer(self) -> dict[str, list[tuple[str, str]]]:
        pairs = ((key, cells.title(model)) for model in self.models for key in model.task.layers)
        return grouped(pairs, lambda pair: pair[0])

    def models_with(self, row: Sequence[Result]) -> list[str]:
        """Names the whole models of which a row's problem is a layer."""
        keys = {record.task.problem.key for record in row} if self.models else set()
        return sorted({title for key in keys for _, title in self._models_by_layer.get(key, ())})

    def without_layers(self) -> "Grid":
        """Returns the grid without the problems that are only there as layers of its whole models."""
        listed = {
            key for network in self.networks for layer in network.layers for key in row_name(layer).split()
        }
        layers = self._models_by_layer.keys() - listed
        if not layers:
            return self
        # One without a result stays, since it is why its model has none.
        results = [each for each in self.results if each.task.problem.key not in layers or not each.best]
        whole = self.with_recorded and self.with_recorded.without_layers()
        return replace(self, results=results, with_recorded=whole)

    def share(self, record: Record) -> float | None:
        """Returns the share of its device's measured limits that a result reaches, if they are known."""
        roofline = self.rooflines.get(record.task.device.id)
        return roofline.share(record) if roofline else None

    def share_note(self, record: Record) -> str:
        """Says why a result's share is in doubt, or how it can be over 100%."""
        roofline = self.rooflines.get(record.task.device.id)
        return roofline.share_note(record) if roofline else ""

    def on(self, device: Device) -> list[Record]:
        """Returns one device's records of single problems."""
        return self._columns.get(device.id, [])

    def origin(self, device: Device) -> Origin:
        return self.origins.get(device.id) or Origin(device.id)

    def dates(self, device: Device) -> str:
        """Returns the day, or the first and last days, on which a device's winners were measured."""
        own = (record for record in self.results if record.task.device.id == device.id)
        days = sorted({record.best.measured_at[:10] for record in own if record.best})
        return " to ".join(dict.fromkeys(days[:1] + days[-1:]))

    def label(self, device: Device) -> str:
        """Returns the name by which a reader knows a device. No two devices have the same."""
        return self.whole._names[device.id]

    def file(self, record: Result, run: Result | None = None) -> Path | None:
        """Returns the path of a record's file, or None for a task whose search never ran to an end.

        It is relative to the results folder, or to the folder that a recorded run is unpacked to. With `run`,
        it is the file of that one of the record's repetitions.
        """
        if not (run or record).is_finished:
            return None
        if id(record) not in self._paths:  # every table asks
            self._paths[id(record)] = record, record.task.record_path(Path())
        _, path = self._paths[id(record)]
        folder = self.files.get(record.task.key, path.parent)
        if run and record.repetitions:
            folder = folder.with_name(run.task.folder(Path()).name)
        return folder / path.name


def differences(row: Sequence[Result]) -> list[str]:
    """Lists which of layout, kernels, seed, method and budget are not the same for all of a row's results."""
    run = [record for record in row if record.is_finished]
    sources = {pair for record in run if isinstance(record, Record) for pair in record.sources.items()}
    has_other_text = len(dict(sources)) < len(sources)
    digests = {record.program_digest for record in run if record.program_digest}
    versions = [record.task.version for record in run if isinstance(record, Record) and record.task.version]
    if len(versions) == len(run):  # a variant that one device does not run makes no difference
        digests = {version.shared for version in versions}
    variants = {pair for version in versions for pair in version.variants.items()}
    searches = [vars(record.task.budget) | vars(record.task.restriction) for record in run]
    inputs = row[0].task.problem.used_inputs  # nothing but a layer's layouts gives one row other inputs
    found = {
        "layout": any(record.task.problem.used_inputs != inputs for record in row[1:]),
        "kernels": has_other_text or len(dict(variants)) < len(variants) or len(digests) > 1,
        "seed": len({(r.task.problem.seed, r.task.problem.own_data) for r in run}) > 1,
        "method": len({(r.method, r.task.caches) for r in run}) > 1,
        "budget": any(search != searches[0] for search in searches),
    }
    return [name for name, differs in found.items() if differs]


def _likeness(row: Sequence[Result]) -> dict[str, int]:
    def is_alike(records: Sequence[Result]) -> bool:
        return set(differences(records)) <= {"layout"}  # like its variant, that is the device's own choice

    if is_alike(row):
        return {record.task.device.id: 0 for record in row}
    kinds: list[Result] = []  # the first of each
    numbers = {}
    for record in (record for record in row if record.best):
        number = next((at for at, kind in enumerate(kinds) if is_alike([kind, record])), len(kinds))
        if number == len(kinds):
            kinds.append(record)
        numbers[record.task.device.id] = number
    return numbers


def combine(own: Folder, merged: Sequence[Folder], recorded: Sequence[Folder]) -> Grid:
    """Makes one grid of the user's own folder, the folders merged into it, and recorded runs.

    Recorded runs join on the live devices' problems, or in full where there is no live device.
    """
    columns = _Columns()
    columns.add(own, "")
    for folder in merged:
        columns.add(folder, folder.path.name, folder.path.relative_to(own.path))
    live = columns.grid()
    wanted = {slot(row[0].task) for row in live.all_rows}
    layers = [layer for network in live.networks for layer in network.layers if layer.in_layouts]
    for folder in recorded:
        in_any_layout = slots_in_any_layout(folder.records, layers)
        columns.add(folder, folder.path.name, only=wanted | in_any_layout)
    if len(columns.records) > len(live.results):
        live.with_recorded = columns.grid()
    return live


def _by_device(records: Iterable[AnyResult]) -> dict[str, list[AnyResult]]:
    return grouped(records, lambda record: record.task.device.id)


def _rows(records: Iterable[AnyResult]) -> list[list[AnyResult]]:
    shapes = grouped(records, lambda record: slot(record.task))
    return [row for alike in shapes.values() for row in _by_data(alike)]


def _by_data(records: list[AnyResult]) -> list[list[AnyResult]]:
    """Splits the records of one shape into rows: one, unless a sweep has the shape with several seeds."""
    if len(_by_device(records)) == len(records):
        return [records]
    return [*grouped(records, lambda record: record.task.problem.key).values()]


class _Columns:
    """Gives each device of each folder a column.

    An id names a model, not a machine. Two folders' equal devices share a column unless they hold different
    measurements of one problem; then the later one's id, and its tasks' keys, end in @ and its folder's name.
    """

    def __init__(self) -> None:
        self.records: list[Result] = []
        self._probes: list[Record] = []
        self._others: list[Result] = []
        self._transfers: dict[str, list[Transferred]] = {}
        self._networks: list[Network] = []
        self._origins: dict[str, Origin] = {}
        self._files: dict[str, Path] = {}
        self._held: dict[str, dict[str, Result]] = {}  # by column and shape

    def grid(self) -> Grid:
        return Grid(
            results=list(self.records),
            probes=list(self._probes),
            visits=dict(self._transfers),
            networks=list(self._networks),
            origins=self._origins,
            files=self._files,
            other_results=list(self._others),
        )

    def add(self, folder: Folder, name: str, within: Path = Path(), only: set[str] | None = None) -> None:
        """Adds the records of a folder that lies at `within`, or with `only` those of these shapes."""
        probes = _by_device(folder.probes)
        column_of_record: dict[int, str] = {}  # by the record's id()
        column_of_shape: dict[tuple[str, str], str] = {}  # by device id and shape
        for id_, records in _by_device(folder.results).items():
            shaped = [(slot(record.task), record) for record in records]
            if only:
                shaped = [(key, record) for key, record in shaped if key in only]
            if folder.recorded and not any(record.best for _, record in shaped):
                continue
            column = self._column(Origin(id_, name, folder.recorded, folder.hardware, folder.path), shaped)
            held = self._held.setdefault(column, {})
            new = [(key, record) for key, record in shaped if key not in held]
            held.update(new)
            column_of_record |= {id(record): column for _, record in new}
            column_of_shape |= {(id_, key): column for key, _ in new}
            if not any(probe.task.device.id == column for probe in self._probes):
                self._probes += [_moved(probe, column) for probe in probes.get(id_, ())]
        for record in folder.results:
            if id(record) in column_of_record:
                moved = _moved(record, column_of_record[id(record)])
                self.records.append(moved)
                if name:
                    self._files[moved.task.key] = record.task.folder(within)
                if record.task.key in folder.visits:
                    self._transfers[moved.task.key] = folder.visits[record.task.key]
        for record in folder.other_results:
            if target := column_of_shape.get((record.task.device.id, slot(record.task))):
                moved = _moved(record, target)
                self._others.append(moved)
                if name:
                    self._files[moved.task.key] = record.task.folder(within)
        if not only:
            self._networks += folder.networks

    def _column(self, origin: Origin, shaped: Sequence[tuple[str, Result]]) -> str:
        """Returns the column for one device's records: an existing one that they agree with, or a new one."""
        fingerprint = shaped[0][1].task.device.fingerprint()
        for column, held in self._held.items():
            if self._origins[column].device == origin.device:
                same = [held[key].best == record.best for key, record in shaped if key in held]
                if origin.recorded and len(same) == len(shaped) and all(same):
                    return column  # it was recorded from these very results
                device = next(iter(held.values())).task.device
                known = device.fingerprint() | {"id": origin.device}
                if not origin.recorded and all(same) and known == fingerprint:
                    return column
        column = origin.device
        while column in self._held or (origin.recorded and "@" not in column):
            column += f"@{origin.name}"
        self._origins[column] = origin
        return column


def _moved(record: AnyResult, column: str) -> AnyResult:
    """Returns the record with the column's name as its device's id, and a task key to match."""
    task = record.task
    if column == task.device.id:
        return record
    key = task.key + column.removeprefix(task.device.id)
    device = task.device.model_copy(update={"id": column})
    task = task.model_copy(update={"device": device, "key": key})
    return record.model_copy(update={"task": task})
