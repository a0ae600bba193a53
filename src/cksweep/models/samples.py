"""The inputs on which a model is checked: the user's, and seeded ones that reach what mild inputs do not."""

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Literal, NamedTuple

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.errors import BadInput
from cksweep.models.graph.graph import Graph, GraphTensor, Node
from cksweep.models.graph.model import Model
from cksweep.models.graph.operands import Operands

# These pass on their first operand's elements, so what reads their result tells what that operand is.
PASSING = "Cast Expand Flatten Identity Reshape Slice Squeeze Tile Transpose Unsqueeze".split()
LARGE_DEVIATION = 4
LATER_POSITIONS = 100  # how far positions are moved on, where no table bounds them
SMALL_INTEGERS = (1, 10)

Role = Literal["values", "mask", "added mask", "rows", "positions", "count", "levels", "integers"]


class Variation(NamedTuple):
    """How a sample differs from the plain one."""

    name: str
    padding: Literal["", "left", "right"] = ""
    larger_floats: bool = False
    other_integers: bool = False


VARIATIONS = (
    Variation(""),
    Variation("masks padded on the right", padding="right"),
    Variation("masks padded on the left", padding="left"),
    Variation("larger values", larger_floats=True),
    Variation("other integers", other_integers=True),
)


class Sample(NamedTuple):
    """One value for each of a model's inputs."""

    name: str
    inputs: Arrays
    is_larger: bool = False
    given: Mapping[str, Array] = MappingProxyType(
        {}
    )  # tensors inside the model, for the reference to go on from


def given_inputs(model: Model, graph: Graph) -> Arrays:
    """Returns the inputs that the user gave, in the model's types."""
    found = {}
    for name, tensor in graph.input_tensors.items():
        if (array := model.sample.get(name)) is None:
            continue
        with np.errstate(all="ignore"):
            found[name] = converted = array.astype(tensor.element)
        is_float = converted.dtype.kind == "f"
        if (np.isinf(converted) != np.isinf(array) if is_float else converted != array).any():
            raise BadInput(
                f"the input {name!r:.80} is {tensor.element}, which cannot hold the values that are given"
            )
    return found


def samples(model: Model, graph: Graph, seed: int, *, positive: bool = False) -> list[Sample]:
    """Returns the plain sample, and then each variation that differs from it.

    What the user gave stays as it is, but for masks. With `positive`, no seeded float is 0 or less.
    """
    given = given_inputs(model, graph)
    roles = {tensor: _role(tensor) for tensor in graph.input_tensors.values()}
    plain_name = "the given inputs" if given else "seeded inputs"
    found: list[Sample] = []
    for variation in VARIATIONS:
        rng = np.random.default_rng(seed)
        inputs = {}
        for tensor, role in roles.items():
            name = tensor.label
            is_padded = variation.padding and role in ("mask", "added mask")
            if name in given and not is_padded:
                inputs[name] = given[name]
                continue
            array = _seeded(graph, tensor, role, variation, rng)
            if positive and role == "values":
                array = np.abs(array) + 0.1
            inputs[name] = np.asarray(array, tensor.element, order="C")
        is_new = not found or any(
            each.tobytes() != found[0].inputs[name].tobytes() for name, each in inputs.items()
        )
        if is_new:
            name = variation.name or f"{plain_name}{', with positive floats' if positive else ''}"
            found.append(Sample(name, inputs, variation.larger_floats))
    return found


def _seeded(
    graph: Graph, tensor: GraphTensor, role: Role, variation: Variation, rng: np.random.Generator
) -> Array:
    shape, dtype = tensor.known_sizes, np.dtype(tensor.element)
    if role == "values":
        if variation.larger_floats:
            return LARGE_DEVIATION * rng.standard_normal(shape, np.float32)
        return 2 * rng.random(shape, np.float32) - 1
    if role == "added mask":
        return np.where(_padded(shape, variation.padding), 0, np.finfo(dtype).min)
    if role == "positions":
        return _positions(graph, tensor, later=variation.other_integers)
    if role == "levels":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True)
    if role == "rows":
        rows = _rows_named_by(tensor)
        ids = rng.integers(rows, size=shape)
        if variation.other_integers and ids.size:
            ids.flat[0], ids.flat[-1] = 0, rows - 1
        return ids
    if role != "mask" and variation.other_integers:
        low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max + 1) if dtype.itemsize == 1 else SMALL_INTEGERS
        return rng.integers(low, high, shape)
    return _padded(shape, "" if role == "count" else variation.padding)


def _padded(shape: tuple[int, ...], side: str) -> Array:
    """Returns a mask that hides one end of the last axis, by another length in each item of the batch.

    If it has a row for each query and is padded on the left, it is causal too, so some rows see nothing.
    """
    if not (side and shape and shape[-1] > 1):
        return np.ones(shape, bool)
    length = shape[-1]
    items = np.arange(shape[0]).reshape(-1, *[1] * (len(shape) - 1)) if shape[1:] else 0
    hidden = 1 + (length // 4 + items) % (length - 1)
    places = np.arange(length)
    is_seen = np.broadcast_to(places >= hidden if side == "left" else places < length - hidden, shape)
    has_rows_of_queries = len(shape) > 2 and shape[-2] == length
    return np.tril(is_seen) if side == "left" and has_rows_of_queries else is_seen


def _positions(graph: Graph, tensor: GraphTensor, *, later: bool) -> Array:
    """Counts along the last axis. The count begins after any past tokens, which a longer mask shows."""
    shape = tensor.known_sizes
    length = shape[-1] if shape else 1
    masks = (each.known_sizes for name, each in graph.input_tensors.items() if "mask" in name.lower())
    first = max([length, *(sizes[-1] for sizes in masks if sizes)]) - length
    rows = _rows_named_by(tensor)
    if later:
        first = max(rows - length, 0) if rows else first + LATER_POSITIONS
    positions = np.broadcast_to((first + np.arange(length)).reshape(shape[-1:]), shape)
    return positions % rows if rows else positions


def _role(tensor: GraphTensor) -> Role:
    """Tells what an input is for, from its type, its name and the nodes that read it."""
    name = tensor.label.lower()
    kind, is_called_mask = np.dtype(tensor.element).kind, "mask" in name
    if kind == "f" and is_called_mask:
        is_added = any(node.operator in ("Add", "Attention") for node, _ in _readers(tensor))
        return "added mask" if is_added else "mask"
    if kind == "f":
        return "values"
    if kind == "b" or is_called_mask:
        return "mask"
    if any(node.operator == "DequantizeLinear" and at == 0 for node, at in _readers(tensor)):
        return "levels"
    if "position" in name:
        return "positions"
    if _rows_named_by(tensor):
        return "rows"
    return "count" if "len" in name else "integers"


def _readers(tensor: GraphTensor) -> Iterator[tuple[Node, int]]:
    """Yields each node that uses a tensor's elements, with the position of the operand that holds them."""
    pending = [tensor]
    while pending:
        tensor = pending.pop()
        for node in tensor.readers:
            if node.operator in PASSING and node.operands[0] is tensor:
                pending.append(node.result)
            else:
                yield from ((node, at) for at, operand in enumerate(node.operands) if operand is tensor)


def _rows_named_by(tensor: GraphTensor) -> int:
    """Returns the rows of the smallest table that an input looks rows up in, as token ids do. Else 0."""
    sizes = []
    for node, at in _readers(tensor):
        op = Operands(node)
        if op.operator in ("Gather", "GatherElements", "GatherBlockQuantized") and at == 1:
            sizes.append(op.shape(0)[op.number("axis", op.number("gather_axis", 0))])
        elif op.operator == "ScatterElements" and at == 1:
            sizes.append(op.shape(0)[op.number("axis", 0)])
        elif op.operator in ("GatherND", "ScatterND") and at == 1:
            sizes += op.shape(0)[op.number("batch_dims", 0) :][: op.shape(1)[-1]]
        elif op.operator == "RotaryEmbedding" and at == (1 if node.domain_name else 3):
            sizes.append(op.shape(2)[0])
        elif op.operator == "GroupQueryAttention" and at == 9 and op.has(7):
            sizes.append(op.shape(7)[0])
    return min(sizes, default=0)
