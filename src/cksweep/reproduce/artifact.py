"""An artifact: a study's experiment, programs, results and environment in one file, for a reviewer."""

import json
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from cksweep.catalog.loading import Catalog
from cksweep.catalog.sources import folder_files
from cksweep.errors import BadInput, located, warn
from cksweep.experiments.experiment import load_experiment
from cksweep.export.header import templates
from cksweep.files import DATA_ROOT, replacing, unchanged, write_text
from cksweep.report import cells
from cksweep.report.grid import combine
from cksweep.report.publish import write_reports
from cksweep.reproduce.environment import write_environment
from cksweep.search.own import FOLDER as STRATEGIES
from cksweep.search.strategies import strategy_digest
from cksweep.store.folders import Folder, has_results, planned_keys, read_folder
from cksweep.store.merging import merged_paths, unpack
from cksweep.store.models import FORMAT, Record, require_known_format
from cksweep.store.repetitions import spread
from cksweep.support import layout
from cksweep.support.documents import plain_keys
from cksweep.support.process import versions

MANIFEST = "artifact.json"
ORIGINAL = Path("original")
TOP = "study"  # the one folder in the archive
MAX_BYTES = 4 << 30
NO_OWNER: dict[str, Any] = {"uid": 0, "gid": 0, "uname": "", "gname": ""}


def folders_of(results: Path) -> list[Folder]:
    """Reads a results folder's own results, and those that were merged into it."""
    paths = merged_paths(results)
    return [read_folder(path) for path in ([results, *paths] if has_results(results) or not paths else paths)]


def measured(folder: Folder) -> list[Record]:
    """Returns the folder's records of searches that ran. A whole model's is none."""
    return [r for r in (*folder.records, *folder.others) if r.ended_by and not r.task.is_model]


def pack(results: Path, target: Path, experiment: Path | None, added: Sequence[Path]) -> int:
    """Writes the artifact of a results folder, and returns how many results it holds."""
    catalog = Catalog()
    folders = [_repeatable(folder, catalog) for folder in folders_of(results)]
    records = [record for folder in folders for record in measured(folder)]
    if not records:
        raise BadInput(f"{results} holds no result that can be repeated")
    with tempfile.TemporaryDirectory(prefix="cksweep-pack-") as name:
        root = Path(name)
        _copy_sources(root, records, catalog, experiment, added)
        copy = Catalog(root)
        for program in {record.task.problem.program for record in records}:
            with located("the copy lacks something, which --add can name"):
                if copy.program(program).digest != catalog.program(program).digest:
                    raise BadInput(f"{program} reads a file outside its folder")
        _copy_results(root / ORIGINAL, folders)
        _describe(root, records)
        with replacing(target) as file, tarfile.open(fileobj=file, mode="w:gz") as archive:
            archive.add(root, TOP, filter=lambda member: member.replace(**NO_OWNER, deep=False))
    return len(records)


def _why_not(record: Record, catalog: Catalog) -> str | None:
    """Says why today's workspace would not repeat this record."""
    task = record.task
    if task.problem.own_data:
        return "it was measured on tensors of --input"
    with suppress(BadInput):
        is_same = catalog.program(task.problem.program).digest == record.program_digest and unchanged(
            record.reads
        )
        if is_same and strategy_digest(task.restriction.strategy) == task.restriction.strategy_digest:
            return None
    return "its program or its strategy has changed since"


def _repeatable(folder: Folder, catalog: Catalog) -> Folder:
    """Leaves out the results that cannot be repeated. The last sweep's must all be there."""
    planned = set() if folder.path.parent.name == layout.MERGED.name else planned_keys(folder.path)
    dropped = set()
    for record in (*folder.records, *folder.others):
        if record.task.is_model:
            warn(f"{cells.title(record)} is left out, as every whole model is; its layers are packed")
            dropped.add(id(record))
    for record in measured(folder):
        if reason := _why_not(record, catalog):
            about = f"{cells.title(record)} on {record.task.device.id}"
            if record.task.key in planned:
                raise BadInput(f"{about}: {reason}; run the sweep again, and then pack")
            warn(f"{about} is left out: {reason}")
            dropped.add(id(record))
    records, others = ([r for r in own if id(r) not in dropped] for own in (folder.records, folder.others))
    return replace(folder, records=records, others=others)


def _copy_sources(
    root: Path, records: Sequence[Record], catalog: Catalog, experiment: Path | None, added: Sequence[Path]
) -> None:
    """Copies the programs, built-in ones too, and every other file of the workspace that the study needs."""
    problems = [record.task.problem for record in records]
    for name in {name for problem in problems for name in (problem.program, problem.solves) if name}:
        _copy(catalog.folders[name], root / "programs" / name)
    _copy(DATA_ROOT / "programs" / "common", root / "programs" / "common")
    usual = [Path("programs", "common"), STRATEGIES, Path("Snakefile"), Path("experiment.yaml")]
    needed = [*filter(Path.exists, usual), *added]
    needed += {Path(name) for record in records for name, known in record.reads if known}
    if experiment or usual[-1].exists():
        stated = load_experiment([experiment] if experiment else [], {})
        entries = (plain_keys(entry).get("file", []) for entry in (*stated.problems, stated.network or {}))
        files = [
            Path(str(name)) for named in entries for name in (named if isinstance(named, list) else [named])
        ]
        needed += [*filter(None, [experiment]), *filter(Path.exists, files)]
    for path in needed:
        if not path.exists():
            raise BadInput(f"{path}: no such file")
        if path.resolve().is_relative_to(Path.cwd()):
            _copy(path, root / path.resolve().relative_to(Path.cwd()))
        elif path in added or path == experiment:
            raise BadInput(f"{path} is outside this folder; copy it in")
        elif not path.is_relative_to(DATA_ROOT):
            warn(f"{path} is outside this folder, and is left out")


def _copy(source: Path, target: Path) -> None:
    for file in folder_files(source) if source.is_dir() else [source]:
        copy = target / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)


def _copy_results(target: Path, folders: Sequence[Folder]) -> None:
    """Writes the current records without their journals, and the tables and reports of them."""
    own, merged = Folder(target, []), []
    for folder in folders:
        if not folder.records:
            continue
        if folder.path.parent.name != layout.MERGED.name:
            unpack(folder, target)
            own = read_folder(target)
        else:
            unpack(folder, target / layout.MERGED / folder.path.name)
            merged.append(read_folder(target / layout.MERGED / folder.path.name))
    with chdir(target.parent):  # so that the page's commands name paths within the artifact
        write_reports(combine(own, merged, []), ORIGINAL)


def _describe(root: Path, records: Sequence[Record]) -> None:
    libraries = {
        (run.package, run.version) for record in spread(records) for run in record.libraries if run.version
    }
    devices = {f"{r.task.device.name}, {r.task.device.platform} {r.task.device.driver}" for r in records}
    packages = [name for name, _ in libraries]
    if any(record.task.device.remote for record in records):
        packages.append("ziglang")
    write_environment(root, packages)
    used = [*sorted(devices), *(" ".join(library) for library in sorted(libraries))]
    readme = templates().from_string(Path(__file__).with_name("artifact.md.in").read_text())
    write_text(root / "README.md", readme.render(count=len(records), versions=versions(), used=used))
    write_text(root / MANIFEST, json.dumps({"format": FORMAT, "versions": versions()}, indent=1) + "\n")


def open_artifact(path: Path) -> Path:
    """Returns an unpacked artifact's folder. A file is unpacked into this folder, which must be empty."""
    folder = path if path.is_dir() else Path()
    if not path.is_dir():
        _extract(path)
    if not (folder / MANIFEST).is_file():
        raise BadInput(f"{path} is no artifact of `cksweep pack`: it has no {MANIFEST}")
    with suppress(ValueError):
        require_known_format(json.loads((folder / MANIFEST).read_bytes()), path)
    return folder


def _extract(path: Path) -> None:
    try:
        with tarfile.open(path) as archive:
            members = [each for each in archive if each.name.startswith(f"{TOP}/")]
            members = [each.replace(name=each.name.removeprefix(f"{TOP}/"), deep=False) for each in members]
            if MANIFEST not in [each.name for each in members]:
                raise BadInput(f"{path} is no artifact of `cksweep pack`: it has no {MANIFEST}")
            if sum(each.size for each in members) > MAX_BYTES:
                raise BadInput(f"{path} unpacks to more than the limit of {MAX_BYTES >> 30} GiB")
            if any(not (each.name.startswith(".") or each.samefile(path)) for each in Path().iterdir()):
                resume = (
                    "; `cksweep repeat .` goes on with the study that is here"
                    if Path(MANIFEST).exists()
                    else ""
                )
                raise BadInput(
                    f"this folder is not empty, so a repeat could take its results for new ones{resume}"
                )
            members = [tarfile.data_filter(each, ".") for each in members]
            archive.extractall(members=members, filter="data")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise BadInput(f"{path} is no artifact of `cksweep pack`, or is damaged: {error}") from None
