"""Tells the formats apart, reads them, and finds what the programs cannot run."""

import importlib
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from cksweep.api import Inputs
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located
from cksweep.files import uncollected
from cksweep.formats.benchdnn import batch, descriptors
from cksweep.formats.entries import Entry
from cksweep.formats.text import GGUF_START, ONNX_START, decode, read_bytes
from cksweep.problems.network import FORMATS, Reading
from cksweep.problems.problem import with_defaults

if TYPE_CHECKING:
    from onnx import ModelProto

NO_ONNX = "reading ONNX needs the onnx extra: pip install 'cksweep[onnx]'"
NO_GGUF = "reading GGUF needs the gguf extra: pip install 'cksweep[gguf]'"
MODELS = {"onnx": ONNX_START, "gguf": GGUF_START}  # the binary formats, and how their files begin
# Each has a function read(path, text, reading), or for a model read_by_size(path, bytes, reading). It is
# imported only when it is needed.
READERS = {
    "onnx": "cksweep.formats.onnx.model",
    "gguf": "cksweep.formats.gguf.model",
    "caffe": "cksweep.formats.caffe.net",
    "benchdnn": "cksweep.formats.benchdnn.batch",
    "boda": "cksweep.formats.boda.ops",
}
ONLY_FOR = {
    "input_shape": ("onnx", "gguf", "caffe"),
    "sample": ("onnx",),
    "phase": ("caffe",),
    "stage": ("caffe",),
    "driver": ("benchdnn",),
}
# Skipping blanks and comments: the start of the first line, and the next character after it.
_FIRST_LINE = re.compile(r"(?:\s++|#.*+)*+(.{0,200})(?:\s++|#.*+)*+(.?)")


def detect(path: Path, text: str) -> str:
    """Names the format of a text file, judging by how it begins."""
    match = _FIRST_LINE.match(text)
    start, following = match.groups() if match else ("", "")
    if not start:
        raise BadInput(f"{path}: there are no problems in it")
    if start.lower().startswith(("(", "op_wisdom_t")):
        return "boda"
    if start.startswith("-") or descriptors.START.match(start):
        return "benchdnn"
    if re.match(r"\w+\s*(#.*)?[:{<]", start + following):
        return "caffe"
    line = text.count("\n", 0, text.find(start)) + 1
    raise BadInput(
        f"{path}, line {line}: {start!r:.50} does not begin an ONNX, GGUF, Caffe, benchdnn or Boda file; "
        f"--format {'|'.join(FORMATS)} reads it as one"
    )


def read_file(path: Path, reading: Reading, catalog: Catalog, options: Sequence[str] = ()) -> list[Entry]:
    """Reads an entry for every layer or line of a file, in order.

    `options` are benchdnn's, in force at the start of the file.
    """
    entries, *others = read_by_size(path, reading, catalog, options).values()
    if others:
        raise BadInput(f"{path}: this takes one value for each size of --input-shape, not a list")
    return entries


def read_by_size(
    path: Path, reading: Reading, catalog: Catalog, options: Sequence[str] = ()
) -> dict[str, list[Entry]]:
    """Reads a file once for each combination of the sizes that are given as lists.

    Each key names a combination, as in "tokens=32". Without lists, the one key is empty.
    """
    name, data, text = _opened(path, reading)
    if options and name != "benchdnn":
        raise BadInput(f"{path} is a {name} file, and {options[0]:.40} is one of benchdnn's options")
    reader = _imported(path, READERS[name])
    with uncollected():
        if options:
            found = {"": batch.read_words([*options, f"--batch={path}"], reading)}
        elif name in MODELS:
            found = reader.read_by_size(path, data, reading)
        else:
            found = {"": reader.read(path, text, reading)}
        return {sizes: _checked(entries, catalog, str(path)) for sizes, entries in found.items()}


def model_readings(path: Path, reading: Reading) -> list[Reading]:
    """Returns the choices for each whole model in a file: several, if sizes are given as lists."""
    name, data, _ = _opened(path, reading.model_copy(update={"sample": None}))
    if name != "onnx" or not reading.input_shape:
        return [reading]
    reader = _imported(path, READERS[name])
    with located(path):
        return [*reader.readings_by_size(reader.load(data).graph, reading).values()]


def read_as_onnx(path: Path, reading: Reading, seed: int) -> tuple["ModelProto", Reading]:
    """Reads a whole model, and returns it with the choices that are still to be applied to it.

    A Caffe net is translated, and gets seeded weights.
    """
    name, data, text = _opened(path, reading.model_copy(update={"sample": None}))
    if name == "caffe":
        model = _imported(path, "cksweep.formats.caffe.translation").translate(path, text, reading, seed)
        return model, Reading(fuse=reading.fuse, sample=reading.sample)
    if name != "onnx":
        raise BadInput(f"{path} is a {name} file, and only ONNX and Caffe files describe a whole model")
    with located(path):
        return _imported(path, READERS[name]).load(data), reading


def _imported(path: Path, module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise BadInput(f"{path}: {NO_GGUF if module == READERS['gguf'] else NO_ONNX}") from None


def _opened(path: Path, reading: Reading) -> tuple[str, bytes, str]:
    """Returns a file's format, its bytes and any text, if the choices for reading it suit that format."""
    data = read_bytes(path)
    name: str = reading.format or next((each for each, start in MODELS.items() if data.startswith(start)), "")
    text = "" if name in MODELS else decode(path, data)
    name = name or detect(path, text)
    for option, formats in ONLY_FOR.items():
        if name not in formats and getattr(reading, option) != getattr(Reading(), option):
            raise BadInput(
                f"{path} is a {name} file, and --{option.replace('_', '-')} is for {' and '.join(formats)}"
            )
    return name, data, text


def read_descriptors(words: Sequence[str], reading: Reading, catalog: Catalog) -> list[Entry]:
    """Reads the entries of a benchdnn command line."""
    return _checked(batch.read_words(words, reading), catalog, "the command line")


class _Fit:
    """A program's defaults and limits, gathered once for files of very many problems."""

    def __init__(self, program: Program) -> None:
        specs = program.description.inputs
        self._program = program
        self._defaults = with_defaults(program.description, {})
        self._derived = {
            name: spec.default_from
            for name, spec in specs.items()
            if spec.default is None and spec.default_from and spec.default_from in self._defaults
        }
        self._bounds = {name: spec.bounds for name, spec in specs.items() if spec.type in ("int", "float")}
        self._choices = {name: spec.choices for name, spec in specs.items() if spec.choices}

    def complete(self, entry: Entry) -> str | None:
        """Fills in the entry's other inputs, or says why it cannot run."""
        program = self._program
        given = entry.inputs
        for name, value in given.items():
            if bounds := self._bounds.get(name):
                if isinstance(value, str) or not bounds[0] <= value <= bounds[1]:
                    return f"{name} is {value}, and {program.name} takes {bounds[0]:.10g} to {bounds[1]:.10g}"
            elif name not in self._defaults or (name in self._choices and value not in self._choices[name]):
                return f"{program.name} does not take {name}={value}"
        inputs = entry.inputs = self._defaults | given
        for name, source in self._derived.items():
            if name not in given:
                inputs[name] = inputs[source]
        return program.unsupported(Inputs(**inputs, dtype=entry.dtype))


def _checked(entries: list[Entry], catalog: Catalog, source: str) -> list[Entry]:
    """Completes each entry's inputs, and marks the entries that the catalog's programs cannot run."""
    names = {entry.program for entry in entries} - {""}
    if all(entry.is_light for entry in entries):
        raise BadInput(f"{source}: there is no convolution, inner product, matrix product or softmax in it")
    fits = {name: _Fit(catalog.program(name)) for name in names & catalog.folders.keys()}
    for entry in entries:
        if entry.program and not entry.unsupported:
            fit = fits.get(entry.program)
            entry.unsupported = fit.complete(entry) if fit else f"there is no program {entry.program}"
    return entries
