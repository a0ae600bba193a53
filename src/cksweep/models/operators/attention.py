"""Attention, which runs as the tuned program of that name, and the rotary embedding before it.

Queries, keys and values are [batch, heads, length, size] here.
"""

import math

import numpy as np

from cksweep.models.codegen.formulas import (
    broadcast,
    concatenated,
    gathered,
    in_range,
    mapped,
    matrix_transposed,
    nearest_index,
    number,
    padded,
    positions,
    reshaped,
    sliced,
    transposed,
    view,
)
from cksweep.models.codegen.indices import moved
from cksweep.models.codegen.kernels import Formula
from cksweep.models.layers.transformers import DECOMPOSED_ATTENTION
from cksweep.models.operators.attending import attended, batch_among_heads
from cksweep.models.operators.elementwise import LARGER
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.products import product
from cksweep.models.operators.reductions import reduced
from cksweep.models.steps import Unsupported

SWAP = (0, 2, 1, 3)  # of the heads and the length


@operator(
    DECOMPOSED_ATTENTION, "blind_is_nan has_past order scale softcap y_layout", kind="program", scores=3
)
def _decomposed_attention(op: Op) -> Formula:
    given = op.x, matrix_transposed(op.tensor(1)), op.tensor(2)
    if "order" in op.attributes:
        batch = len(op.attributes["order"])
    else:
        batch = math.prod(op.shape(0)[:-3]) if op.shape(0)[3:] else batch_among_heads(op.builder, given)

    def in_four_axes(x: Formula) -> Formula:
        return reshaped(x, (batch, math.prod(x.shape[:-2]) // batch, *x.shape[-2:]))

    q, k, v = map(in_four_axes, given)
    mask = in_four_axes(broadcast(op.tensor(3), (*op.shape(0)[:-1], k.shape[2]))) if op.has(3) else None
    return reshaped(attended(op.builder, q, k, v, mask=mask, **op.attributes), op.output_shape())


def _by_heads(x: Formula, heads: int) -> Formula:
    """Splits [batch, length, width] into heads. A tensor of four axes has them already."""
    return (
        x if len(x.shape) == 4 else transposed(reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads)), SWAP)
    )


def _like(x: Formula, by_heads: Formula) -> Formula:
    """Joins the heads again, if x has them joined."""
    batch, heads, length, size = by_heads.shape
    return (
        by_heads if len(x.shape) == 4 else reshaped(transposed(by_heads, SWAP), (batch, length, heads * size))
    )


def _rotated(x: Formula, cos: Formula, sin: Formula, *, interleaved: bool) -> Formula:
    """Turns pairs of each head's first elements by angles of [batch, length, pairs]."""
    pairs = cos.shape[-1]
    axis, split = (4, (pairs, 2)) if interleaved else (3, (2, pairs))
    own = reshaped(sliced(x, 3, range(2 * pairs)), (*x.shape[:3], *split))
    cos, sin = (
        reshaped(each, (each.shape[0], 1, each.shape[1], *((pairs, 1) if interleaved else (1, pairs))))
        for each in (cos, sin)
    )
    partner = sliced(own, axis, range(1, -1, -1))
    result = mapped(
        "{0} * {2} + ({4} ? {1} : -{1}) * {3}", own, partner, cos, sin, positions(own.shape, axis)
    )
    return concatenated(
        [reshaped(result, (*x.shape[:3], 2 * pairs)), sliced(x, 3, range(2 * pairs, x.shape[3]))], 3
    )


def _at_positions(table: Formula, positions: Formula) -> Formula:
    """Looks up angles. Unlike other indices, a position does not count from the end."""
    return gathered(table, 0, in_range(positions, 0, table.shape[0]))


@operator(
    "RotaryEmbedding",
    "interleaved num_heads rotary_embedding_dim",
    neutral={"is_packed_batching": 0, "scale": 1},
)
def _rotary_embedding(op: Op) -> Formula:
    """Serves ONNX's operator and onnxruntime's, whose operands have another order."""
    cos_at, ids_at = (2, 1) if op.node.domain_name else (1, 3)
    tables = [op.tensor(cos_at), op.tensor(cos_at + 1)]
    x = _by_heads(op.x, op.number("num_heads", 0) or op.x.shape[-1] // (2 * tables[0].shape[-1]))
    if op.has(ids_at):
        ids = op.tensor(ids_at)
        if ids.size == 1 and op.node.domain_name:  # the first position
            ids = mapped("{0} + {1}", ids, positions((1, x.shape[2]), 1))
        tables = [_at_positions(table, ids) for table in tables]
    pairs = range((op.number("rotary_embedding_dim", 0) or x.shape[3]) // 2)
    cos, sin = (sliced(table, 2, pairs) for table in tables)
    return _like(op.x, _rotated(x, cos, sin, interleaved=bool(op.number("interleaved", 0))))


def _hiding(mask: Formula | None, is_seen: Formula) -> Formula:
    return mapped("{1} ? {0} : -INFINITY", mask or number(0), is_seen)


def _mask(op: Op, queries: int, keys: int) -> Formula | None:
    """Returns all that ONNX's Attention adds to its scores."""
    mask = op.tensor(3) if op.has(3) else None
    if mask:
        if mask.dtype == "bool":
            mask = _hiding(None, mask)
        else:  # onnxruntime takes the lowest float32 for -inf here
            mask = mapped("{0} == -FLT_MAX ? -INFINITY : {0}", mask, dtype="float32")
        mask = padded(mask, [0] * len(mask.shape), (*mask.shape[:-1], keys), number(-math.inf, mask.dtype))
    key, query = positions((queries, keys), 1), positions((queries, keys), 0)
    if op.has(6):
        used = reshaped(op.tensor(6), (op.tensor(6).size, 1, 1, 1))
        mask = _hiding(mask, mapped("{0} < {1}", key, used))
        query = mapped(f"{{0}} + {{1}} - {queries}", query, used)
    elif op.has(4):
        query = mapped(f"{{0}} + {op.shape(4)[2]}", query)
    behind, ahead = op.number("left_window_size", -1), op.number("right_window_size", -1)
    if op.number("is_causal") or ahead >= 0:
        mask = _hiding(mask, mapped(f"{{0}} <= {{1}} + {0 if op.number('is_causal') else ahead}", key, query))
    if behind >= 0:
        mask = _hiding(mask, mapped(f"{{0}} >= {{1}} - {behind}", key, query))
    return mask


@operator(
    "Attention",
    "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
    "softcap softmax_precision",
    kind="program",
    scores=3,
)
def _attention(op: Op) -> list[Formula]:
    q = _by_heads(op.x, op.number("q_num_heads", 0))
    k, v = (_by_heads(op.tensor(at), op.number("kv_num_heads", 0)) for at in (1, 2))
    if op.has(4):
        dtype = op.builder.dtype(q.dtype)
        k, v = (
            op.builder.materialise(concatenated([op.tensor(at), new], 2), dtype=dtype)
            for at, new in ((4, k), (5, v))
        )
    scale, cap = op.attributes.get("scale", q.shape[3] ** -0.5), op.attributes["softcap"]
    mask = _mask(op, q.shape[2], k.shape[2])
    if not (op.needs_outputs(3) or v.shape != k.shape):
        has_a_key_for_each_query = op.shape(1)[-2] == q.shape[2]
        causal = bool(op.number("is_causal")) and has_a_key_for_each_query and not (op.has(3) or op.has(6))
        y = attended(
            op.builder,
            q,
            k,
            v,
            scale,
            None if causal else mask,
            causal=causal,
            window=max(0, op.number("left_window_size", -1) + 1) if causal else 0,
            softcap=abs(cap),
            order=op.attributes.get("order"),
            y_layout=op.attributes.get("y_layout", "bshd" if len(op.x.shape) == 3 else ""),
            has_past=op.has(4) and op.operand(4).is_state,
        )
        return [_like(op.x, y), k, v]

    # What the program lacks runs as two products, with the scores in memory.
    copies = q.shape[1] // k.shape[1]
    keys, values = (
        view(x, (x.shape[0], q.shape[1], *x.shape[2:]), lambda _, at: moved(at, 1, at[1] // copies))
        for x in (k, v)
    )
    stages = [
        mapped(
            "{0} * {1}", product(op, q, matrix_transposed(keys), (*q.shape[:3], k.shape[2])), number(scale)
        )
    ]
    stages.append(mapped("{1} * tanh({0} / {1})", stages[-1], number(cap)) if cap else stages[-1])
    masked = mask and op.builder.materialise(mapped("{0} + {1}", stages[-1], mask), dtype="float32")
    stages.append(masked or stages[-1])
    peak = op.builder.materialise(reduced(op.builder, stages[-1], [3], LARGER), dtype="float32")
    powers = mapped("{0} == -INFINITY ? 0 : exp({0} - {1})", stages[-1], peak)
    total = op.builder.materialise(reduced(op.builder, powers, [3]), dtype="float32")
    stages.append(mapped("{1} == 0 ? 0 : {0} / {1}", powers, total))
    y = product(op, stages[-1], values, (*q.shape[:3], v.shape[3]))
    return [_like(op.x, y), k, v, stages[op.number("qk_matmul_output_mode")]]


def _appended(past: Formula | None, new: Formula, start: Formula, length: int) -> Formula:
    """Returns a cache of this length, in which the new keys or values follow the first `start` past ones."""
    shape = (*new.shape[:2], length, new.shape[3])
    offset = broadcast(mapped("{0} - {1}", positions(shape, 2), start), shape)
    moved_up = view(
        new, shape, lambda body, at: moved(at, 2, nearest_index(body, body.read(offset, at), new.shape[2]))
    )
    before = (
        padded(past, [0] * 4, shape, number(0, new.dtype)) if past and past.size else number(0, new.dtype)
    )
    return mapped(f"{{2}} < 0 ? {{0}} : {{2}} < {new.shape[2]} ? {{1}} : 0", before, moved_up, offset)


@operator(
    "GroupQueryAttention",
    "causal do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale smooth_softmax "
    "softcap",
    kind="program",
    neutral={
        **dict.fromkeys(("kv_cache_bit_width", "qk_output", "sliding_window_cache"), 0),
        **dict.fromkeys(("k_quant_type", "v_quant_type"), b"NONE"),
        "qk_norm_epsilon": float(np.float32(1e-6)),
    },
)
def _group_query_attention(op: Op) -> list[Formula]:
    heads, kv_heads = op.number("num_heads"), op.number("kv_num_heads")
    total = int(np.ravel(op.setting("total_sequence_length", 6))[0])
    length = max(total, op.shape(3)[2] if op.has(3) else 0)
    causal, window = bool(op.number("causal", 1)), max(0, op.number("local_window_size", -1))
    if op.number("local_window_size", -1) == 0 or (0 < window < length and not causal):
        raise Unsupported("cksweep implements a local_window_size only above 0, and where it is causal")
    if op.number("smooth_softmax", 0) > 0:
        raise Unsupported("cksweep does not implement smooth_softmax")
    for other in (*op.node.operands[10:], *op.node.results[3:]):
        if other is not None and other.is_needed:
            raise Unsupported(
                f"cksweep implements its first 10 inputs and 3 outputs, not {other.label!r:.80}"
            )
    if op.has(1):
        q, k, v = (_by_heads(op.tensor(at), count) for at, count in enumerate((heads, kv_heads, kv_heads)))
    else:
        packed, ends = (
            _by_heads(op.x, heads + 2 * kv_heads),
            (0, heads, heads + kv_heads, heads + 2 * kv_heads),
        )
        q, k, v = (sliced(packed, 1, range(*ends[at : at + 2])) for at in range(3))
    batch, _, queries, size = q.shape
    last = in_range(reshaped(op.builder.materialise(op.tensor(5)), (batch, 1)), 0, total)
    is_first_prompt = total == queries
    start = mapped("0" if is_first_prompt else f"max(0, {{0}} + 1 - {queries})", last)
    places = mapped("{0} + {1}", start, positions((1, queries), 1))
    if op.number("do_rotary", 0):
        ids = op.tensor(9) if op.has(9) else places
        if op.has(9) and is_first_prompt:  # onnxruntime then counts on from the first
            first = sliced(reshaped(ids, (1, ids.size)), 1, range(1))
            ids = mapped("{0} + {1}", first, positions((1, queries), 1))
        cos, sin = (_at_positions(op.tensor(at), ids) for at in (7, 8))
        q, k = (_rotated(x, cos, sin, interleaved=bool(op.number("rotary_interleaved", 0))) for x in (q, k))
    start, dtype = reshaped(start, (batch, 1, 1, 1)), op.builder.dtype(q.dtype)
    pasts = (op.tensor(at) if op.has(at) else None for at in (3, 4))
    k, v = (
        op.builder.materialise(_appended(past, op.builder.materialise(new), start, length), dtype=dtype)
        for past, new in zip(pasts, (k, v), strict=True)
    )
    keys, values = (sliced(each, 2, range(total)) if total < length else each for each in (k, v))
    mask, used = None, None
    if not (causal and is_first_prompt):
        used = mapped("{0} + 1", last)
    elif (lasts := op.constant(5)) is None or (lasts != total - 1).any():
        # A first prompt is padded on the right, so its last query is not that of its last key.
        mask = _hiding(None, mapped("{0} <= {1}", positions((total,), 0), reshaped(last, (batch, 1, 1, 1))))
    y = attended(
        op.builder,
        q,
        keys,
        values,
        op.attributes.get("scale") or size**-0.5,
        mask,
        causal=causal,
        used=used,
        window=window,
        softcap=max(0, op.attributes.get("softcap", 0)),
        y_layout="bshd",
        has_past=op.has(3),
    )
    return [_like(op.x, y), k, v]
