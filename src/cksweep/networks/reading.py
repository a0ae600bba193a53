"""Tells the formats apart, reads them, and finds what the programs cannot run."""

import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cksweep.api import Inputs
from cksweep.catalog.loading import Catalog
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located, unknown, warn
from cksweep.files import uncollected
from cksweep.formats.benchdnn import batch
from cksweep.formats.entries import Entry, Listing
from cksweep.formats.hub import fetched, full_name, is_on_hub
from cksweep.formats.text import Binary, decode, read_bytes
from cksweep.networks.file_formats import FILE_FORMATS
from cksweep.problems.network import IMAGES, LAYOUTS, Reading
from cksweep.problems.problem import with_defaults

if TYPE_CHECKING:
    from cksweep.models.graph.model import Model

# Skipping blanks and comments: the start of the first line, and the next character after it.
_FIRST_LINE = re.compile(r"(?:\s++|#.*+)*+(.{0,200})(?:\s++|#.*+)*+(.?)")
_BINARIES = {name: each.start for name, each in FILE_FORMATS.items() if isinstance(each.start, Binary)}


class _File(NamedTuple):
    """A file whose format is known."""

    path: Path
    format: str
    content: bytes | str  # as the format's function takes it

    @property
    def function(self) -> str:
        return FILE_FORMATS[self.format].function

    def read(self, reading: Reading, *more: object, whole: bool = False) -> Any:
        about = FILE_FORMATS[self.format]
        if whole and about.importer:
            about = about._replace(module=about.importer, function="import_models")
        try:
            function: Callable[..., Any] = getattr(importlib.import_module(about.module), about.function)
        except ModuleNotFoundError:
            cure = f"pip install 'cksweep[{about.extra}]'"
            raise BadInput(
                f"{self.path}: a {self.format} file needs the {about.extra} extra: {cure}"
            ) from None
        return function(self.path, self.content, reading, *more)

    @property
    def why_not_whole(self) -> str:
        whole = ", ".join(each.title for each in FILE_FORMATS.values() if each.function != "read")
        return f"{self.path} is a {self.format} file, and only {whole} files describe a whole model"


def read_file(path: Path, reading: Reading, catalog: Catalog, dtype: str | None = None) -> list[Entry]:
    """Reads an entry for every layer or line of a file, in order."""
    listing, *others = read_by_size(path, reading, catalog, dtype).values()
    if others:
        raise BadInput(f"{path}: this takes one value for each size of --input-shape, not a list")
    return listing.entries


def read_by_size(
    path: Path,
    reading: Reading,
    catalog: Catalog,
    dtype: str | None = None,
    options: Sequence[str] = (),
    *,
    in_any_layout: bool = False,
) -> dict[str, Listing]:
    """Reads a file once for each combination of the sizes that are given as lists.

    Each key names a combination, as in "tokens=32". Without lists, the one key is empty. `dtype` is the
    user's, and `options` are benchdnn's, in force at the start of the file. With `in_any_layout`, a model's
    entries hold those of its other layouts too, unless `reading` chooses one.
    """
    file = _opened(path, reading)
    if options and file.format != "benchdnn":
        raise BadInput(f"{path} is a {file.format} file, and {options[0]:.40} is one of benchdnn's options")
    with uncollected():
        if options:
            found = {"": Listing(batch.read_words([*options, f"--batch={path}"], reading))}
        elif file.function == "read":
            found = {"": Listing(file.read(reading))}
        elif file.function == "read_by_size":
            found = file.read(reading)
        else:
            found = {
                model.sizes_name: _listed(model, catalog, dtype, in_any_layout)
                for model in _models(file, reading, None)
            }
        for listing in found.values():
            if file.function != "import_models":  # a model of light layers can still run whole
                require_problems(listing.entries, path)
            _checked(listing.entries, catalog)
    return found


def import_models(path: Path, reading: Reading, seed: int) -> Iterator["Model"]:
    """Yields the whole model at each combination of its sizes. One without weights gets seeded ones."""
    file = _opened(path, reading)
    if file.function == "read":
        raise BadInput(file.why_not_whole)
    return _models(file, reading, seed)


def _models(file: _File, reading: Reading, seed: int | None) -> Iterator["Model"]:
    warned = set()
    for model in file.read(reading, seed, whole=True):
        for warning in model.warnings:
            if warning not in warned:
                warn(f"{file.path}: {warning}")
            warned.add(warning)
        yield model


def _listed(model: "Model", catalog: Catalog, dtype: str | None, in_any_layout: bool) -> Listing:
    from cksweep.models.listing import listing_of  # lists of problems need no onnx
    from cksweep.models.lowering import lower
    from cksweep.models.steps import Target

    target = Target(model.reading.layout or Target().layout, is_cpu=False, halves=dtype == "float16")
    listing = listing_of(lower(model, target, catalog))
    has_convolution = any(entry.program == "conv" for entry in listing.entries)
    if in_any_layout and has_convolution and not model.reading.layout:
        for layout in (each for each in LAYOUTS if each not in (target.layout, IMAGES)):
            others = listing_of(lower(model, target._replace(layout=layout), catalog)).entries
            for entry, other in zip(listing.entries, _checked(others, catalog), strict=True):
                entry.in_layouts[layout] = other
    return listing


def _opened(given: Path, reading: Reading) -> _File:
    """Reads a file and tells its format, which the choices for reading it must suit."""
    if reading.format and reading.format not in FILE_FORMATS:
        raise unknown("format", reading.format, FILE_FORMATS)
    path = fetched(given)
    data = read_bytes(path, _BINARIES.values())
    name = reading.format or next((name for name, start in _BINARIES.items() if start.matches(data)), "")
    text = "" if name in _BINARIES else decode(path, data)
    name = name or _detect(path, text)
    takers: dict[str, list[str]] = {}
    for other, about in FILE_FORMATS.items():
        for option in about.options:
            takers.setdefault(option, []).append(other)
    for option, formats in takers.items():
        if name not in formats and getattr(reading, option) != getattr(Reading(), option):
            flag = f"--{option.replace('_', '-')}"
            raise BadInput(f"{path} is a {name} file, and {flag} is for {' and '.join(formats)}")
    if is_on_hub(given) and name == "onnx" and find_spec("onnx"):
        _fetch_external_weights(given, data)
    return _File(path, name, data if name in _BINARIES else text)


def _fetch_external_weights(model: Path, data: bytes) -> None:
    from cksweep.models.importers.onnx.parsing import parse
    from cksweep.models.importers.onnx.weights import external_names

    with located(full_name(model)):
        names = external_names(parse(data))
    for name in sorted(names):
        if not Path(name).is_absolute():  # the importer names one that lies elsewhere
            fetched(model.parent / name)


def _detect(path: Path, text: str) -> str:
    """Names the format of a text file, judging by how it begins."""
    match = _FIRST_LINE.match(text)
    start, following = match.groups() if match else ("", "")
    if not start:
        raise BadInput(f"{path}: there are no problems in it")
    for name, about in FILE_FORMATS.items():
        if isinstance(about.start, str) and re.match(about.start, f"{start} {following}"):
            return name
    *titles, last = (each.title for each in FILE_FORMATS.values())
    line = text.count("\n", 0, text.find(start)) + 1
    raise BadInput(
        f"{path}, line {line}: {start!r:.50} does not begin an {', '.join(titles)} or {last} file; "
        f"--format {'|'.join(FILE_FORMATS)} reads it as one"
    )


def read_descriptors(words: Sequence[str], reading: Reading, catalog: Catalog) -> list[Entry]:
    """Reads the entries of a benchdnn command line."""
    entries = batch.read_words(words, reading)
    require_problems(entries, "the command line")
    return _checked(entries, catalog)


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


def require_problems(entries: Sequence[Entry], source: object) -> None:
    if all(entry.is_light for entry in entries):
        raise BadInput(f"{source}: there is no convolution, inner product, matrix product or softmax in it")


def _checked(entries: list[Entry], catalog: Catalog) -> list[Entry]:
    """Completes each entry's inputs, and marks the entries that the catalog's programs cannot run."""
    names = {entry.program for entry in entries} - {""}
    fits = {name: _Fit(catalog.program(name)) for name in names & catalog.folders.keys()}
    for entry in entries:
        if entry.program and not entry.unsupported:
            fit = fits.get(entry.program)
            entry.unsupported = fit.complete(entry) if fit else f"there is no program {entry.program}"
    return entries
