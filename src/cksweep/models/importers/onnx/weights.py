"""Finds the files of a model's external weights."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from onnx import GraphProto, ModelProto, StringStringEntryProto, TensorProto

from cksweep.errors import BadInput
from cksweep.models.graph.protos import subgraphs


class ExternalWeights(NamedTuple):
    """Where the weights are that a model's own file does not hold."""

    folder: Path  # in which the tensors' locations begin
    files: list[Path]  # by the model's names for them
    missing: str  # why some cannot be read, if that is so


def locate_weights(path: Path, model: ModelProto) -> ExternalWeights:
    """Follows each external tensor's location through any links, and writes the real one into the model.

    A tensor that cannot be read loses its location, and then `is_absent`.
    """
    folder, missing = path.parent.resolve(), ""
    found: list[tuple[StringStringEntryProto, Path]] = []
    names = set()
    for tensor in _tensors(model.graph):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        fields = {str(entry.key): entry for entry in tensor.external_data}
        name = str(fields["location"].value) if "location" in fields else ""
        if "\0" in name:
            raise BadInput(f"the name of its external weights {name!r:.200} has a NUL in it")
        file = Path(os.path.realpath(folder / name))
        sizes = (str(fields[key].value) for key in ("offset", "length") if key in fields)
        end = sum(int(size[:20]) for size in sizes if size.isdecimal())
        if cause := _why_unreadable(path, folder / name, file, end):
            missing = missing or f"its external weights {name!r:.200} {cause}"
            del tensor.external_data[:]
        else:
            found.append((fields["location"], file))
            names.add(name)
    common = Path(os.path.commonpath({folder, *(file.parent for _, file in found)}))
    for location, file in found:
        location.value = str(file.relative_to(common))
    return ExternalWeights(common, [path.parent / name for name in sorted(names)], missing)


def external_names(model: ModelProto) -> set[str]:
    """Returns the locations of a model's external weights, as the file states them."""
    entries = (entry for tensor in _tensors(model.graph) for entry in tensor.external_data)
    return {str(entry.value) for entry in entries if entry.key == "location"}


def is_absent(tensor: TensorProto) -> bool:
    """Says whether a tensor has its shape and its type, but no values."""
    return tensor.data_location == TensorProto.EXTERNAL and not tensor.external_data


def _why_unreadable(model: Path, named: Path, file: Path, end: int) -> str:
    """Says why weights cannot be read up to the byte `end`, if they cannot.

    A model must not read its user's other files, so they lie in one of the `_allowed_folders`.
    """
    is_named_inside = Path(os.path.normpath(named)).is_relative_to(model.parent.resolve())
    if not (is_named_inside and any(map(file.is_relative_to, _allowed_folders(model)))):
        return "lie outside the model's folder"
    if not file.is_file():
        return "are missing"
    return "are damaged or cut short" if file.stat().st_size < end else ""


def _allowed_folders(path: Path) -> list[Path]:
    """Lists the model's folder, and that of the file that it is a link to, with any `blobs` above it."""
    real = path.resolve()
    return [path.parent.resolve(), real.parent, *(each for each in real.parents[1:2] if each.name == "blobs")]


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from _tensors(inner)
