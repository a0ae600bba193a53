"""Unpacks an artifact, and checks that it is whole."""

import filecmp
import hashlib
import json
import shutil
import tarfile
import zlib
from collections.abc import Mapping
from gzip import BadGzipFile
from pathlib import Path

from cksweep.errors import BadInput, warn
from cksweep.experiments.plan import Plan
from cksweep.store.merging import merged_paths
from cksweep.store.records import read_result
from cksweep.store.schema import FORMAT, require_known_format
from cksweep.support import layout
from cksweep.support.documents import Frozen

MANIFEST = "artifact.json"
ORIGINAL = Path("original")
RESULTS = Path("results")
# A repeat would take what lies there for its own measurements and references.
REPEATS_OWN = (RESULTS / layout.STORE, RESULTS / layout.CACHE)
TOP = "study"  # the one folder in the archive
STAGE = Path(".cksweep-unpacking")
MAX_BYTES = 4 << 30
MAX_FILES = 1_000_000


class Contents(Frozen):
    """What artifact.json holds."""

    format: int = FORMAT
    versions: dict[str, str]
    files: Mapping[str, str] = {}  # the SHA-256 of every other file; the first artifacts have none


def files_in(folder: Path) -> list[Path]:
    """Lists all the files below a folder, by their paths within it."""
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def open_artifact(path: Path) -> Path:
    """Returns the folder of an artifact that is whole. A file is unpacked into this folder."""
    if path.is_dir():
        for edited in _changed_files(path, path):
            warn(f"{edited} is not as it was packed")
        return path
    shutil.rmtree(STAGE, ignore_errors=True)  # what a killed unpacking left
    try:
        _extract(path)
        if changed := _changed_files(STAGE, path):
            raise BadInput(f"{path} is damaged: {changed[0]} is not as it was packed")
        names = files_in(STAGE)
        _require_room(names, path)
        for name in sorted(names, key=lambda name: name == Path(MANIFEST)):  # it marks the folder as whole
            name.parent.mkdir(parents=True, exist_ok=True)
            (STAGE / name).replace(name)
    finally:
        shutil.rmtree(STAGE, ignore_errors=True)
    return Path()


def _extract(path: Path) -> None:
    """Writes the archive's files to the stage."""
    size = 0
    try:
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                size += member.size
                if size > MAX_BYTES or count > MAX_FILES:
                    limit = f"{MAX_BYTES >> 30} GiB or {MAX_FILES:,} files"
                    raise BadInput(f"{path} unpacks to more than the limit of {limit}")
                if member.isdir() or not member.name.startswith(f"{TOP}/"):
                    continue
                name = member.name.removeprefix(f"{TOP}/")
                if not member.isfile() or any(map(Path(name).is_relative_to, (*REPEATS_OWN, STAGE))):
                    raise BadInput(f"{path} holds {name}, which no artifact of `cksweep pack` may")
                archive.extract(member.replace(name=name, deep=False), STAGE, filter="data")
            while archive.fileobj and archive.fileobj.read(1 << 20):  # gzip's checksum is at the very end
                pass
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile) as error:
        raise BadInput(f"{path} is no artifact of `cksweep pack`, or is damaged: {error}") from None


def _changed_files(folder: Path, given: Path) -> list[str]:
    """Lists the files that have been edited since packing. Refuses lost files and damaged results."""
    if not (folder / MANIFEST).is_file():
        resume = "; if its unpacking was cut short, name its file again" if folder == given else ""
        raise BadInput(f"{given} is no artifact of `cksweep pack`: it has no {MANIFEST}{resume}")
    try:
        document = json.loads((folder / MANIFEST).read_bytes())
        require_known_format(document, given)
        manifest = Contents.model_validate(document)
    except (ValueError, RecursionError):
        raise BadInput(f"{given} is damaged: {MANIFEST} cannot be read") from None
    for name in manifest.files:
        if not (folder / name).is_file():
            raise BadInput(f"{given} is damaged: {name} is missing")
    changed = [name for name, packed in manifest.files.items() if sha256(folder / name) != packed]
    damaged = [name for name in changed if Path(name).is_relative_to(ORIGINAL) and name.endswith(".json")]
    for results in (folder / ORIGINAL, *merged_paths(folder / ORIGINAL)):
        damaged += [str(file.relative_to(folder)) for file in _unreadable_results(results)]
    if damaged:
        raise BadInput(f"{given} is damaged: {damaged[0]} is cut, changed or missing")
    return changed


def _unreadable_results(results: Path) -> list[Path]:
    """Lists the plan and the records that a results folder should have, and that cannot be read."""
    records = set(results.glob(layout.RECORDS))
    if not records and not (results / layout.PLAN).exists():
        return []
    try:
        plan = Plan.model_validate_json((results / layout.PLAN).read_bytes())
    except (FileNotFoundError, ValueError):
        return [results / layout.PLAN]
    # A task whose device failed has a journal in place of a record.
    records |= {
        task.record_path(results) for task in plan.runnable if not task.journal_path(results).exists()
    }
    return sorted(file for file in records if not read_result(file))


def _require_room(names: list[Path], archive: Path) -> None:
    """Refuses this folder unless it holds only hidden files, and what this very artifact has put there."""
    is_unpacked = Path(MANIFEST).is_file() and filecmp.cmp(MANIFEST, STAGE / MANIFEST, shallow=False)
    has_begun = is_unpacked and all(map(Path.exists, names))
    visible = [each for each in Path().iterdir() if not each.name.startswith(".")]
    present = {*filter(Path.is_file, visible), *(top / name for top in visible for name in files_in(top))}
    foreign = [
        file
        for file in sorted(present.difference(names))
        if not (file.samefile(archive) or (has_begun and file.is_relative_to(RESULTS)))
        and "__pycache__" not in file.parts
    ]
    resume = "; `cksweep repeat .` goes on with the study that is here" if Path(MANIFEST).exists() else ""
    if foreign:
        raise BadInput(f"this folder is not empty ({foreign[0]}), and a repeat needs one of its own{resume}")
    for name in names:
        links = [place for place in (name, *name.parents) if place.is_symlink()]
        if links or (name.exists() and not _loses_nothing(name)):
            raise BadInput(f"this folder is not empty: unpacking would overwrite {[*links, name][0]}{resume}")
        hidden = Path(name.parts[0])
        if (
            hidden.name.startswith(".")
            and hidden.is_dir()
            and not {*files_in(hidden)} <= {*files_in(STAGE / hidden)}
        ):
            raise BadInput(f"this folder is not empty: unpacking would add files to {hidden}")


def _loses_nothing(name: Path) -> bool:
    """Says whether a file here is the staged one, or the start of it that a killed `tar` left."""
    staged = STAGE / name
    if not name.is_file() or name.stat().st_size > staged.stat().st_size:
        return False
    if name.parts[0].startswith("."):  # the user's own, for all that is known
        return filecmp.cmp(name, staged, shallow=False)
    with staged.open("rb") as whole:
        return whole.read(name.stat().st_size) == name.read_bytes()
