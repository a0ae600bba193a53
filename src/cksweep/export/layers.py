"""Which of a device's records an export takes, and the layers that they serve."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import cast

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.errors import BadInput
from cksweep.experiments.plan import METHOD
from cksweep.experiments.work import problems_on
from cksweep.export.fastest import by_problem, fastest, is_disproved
from cksweep.problems.network import REFUSAL, Layer, Network
from cksweep.problems.problem import DEFAULT_SEED, Problem
from cksweep.report import cells
from cksweep.store.folders import Folder, shape, slot
from cksweep.store.reuse import is_edited
from cksweep.store.schema import AnyRecord, Record, Result

COMMAND = "its winner is a command; if the program has a kernel too, tune that with `--variant`"


@dataclass(frozen=True)
class Selection:
    """The records of one device that an export takes, and the layers that they serve."""

    network: str | None
    layers: list[Layer]
    records: dict[str, Record]  # by `Layer.problem`
    untuned: list[str]  # the keys of problems that have no record
    refused: list[Layer] = field(default_factory=list)  # the networks' heavy layers that have no problem
    cells: list[Record] = field(default_factory=list)  # the problems' records at all of a study's levels


def title(record: Record) -> str:
    """Names a record's problem by its own name, or else as the report does."""
    return record.task.problem.name or cells.problem_title(record.task.problem)


def with_fastest_plain(folder: Folder) -> Folder:
    """Lets a run under another restriction stand for a record that has no plain winner."""

    def place(record: Result) -> tuple[str, str]:
        return record.task.device.id, slot(record.task)

    standing, others = (cast("Sequence[AnyRecord]", own) for own in (folder.results, folder.other_results))
    slowest_first = sorted(others, key=lambda r: -r.best_plain.median_s if r.best_plain else 0)
    quickest = {place(record): record for record in slowest_first if record.best_plain}
    records = [r if r.best_plain else quickest.get(place(r), r) for r in standing]
    return replace(folder, results=records)


def _standing(folder: Folder, device: Device, *, plain: bool) -> dict[str, Record]:
    """Returns the record to export for each of the device's problems, by its `shape`.

    Of a study's records it is the fastest. A restricted run stands in where a command won.
    """
    restricted = by_problem(folder.others)
    found = {}
    for (device_id, work), records in by_problem(folder.records).items():
        if device_id != device.id:
            continue
        chosen = fastest(records, plain=plain)
        if not chosen and any(record.best for record in records):
            chosen = fastest([*records, *restricted.get((device_id, work), [])], plain=plain)
        if not chosen:  # then the one that best explains why there is no kernel
            telling = min(records, key=lambda record: (not record.best, record.status != "failed"))
            chosen = _without_disproved(telling, records)
        found[work] = chosen
    return found


def _without_disproved(record: Record, siblings: Sequence[Record]) -> Record:
    winners = [best for best in (record.best, record.best_plain) if best]
    if not any(is_disproved(best.name, record, siblings) for best in winners):
        return record
    message = "its winner gave a wrong answer at other levels of the study"
    return record.model_copy(
        update={"status": "failed", "message": message, "best": None, "best_plain": None}
    )


def outdated(selection: Selection, catalog: Catalog) -> list[str]:
    """Says, for each cause, which of the results are not those that tuning would give now."""
    titles: dict[str, list[str]] = {}
    for record in selection.records.values():
        if record.best and (cause := _outdated_by(record, catalog)):
            titles.setdefault(cause, []).append(title(record))
    return [f"{', '.join(own)}: {cause}; tune again, then export" for cause, own in titles.items()]


def _outdated_by(record: Record, catalog: Catalog) -> str | None:
    name = record.task.problem.program
    with suppress(BadInput):  # it may be another machine's program, or half edited
        program = catalog.program(name)
        # An earlier release stored a source without the lines that --portable needs before it.
        edited = not all(program.sources.get(v, "").endswith(text) for v, text in record.sources.items())
        if record.method == METHOD:  # other methods take their digests in other ways
            edited |= is_edited(record, program)
        if edited:
            return f"{name} has been edited since, and this is its old version"
    return None


def of_network(
    folder: Folder, device: Device, network: Network, problems: Sequence[Problem], *, plain: bool = False
) -> Selection:
    """Selects a device's records for a network's layers.

    A record serves a layer of the same work, whatever name and seed it was tuned under.
    """
    network, problems = network.on(device), problems_on(device, problems)
    stored = _standing(folder, device, plain=plain)
    records = {p.key: _named(stored[shape(p)], p.name) for p in problems if shape(p) in stored}
    untuned = [problem.key for problem in problems if problem.key not in records]
    groups = by_problem(folder.records)
    every = [_named(record, p.name) for p in problems for record in groups.get((device.id, shape(p)), [])]
    return Selection(network.name, network.layers, records, untuned, _refused(network.layers), every)


def of_device(folder: Folder, device: Device, *, plain: bool = False) -> Selection:
    """Selects all of a device's records.

    The layers are those of the last sweep's networks, and then every other problem as a layer of its own.
    """
    swept = [network.on(device) for network in folder.networks]
    wanted = {layer.problem for network in swept for layer in network.layers}
    seeds = {DEFAULT_SEED, *(record.task.problem.seed for record in folder.records)}

    def key_of(problem: Problem) -> str:
        """Returns the key that a layer knows the problem by, or else its own.

        A later run on other data may have taken the place of the sweep's.
        """
        keys = (problem.model_copy(update={"seed": seed, "own_data": None}).key for seed in seeds)
        return next((key for key in keys if key in wanted), problem.key)

    records = {key_of(r.task.problem): r for r in _standing(folder, device, plain=plain).values()}
    networks = [n for n in swept if any(layer.problem in records for layer in n.layers)]
    layers = [layer for network in networks for layer in network.layers]
    refused = _refused(layers)
    served = {layer.problem for layer in layers}
    reasons = {layer.left_out for layer in refused}
    for key, record in records.items():
        if key not in served and record.task.problem.inputs.get(REFUSAL) not in reasons:
            about = record.task.problem.model_dump(include={"repeats", "flops"})
            if record.best and record.best.clock == "own":
                about["left_out"] = COMMAND
            elif record.status in ("ok", "failed"):
                about["problem"] = key
            else:
                about["left_out"] = record.message
            layers.append(Layer(name=title(record), kind=record.task.problem.program, **about))
    untuned = [key for key in served if key and key not in records]
    name = ", ".join(network.name for network in networks) or None
    every = [record for record in folder.records if record.task.device.id == device.id]
    return Selection(name, layers, records, untuned, refused, every)


def _refused(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if not (layer.problem or layer.is_light)]


def _named(record: Record, name: str) -> Record:
    problem = record.task.problem.model_copy(update={"name": name})
    return record.model_copy(update={"task": record.task.model_copy(update={"problem": problem})})
