"""A whole model as a folder for an application: its weights, its kernels, and one operation that runs it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cksweep.catalog.loading import Catalog
from cksweep.devices.device import Device
from cksweep.devices.selection import usable_devices
from cksweep.errors import BadInput, warn
from cksweep.executable.executable import Executable
from cksweep.executable.on_worker import Weights
from cksweep.export.binaries import binaries_of
from cksweep.export.digests import Json
from cksweep.export.folder import Content, Piece, write_export
from cksweep.export.manifest import (
    MEASURED,
    describe_device,
    describe_executable,
    describe_program,
    with_defines,
)
from cksweep.export.sizes import ModelParts, joined
from cksweep.formats.hub import fetched
from cksweep.inference.rerunning import as_recorded
from cksweep.inference.resident.joining import with_resident_kernels, without_unused_programs
from cksweep.inference.winners import programs_digest
from cksweep.networks.whole import lowered, target_for
from cksweep.problems.problem import WholeModel
from cksweep.store.folders import Folder, shape
from cksweep.store.schema import ModelRecord

WEIGHTS = "weights.bin"
# The weights end with this, so that a program whose kernels.h checks only their size refuses newer ones too.
END_OF_WEIGHTS = b"cksweep\n"
MOST_EMBEDDED = 16 << 20  # bytes of weights; a compiler needs many times that for their text


def checked_record(folder: Folder, device: Device, problem: WholeModel, *, plain: bool) -> ModelRecord:
    """Returns the record in which the model was right on the device, with the place where its file is now.

    If the problem has a sample, that is the record of this very sample.
    """
    models = [r for r in folder.models if r.task.device.id == device.id]
    if problem.is_language:
        problem = _with_recorded_tests(problem, models)
    usable = [r for r in models if shape(r.task.problem) == shape(problem)]
    if problem.own_data:
        usable = [r for r in usable if r.task.problem.own_data == problem.own_data]
    if not usable:
        raise BadInput(
            f"{problem.label} has not run on {device.id}; run `cksweep infer` with the same options"
        )
    record = max(usable, key=lambda r: (bool(r.best), r.task.problem.key == problem.key))
    if not (record.best and record.model):
        raise BadInput(f"{problem.label} has no result on {device.id}: {record.status}: {record.message}")
    if failure := next((other for other in models if _disproves(other, record, problem)), None):
        raise BadInput(
            f"{failure.task.problem.label} was wrong on {device.id}, so the model is not exported until "
            f"`cksweep infer` passes on those inputs: {failure.message}"
        )
    if not (record.model.checked and record.model.batches):
        raise BadInput(f"an earlier release ran {problem.label}; run `cksweep infer` again")
    if plain and record.best.arithmetic:
        raise BadInput(f"{problem.label} ran with other arithmetic; run `cksweep infer --plain` first")
    as_tuned = problem.model_copy(
        update={"seed": record.task.problem.seed, "flops": record.task.problem.flops}
    )
    return record.model_copy(update={"task": record.task.model_copy(update={"problem": as_tuned})})


def _with_recorded_tests(wanted: WholeModel, records: Sequence[ModelRecord]) -> WholeModel:
    """Any run of a language model checks it, whatever it timed. A wrong one counts first, then the newest."""
    asked = {"model", *wanted.source.get("input_shape", {})} & {"model", "context", "tokens"}
    own = [
        record
        for record in records
        if record.task.problem.dtype == wanted.dtype
        and all(record.task.problem.inputs.get(name) == wanted.inputs[name] for name in asked)
    ]
    if not own:
        return wanted
    ran = max(own, key=lambda each: (each.verdict == "wrong", each.best.measured_at if each.best else ""))
    return ran.task.problem.model_copy(
        update={"source": ran.task.problem.source | {"file": wanted.source["file"]}}
    )


def _language(record: ModelRecord, executable: Executable) -> Json:
    """Returns what the functions of token ids need to know, or nothing for any other model."""
    if not (record.model and (language := record.model.language)):
        return {}
    from cksweep.models.importers.gguf.header import read_header  # other models need no gguf
    from cksweep.models.importers.gguf.tokenizer import Tokenizer

    header = read_header(fetched(Path(record.task.problem.source["file"])), with_tokenizer=True)
    about = {"vocabulary": executable.tensors("logits")["logits"].shape[-1]}
    about |= {"context": language.context, "chunk": language.chunk}
    return {"language": about | {"endings": sorted(Tokenizer(header.settings).endings)}}


def _disproves(other: ModelRecord, passed: ModelRecord, wanted: WholeModel) -> bool:
    """Says whether another record holds a wrong answer that counts against the one that passed.

    One on the user's inputs counts at any size. One on seeded inputs does not count against a sample that
    passed, since the model may never see such values.
    """
    problem = other.task.problem
    if other.verdict != "wrong" or other.task.treatment.cell != passed.task.treatment.cell:
        return False
    if problem.own_data:
        return problem.dtype == wanted.dtype and _is_same_model(other, wanted)
    return shape(problem) == shape(wanted) and not wanted.own_data


def _is_same_model(record: ModelRecord, wanted: WholeModel) -> bool:
    """Says whether a record is of the wanted model's file as it is now, at any size."""
    problem = record.task.problem
    if problem.inputs["model"] == wanted.inputs["model"]:
        return True
    moved = problem.model_copy(update={"source": problem.source | {"file": wanted.source["file"]}})
    try:  # the digest covers the sizes too, so the file is read again at the record's
        lowered(moved, target_for(record.task.device, moved), Catalog())
    except (BadInput, OSError):
        return False
    return True


def export_model(
    records: Sequence[ModelRecord],
    target: Path,
    catalog: Catalog,
    *,
    builder: Device | None,
    prefix: str,
    embed: bool,
) -> Json:
    """Writes the launches that the records checked and timed, and returns the manifest.

    The records are of one model at different sizes, and each becomes an entry point. The largest comes first.
    """
    if len({(each.task.device.driver, each.task.device.version) for each in records}) > 1:
        raise BadInput("these sizes were checked with different drivers; run `cksweep infer` again")
    by_size = {_sizes(record): _as_exportable(record) for record in records}
    parts = {name: _as_checked(record, catalog, builder) for name, record in by_size.items()}
    executable, programs, weights = joined(parts)
    in_order = [by_size[name] for name in executable.entry_points] if len(parts) > 1 else [*by_size.values()]
    record = in_order[0]
    assert record.best
    device, problem = record.task.device, record.task.problem
    weight_bytes = sum(buffer.nbytes for buffer in executable.buffers if buffer.role == "weights")
    if embed and weight_bytes > MOST_EMBEDDED:
        raise BadInput(
            f"--embed takes at most {MOST_EMBEDDED >> 20} MiB of weights, and there are {weight_bytes >> 20}"
        )

    builds = {f"program_{number}": build for number, build in enumerate(programs)}
    files: dict[str, Content] = {
        f"{name}.cl": with_defines(build, device)[0].encode() for name, build in builds.items()
    }
    if builder:
        binaries = binaries_of(builder, [(programs, executable)])
        files |= {f"{name}.bin": binary for name, binary in zip(builds, binaries, strict=True)}
    files[WEIGHTS] = _weights_file(weights)
    operation = {
        "name": "model",
        "problem": problem.label,
        **problem.model_dump(include={"program", "inputs", "dtype", "flops"}),
        **record.setup.model_dump(),
        **dict.fromkeys(MEASURED),
        **record.best.model_dump(include={*MEASURED}),
        **dict.fromkeys(("source", "binary", "ptx_target")),
        "options": "",
        "driver": device.driver,
        "arithmetic": _arithmetic(in_order),
        **describe_executable(executable),
    }
    manifest = {
        "device": describe_device(device),
        "network": problem.label,
        "total_s": record.best.median_s,
        "coverage": {"share": 1.0, "uncounted": 0},
        "prefix": prefix,
        "embedded": [*files] if embed else [],
        "layers": [],
        "operations": [operation],
        "model": {
            "programs": [
                describe_program(name, build, device, binary=bool(builder)) for name, build in builds.items()
            ],
            "weights": WEIGHTS,
            "weight_bytes": weight_bytes + len(END_OF_WEIGHTS),
            **_language(record, executable),
            "results": [
                {"problem": each.task.problem.label, "median_s": each.best and each.best.median_s}
                for each in in_order
            ],
        },
    }
    write_export(target, manifest, files)
    return manifest


def _as_checked(record: ModelRecord, catalog: Catalog, builder: Device | None) -> ModelParts:
    """Makes a record's executable again, with its batches. Refuses one that would differ from what ran."""
    assert record.model
    device, label = record.task.device, record.task.problem.label
    parts, assembly = as_recorded(record, record.task, catalog)
    programs = programs_digest(parts, catalog, device)
    if (programs, parts.steps.digest) != (record.program_digest, record.model.steps):
        raise BadInput(f"the kernels of {label} have changed since it ran; run `cksweep infer` again")
    if builder and builder.driver != device.driver:
        raise BadInput(f"{label} was checked with another driver than {builder.driver}; run it again")
    executable = assembly if record.model.language else assembly.with_batches(record.model.batches)
    if record.model.resident:
        binaries = binaries_of(device, [(executable.programs, executable)])
        executable = without_unused_programs(
            with_resident_kernels(executable, binaries, device.compute_units)
        )
    return ModelParts(executable, executable.programs, executable.weights)


def _as_exportable(record: ModelRecord) -> ModelRecord:
    """Resident kernels are made from the device's own binaries. Without it, the launches stay separate."""
    assert record.model and record.best
    if not (resident := record.model.resident):
        return record
    stored = record.task.device
    for device in usable_devices(patterns=[stored.id]):
        if (device.id, device.driver) == (stored.id, stored.driver):
            return record.model_copy(update={"task": record.task.model_copy(update={"device": device})})
    slower = resident.separate_s / record.best.median_s
    warn(
        f"{stored.id} is not here, so {record.task.problem.label} is exported as "
        f"{resident.separate_launches} separate launches, which are {slower:.2f}x slower than the joined ones"
    )
    time = dict.fromkeys(("median_s", "ci_low_s", "ci_high_s"), resident.separate_s)
    update = {
        "model": record.model.model_copy(update={"resident": None}),
        "best": record.best.model_copy(update=time),
    }
    return record.model_copy(update=update)


def _sizes(record: ModelRecord) -> str:
    """Names the sizes that a model ran at, as --input-shape takes them."""
    shapes = record.task.problem.source.get("input_shape", {})
    return " ".join(f"{name}={'x'.join(map(str, shape))}".lstrip("=") for name, shape in shapes.items())


def _arithmetic(records: Sequence[ModelRecord]) -> str:
    kinds = {kind for record in records if record.best for kind in record.best.arithmetic.split(", ")}
    return ", ".join(sorted(kinds - {""}))


def _weights_file(weights: Weights) -> Iterator[Piece]:
    for load in weights.values():
        yield load().ravel().view(np.uint8).data
    yield END_OF_WEIGHTS
