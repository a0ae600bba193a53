"""Recorded runs: results fit to publish, which join the reports of people who lack the device."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import TypeVar

from cksweep.devices.device import Device
from cksweep.errors import BadInput, unknown, warn
from cksweep.files import DATA_ROOT
from cksweep.store.folders import Folder, read_folder
from cksweep.store.models import LibraryRun, Record, Transferred, Trial
from cksweep.store.packed import RUN, Run, write_run
from cksweep.store.repetitions import spread
from cksweep.support import layout

SHIPPED = DATA_ROOT / "results" / layout.RECORDED
FOLDERS = re.compile(r"(?:(?<![\w/.)\]])|(?<=-I))/(?:[^\s/:\"'*]+/)+")  # of an absolute path
Said = TypeVar("Said", Record, Trial, Transferred, LibraryRun)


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

    def is_publishable(record: Record) -> bool:
        is_finished = bool(record.ended_by or record.task.refusal)
        return record.task.device.id in ids and is_finished and not record.task.problem.own_data

    records = [_anonymous(record) for record in spread(folder.records) if is_publishable(record)]
    probes = [_anonymous(record) for record in folder.probes if is_publishable(record)]
    if not any(record.best for record in records):
        raise BadInput(f"{folder.path} has no winner on seeded data to record")
    transfers = {
        r.task.key: [_scrubbed(transferred, r.task.device) for transferred in folder.visits[r.task.key]]
        for r in folder.records
        if r.task.device.id in ids and r.task.key in folder.visits
    }
    networks = [n.model_copy(update={"name": PurePath(n.name).name}) for n in folder.networks]
    run = Run(hardware=hardware, records=records, probes=probes, networks=networks, visits=transfers)
    write_run(run, target)
    return run


def _anonymous(record: Record) -> Record:
    device = record.task.device
    cleared = {"uuid": "", "library": "", "node": "", "remote": None}
    environment = {name: _scrub(value, device) for name, value in device.environment.items()}
    system = device.host
    if system:
        # Where a board does not name its model, its hostname stands in.
        model = system.model if device.transport == "adb" or " " in system.model else "board"
        system = system.model_copy(update={"model": model, "serial": "", "machine": ""})
    public = device.model_copy(update={**cleared, "environment": environment, "host": system})
    trials = [_scrubbed(trial, device) for trial in record.trials]
    problem = record.task.problem
    if record.task.is_model:
        source = problem.source | {"file": PurePath(problem.source["file"]).name}
        problem = problem.model_copy(update={"source": source})
    task = record.task.model_copy(update={"device": public, "problem": problem})
    libraries = [_scrubbed(run, device) for run in record.libraries]
    update = {"task": task, "trials": trials, "libraries": libraries, "reads": [], "packed_attempts": ""}
    return _scrubbed(record, device).model_copy(update=update)


def _scrubbed(said: Said, device: Device) -> Said:
    return said.model_copy(update={"message": _scrub(said.message, device)})


def _scrub(text: str, device: Device) -> str:
    """Removes folders and machines' names from a message.

    Build logs name the driver's cache, and a remote's errors name the remote.
    """
    names = [device.node]
    if device.host:
        names.append(device.host.serial)
    if device.remote:
        names += [device.remote.name, device.remote.user]
    text = FOLDERS.sub("", text)
    for name in filter(None, names):
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "...", text)
    return text
