"""The entries for a transformer's operators: attention, norms, and products by weights in blocks."""

import math
from collections.abc import Iterator

from cksweep.api import round_up
from cksweep.errors import BadInput
from cksweep.formats import entries
from cksweep.formats.entries import Entry, Shape, axis_of
from cksweep.models.graph.operands import Operands
from cksweep.models.layers.composites import in_int8

DECOMPOSED_ATTENTION = "cksweep.Attention"  # of q, the transposed k, v and any mask
NORMS = {
    "LayerNormalization": "layer",
    "SkipLayerNormalization": "layer",
    "RMSNormalization": "rms",
    "SimplifiedLayerNormalization": "rms",
    "SkipSimplifiedLayerNormalization": "rms",
}
# What attention's operators may do besides: the attribute that asks for it, and what it is.
EXTRAS = {
    "do_rotary": "rotary embedding",
    "sliding_window_cache": "sliding cache",
    "smooth_softmax": "smooth softmax",
}
INT8_ACCURACY = 4  # the accuracy_level at which MatMulNBits lets its activations be rounded to int8


def norm(op: Operands) -> Iterator[Entry]:
    """Yields the entry for one of NORMS."""
    shape, skips = op.shape(0), op.operator.startswith("Skip")
    epsilon = op.attributes.get("epsilon", 1e-12 if skips else 1e-5)
    entry = entries.norm(shape, axis_of(shape, op.number("axis", -1)), NORMS[op.operator], epsilon)
    entry.dtype = op.dtype(0)
    if skips:
        entry.remark("the sum with another tensor does not run")
    yield entry


def packed_matmul(op: Operands) -> Iterator[Entry]:
    """Yields the entry for MatMulNBits or MatMulBnb4, whose weights are packed in blocks."""
    rows = math.prod(op.shape(0)[:-1])
    entry = entries.quantised_product(rows, op.number("N"), op.number("K"), "nbits", op.has(5))
    block = op.number("block_size")
    entry.inputs.update(bits=op.number("bits", 4), block=block, zero_points=op.has(3))
    if op.operator == "MatMulNBits" and op.number("K") % block:
        entry.inputs["k"] = round_up(op.number("K"), block)
        entry.remark("its rows are padded to whole blocks")
    entry.is_lossy = op.number("accuracy_level", 0) == INT8_ACCURACY
    entry.dtype = op.dtype(0)
    entry.weights = op.count_weights(1)
    if op.operator == "MatMulBnb4":
        entry.refuse("qgemm has no kernels for the 4-bit floats of bitsandbytes")
    elif op.has(4):
        entry.refuse("qgemm has no kernels for blocks that g_idx reorders")
    elif op.has(3) and op.dtype(3) != "uint8":
        entry.refuse("qgemm has no kernels for zero points that are floats")
    yield entry


def _in_three_parts(queries: Shape, keys: Shape, value_size: int) -> Iterator[Entry]:
    batch, heads, length, size = queries
    _, key_heads, key_length, _ = keys
    count = batch * key_heads
    rows = heads // key_heads * length  # the heads that share their keys are rows of one matrix
    parts = {
        "scores": entries.matrix_product((count, rows, size), (count, size, key_length), trans_b=True),
        "softmax": entries.softmax((count * rows, key_length), 1),
        "values": entries.matrix_product((count, rows, key_length), (count, key_length, value_size)),
    }
    for name, entry in parts.items():
        entry.name = name
        entry.remark(
            "its values and keys differ in size, so it runs as two products and a softmax, with no mask"
        )
        yield entry


def _attend(
    op: Operands,
    queries: Shape,
    keys: Shape,
    value_size: int,
    past_at: int,
    *,
    causal: bool,
    mask: bool,
    total: int = 0,
) -> Iterator[Entry]:
    """Yields attention over the keys and any past ones. The shapes are [batch, heads, length, head size].

    `total` counts all the keys, where the past ones may lie in a buffer with room for more.
    """
    batch, key_heads, new, size = keys
    length = total or new + (op.shape(past_at)[-2] if op.has(past_at) else 0)
    if causal and new != queries[2]:  # ONNX then aligns the first query with the first new key
        causal, mask = False, True
    fused = entries.attention(queries, key_heads, length, causal=causal, mask=mask, cache=op.has(past_at))
    fused.inputs["scale"] = entries.as_written(op.attributes.get("scale", 0.0))
    if (cap := op.attributes.get("softcap", 0)) > 0:
        fused.inputs["softcap"] = entries.as_written(cap)
    if 0 < (window := op.number("local_window_size", 0)) < length:
        if causal:
            fused.inputs["window"] = window
        else:
            fused.remark("its sliding window does not run")
    for attribute, what in EXTRAS.items():
        if op.attributes.get(attribute, 0) > 0:
            fused.remark(f"its {what} does not run")
    found = (
        [fused]
        if value_size == size
        else _in_three_parts(queries, (batch, key_heads, length, size), value_size)
    )
    for entry in found:
        entry.dtype = op.dtype(2 if op.operator == "QAttention" else 0)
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
    if heads < 1:
        raise BadInput(f"{attribute} must be at least 1")
    return batch, heads, length, width // heads


def attention(op: Operands) -> Iterator[Entry]:
    """Yields ONNX's Attention, or onnxruntime's, which projects its input too."""
    if not op.node.domain_name:
        queries, keys = _by_heads(op, 0, "q_num_heads"), _by_heads(op, 1, "kv_num_heads")
        value_size = _by_heads(op, 2, "kv_num_heads")[3]
        yield from _attend(
            op, queries, keys, value_size, 4, causal=bool(op.number("is_causal", 0)), mask=op.has(3)
        )
        return
    batch, length, channels = op.shape(0)
    _, outputs = op.shape(1)
    quantised = op.operator == "QAttention"
    projection = entries.inner_product(batch * length, channels, outputs, op.has(2))
    projection.name = "qkv"
    projection.weights = op.count_weights(1)
    if quantised:
        in_int8(projection)
    else:
        projection.dtype = op.dtype(0)
        projection.remark(entries.TRANSPOSED_WEIGHTS)
    yield projection
    query_width, _, value_width = op.attributes.get("qkv_hidden_sizes") or [outputs // 3] * 3
    heads = op.number("num_heads")
    queries = batch, heads, length, query_width // heads
    causal, mask = bool(op.number("unidirectional", 0)), op.has(5) or (not quantised and op.has(3))
    yield from _attend(
        op, queries, queries, value_width // heads, 8 if quantised else 4, causal=causal, mask=mask
    )


def decomposed_attention(op: Operands) -> Iterator[Entry]:
    """Yields the attention that `passes.attention` has found in simple operators."""
    *outer, heads, length, size = op.shape(0)
    key_heads, _, keys = op.shape(1)[-3:]
    entry = entries.attention((math.prod(outer), heads, length, size), key_heads, keys, mask=op.has(3))
    entry.inputs["scale"] = entries.as_written(op.attributes["scale"])
    entry.dtype = op.dtype(0)
    yield entry


def multi_head_attention(op: Operands) -> Iterator[Entry]:
    """Yields onnxruntime's MultiHeadAttention."""
    queries = _by_heads(op, 0, "num_heads")
    keys = _by_heads(op, 1, "num_heads") if op.has(1) else queries
    values = _by_heads(op, 2, "num_heads") if op.has(2) else keys
    causal = bool(op.number("unidirectional", 0))
    yield from _attend(op, queries, keys, values[3], 6, causal=causal, mask=op.has(4) or op.has(5))


def group_query_attention(op: Operands) -> Iterator[Entry]:
    """Yields onnxruntime's GroupQueryAttention."""
    batch, length, width = op.shape(0)
    heads = op.number("num_heads")
    key_heads = op.number("kv_num_heads")
    size = width // (heads if op.has(1) else heads + 2 * key_heads)
    queries, keys = (batch, heads, length, size), (batch, key_heads, length, size)
    causal, total = bool(op.number("causal", 1)), int(op.scalar(6) or 0)
    yield from _attend(op, queries, keys, size, 3, causal=causal, mask=op.has(10), total=total)
