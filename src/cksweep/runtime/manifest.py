"""The part of an export's manifest.json that it takes to run the operations, and the files that it names."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO, Self

from pydantic import Field, PositiveInt, StringConstraints, ValidationError, model_validator

from cksweep.catalog.candidate import Settings
from cksweep.catalog.description import Dtype, Value
from cksweep.errors import BadInput
from cksweep.executable.executable import Executable
from cksweep.export.digests import FORMAT, MANIFEST, file_digest, manifest_digest, staged_name
from cksweep.files import read_source
from cksweep.support.documents import Frozen

FileName = Annotated[str, StringConstraints(pattern=r"^\w+\.\w+$")]


class ListedProgram(Frozen):
    source: FileName | None  # a whole model's operation has none, and its `model` has several
    binary: FileName | None
    options: str


class ListedLanguage(Frozen):
    vocabulary: PositiveInt
    context: PositiveInt
    chunk: PositiveInt
    endings: list[int]  # the tokens with which the model ends its answer


class ListedModel(Frozen):
    programs: list[ListedProgram]
    weights: FileName
    weight_bytes: int
    language: ListedLanguage | None = None
    most_queued: PositiveInt | None = None  # what an older export has in place of batches


class ListedOperation(ListedProgram, Executable):
    name: str
    variant: str
    config: Settings
    factors: Settings = Field(default_factory=dict)
    program: str
    problem: str
    inputs: dict[str, Value]
    dtype: Dtype
    arithmetic: str = ""


class _Layer(Frozen):
    name: str
    operation: str | None
    left_out: str


class _Device(Frozen):
    name: str
    version: str
    driver: str


class Manifest(Frozen):
    format: Annotated[int, Field(le=FORMAT)]
    device: _Device
    layers: list[_Layer]
    operations: Annotated[list[ListedOperation], Field(min_length=1)]
    model: ListedModel | None = None
    # The first exports have neither of these.
    digests: dict[str, Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8}$")]] | None = None
    digest: str | None = None

    @model_validator(mode="after")
    def _model_is_whole(self) -> Self:
        if not self.model:
            return self
        about = self.operations[0]
        if any(launch.program >= len(self.model.programs) for launch in (*about.prepare, *about.launches)):
            raise ValueError("a launch names a program that the model lacks")
        if sum(each.nbytes for each in about.buffers if each.role == "weights") > self.model.weight_bytes:
            raise ValueError("the buffers need more weights than the model has")
        return self

    def open_file(self, folder: Path, name: str) -> BinaryIO:
        """Opens one of the export's files, if it is the one that this manifest was written with."""
        expected = (self.digests or {}).get(name)
        places = [name, staged_name(name, expected)] if expected else [name]
        found = [folder / place for place in places if (folder / place).is_file()]
        for path in found:
            file = path.open("rb")
            if not expected or file_digest(name, iter(partial(file.read, 1 << 20), b"")) == expected:
                file.seek(0)
                return file
            file.close()
        cause = f"is damaged, or belongs to another export than its {MANIFEST}" if found else "is missing"
        raise BadInput(f"{folder / name} {cause}")


def read_manifest(folder: Path) -> Manifest:
    """Reads an export's manifest, and refuses one that has been damaged."""
    path = folder / MANIFEST
    text = read_source(path)
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise BadInput(f"{path} is damaged, or from a newer cksweep: {cause}") from None
    has_digests = manifest.digest is not None or manifest.digests is not None
    if has_digests and manifest.digest != manifest_digest(json.loads(text)):
        raise BadInput(f"{path} is damaged: it does not match its digest")
    return manifest
