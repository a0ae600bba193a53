"""The entries for ONNX's convolutions, matrix products and softmaxes."""

import math
from collections.abc import Iterator

from cksweep.errors import BadInput
from cksweep.formats import entries
from cksweep.formats.entries import Axis, Entry, Shape, axis_of, shape_text, sliding
from cksweep.models.graph.operands import Operands

FOLDED = "the scales after it are taken as folded into its weights and bias"
DEQUANTISED = "operands run dequantised"
BYTES = ("int8", "uint8")
# The position of each operator's bias.
BIAS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "FusedConv", "Gemm", "FusedGemm", "GemmFastGelu"), 2),
    "DeformConv": 3,
}


def _has_bias(op: Operands) -> bool:
    return op.operator in BIAS and op.has(BIAS[op.operator])


def adds_input(op: Operands) -> bool:
    """Says whether the node is one of onnxruntime's convolutions that adds another tensor to its result."""
    return op.operator in ("Conv", "FusedConv") and op.has(3)


def _as_floats(entry: Entry, op: Operands) -> Entry:
    """Gives the entry its node's type, weights and activation."""
    entry.dtype = op.dtype(0)
    entry.weights = op.count_weights(1)
    stored = op.stored_dtype(1)
    if stored != op.dtype(1):
        entry.remark(f"its {stored} {DEQUANTISED}")
    activation = op.attributes.get("activation", b"").decode(errors="replace")
    if op.operator == "GemmFastGelu":
        activation = "FastGelu"
    if adds_input(op):
        entry.remark("the sum with another tensor does not run")
    if activation == "Relu" and entry.program != "sgemm" and not adds_input(op):
        entry.inputs["relu"] = True
    elif activation:
        entry.remark(f"its {activation:.40} does not run")
    return entry


def _typed(entry: Entry, op: Operands) -> Entry:
    """Gives the entry its node's type, and what that node has taken in after itself."""
    entry = _as_floats(entry, op)
    epilogue, p = op.node.epilogue, entry.inputs
    if epilogue.has_scale or (epilogue.has_shift and p["bias"]):
        entry.remark(FOLDED)
    if epilogue.has_shift:
        p["bias"] = True
    if epilogue.has_residual:
        p |= {"residual": True} if entry.program == "conv" else {"sum": 1.0}
    if epilogue.activation:
        p |= {"relu": True} if epilogue.activation == "relu" else {"activation": epilogue.activation}
    return entry


def is_fully_connected(op: Operands) -> bool:
    """Says whether a product is by one constant matrix, and adds no more than a constant to each column."""
    if not (
        op.dtype(0).startswith("float") and op.is_constant(1) and len(op.shape(1)) == 2 and all(op.shape(1))
    ):
        return False
    if "Gemm" not in op.operator:
        return not any(op.number(flag, 0) for flag in ("transA", "transBatchA", "transBatchB"))
    if not _adds_bias(op):
        return True
    return op.is_constant(BIAS[op.operator]) and math.prod(op.shape(BIAS[op.operator])[:-1]) == 1


def _adds_bias(op: Operands) -> bool:
    return _has_bias(op) and op.attributes.get("beta", 1) != 0


def _fully_connected(op: Operands, rows: int, channels: int, out_channels: int) -> Entry:
    entry = entries.inner_product(rows, channels, out_channels, _adds_bias(op))
    if not op.number("transB", 0):
        entry.remark(entries.TRANSPOSED_WEIGHTS)
    if op.attributes.get("alpha", 1) != 1:
        entry.remark(FOLDED)
    return entry


def _windows(op: Operands, x: Shape, w: Shape) -> list[tuple[int, ...]]:
    """Returns for each spatial axis its size, kernel, stride, dilation, and the pads before and after it."""
    count = len(x) - 2
    strides = op.attributes.get("strides") or [1] * count
    dilations = op.attributes.get("dilations") or [1] * count
    pads = op.attributes.get("pads") or [0] * 2 * count
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        raise BadInput(f"its strides, dilations or pads are not for {count} spatial axes")
    if min(*w[2:], *strides, *dilations) < 1:
        raise BadInput("kernel, stride and dilation must be at least 1")
    if op.attributes.get("auto_pad") == b"VALID":
        pads = [0] * 2 * count
    columns = (x[2:], w[2:], strides, dilations, pads[:count], pads[count:])
    return [tuple(map(int, window)) for window in zip(*columns, strict=True)]


def _misfit(x: Shape, w: Shape, groups: int) -> BadInput:
    return BadInput(f"filters of {shape_text(w)} in {groups} groups do not fit an input of {shape_text(x)}")


def sliding_axes(op: Operands, x: Shape, w: Shape) -> list[Axis]:
    """Returns the spatial axes of a convolution of x by the filters w."""
    groups = op.number("group", 1)
    if len(x) < 3 or len(w) != len(x) or w[1] * groups != x[1]:
        raise _misfit(x, w, groups)
    mode = op.attributes.get("auto_pad")
    axes = []
    for size, kernel, stride, dilation, before, after in _windows(op, x, w):
        if mode in (b"SAME_UPPER", b"SAME_LOWER"):
            total = max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
            before = (total + 1) // 2 if mode == b"SAME_LOWER" else total // 2
            after = total - before
        axes.append(sliding(size, kernel, stride, before, after, dilation))
    return axes


def convolution(op: Operands) -> Iterator[Entry]:
    """Yields the entry for Conv, or for a fused or deformable form of it."""
    x = op.shape(0)
    w = op.shape(1)
    groups = op.number("group", 1)
    axes = sliding_axes(op, x, w)
    entry = entries.convolution(x[0], x[1], w[0], groups, axes, _has_bias(op))
    if op.node.domain == "com.microsoft.nchwc":
        entry.remark("runs in NCHW, with the channels padded as for onnxruntime's blocks")
    if op.operator == "DeformConv":
        entry.refuse("conv has no offsets for its taps")
    yield _typed(entry, op)


def convolution_or_product(op: Operands) -> Entry:
    """Returns a Conv's entry. That of a single pixel is for `ip`, which has kernels for few rows."""
    (entry,) = convolution(op)
    x, w, y = op.shape(0), op.shape(1), op.output_shape()
    is_one_pixel = {*x[2:], *w[2:], *y[2:]} == {1} and not any(op.attributes.get("pads", ()))
    if is_one_pixel and x[1] == w[1] and not entry.unsupported:
        return _typed(entries.inner_product(x[0], x[1], w[0], _has_bias(op)), op)
    return entry


def transposed_convolution(op: Operands) -> Iterator[Entry]:
    """Yields the entry for ConvTranspose."""
    x = op.shape(0)
    w = op.shape(1)
    groups = op.number("group", 1)
    if len(x) < 3 or len(w) != len(x) or w[0] != x[1]:
        raise _misfit(x, w, groups)
    mode = op.attributes.get("auto_pad")
    extras = op.attributes.get("output_padding") or [0] * len(x[2:])
    axes = []
    for window, result, extra in zip(_windows(op, x, w), op.output_shape()[2:], extras, strict=True):
        size, kernel, stride, dilation, before, _ = window
        if mode in (b"SAME_UPPER", b"SAME_LOWER") or "output_shape" in op.attributes:
            total = max(0, (size - 1) * stride + extra + (kernel - 1) * dilation + 1 - result)
            before = total // 2 if mode == b"SAME_UPPER" else total - total // 2
        axes.append(Axis(result, size, kernel, stride, before, dilation))
    yield _as_floats(
        entries.transposed_convolution(x[0], x[1], w[1] * groups, groups, axes, _has_bias(op)), op
    )


def softmax(op: Operands) -> Iterator[Entry]:
    """Yields the entry for Softmax, LogSoftmax, or a fused or quantised form of them."""
    shape = op.shape(0)
    log = op.operator == "LogSoftmax"
    if op.number("opset", op.opset) >= 13 and op.operator != "BiasSoftmax":
        entry = entries.softmax(shape, op.number("axis", -1), log)
    else:  # it used to take all the axes from there on as one
        at = axis_of(shape, op.number("axis", 1))
        entry = entries.softmax((math.prod(shape[:at]), math.prod(shape[at:])), 1, log)
    entry.dtype = op.dtype(0)
    if op.operator == "BiasSoftmax":
        entry.remark("its bias is not added")
    yield entry


def gemm(op: Operands) -> Iterator[Entry]:
    """Yields an `ip` entry if a Gemm is a fully connected layer, and an `sgemm` entry otherwise."""
    a = op.shape(0)
    b = op.shape(1)
    if not a or len(b) != 2:
        raise BadInput(f"Gemm needs two matrices, not {shape_text(a)} and {shape_text(b)}")
    trans_a = bool(op.number("transA", 0)) and len(a) > 1
    trans_b = bool(op.number("transB", 0))
    k = a[-2] if trans_a else a[-1]
    m = math.prod(a[:-2]) * (a[-1] if trans_a else math.prod(a[-2:-1]))
    inner, n = b[::-1] if trans_b else b
    entry = entries.matrix_product((m, k), (inner, n), trans_a, trans_b)
    if is_fully_connected(op):
        entry = _fully_connected(op, m, k, n)
    else:
        beta = float(op.attributes.get("beta", 1)) if _has_bias(op) else 0.0
        entry.inputs.update(alpha=float(op.attributes.get("alpha", 1)), beta=beta)
        if beta and math.prod(op.shape(BIAS[op.operator])) != m * n:
            entry.remark("c is broadcast, and sgemm takes it in full")
    yield _typed(entry, op)


def _oriented(op: Operands, at: int, letter: str) -> tuple[Shape, bool]:
    """Returns an operand of a MatMul as [..., rows, columns], and whether it is stored transposed."""
    shape = op.shape(at)
    if not shape:
        raise BadInput("MatMul cannot take a scalar")
    if len(shape) == 1:
        return ((1, *shape) if letter == "A" else (*shape, 1)), False
    if op.number(f"transBatch{letter}", 0):
        shape = (*shape[1:-1], shape[0], shape[-1])
    if op.number(f"trans{letter}", 0):
        return (*shape[:-2], shape[-1], shape[-2]), True
    return shape, False


def matmul(op: Operands) -> Iterator[Entry]:
    """Yields the entry for MatMul, or for a fused form of it."""
    a, trans_a = _oriented(op, 0, "A")
    b, trans_b = _oriented(op, 1, "B")
    entry = entries.matrix_product(a, b, trans_a, trans_b)
    if is_fully_connected(op):
        entry = _fully_connected(op, math.prod(a[:-1]), a[-1], b[-1])
    elif _has_bias(op):
        entry.remark("its bias is not added")
    if "alpha" in op.attributes and entry.program == "sgemm":
        entry.inputs["alpha"] = float(op.attributes["alpha"])
    if op.number("transBatchA", 0) or op.number("transBatchB", 0):
        entry.remark("runs with the batch axes first")
    yield _typed(entry, op)


def fourier(op: Operands) -> Iterator[Entry]:
    """Yields the entry for DFT or STFT, with the customary 5 N log2 N FLOPs for N points."""
    result = op.output_shape()
    at = 2 if op.operator == "STFT" else axis_of(result, op.number("axis", 1 if op.opset < 20 else -2))
    points = result[at]
    if op.number("onesided", int(op.operator == "STFT")) and not op.number("inverse", 0):
        points = 2 * (points - 1)
    transforms = math.prod(result[:at]) * math.prod(result[at + 1 : -1])
    flops = round(5 * transforms * points * math.log2(max(points, 1)))
    yield Entry("", flops=flops, kind=op.operator, unsupported="no program computes a Fourier transform")
