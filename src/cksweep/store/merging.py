"""Writing another folder's results as an ordinary results folder: unpacked, or merged into the user's."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cksweep.errors import BadInput
from cksweep.experiments.plan import Plan
from cksweep.files import digest, replacing, write_text
from cksweep.store.folders import Folder, note_asked, place, read_folder
from cksweep.store.journal import Journal
from cksweep.store.packed import RUN
from cksweep.store.recorded import recorded_runs
from cksweep.store.records import write_record, write_transfers
from cksweep.store.repetitions import spread
from cksweep.store.schema import AnyResult, Result, Transfers
from cksweep.store.scrubbing.texts import own_names
from cksweep.support import layout

ORIGIN = "origin"  # a file with a digest of the path that a merged folder came from
PLAIN = re.compile(r"\w[\w-]*")


class Holdings(NamedTuple):
    """All that a results folder's report is made from."""

    own: Folder
    merged: list[Folder]
    recorded: list[Folder]


def read_given(paths: Sequence[Path], results: Path) -> list[Folder]:
    """Reads the folders to be merged into `results`, so that a bad one is refused before any is copied."""
    found = [part for path in paths for part in _parts(path)]
    present = {path.resolve() for path in (results, *merged_paths(results))}
    distinct = {path.resolve(): path for path in found}
    given = [_read(path) for real, path in distinct.items() if real not in present]
    if not (given or layout.has_results(results) or merged_paths(results)):
        raise BadInput(f"{results} holds no results; run `snakemake all`, or name folders to merge")
    return given


def merge_all(given: Sequence[Folder], results: Path, *, join_recorded: bool) -> Holdings:
    """Merges these folders into `results`, whose lock the caller holds. Recorded runs are not copied."""
    own = _read(results) if layout.has_results(results) else Folder([], path=results)
    copies = [merge(folder, results) for folder in given if not folder.recorded]
    just_copied = {copy.path: copy for copy in copies}
    merged = [just_copied.get(path) or _read(path) for path in merged_paths(results)]
    runs = [folder for folder in given if folder.recorded]
    if join_recorded and (own.results or merged):
        runs += recorded_runs(results)
    return Holdings(own, merged, list({run.path.resolve(): run for run in runs}.values()))


def _parts(path: Path) -> list[Path]:
    """Lists a workspace's or results folder's own results, its merged folders and its recorded runs."""
    if not layout.has_results(path) and (path / "results").is_dir():
        path = path / "results"
    inner = [*merged_paths(path), *(run.parent for run in sorted(path.glob(f"*/{RUN}")))]
    return [path, *inner] if layout.has_results(path) or not inner else inner


def _read(path: Path) -> Folder:
    folder = read_folder(path)
    require_plain_names(folder)
    return folder


def merged_paths(results: Path) -> list[Path]:
    """Lists the folders that have been merged into `results`."""
    return [path for path in sorted((results / layout.MERGED).glob("*")) if layout.has_results(path)]


def _folder_name(path: Path) -> str:
    """Names a folder by its path. Most are called results, so then the one above says more."""
    path = path.resolve()
    return public_name(path.parent.name if path.name == "results" else path.name)


def public_name(name: str) -> str:
    """Makes a folder's name plain, without this user's or this machine's name, since reports show it."""

    def plain(text: str) -> str:
        return "-".join(re.findall(r"[a-z0-9]+", text.lower()))

    name = plain(name)
    for own in sorted(map(plain, own_names()), key=len, reverse=True):
        name = plain(f"-{name}-".replace(f"-{own}-", "-"))
    return name[:40] or "other"


def merge(folder: Folder, results: Path) -> Folder:
    """Copies the folder's current records into `results`, and returns the copy.

    Of an earlier copy from that path, the records that they do not replace stay.
    """
    origin = digest(str(folder.path.resolve()))
    target = place_for(_folder_name(folder.path), origin, results)
    whole = _over(folder, read_folder(target)) if layout.has_results(target) else folder
    _write_records(folder, target)
    write_text(target / ORIGIN, origin)
    _write_plan(whole, target)
    return replace(whole, path=target)


def unpack(run: Folder, target: Path) -> None:
    """Writes a recorded run out as an ordinary results folder."""
    _write_records(run, target)
    _write_plan(run, target)


def require_plain_names(folder: Folder) -> None:
    """Refuses names that are unsafe as parts of a path, since the folder may come from anyone."""
    for record in spread([*folder.results, *folder.probes, *folder.other_results]):
        for name in (record.task.device.id, record.task.problem.program, record.task.key):
            if not PLAIN.fullmatch(name):
                raise BadInput(f"{folder.path}: {name!r:.60} is no name of a device, program or result")


def place_for(name: str, origin: str, results: Path) -> Path:
    """Returns the first of `name`, `name-2` and so on that is free, or that holds a copy from this origin."""
    path = results / layout.MERGED / name
    number = 1
    while (path / ORIGIN).exists() and (path / ORIGIN).read_text() != origin:
        number += 1
        path = path.with_name(f"{name}-{number}")
    return path


def _over(new: Folder, old: Folder) -> Folder:
    """Lays `new` over `old`, whose records stay only for the devices and shapes that `new` lacks."""

    def kept(earlier: Iterable[AnyResult], later: Sequence[Result]) -> list[AnyResult]:
        taken = set(map(place, later))
        return [record for record in earlier if place(record) not in taken]

    records = kept(old.results, new.results)
    transfers = {r.task.key: old.visits[r.task.key] for r in records if r.task.key in old.visits}
    return replace(
        new,
        results=[*new.results, *records],
        probes=[*new.probes, *kept(old.probes, new.probes)],
        networks=list({network.name: network for network in (*old.networks, *new.networks)}.values()),
        visits={**transfers, **new.visits},
    )


def _write_records(folder: Folder, target: Path) -> None:
    require_plain_names(folder)
    for record in spread([*folder.results, *folder.probes, *folder.other_results]):
        file = folder.file(record)
        if file and file.is_file():
            with file.open("rb") as source, replacing(record.task.record_path(target)) as copy:
                shutil.copyfileobj(source, copy)
        elif record.is_finished:
            write_record(record, target)
        elif not record.task.refusal:
            record.task.record_path(target).unlink(missing_ok=True)
            Journal(record.task.journal_path(target)).note("device_error", message=record.message)


def _write_plan(folder: Folder, target: Path) -> None:
    """Writes the plan and the transfers, as if one sweep had asked for all of the folder's records."""
    tasks = [record.task for record in spread(folder.results)]
    probes = [record.task for record in folder.probes]
    plan = Plan(results=target, tasks=tasks, probes=probes, networks=folder.networks, portability=True)
    for old in target.glob(layout.TRANSFERS):
        old.unlink()
    for device in plan.devices:
        keys = (task.key for task in tasks if task.device.id == device.id)
        if transfers := {key: folder.visits[key] for key in keys if key in folder.visits}:
            write_transfers(Transfers(device=device.id, visits=transfers), folder.records, target)
    write_text(target / layout.PLAN, plan.model_dump_json())
    note_asked(plan)
