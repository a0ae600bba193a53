"""Recorded runs: results fit to publish, which join the reports of people who lack the device."""

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from cksweep.devices.device import Device
from cksweep.errors import BadInput, unknown, warn
from cksweep.files import DATA_ROOT
from cksweep.store.folders import Folder, read_folder
from cksweep.store.packed import RUN, Run, write_run
from cksweep.store.repetitions import spread
from cksweep.store.schema import AnyRecord, Result
from cksweep.store.scrubbing.results import Scrubber
from cksweep.support import layout

SHIPPED = DATA_ROOT / "results" / layout.RECORDED


def recorded_paths(results: Path) -> dict[str, Path]:
    """Finds the recorded runs by name. One in the user's results folder replaces a shipped one."""
    roots = (SHIPPED, results / layout.RECORDED)
    return {file.parent.name: file.parent for root in roots for file in sorted(root.glob(f"*/{RUN}"))}


def recorded_runs(results: Path) -> list[Folder]:
    """Reads every recorded run, and leaves out a damaged one with a warning."""
    runs = []
    for path in recorded_paths(results).values():
        try:
            runs.append(read_folder(path))
        except BadInput as error:
            warn(f"{error}; it is left out")
    return runs


def find_recorded(name: str, results: Path) -> Folder:
    """Reads the recorded run of this name, or in this folder."""
    known = recorded_paths(results)
    if (Path(name) / RUN).is_file():
        return read_folder(Path(name))
    if name not in known:
        raise unknown("recorded run", name, known)
    return read_folder(known[name])


def record_run(folder: Folder, devices: Iterable[Device], target: Path, hardware: str) -> Run:
    """Writes these devices' results to `target` as a recorded run, without private names and paths.

    It leaves out what did not finish, and problems on the user's own tensors.
    """
    ids = {device.id for device in devices}

    def is_publishable(record: Result) -> bool:
        is_finished = bool(record.is_finished or record.task.refusal)
        return record.task.device.id in ids and is_finished and not record.task.problem.own_data

    folder = Scrubber(folder.results).results(folder)
    records = cast("list[AnyRecord]", [*filter(is_publishable, spread(folder.results))])
    probes = [*filter(is_publishable, folder.probes)]
    if not any(record.best for record in records):
        raise BadInput(f"{folder.path} has no winner on seeded data to record")
    keys = [record.task.key for record in folder.records if record.task.device.id in ids]
    visits = {key: folder.visits[key] for key in keys if key in folder.visits}
    run = Run(hardware=hardware, records=records, probes=probes, networks=folder.networks, visits=visits)
    write_run(run, target)
    return run
