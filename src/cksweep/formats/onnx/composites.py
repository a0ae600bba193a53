"""The entries for the ONNX operators that are several products: Einsum, recurrent layers and attention."""

import math
from collections.abc import Iterator

from cksweep.errors import BadInput
from cksweep.formats import entries
from cksweep.formats.entries import Entry, Shape, shape_text
from cksweep.formats.onnx.nodes import is_standard
from cksweep.formats.onnx.operands import Operands
from cksweep.formats.onnx.operators import AS_INT8

Sizes = dict[str, int]  # an operand of Einsum: the size of each of its labels, in order
DOTTED = [f".{at}" for at in range(entries.MAX_AXES)]  # labels for the axes that `...` stands for


def _labels(term: str, dotted: int) -> list[str]:
    before, dots, after = term.partition("...")
    return [*before, *(DOTTED[len(DOTTED) - dotted :] if dots else ()), *after]


def einsum(op: Operands) -> Iterator[Entry]:
    """Yields an `sgemm` entry for each product of an Einsum, which multiplies from left to right."""
    equation = op.attributes["equation"].decode(errors="replace").replace(" ", "")
    left, arrow, right = equation.partition("->")
    operands: list[Sizes] = []
    for at, term in enumerate(left.split(",")):
        shape = op.shape(at)
        labels = _labels(term, len(shape) - len(term.replace("...", "")))
        if len(labels) != len(shape):
            raise BadInput(f"{term!r:.40} does not fit an operand of {shape_text(shape)}")
        operands.append({label: size for label, size in zip(labels, shape, strict=True) if size != 1})
    if not arrow:
        right = "..." + "".join(sorted(label for label in set(left) - {".", ","} if left.count(label) == 1))
    result = _labels(right, len(DOTTED))
    a = operands[0]
    for at, b in enumerate(operands[1:], 1):
        needed = {*result, *(label for later in operands[at + 1 :] for label in later)}
        entry, product = _contraction(a, b, needed)
        a = product
        if entry.inputs["k"] == 1:  # with nothing to sum, it only multiplies elements
            continue
        entry.dtype = op.dtype(0)
        entry.name = str(at) if len(operands) > 2 else ""
        entry.weights = op.count_weights(at)
        if at == len(operands) - 1 and [*product] != [label for label in result if label in product]:
            entry.remark("the transposition of its result does not run")
        yield entry


def _contraction(a: Sizes, b: Sizes, needed: set[str]) -> tuple[Entry, Sizes]:
    """Returns the entry for the product of two operands, and that product, which keeps the needed labels."""
    shared = [label for label in a if label in b]
    if any(a[label] != b[label] for label in shared):
        raise BadInput(f"its operands disagree on the size of {', '.join(shared)}")
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows = [label for label in a if label not in b and label in needed]
    columns = [label for label in b if label not in a and label in needed]
    sizes = a | b
    count, m, k, n = (math.prod(map(sizes.__getitem__, group)) for group in (batch, rows, summed, columns))
    plain_a = [*a] == batch + rows + summed
    plain_b = [*b] == batch + summed + columns
    trans_a = not plain_a and [*a] == batch + summed + rows
    trans_b = not plain_b and [*b] == batch + columns + summed
    entry = entries.matrix_product((count, m, k), (count, k, n), trans_a, trans_b)
    if not ((plain_a or trans_a) and (plain_b or trans_b)):
        entry.remark("the rearranging of its operands does not run")
    return entry, {label: sizes[label] for label in batch + rows + columns}


def _in_int8(entry: Entry) -> None:
    entry.dtype = "int8"
    entry.inputs.update(out_type="float32", scale_mode="per_oc")
    entry.remark(AS_INT8)
    entry.remark(entries.TRANSPOSED_WEIGHTS)


def recurrent(op: Operands) -> Iterator[Entry]:
    """Yields the products of an RNN, a GRU or an LSTM."""
    steps, batch, channels = op.shape(0)
    if op.number("layout", 0):
        steps, batch = batch, steps
    directions, gates, hidden = op.shape(2)
    quantised = op.operator == "DynamicQuantizeLSTM"
    if quantised:
        gates, hidden = hidden, gates
    products = entries.recurrent(steps, batch, channels, hidden, gates, op.has(3))
    for at, entry in enumerate(products, 1):
        entry.repeats *= directions
        entry.dtype = op.dtype(0)
        entry.weights = op.count_weights(at)
        if quantised:
            _in_int8(entry)
        yield entry


def _attend(queries: Shape, keys: Shape, value_size: int, dtype: str) -> Iterator[Entry]:
    """Yields attention's two products and its softmax. Both shapes are [batch, heads, length, head size]."""
    batch, heads, length, size = queries
    _, key_heads, key_length, _ = keys
    if heads % key_heads:
        raise BadInput(f"{key_heads} heads of keys do not divide {heads} heads of queries")
    count = batch * key_heads
    rows = heads // key_heads * length  # the heads that share their keys are rows of one matrix
    parts = {
        "scores": entries.matrix_product((count, rows, size), (count, size, key_length), trans_b=True),
        "softmax": entries.softmax((count * rows, key_length), 1),
        "values": entries.matrix_product((count, rows, key_length), (count, key_length, value_size)),
    }
    for name, entry in parts.items():
        entry.name = name
        entry.dtype = dtype
        entry.remark("attention runs as two products and a softmax, in full and with no mask")
        yield entry


def _by_heads(op: Operands, at: int, attribute: str) -> Shape:
    """Returns an input of attention as [batch, heads, length, head size]."""
    shape = op.shape(at)
    if len(shape) == 4:
        return shape
    if len(shape) == 5:  # two or three of the inputs, packed
        return shape[0], shape[2], shape[1], shape[4]
    batch, length, width = shape
    heads = op.number(attribute)
    return batch, heads, length, width // heads


def _with_past(op: Operands, keys: Shape, at: int) -> Shape:
    past = op.shape(at)[-2] if op.has(at) else 0
    return keys[0], keys[1], past + keys[2], keys[3]


def attention(op: Operands) -> Iterator[Entry]:
    """Yields the parts of ONNX's Attention, or of onnxruntime's, which projects its input too."""
    if is_standard(op.node):
        keys = _with_past(op, _by_heads(op, 1, "kv_num_heads"), 4)
        value_size = _by_heads(op, 2, "kv_num_heads")[3]
        yield from _attend(_by_heads(op, 0, "q_num_heads"), keys, value_size, op.dtype(0))
        return
    batch, length, channels = op.shape(0)
    _, outputs = op.shape(1)
    quantised = op.operator == "QAttention"
    dtype = op.dtype(2 if quantised else 0)
    projection = entries.inner_product(batch * length, channels, outputs, op.has(2))
    projection.name = "qkv"
    projection.dtype = dtype
    projection.weights = op.count_weights(1)
    if quantised:
        _in_int8(projection)
    else:
        projection.remark(entries.TRANSPOSED_WEIGHTS)
    yield projection
    query_width, _, value_width = op.attributes.get("qkv_hidden_sizes") or [outputs // 3] * 3
    heads = op.number("num_heads")
    queries = batch, heads, length, query_width // heads
    yield from _attend(queries, _with_past(op, queries, 8 if quantised else 4), value_width // heads, dtype)


def multi_head_attention(op: Operands) -> Iterator[Entry]:
    """Yields the parts of onnxruntime's MultiHeadAttention."""
    queries = _by_heads(op, 0, "num_heads")
    keys = _by_heads(op, 1, "num_heads") if op.has(1) else queries
    values = _by_heads(op, 2, "num_heads") if op.has(2) else keys
    yield from _attend(queries, _with_past(op, keys, 6), values[3], op.dtype(0))


def group_query_attention(op: Operands) -> Iterator[Entry]:
    """Yields the parts of onnxruntime's GroupQueryAttention."""
    batch, length, width = op.shape(0)
    heads = op.number("num_heads")
    key_heads = op.number("kv_num_heads")
    size = width // (heads if op.has(1) else heads + 2 * key_heads)
    keys = _with_past(op, (batch, key_heads, length, size), 3)
    yield from _attend((batch, heads, length, size), keys, size, op.dtype(0))
