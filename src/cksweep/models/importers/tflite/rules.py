"""Each TFLite operator as ONNX's. A rule relies on its operands' ranks, and not on their sizes."""

import struct
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from onnx import helper

from cksweep.models.importers.tflite.translation import TO_FIRST, Given, Translation, Untranslatable

Rule = TypeVar("Rule", bound=Callable[[Translation], None])
RULES: dict[str, Callable[[Translation], None]] = {}

PADDINGS = ("SAME_UPPER", "VALID")  # by the schema's numbers for them
FUSED = ("", "RELU", "RELU_N1_TO_1", "RELU6", "TANH")  # likewise
BOUNDS = {"RELU6": (0.0, 6.0), "RELU_N1_TO_1": (-1.0, 1.0), "RELU_0_TO_1": (0.0, 1.0)}
FAR = 2**31  # past the end of any axis


def _pairs(text: str) -> dict[str, str]:
    """Maps TFLite's names to ONNX's. One without `=` differs only in its case and underscores."""
    pairs = (each.partition("=") for each in text.split())
    return {name: other or name.title().replace("_", "") for name, _, other in pairs}


UNARY = _pairs(
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT=Not LOGISTIC=Sigmoid NEG RELU ROUND SIN SQRT TANH"
)
OF_SEVERAL = _pairs(
    "ADD ADD_N=Sum DIV EQUAL GREATER GREATER_EQUAL=GreaterOrEqual LESS LESS_EQUAL=LessOrEqual "
    "LOGICAL_AND=And LOGICAL_OR=Or MAXIMUM=Max MINIMUM=Min MUL POW PRELU=PRelu SELECT_V2=Where SUB"
)
REDUCTIONS = _pairs("MEAN=ReduceMean REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM=ReduceSum")


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _function(t: Translation, kind: str, x: str) -> str:
    return t.node("Clip", x, *BOUNDS[kind]) if kind in BOUNDS else t.node(UNARY[kind], x)


def _finish(t: Translation, y: str, *, first: bool = False) -> None:
    """Writes the result, after any activation that the operator has fused."""
    number = getattr(t.options, "fusedActivationFunction", 0)
    if not 0 <= number < len(FUSED):
        raise Untranslatable(f"with the activation {number}")
    t.write(_function(t, FUSED[number], y) if number else y, first=first)


def _axes(t: Translation, axes: Given, *, first: bool) -> list[int]:
    """Returns where axes of the first input lie, if it is taken with its channels first or as it is."""
    own = [axis % t.rank() for axis in np.ravel(axes).tolist()]
    return [TO_FIRST.index(axis) for axis in own] if first else own


@rule(*UNARY, *BOUNDS, "GELU", "LEAKY_RELU", "RSQRT", "SQUARE")
def _unary(t: Translation) -> None:
    kind, first = t.operator.kind, t.prefers_first(0)
    x = t.read(0, first=first)
    if kind == "GELU":
        y = t.node("Gelu", x, approximate="tanh" if t.options and t.options.approximate else "none")
    elif kind == "LEAKY_RELU":
        y = t.node("LeakyRelu", x, alpha=t.options.alpha)
    elif kind == "RSQRT":
        y = t.node("Reciprocal", t.node("Sqrt", x))
    else:
        y = t.node("Mul", x, x) if kind == "SQUARE" else _function(t, kind, x)
    t.write(y, first=first)


@rule(*OF_SEVERAL, "NOT_EQUAL", "SQUARED_DIFFERENCE")
def _broadcasting(t: Translation) -> None:
    kind, positions = t.operator.kind, range(len(t.operator.inputs))
    first = t.prefers_first(*positions) and len(t.operator.outputs[0].shape) == 4
    operands = [t.read(at, first=first) for at in positions]
    if kind == "SQUARED_DIFFERENCE":
        difference = t.node("Sub", *operands)
        y = t.node("Mul", difference, difference)
    else:
        y = (
            t.node("Not", t.node("Equal", *operands))
            if kind == "NOT_EQUAL"
            else t.node(OF_SEVERAL[kind], *operands)
        )
    _finish(t, y, first=first)


@rule("DENSIFY", "DEQUANTIZE", "QUANTIZE")
def _converted(t: Translation) -> None:
    given, result = t.tensor(0), t.operator.outputs[0]
    if given.value is not None and t.operator.kind != "QUANTIZE":
        result.value = given.value if t.operator.kind == "DENSIFY" else given.floats
        return
    first = t.prefers_first(0)
    x = t.read(0, first=first)
    t.write(t.node("Cast", x, to=_type("float32")) if given.dtype == "float16" else x, first=first)


def _type(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@rule("CAST")
def _cast(t: Translation) -> None:
    result = t.operator.outputs[0]
    t.emit("Cast", [t.levels(0)], [result.name], to=_type(result.dtype))


def _bias(t: Translation, at: int) -> list[str]:
    return [t.read(at)] if t.has(at) else []


@rule("CONV_2D", "DEPTHWISE_CONV_2D")
def _convolution(t: Translation) -> None:
    """The filters are [out, height, width, in], or for a depthwise one [1, height, width, out]."""
    options, is_depthwise = t.options, t.operator.kind != "CONV_2D"
    y = t.node(
        "Conv",
        t.read(0, first=True),
        t.arranged(1, (3, 0, 1, 2) if is_depthwise else TO_FIRST),
        *_bias(t, 2),
        group=t.tensor(0).shape[3] // (1 if is_depthwise else t.tensor(1).shape[3]),
        auto_pad=PADDINGS[options.padding],
        strides=[options.strideH, options.strideW],
        dilations=[options.dilationHFactor, options.dilationWFactor],
    )
    _finish(t, y, first=True)


@rule("TRANSPOSE_CONV", "Convolution2DTransposeBias")
def _transposed_convolution(t: Translation) -> None:
    """Serves MediaPipe's custom form too, whose options are the padding and the strides."""
    if t.operator.kind == "TRANSPOSE_CONV":
        x_at, bias_at, is_same, strides = 2, 3, not t.options.padding, [t.options.strideH, t.options.strideW]
    else:
        padding, across, down = struct.unpack("<3i", t.options[:12].ljust(12, b"\0"))
        x_at, bias_at, is_same, strides = 0, 2, padding == 1, [down, across]
    sizes, kernel, outputs = (
        each.shape[1:3] for each in (t.tensor(x_at), t.tensor(1), t.operator.outputs[0])
    )
    excess = (np.array(sizes) - 1) * strides + kernel - outputs
    before = np.maximum(excess, 0) // 2 * is_same
    y = t.node(
        "ConvTranspose",
        t.read(x_at, first=True),
        t.arranged(1, (3, 0, 1, 2)),
        *_bias(t, bias_at),
        strides=strides,
        pads=[*before.tolist(), *np.maximum(excess - before, 0).tolist()],
        output_padding=np.maximum(-excess, 0).tolist(),
    )
    _finish(t, y, first=True)


@rule("AVERAGE_POOL_2D", "MAX_POOL_2D")
def _pool(t: Translation) -> None:
    options = t.options
    y = t.node(
        "MaxPool" if t.operator.kind == "MAX_POOL_2D" else "AveragePool",
        t.read(0, first=True),
        kernel_shape=[options.filterHeight, options.filterWidth],
        auto_pad=PADDINGS[options.padding],
        strides=[options.strideH, options.strideW],
    )
    _finish(t, y, first=True)


@rule("FULLY_CONNECTED")
def _fully_connected(t: Translation) -> None:
    if t.options and t.options.weightsFormat:
        raise Untranslatable("with shuffled weights")
    x, keeps_axes = t.read(0), t.options and t.options.keepNumDims
    rows = t.node("Reshape", x, [-1, t.tensor(1).shape[1]])
    y = t.node("Gemm", rows, t.read(1), *_bias(t, 2), transB=1)
    if keeps_axes:
        y = t.node("Reshape", y, t.node("Concat", t.node("Shape", x, end=-1), [-1], axis=0))
    _finish(t, y)


@rule("BATCH_MATMUL")
def _matmul(t: Translation) -> None:
    def operand(at: int, is_transposed: bool) -> str:
        last = t.rank(at) - 1
        return t.arranged(at, [*range(last - 1), last, last - 1]) if is_transposed else t.read(at)

    t.write(t.node("MatMul", operand(0, t.options.adjX), operand(1, t.options.adjY)))


@rule("SOFTMAX")
def _softmax(t: Translation) -> None:
    x, beta = t.read(0), float(t.options.beta)
    t.write(t.node("Softmax", x if beta == 1 else t.node("Mul", x, beta)))


@rule("LOG_SOFTMAX")
def _log_softmax(t: Translation) -> None:
    t.write(t.node("LogSoftmax", t.read(0)))


@rule("L2_NORMALIZATION")
def _unit_length(t: Translation) -> None:
    x = t.read(0)
    _finish(t, t.node("Div", x, t.node("Max", t.node("ReduceL2", x, [-1]), 1e-6)))


@rule(*REDUCTIONS)
def _reduce(t: Translation) -> None:
    keeps, axes = bool(t.options and t.options.keepDims), _axes(t, t.value(1), first=False)
    first = t.prefers_first(0) and (keeps or {1, 2} <= set(axes))  # the other axes then stay in order
    axes = sorted(set(_axes(t, axes, first=first)))
    y = t.node(
        REDUCTIONS[t.operator.kind], t.read(0, first=first), axes, keepdims=keeps, noop_with_empty_axes=1
    )
    t.write(y, first=first and keeps)


@rule("ARG_MAX", "ARG_MIN")
def _place_of(t: Translation) -> None:
    operator = "ArgMax" if t.operator.kind == "ARG_MAX" else "ArgMin"
    places = t.node(operator, t.read(0), axis=t.value(1).item(), keepdims=0)
    t.write(t.node("Cast", places, to=_type(t.operator.outputs[0].dtype)))


@rule("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def _resize(t: Translation) -> None:
    aligns, centres = (bool(getattr(t.options, name, False)) for name in ("alignCorners", "halfPixelCenters"))
    if aligns and centres:
        raise Untranslatable("with both aligned corners and half-pixel centres")
    y = t.node(
        "Resize",
        *(t.read(0, first=True), "", "", t.whole(1)),
        axes=[2, 3],
        mode="linear" if t.operator.kind == "RESIZE_BILINEAR" else "nearest",
        nearest_mode="round_prefer_ceil" if aligns or centres else "floor",
        coordinate_transformation_mode="align_corners"
        if aligns
        else "half_pixel"
        if centres
        else "asymmetric",
    )
    t.write(y, first=True)


@rule("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def _blocks(t: Translation) -> None:
    operator = t.operator.kind.title().replace("_", "")
    t.write(t.node(operator, t.read(0, first=True), blocksize=t.options.blockSize), first=True)


@rule("PAD", "PADV2", "MIRROR_PAD")
def _pad(t: Translation) -> None:
    first, mirrors = t.prefers_first(0), t.operator.kind == "MIRROR_PAD"
    if mirrors and t.options and t.options.mode:
        raise Untranslatable("that repeats the edge")
    pads = t.value(1)[[*TO_FIRST]] if first else t.value(1)
    fill = [t.node("Reshape", t.read(2), [])] if t.has(2) else []
    mode = "reflect" if mirrors else "constant"
    t.write(t.node("Pad", t.read(0, first=first), pads.T.ravel().tolist(), *fill, mode=mode), first=first)


@rule("CONCATENATION")
def _concatenate(t: Translation) -> None:
    positions = range(len(t.operator.inputs))
    first = t.prefers_first(*positions)
    (axis,) = _axes(t, [t.options.axis], first=first)
    _finish(t, t.node("Concat", *(t.read(at, first=first) for at in positions), axis=axis), first=first)


@rule("PACK")
def _pack(t: Translation) -> None:
    parts = [t.node("Unsqueeze", t.read(at), [t.options.axis]) for at in range(len(t.operator.inputs))]
    t.write(t.node("Concat", *parts, axis=t.options.axis))


@rule("UNPACK")
def _unpack(t: Translation) -> None:
    for at in range(len(t.operator.outputs)):
        t.write(t.node("Gather", t.read(0), np.array(at), axis=t.options.axis), at)


@rule("SPLIT", "SPLIT_V")
def _split(t: Translation) -> None:
    x_at, axis_at = (1, 0) if t.operator.kind == "SPLIT" else (0, 2)
    first, axis, count = (
        t.prefers_first(x_at),
        t.value(axis_at).item() % t.rank(x_at),
        len(t.operator.outputs),
    )
    x, own_axis = t.read(x_at, first=first), TO_FIRST.index(axis) if first else axis
    if t.operator.kind == "SPLIT":
        parts = t.several(count, "Split", x, axis=own_axis, num_outputs=count)
    else:
        parts = t.several(count, "Split", x, [each.shape[axis] for each in t.operator.outputs], axis=own_axis)
    for at, part in enumerate(parts):
        t.write(part, at, first=first)


def _sliced(t: Translation, cuts: Sequence[tuple[int, int, int]], dropped: Sequence[int] = ()) -> None:
    """Writes a slice of the first input, given a start, an end and a step for each of its leading axes."""
    first = t.prefers_first(0) and not dropped
    starts, ends, steps = zip(*cuts, strict=True)
    y = t.node("Slice", t.read(0, first=first), starts, ends, _axes(t, range(len(cuts)), first=first), steps)
    t.write(t.node("Squeeze", y, dropped) if dropped else y, first=first)


@rule("SLICE")
def _slice(t: Translation) -> None:
    pairs = zip(t.value(1).tolist(), t.value(2).tolist(), strict=True)
    _sliced(t, [(start, FAR if size < 0 else start + size, 1) for start, size in pairs])


@rule("STRIDED_SLICE")
def _strided_slice(t: Translation) -> None:
    options = t.options
    if options.ellipsisMask or options.newAxisMask or options.offset:
        raise Untranslatable("with an ellipsis, a new axis or an offset")
    cuts, dropped = [], []
    for axis, (start, end, step) in enumerate(zip(*(t.value(at).tolist() for at in (1, 2, 3)), strict=True)):
        if options.beginMask >> axis & 1:
            start = 0 if step > 0 else -1
        if options.endMask >> axis & 1:
            end = FAR if step > 0 else -FAR
        if options.shrinkAxisMask >> axis & 1:
            end, step = start + 1 or FAR, 1
            dropped.append(axis)
        cuts.append((start, end, step))
    _sliced(t, cuts, dropped)


@rule("RESHAPE")
def _reshape(t: Translation) -> None:
    shape = t.whole(1) if t.has(1) and t.rank(1) == 1 else np.array(t.options.newShape, np.int64)
    t.write(t.node("Reshape", t.read(0), shape))


@rule("SQUEEZE")
def _squeeze(t: Translation) -> None:
    axes = t.options and t.options.squeezeDims
    t.write(t.node("Squeeze", t.read(0), *([] if axes is None or not len(axes) else [axes.tolist()])))


@rule("EXPAND_DIMS")
def _unsqueeze(t: Translation) -> None:
    t.write(t.node("Unsqueeze", t.read(0), [t.value(1).item()]))


@rule("TRANSPOSE")
def _transpose(t: Translation) -> None:
    t.write(t.arranged(0, _axes(t, t.value(1), first=False)))


@rule("BROADCAST_TO", "TILE")
def _repeat(t: Translation) -> None:
    t.write(t.node("Tile" if t.operator.kind == "TILE" else "Expand", t.read(0), t.whole(1)))


@rule("SHAPE")
def _shape(t: Translation) -> None:
    t.write(t.node("Cast", t.node("Shape", t.levels(0)), to=_type(t.operator.outputs[0].dtype)))


@rule("GATHER")
def _gather(t: Translation) -> None:
    if t.options and t.options.batchDims:
        raise Untranslatable("with batch axes")
    t.write(t.node("Gather", t.read(0), t.levels(1), axis=t.options.axis if t.options else 0))


@rule("EMBEDDING_LOOKUP")
def _look_up(t: Translation) -> None:
    t.write(t.node("Gather", t.read(1), t.levels(0)))
