"""The shapes of an ONNX model's inputs, from the file and from the sizes that the user gives."""

import ast
import itertools
import math
import operator
import re
import shlex
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import numpy as np
import onnx

from cksweep.api import Arrays
from cksweep.errors import BadInput, located, unknown
from cksweep.formats.entries import Shape, ask_for, shape_text, within_size_limit
from cksweep.models.graph.protos import attributes_of
from cksweep.problems.network import Reading

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
BATCH_NAME = re.compile(r".*batch.*|n|b|bs|bsz?", re.IGNORECASE)
LENGTH_NAME = re.compile(r".*(seq|len|time|token|frame|step|past).*|[tls]", re.IGNORECASE)
MADE_UP_NAME = re.compile(r".*[0-9]|none|unk|", re.IGNORECASE)  # by an exporter, as s77 and unk__12 are
PLAIN_NAME = re.compile(r"[^\s=,;]+")  # one that --input-shape can take
OPERATIONS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}

Dims = list[int | str]  # as the file states them: a fixed size, a symbol, or "" for a size with no name


def stated_dims(kind: onnx.TypeProto) -> Dims | None:
    """Returns a tensor's sizes as the file states them, or None if it does not even give their number."""
    if not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    return [dim.dim_value if dim.dim_value > 0 else str(dim.dim_param).strip("? ") for dim in dims]


@cache
def _formula(symbol: str) -> ast.expr | None:
    """Parses a symbol that derives a size from others, such as `past + 1`. Any other gives None."""
    try:
        tree = ast.parse(symbol, mode="eval").body if len(symbol) <= 200 else None
    except (SyntaxError, ValueError):
        return None
    allowed = (ast.BinOp, ast.Name, ast.Load, ast.Constant, *OPERATIONS)
    if isinstance(tree, ast.BinOp) and all(isinstance(part, allowed) for part in ast.walk(tree)):
        return tree
    return None


def _names(symbol: str) -> list[str]:
    """Returns the symbols that a size is derived from, or the symbol itself."""
    if tree := _formula(symbol):
        return [part.id for part in ast.walk(tree) if isinstance(part, ast.Name)]
    return [symbol]


def _evaluate(tree: ast.expr, symbols: Mapping[str, int]) -> int:
    if isinstance(tree, ast.BinOp):
        return int(OPERATIONS[type(tree.op)](_evaluate(tree.left, symbols), _evaluate(tree.right, symbols)))
    return symbols[tree.id] if isinstance(tree, ast.Name) else operator.index(ast.literal_eval(tree))


def _stated_inputs(graph: onnx.GraphProto) -> dict[str, Dims | None]:
    stored = {tensor.name for tensor in graph.initializer}
    stored.update(sparse.values.name for sparse in graph.sparse_initializer)
    tensors = (info for info in graph.input if info.type.HasField("tensor_type"))
    return {str(info.name): stated_dims(info.type) for info in tensors if info.name not in stored}


def _symbols(stated: Mapping[str, Dims | None]) -> list[str]:
    found = (dim for dims in stated.values() for dim in dims or () if isinstance(dim, str) and dim)
    return list(dict.fromkeys(name for symbol in found for name in (symbol, *_names(symbol))))


def readings_by_size(graph: onnx.GraphProto, reading: Reading) -> dict[str, Reading]:
    """Returns a reading for each combination of the symbols that are given as lists, by its name."""
    symbols = _symbols(_stated_inputs(graph))
    given = reading.input_shape
    lists = {name: sizes for name, sizes in given.items() if name in symbols and len(sizes) > 1}
    within_size_limit(math.prod(map(len, lists.values())))
    readings = {}
    for sizes in itertools.product(*lists.values()):
        chosen = dict(zip(lists, sizes, strict=True))
        label = ", ".join(f"{name}={size}" for name, size in chosen.items())
        shapes = given | {name: (size,) for name, size in chosen.items()}
        readings[label] = reading.model_copy(update={"input_shape": shapes})
    return readings


def _load_sample(path: Path, inputs: Mapping[str, object], graph: onnx.GraphProto) -> Arrays:
    """Reads the inputs' arrays. The file may hold the outputs too, as one that `--save` wrote does."""
    with path.expanduser().open("rb") as file, located(f"the inputs in {path}"):
        try:
            arrays = dict(np.load(file).items())
        except Exception:  # a damaged archive can raise almost anything
            raise BadInput("not an .npz file of numeric arrays, as numpy.savez writes") from None
        for name in {output.name for output in graph.output} - inputs.keys():
            arrays.pop(name, None)
        for name, array in arrays.items():
            if name not in inputs:
                raise unknown("input", name, [*inputs][:12])
            if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
                raise BadInput(f"{name} is not an array of numbers")
    return arrays


class InputSizes:
    """The shape of each of a model's inputs, and the value of each symbol in those shapes."""

    def __init__(self, graph: onnx.GraphProto, reading: Reading) -> None:
        self._stated = _stated_inputs(graph)
        self._batch = reading.batch
        self._given = dict(reading.input_shape)
        self.sample = _load_sample(Path(reading.sample), self._stated, graph) if reading.sample else {}
        self.symbols: dict[str, int] = {}
        self.warnings: list[str] = []
        self.batched: dict[str, int] = {}  # the inputs whose fixed batch size was replaced, with its axis
        self.batches = (0, 0)  # that fixed size, and the one that replaces it
        self._batch_used = False
        self._batch_axes = self._find_batch_axes(graph)
        self._take_given(graph)
        sizes = {name: self._given_sizes(name) for name in self._stated}
        self._replace_fixed_batch(graph, sizes)
        self._fill_batch(sizes)
        self.shapes = self._completed(sizes)
        self.inner = {name: shape for name, shape in self._given.items() if name not in self._stated}
        # If an input differs from its fixed shape, the file's other shapes are stale.
        self.resized = any(
            isinstance(dim, int) and dim != size
            for name, shape in self.shapes.items()
            for dim, size in zip(self._stated[name] or (), shape, strict=False)
        )
        if self._batch not in (None, 1) and not self._batch_used:
            self.warnings.append(
                f"the batch size of {self._batch} has no effect, since no input leaves a batch axis to it"
            )

    def size(self, dim: int | str) -> int | None:
        """Returns the value of a size as the file states it, or None if it is open."""
        if isinstance(dim, int):
            return dim
        tree = _formula(dim)
        if dim in self.symbols or not tree:
            return self.symbols.get(dim)
        try:
            size = _evaluate(tree, self.symbols)
        except (KeyError, TypeError, ZeroDivisionError):
            return None
        return size if size >= 0 else None

    def of_sample(self) -> dict[str, Shape]:
        """Returns what --input-shape would have to say, to give the inputs the sample's shapes."""
        found: dict[str, Shape] = {}
        for name, array in self.sample.items():
            dims = self._stated[name] or [""] * array.ndim
            for at, (dim, size) in enumerate(zip(dims, array.shape, strict=True)):
                is_default_batch = size == 1 and at == self._batch_axes.get(name) and isinstance(dim, str)
                if dim != size and not is_default_batch:
                    found |= {str(dim): (size,)} if str(dim).isidentifier() else {name: array.shape}
        return found

    def _find_batch_axes(self, graph: onnx.GraphProto) -> dict[str, int]:
        """Returns the batch axis of each input that has one.

        It is the axis named so. Failing that it is the first, unless that is a sequence's.
        """
        sequences = set()
        for node in graph.node:
            if node.op_type in ("RNN", "GRU", "LSTM") and not attributes_of(node).get("layout"):
                sequences.update([*node.input[:1], *node.input[5:7]])  # x and the first states
        any_named = any(map(BATCH_NAME.fullmatch, _symbols(self._stated)))
        axes = {}
        for name, dims in self._stated.items():
            if not dims:
                continue
            named = [at for at, dim in enumerate(dims) if BATCH_NAME.fullmatch(str(dim))]
            symbol = "" if isinstance(dims[0], int) else dims[0]
            if named:
                axes[name] = next((at for at in named if "batch" in str(dims[at]).lower()), named[0])
            elif name in sequences and len(dims) == 3:
                axes[name] = 1
            elif not symbol or not (any_named or LENGTH_NAME.fullmatch(symbol) or _formula(symbol)):
                axes[name] = 0
        return axes

    def _take_given(self, graph: onnx.GraphProto) -> None:
        """Sorts what the user gave into symbols and shapes."""
        given = self._given
        if "" in given and self._stated:
            given[next(iter(self._stated))] = given.pop("")
        symbols = _symbols(self._stated)
        names = [*self._stated, *symbols]
        outputs = [output for node in graph.node for output in node.output]
        for name in given.keys() - {*names, *outputs}:
            raise BadInput(f"--input-shape: {unknown('input or size', name, names[:12] + symbols[:12])}")
        for symbol in given.keys() & symbols:
            sizes = given.pop(symbol)
            if len(sizes) != 1:
                raise BadInput(f"--input-shape: {symbol} is one size, not {shape_text(sizes)}")
            self.symbols[symbol] = sizes[0]
        for name, array in self.sample.items():
            if given.setdefault(name, array.shape) != array.shape:
                raise BadInput(f"--input-shape and --sample give {name!r:.60} different shapes")

    def _given_sizes(self, name: str) -> list[int | None]:
        """Returns the sizes that the user gave for an input, with None for the others."""
        dims = self._stated[name]
        if name not in self._given:
            if dims is None:
                raise BadInput(f"the input {name!r:.60} has no shape; {ask_for(name)}")
            return [None] * len(dims)
        sizes: list[int | None] = [*self._given[name]]
        sampled = name in self.sample
        if dims is None:
            return sizes
        if len(sizes) == len(dims) - 1 and not sampled:
            sizes.insert(0, None)
        if len(sizes) != len(dims):
            option = "--sample" if sampled else "--input-shape"
            stated = "x".join(str(dim or "?") for dim in dims)[:200] or "a scalar"
            raise BadInput(f"{option} {shape_text(self._given[name])}: the input {name!r:.60} is {stated}")
        at = self._batch_axes.get(name)
        if self._batch and at is not None and sizes[at] == 1 and not sampled:
            sizes[at] = None  # the shape is that of one item of the batch
        for dim, size in zip(dims, sizes, strict=True):
            if isinstance(dim, int) or not dim or size is None:
                continue
            if self.symbols.setdefault(dim, size) != size and sampled:
                raise BadInput(f"--sample: {dim:.60} is {size} in {name!r:.60}, not {self.symbols[dim]}")
        return sizes

    def _replace_fixed_batch(self, graph: onnx.GraphProto, sizes: Mapping[str, list[int | None]]) -> None:
        """Gives the user's batch size to the first input, if its own is fixed, and to those that share it."""
        # A model exported without its weights has them among its inputs.
        weights = {name for node in graph.node if node.op_type in WEIGHTED for name in node.input[1:]}
        first = next(iter(self._stated), "")
        if first not in self._batch_axes:
            return
        fixed = (self._stated[first] or [])[self._batch_axes[first]]
        for name, at in self._batch_axes.items():
            dims = self._stated[name] or []
            like_first = name == first or (len(dims) > 1 and name not in weights)
            if not (isinstance(fixed, int) and like_first and dims[at] == fixed):
                continue
            batch = sizes[name][at]
            if batch is None and self._batch:
                batch = sizes[name][at] = self._batch
                self._batch_used = True
                if name == first and fixed not in (1, batch) and len(dims) < 4:
                    self._warn_of_guess(name, at)
            if batch not in (None, fixed):
                self.batched[name] = at
                self.batches = (fixed, batch or 0)

    def _fill_batch(self, sizes: Mapping[str, list[int | None]]) -> None:
        """Gives the user's batch size, or 1, to each batch axis that is still open."""
        for name, at in self._batch_axes.items():
            dim = (self._stated[name] or [])[at]
            if isinstance(dim, int):
                continue
            if sizes[name][at] is None and dim not in self.symbols:
                sizes[name][at] = self._batch or 1
                if dim:
                    self.symbols[dim] = self._batch or 1
                if not (BATCH_NAME.fullmatch(dim) or MADE_UP_NAME.fullmatch(dim)):
                    self._warn_of_guess(name, at)
            if self._batch in (sizes[name][at], self.symbols.get(dim)):
                self._batch_used = True

    def _warn_of_guess(self, name: str, at: int) -> None:
        dim = (self._stated[name] or [])[at]
        self.warnings.append(
            f"taking axis {at} of {name!r:.60} ({dim!s:.60}) for a batch of {self._batch or 1}; "
            "if it is no batch, give --input-shape"
        )

    def _completed(self, sizes: Mapping[str, list[int | None]]) -> dict[str, Shape]:
        """Fills in the fixed and the symbolic sizes. If any is open, it asks for all of those at once."""
        shapes = {}
        wanted: dict[str, str] = {}
        for name, given in sizes.items():
            dims = self._stated[name] or [""] * len(given)
            found = [self.size(dim) if size is None else size for dim, size in zip(dims, given, strict=True)]
            shapes[name] = tuple(size for size in found if size is not None)
            for dim in (str(dim) for dim, size in zip(dims, found, strict=True) if size is None):
                open_names = [symbol for symbol in _names(dim) if symbol not in self.symbols]
                if open_names and all(map(PLAIN_NAME.fullmatch, open_names)):
                    wanted |= dict.fromkeys(open_names, "N")
                else:
                    wanted[name] = "x".join("N" if size is None else str(size) for size in found)
        if wanted:
            option = shlex.quote(",".join(f"{name:.80}={like}" for name, like in wanted.items()))
            raise BadInput(
                f"its inputs leave sizes open; give --input-shape {option} with a number for each N "
                "(input_shape in an experiment or after --config)"
            )
        return shapes
