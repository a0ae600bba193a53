"""The operators that onnxruntime's optimisers make of several."""

import numpy as np

from cksweep.formats.entries import shape_text
from cksweep.models.decompositions.quantised import COLUMNS, dequantised
from cksweep.models.decompositions.rewriting import Operand, Rewrite, decomposition
from cksweep.models.graph.graph import GraphTensor
from cksweep.models.operators.windows import WINDOW
from cksweep.models.steps import Unsupported

SWAP = (0, 2, 1, 3)  # of the heads and the length
MASK_FILTER = -10000.0  # what a hidden key's score has added, unless the node says otherwise
ATTENTION = "mask_filter_value num_heads scale unidirectional"
# The attributes that an activation's parameters stand for, in order.
PARAMETERS = {"HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)}


@decomposition("FusedConv", f"{WINDOW} activation activation_params group")
def _convolution(op: Rewrite) -> GraphTensor:
    y = op.add("Conv", op.operand(0), op.operand(1), op.optional(2), **op.only(f"{WINDOW} group"))
    y = op.plus(y, op.optional(3))
    name, parameters = (
        op.attributes.get("activation", b"").decode(),
        op.attributes.get("activation_params", ()),
    )
    if name == "Clip":
        return op.add(name, y, *parameters)
    return op.add(name, y, **dict(zip(PARAMETERS.get(name, ()), parameters, strict=True))) if name else y


@decomposition(
    "FusedGemm", "activation activation_alpha activation_beta activation_gamma alpha beta transA transB"
)
def _gemm(op: Rewrite) -> GraphTensor:
    y = op.add("Gemm", *op.node.operands, **op.only("alpha beta transA transB"))
    given = op.only("activation_alpha activation_beta activation_gamma")
    parameters = {name.removeprefix("activation_"): value for name, value in given.items()}
    return op.add(op.attributes["activation"].decode(), y, **parameters)


@decomposition("FusedMatMul TransposeMatMul", "alpha transA transB transBatchA transBatchB")
def _matmul(op: Rewrite) -> GraphTensor:
    def oriented(x: GraphTensor, letter: str) -> GraphTensor:
        order = [*range(len(x.known_sizes))]
        if op.number(f"transBatch{letter}", 0):
            order = [*order[1:-1], 0, order[-1]]
        if op.number(f"trans{letter}", 0):
            order[-2:] = order[:-3:-1]
        return op.transposed(x, order)

    y = op.add("MatMul", oriented(op.operand(0), "A"), oriented(op.operand(1), "B"))
    alpha = op.attributes.get("alpha", 1.0)
    return y if alpha == 1 else op.add("Mul", y, alpha)


@decomposition("EmbedLayerNormalization QEmbedLayerNormalization", "epsilon mask_index_type")
def _embedding(op: Rewrite) -> list[GraphTensor]:
    """Gives the normalised sum of the embeddings, each item's count of tokens, and the sum itself."""
    batch, length = op.shape(0)
    is_quantised = op.operator != "EmbedLayerNormalization"

    def weights(at: int, rows: Operand = None) -> GraphTensor:
        taken = op.operand(at) if rows is None else op.add("Gather", op.operand(at), rows)
        return dequantised(op, taken, op.operand(at + 6), op.optional(at + 11)) if is_quantised else taken

    positions = op.operand(8) if op.has(8) and not is_quantised else np.arange(length)
    total = op.add("Add", weights(2, op.operand(0)), weights(3, positions))
    if op.has(1):
        total = op.add("Add", total, weights(4, op.operand(1)))
    epsilon = op.attributes.get("epsilon", 1e-12)
    y = op.add("LayerNormalization", total, weights(5), weights(6) if op.has(6) else None, epsilon=epsilon)
    if not op.has(7):
        return [y, GraphTensor.of(np.zeros(batch, np.int32)), total]
    is_token = op.cast(op.add("Equal", op.operand(7), np.array(1, np.int32)), "int32")
    return [y, op.add("ReduceSum", is_token, [1], keepdims=0), total]


def _by_heads(op: Rewrite, x: GraphTensor) -> GraphTensor:
    """Splits [batch, length, width] into [batch, heads, length, size]."""
    batch, length, width = x.known_sizes
    heads = op.number("num_heads")
    return op.transposed(op.reshaped(x, (batch, length, heads, width // heads)), SWAP)


def _padding(op: Rewrite, mask: GraphTensor, q: GraphTensor, keys: int) -> GraphTensor:
    """Returns what a mask adds to the scores. It counts each item's keys, or marks them."""
    sizes, (batch, _, queries, _) = mask.known_sizes, q.known_sizes
    if sizes == (batch,):
        is_seen = op.add("Greater", op.reshaped(mask, (batch, 1, 1, 1)), np.arange(keys, dtype=np.int32))
    elif sizes in ((batch, keys), (batch, queries, keys)):
        marks = op.reshaped(mask, (batch, 1, queries if sizes[2:] else 1, keys))
        is_seen = op.add("Greater", marks, np.array(0, np.int32))
    else:
        raise Unsupported(f"cksweep does not implement a mask of {shape_text(sizes)}")
    hidden = np.array(op.attributes.get("mask_filter_value", MASK_FILTER), q.element)
    return op.add("Where", is_seen, np.zeros((), q.element), hidden)


def _attended(
    op: Rewrite,
    qkv: list[GraphTensor],
    past: list[GraphTensor],
    mask: GraphTensor | None,
    bias: GraphTensor | None,
) -> list[GraphTensor]:
    """Returns the result with its heads joined, and all the keys and values."""
    q, k, v = qkv
    batch, heads, queries, _ = q.known_sizes
    if mask is not None:
        keys = k.known_sizes[2] + (past[0].known_sizes[2] if past else 0)
        bias = op.plus(_padding(op, mask, q, keys), bias)
    settings = {"is_causal": int(op.number("unidirectional", 0) and queries > 1)}
    settings |= op.only("scale") if op.attributes.get("scale") else {}
    y, *present = op.add_several(3 if past else 1, "Attention", q, k, v, bias, *past, **settings)
    joined = op.reshaped(op.transposed(y, SWAP), (batch, queries, heads * v.known_sizes[3]))
    return [joined, *(present or (k, v))]


@decomposition(
    "Attention QAttention",
    f"{ATTENTION} qkv_hidden_sizes",
    neutral=dict.fromkeys(("do_rotary", "past_present_share_buffer", "rotary_embedding_dim"), 0),
    applies=lambda node: bool(node.domain_name),
)
def _projected_attention(op: Rewrite) -> list[GraphTensor]:
    """Serves onnxruntime's Attention, which projects its input too, and has keys and values in one cache."""
    x, w = op.operand(0), op.operand(1)
    if op.operator == "QAttention":
        x = dequantised(op, x, op.operand(3), op.optional(6))
        w = dequantised(op, w, op.operand(4), op.optional(7), COLUMNS)
        mask, cache, bias = op.optional(5), op.optional(8), None
    else:
        mask, cache, bias = op.optional(3), op.optional(4), op.optional(5)
    widths = op.attributes.get("qkv_hidden_sizes") or [op.shape(1)[1] // 3] * 3
    projected = op.plus(op.add("MatMul", x, w), op.optional(2))
    qkv = [_by_heads(op, each) for each in op.add_several(3, "Split", projected, widths, axis=2)]
    past = [] if cache is None else [op.add("Gather", cache, np.array(at)) for at in (0, 1)]
    y, *present = _attended(op, qkv, past, mask, bias)
    if not op.needs_outputs(1):
        return [y]
    return [y, op.add("Concat", *(op.add("Unsqueeze", each, [0]) for each in present), axis=0)]


@decomposition("MultiHeadAttention", ATTENTION)
def _multi_head_attention(op: Rewrite) -> list[GraphTensor]:
    """Keys and values that come split into heads have had their bias added."""
    if not (op.has(1) and op.has(2)):
        raise Unsupported("cksweep does not implement packed queries, keys and values")
    if op.has(8) or op.has(9):
        raise Unsupported("cksweep does not implement a cache that is shared between past and present")
    qkv, start = [], 0
    for at in range(3):
        x = op.operand(at)
        if len(x.known_sizes) == 3:
            end = start + x.known_sizes[2]
            bias = op.add("Slice", op.operand(3), [start], [end]) if op.has(3) else None
            x, start = _by_heads(op, op.plus(x, bias)), end
        qkv.append(x)
    past = [op.operand(6), op.operand(7)] if op.has(6) else []
    return _attended(op, qkv, past, op.optional(4), op.optional(5))
