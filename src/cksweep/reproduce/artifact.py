"""An artifact: a study's experiment, programs, results and environment in one file, for a reviewer."""

import shutil
import tarfile
import tempfile
from collections.abc import Container, Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from cksweep.catalog.loading import Catalog
from cksweep.catalog.sources import folder_files
from cksweep.errors import BadInput, located, warn
from cksweep.experiments.experiment import load_experiment
from cksweep.export.header import templates
from cksweep.files import DATA_ROOT, VARIABLE, read_source, replacing, write_text
from cksweep.report import cells
from cksweep.report.grid import combine
from cksweep.report.publish import write_reports
from cksweep.reproduce.environment import FOLDER as ENVIRONMENT
from cksweep.reproduce.environment import packages_for_models, write_environment
from cksweep.reproduce.unpacking import (
    MANIFEST,
    MAX_BYTES,
    ORIGINAL,
    REPEATS_OWN,
    TOP,
    Contents,
    files_in,
    sha256,
)
from cksweep.search.own import FOLDER as STRATEGIES
from cksweep.search.strategies import strategy_digest
from cksweep.store.folders import Folder, read_folder, saved_plan
from cksweep.store.merging import ORIGIN, merged_paths, place_for, public_name, unpack
from cksweep.store.repetitions import spread
from cksweep.store.reuse import is_edited
from cksweep.store.schema import LibraryRun, ModelRecord, Record, Result
from cksweep.store.scrubbing.results import Scrubber
from cksweep.store.scrubbing.texts import within_workspace
from cksweep.support import layout
from cksweep.support.documents import plain_keys
from cksweep.support.process import versions

NO_OWNER: dict[str, Any] = {"uid": 0, "gid": 0, "uname": "", "gname": ""}
README = Path("README.md")
EXPERIMENT = Path("experiment.yaml")
RESERVED = (Path(MANIFEST), ORIGINAL, Path(ENVIRONMENT), *REPEATS_OWN)


class Packed(NamedTuple):
    """What an artifact took."""

    results: int
    files: list[str]  # of the workspace
    built_in: list[str]  # the programs that came with cksweep


def folders_of(results: Path) -> list[Folder]:
    """Reads a results folder's own results, and those that were merged into it."""
    paths = merged_paths(results)
    return [
        read_folder(path)
        for path in ([results, *paths] if layout.has_results(results) or not paths else paths)
    ]


def measured(folder: Folder) -> list[Record]:
    """Returns the folder's records of searches that ran."""
    return [r for r in (*folder.records, *folder.others) if r.ended_by]


def measured_models(folder: Folder) -> list[ModelRecord]:
    """Returns the folder's records of whole models that ran."""
    return [record for record in folder.models if record.model]


def pack(
    results: Path, target: Path, experiment: Path | None, added: Sequence[Path], as_is: Sequence[Path] = ()
) -> Packed:
    """Writes the artifact of a results folder. The files in `as_is` may hold private details."""
    catalog = Catalog()
    found = folders_of(results)
    scrubber = Scrubber((record for folder in found for record in folder.results), all_launches=True)
    files_of_models = _files_of_models(found, catalog)
    folders = [_repeatable(folder, catalog, scrubber, files_of_models) for folder in found]
    records = [record for folder in folders for record in measured(folder)]
    everything = [*records, *(model for folder in folders for model in measured_models(folder))]
    if not everything:
        raise BadInput(f"{results} holds no result that can be repeated")
    problems = [record.task.problem for record in records]
    programs = sorted({name for problem in problems for name in (problem.program, problem.solves) if name})
    built_in = [name for name in programs if not catalog.folders[name].is_relative_to(Path.cwd())]
    wanted = [catalog.folders[name] for name in programs if name not in built_in]
    wanted += _needed(records, experiment, [*added, *as_is])
    wanted += [file for own in files_of_models.values() for file in own]
    files = sorted({file for path in wanted for file in _workspace_files(path)})
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        largest = max(files, key=lambda file: file.stat().st_size)
        raise BadInput(f"an artifact holds at most {MAX_BYTES >> 30} GiB, and with {largest} it is more")
    with tempfile.TemporaryDirectory(prefix="cksweep-pack-") as name:
        root = Path(name)
        for folder in (DATA_ROOT / "programs" / name for name in (*built_in, "common")):
            for file in folder_files(folder):
                _copy(file, root / file.relative_to(DATA_ROOT))
        allowed = {file for path in as_is for file in _workspace_files(path)}
        for file in files:
            _copy(file, root / file)
            if file not in allowed:
                is_experiment = file in (EXPERIMENT, experiment and within_workspace(experiment))
                _keep_private(root / file, file, scrubber, is_experiment=is_experiment)
        copy = Catalog(root)
        for program in programs:
            for variant in catalog.description(program).variants.values():
                if scrubber.leads_outside(variant.options):
                    raise BadInput(
                        f"{program}: {variant.options} names a folder outside this one; copy it in"
                    )
        for program in {record.task.problem.program for record in records}:
            with located("the copy lacks something, which --add can name"):
                if copy.program(program).digest != catalog.program(program).digest:
                    raise BadInput(f"{program} reads a file outside its folder")
        public = [scrubber.results(folder) for folder in folders]
        with chdir(root):  # so that the plans and the page name paths within the artifact
            _write_results(public)
        probes = {record.task.problem.program for folder in folders for record in folder.probes}
        _describe(root, everything, {*programs, *probes})
        with replacing(target) as stream, tarfile.open(fileobj=stream, mode="w:gz") as archive:
            archive.add(root, TOP, filter=lambda member: member.replace(**NO_OWNER, deep=False))
    return Packed(len(everything), [*map(str, files)], built_in)


def _why_not(record: Record, catalog: Catalog, scrubber: Scrubber) -> str | None:
    """Says why today's workspace would not repeat this record."""
    task = record.task
    if task.problem.own_data:
        return "it was measured on tensors of --input"
    settings = map(str, (*task.problem.inputs.values(), *task.treatment.factors.values()))
    if outside := [text for text in settings if scrubber.leads_outside(text)]:
        return f"{outside[0]} is outside this folder, so copy it in"
    with suppress(BadInput):
        is_same = not is_edited(record, catalog.program(task.problem.program))
        if is_same and strategy_digest(task.restriction.strategy) == task.restriction.strategy_digest:
            return None
    return "its program or its strategy has changed since"


def _files_of_models(folders: Sequence[Folder], catalog: Catalog) -> dict[int, list[Path]]:
    """Returns the files of each whole model that can be repeated, by the `id` of its record."""
    files = {}
    for record in (record for folder in folders for record in folder.models):
        from cksweep.reproduce.models import model_files  # other results need no onnx

        try:
            if not record.model:
                raise BadInput(f"it did not run: {record.message}")
            files[id(record)] = model_files(record, catalog)
        except BadInput as error:
            warn(f"{cells.title(record)} on {record.task.device.id} is left out: {error}")
    return files


def _repeatable(folder: Folder, catalog: Catalog, scrubber: Scrubber, models: Container[int]) -> Folder:
    """Leaves out the results that cannot be repeated. The last sweep's must all be there."""
    is_merged = folder.path.parent.name == layout.MERGED.name
    planned = set() if is_merged else {task.key for task in saved_plan(folder.path).tunings}
    dropped = set()
    for record in (*folder.records, *folder.others):
        if not (record.ended_by or record.task.refusal):
            warn(f"{cells.title(record)} on {record.task.device.id} did not finish, so it is not repeated")
    for record in measured(folder):
        if reason := _why_not(record, catalog, scrubber):
            about = f"{cells.title(record)} on {record.task.device.id}"
            if record.task.key in planned:
                raise BadInput(f"{about}: {reason}; run the sweep again, and then pack")
            warn(f"{about} is left out: {reason}")
            dropped.add(id(record))
    records, others = ([r for r in own if id(r) not in dropped] for own in (folder.records, folder.others))
    kept = [record for record in folder.models if id(record) in models]
    return replace(folder, results=[*records, *kept], other_results=others)


def _needed(records: Sequence[Record], experiment: Path | None, added: Sequence[Path]) -> list[Path]:
    """Lists the workspace's files and folders that the study needs, beside its programs."""
    usual = [Path("programs", "common"), STRATEGIES, Path("Snakefile"), EXPERIMENT]
    needed = [*filter(Path.exists, usual), *added]
    readers: list[Record | LibraryRun] = [*records, *(run for r in records for run in r.libraries)]
    reads = sorted({name for reader in readers for name, known in reader.reads if known})
    needed += [Path(name) for name in reads if not name.startswith(VARIABLE)]
    if variables := [name for name in reads if name.startswith(VARIABLE) and name[1:].isidentifier()]:
        warn(f"the study read {', '.join(variables)}; no value is packed, so tell the reviewer what to set")
    if experiment or usual[-1].exists():
        stated = load_experiment([experiment] if experiment else [], {})
        entries = (plain_keys(entry).get("file", []) for entry in (*stated.problems, stated.network or {}))
        files = [
            Path(str(name)) for named in entries for name in (named if isinstance(named, list) else [named])
        ]
        needed += [*filter(None, [experiment]), *filter(Path.exists, files)]
    inside = []
    for path in needed:
        if not path.exists():
            raise BadInput(f"{path}: no such file")
        if within_workspace(path):
            inside.append(path)
        elif path in added or path == experiment:
            raise BadInput(f"{path} is outside this folder; copy it in")
        elif not path.is_relative_to(DATA_ROOT):
            warn(f"{path} is outside this folder, and is left out")
    return inside


def _workspace_files(path: Path) -> list[Path]:
    """Lists a folder's files, or the file itself, from the workspace on. Refuses a link that leads out."""
    path = within_workspace(path) or path
    files = folder_files(path) if path.is_dir() else [path]
    below = (
        each for each in path.rglob("*") if not any(p.startswith(".") for p in each.relative_to(path).parts)
    )
    linked_folders = [each for each in below if each.is_symlink() and each.is_dir()]
    for each in (path, *files, *linked_folders):
        if not each.resolve().is_relative_to(Path.cwd()):
            raise BadInput(f"{each} is a link to {each.resolve()}, outside this folder; copy that in")
        if any(map(each.is_relative_to, RESERVED)):
            raise BadInput(f"{each} cannot be packed, since an artifact has its own of that name; move it")
    for folder in linked_folders:
        if not Path.cwd().joinpath(folder).parent.resolve().is_relative_to(folder.resolve()):  # no loop
            files += _workspace_files(folder)
    return files


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _keep_private(copy: Path, name: Path, scrubber: Scrubber, *, is_experiment: bool) -> None:
    """Scrubs the copy of an experiment. Any other file must stay as it is, so it is refused if need be."""
    if is_experiment:
        write_text(copy, scrubber.experiment(read_source(copy)))
    if private := scrubber.find_private(copy.read_bytes()):
        raise BadInput(f"{name} holds {private}, which is private; take it out, or give --as-is {name}")


def _write_results(folders: Sequence[Folder]) -> None:
    """Writes the current records without their journals, and the tables and reports of them."""
    own = Folder([], path=ORIGINAL)
    merged: list[Folder] = []
    for folder in folders:
        if not folder.results:
            continue
        in_memory = replace(folder, recorded=True)  # its files are not scrubbed, so none may be copied
        if folder.path.parent.name != layout.MERGED.name:
            unpack(in_memory, ORIGINAL)
            own = read_folder(ORIGINAL)
        else:
            target = place_for(public_name(folder.path.name), str(len(merged)), ORIGINAL)
            unpack(in_memory, target)
            write_text(target / ORIGIN, str(len(merged)))
            merged.append(read_folder(target))
    write_reports(combine(own, merged, []), ORIGINAL)


def _describe(root: Path, records: Sequence[Result], programs: set[str]) -> None:
    """Writes the environment, the README and the manifest."""
    libraries = {
        (run.package, run.version) for record in spread(records) for run in record.libraries if run.version
    }
    devices = {f"{r.task.device.name}, {r.task.device.platform} {r.task.device.driver}" for r in records}
    packages = [name for name, _ in libraries]
    if any(record.task.device.remote for record in records):
        packages.append("ziglang")
    if any(isinstance(record, ModelRecord) for record in records):
        packages += packages_for_models()
    write_environment(root, packages, programs)
    used = [*sorted(devices), *(" ".join(library) for library in sorted(libraries))]
    readme = templates().from_string(Path(__file__).with_name("artifact.md.in").read_text())
    authors = f"\n---\n\n{read_source(root / README)}" if (root / README).exists() else ""
    write_text(root / README, readme.render(count=len(records), versions=versions(), used=used) + authors)
    files = {str(name): sha256(root / name) for name in files_in(root)}
    write_text(root / MANIFEST, Contents(versions=versions(), files=files).model_dump_json(indent=1) + "\n")
