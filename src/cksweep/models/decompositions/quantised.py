"""The operators on integers, as operators on floats between DequantizeLinear and QuantizeLinear.

That is the one form in which `passes.int8` looks for layers.
"""

import numpy as np

from cksweep.models.decompositions.rewriting import Rewrite, decomposition
from cksweep.models.graph.graph import GraphTensor
from cksweep.models.operators.windows import WINDOW
from cksweep.models.steps import Unsupported

ROWS, COLUMNS = -2, -1
MOST_EXACT_TERMS = 2**24 // 255**2  # products of bytes whose sum a float32 always holds
POOL = "auto_pad ceil_mode count_include_pad kernel_shape pads strides"


def dequantised(
    op: Rewrite, levels: GraphTensor, scale: GraphTensor | None, zero: GraphTensor | None, axis: int = 0
) -> GraphTensor:
    """Adds a DequantizeLinear. A scale or a zero point with several values lies along `axis`."""
    scale = GraphTensor.of(1.0) if scale is None else scale
    count = max(scale.count, 1 if zero is None else zero.count)
    if count > 1 and count != levels.known_sizes[axis]:
        raise Unsupported("cksweep does not implement scales or zero points that vary along two axes")

    def spread(values: GraphTensor) -> GraphTensor:
        if values.count < count:
            return op.add("Expand", op.reshaped(values, ()), [count])
        return op.reshaped(values, (count,) if count > 1 else ())

    zero = None if zero is None else spread(zero)
    return op.add("DequantizeLinear", levels, spread(scale), zero, axis=axis)


def _operand(op: Rewrite, at: int, axis: int = 0) -> GraphTensor:
    """Dequantises an operand whose scale and zero point follow it."""
    return dequantised(op, op.operand(at), op.operand(at + 1), op.optional(at + 2), axis)


def _result(op: Rewrite, y: GraphTensor, at: int) -> GraphTensor:
    """Quantises the result by the scale at this position, and the zero point after it."""
    zero = op.operand(at + 1) if op.has(at + 1) else GraphTensor.of(np.zeros((), op.node.result.element))
    return op.add("QuantizeLinear", y, op.reshaped(op.operand(at), ()), op.reshaped(zero, ()))


def _bias(op: Rewrite, at: int) -> GraphTensor | None:
    """Dequantises a layer's bias, whose scale is the product of those of the layer's operands."""
    return (
        dequantised(op, op.operand(at), op.add("Mul", op.operand(1), op.operand(4)), None, -1)
        if op.has(at)
        else None
    )


def _channels_first(op: Rewrite, x: GraphTensor) -> GraphTensor:
    last = len(x.known_sizes) - 1
    return op.transposed(x, [0, last, *range(1, last)]) if op.number("channels_last", 0) else x


def _channels_as_given(op: Rewrite, y: GraphTensor) -> GraphTensor:
    return op.transposed(y, [0, *range(2, len(y.known_sizes)), 1]) if op.number("channels_last", 0) else y


@decomposition("QLinearConv", f"{WINDOW} channels_last group")
def _convolution(op: Rewrite) -> GraphTensor:
    x = _channels_first(op, _operand(op, 0))
    y = op.add("Conv", x, _operand(op, 3), _bias(op, 8), **op.only(f"{WINDOW} group"))
    return _channels_as_given(op, _result(op, y, 6))


@decomposition("QLinearMatMul")
def _matmul(op: Rewrite) -> GraphTensor:
    return _result(op, op.add("MatMul", _operand(op, 0, ROWS), _operand(op, 3, COLUMNS)), 6)


@decomposition("QGemm", "alpha transA transB")
def _gemm(op: Rewrite) -> GraphTensor:
    """Its alpha scales its bias too."""
    b, alpha = _operand(op, 3, ROWS if op.number("transB", 0) else COLUMNS), op.attributes.get("alpha", 1.0)
    y = op.add("Gemm", _operand(op, 0), b, _bias(op, 6), beta=alpha, **op.only("alpha transA transB"))
    return _result(op, y, 7) if op.has(7) else y


@decomposition("ConvInteger MatMulInteger", f"{WINDOW} group")
def _integer_sums(op: Rewrite) -> GraphTensor:
    """Gives the sums as floats where every reader converts them so, as after dynamic quantisation."""
    is_conv, sums = op.operator == "ConvInteger", op.node.result
    x = dequantised(op, op.operand(0), None, op.optional(2), ROWS)
    w = dequantised(op, op.operand(1), None, op.optional(3), 0 if is_conv else COLUMNS)
    y = op.add("Conv" if is_conv else "MatMul", x, w, **op.attributes)
    is_converted = all(node.operator == "Cast" and node.result.element == "float32" for node in sums.readers)
    if is_converted and not sums.is_graph_output():
        return y
    terms = w.count // w.known_sizes[0] if is_conv else x.known_sizes[-1]
    if terms > MOST_EXACT_TERMS:
        raise Unsupported(f"sums of more than {MOST_EXACT_TERMS} products must be cast to float32")
    return op.cast(op.add("Round", y), "int32")


@decomposition("MatMulIntegerToFloat")
def _scaled_matmul(op: Rewrite) -> GraphTensor:
    a = dequantised(op, op.operand(0), op.operand(2), op.optional(4), ROWS)
    b = dequantised(op, op.operand(1), op.operand(3), op.optional(5), COLUMNS)
    return op.plus(op.add("MatMul", a, b), op.optional(6))


@decomposition("DynamicQuantizeMatMul")
def _dynamic_matmul(op: Rewrite) -> GraphTensor:
    a = op.add("DequantizeLinear", *op.add_several(3, "DynamicQuantizeLinear", op.operand(0)))
    return op.plus(op.add("MatMul", a, _operand(op, 1, COLUMNS)), op.optional(4))


@decomposition("QLinearAdd QLinearMul")
def _binary(op: Rewrite) -> GraphTensor:
    return _result(op, op.add(op.operator.removeprefix("QLinear"), _operand(op, 0), _operand(op, 3)), 6)


@decomposition(
    "QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid",
    f"{POOL} alpha channels_last",
)
def _unary(op: Rewrite) -> GraphTensor:
    x = _channels_first(op, _operand(op, 0))
    y = op.add(op.operator.removeprefix("QLinear"), x, **op.only(f"{POOL} alpha"))
    return _channels_as_given(op, _result(op, y, 3))


@decomposition("QLinearSoftmax", "axis opset")
def _softmax(op: Rewrite) -> GraphTensor:
    x, axis = _operand(op, 0), op.number("axis", -1)
    if op.number("opset") < 13:  # a row is then all the axes from this one on
        x, axis = op.add("Flatten", x, axis=axis), 1
    return _result(op, op.reshaped(op.add("Softmax", x, axis=axis), op.shape(0)), 3)


@decomposition("QLinearConcat", "axis")
def _concat(op: Rewrite) -> GraphTensor:
    parts = [_operand(op, at) for at in range(2, len(op.node.operands), 3)]
    return _result(op, op.add("Concat", *parts, axis=op.number("axis")), 0)


@decomposition("QLinearWhere")
def _where(op: Rewrite) -> GraphTensor:
    return _result(op, op.add("Where", op.operand(0), _operand(op, 1), _operand(op, 4)), 7)


@decomposition("DequantizeLinear QuantizeLinear", "axis", applies=lambda node: bool(node.domain_name))
def _standard(op: Rewrite) -> GraphTensor:
    """Serves onnxruntime's operators of these names, which took 16 bits before ONNX's did."""
    return op.add(op.operator, *op.node.operands, **op.attributes)
