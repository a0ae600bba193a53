"""A Caffe net as an ONNX model with seeded weights, so that it can run whole."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.formats.caffe.layer_rules import ANY, windows_of
from cksweep.formats.caffe.net import Blob, Net, ShapedLayer, located_by_line
from cksweep.formats.caffe.prototxt import Message, Misread, parse
from cksweep.formats.entries import Shape, axis_of
from cksweep.problems.network import Reading

OPSET, IR_VERSION = 19, 10
DOMAIN = "caffe"  # of the node for a layer that has no translation, which is then named as missing
UNUSED = ("accuracy", "silence")


def translate(path: Path, text: str, reading: Reading, seed: int) -> onnx.ModelProto:
    """Translates the layers of the chosen phase. The model's outputs are the blobs that no layer reads."""
    with located_by_line(path):
        net = Net(path, parse(text), reading)
        net.entries()
        layers = [layer for layer in net.layers if layer.kind not in UNUSED]
        for layer in layers:
            if layer.kind in (
                "softmaxwithloss",
                "softmaxloss",
            ):  # only its softmax runs, so it needs no labels
                del layer.bottoms[1:]
        read = [blob for layer in layers for blob in layer.bottoms]
        written = [blob for layer in layers for blob in layer.tops]
        inputs = [blob for blob in dict.fromkeys(read) if not blob.version]
        graph = _Graph({blob.name: blob.version for blob in (*written, *inputs)}, np.random.default_rng(seed))
        for layer in layers:
            graph.add(layer)
    typed = []
    for blob in inputs:
        if isinstance(blob.shape, str):
            raise BadInput(f"{path}: {blob.shape}")
        typed.append(helper.make_tensor_value_info(blob.name, TensorProto.FLOAT, blob.shape))
    outputs = [
        helper.make_tensor_value_info(graph.name(b), TensorProto.FLOAT, None)
        for b in written
        if b not in read
    ]
    whole = helper.make_graph(graph.nodes, "net", typed, outputs, graph.weights)
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]
    return helper.make_model(whole, opset_imports=opsets, ir_version=IR_VERSION)


class _Graph:
    """Collects nodes and weights. `bare` has the version of each blob that goes by the blob's own name."""

    def __init__(self, bare: dict[str, int], rng: np.random.Generator) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._bare, self._rng = bare, rng

    def name(self, blob: Blob) -> str:
        return blob.name if self._bare[blob.name] == blob.version else f"{blob.name} ({blob.version})"

    def add(self, layer: ShapedLayer) -> None:
        """Adds a layer's nodes. A rule's last nodes write the tops, unless it returns False."""
        self._title, first = layer.message.text("name"), len(self.nodes)
        self.bottoms, tops = [*map(self.name, layer.bottoms)], [*map(self.name, layer.tops)]
        shapes = [blob.shape for blob in (*layer.bottoms, *layer.tops) if not isinstance(blob.shape, str)]
        self.shapes, self.top_shapes = shapes[: len(layer.bottoms)], shapes[len(layer.bottoms) :]
        is_known = layer.kind in RULES and len(shapes) == len(self.bottoms) + len(tops) and tops
        if is_known and RULES[layer.kind](self, layer.message) and len(self.nodes) - first >= len(tops):
            for node, top in zip(self.nodes[-len(tops) :], tops, strict=True):
                node.output[0] = top
        else:
            del self.nodes[first:]
            word = layer.message.text("type")
            self.nodes.append(helper.make_node(word, self.bottoms, tops, self._title, domain=DOMAIN))

    def node(self, operator: str, *operands: str | Array | float, **attributes: Any) -> str:
        """Adds a node, and returns the name of its result. A number is a float32 constant."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                value = operand if isinstance(operand, np.ndarray) else np.array(operand, np.float32)
                self.weights.append(numpy_helper.from_array(value, f"weights {len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        result = f"{self._title} (step {len(self.nodes)})"
        self.nodes.append(helper.make_node(operator, names, [result], self._title, **attributes))
        return result

    def seeded(self, shape: Sequence[int], low: float, high: float) -> Array:
        return low + (high - low) * self._rng.random(shape, np.float32)

    def filters(self, shape: Sequence[int], terms: int) -> Array:
        """Returns weights that keep the size of what passes through them and a ReLU."""
        return self.seeded(shape, -math.sqrt(4.5 / terms), math.sqrt(4.5 / terms))

    def reshape(self, x: str, shape: Shape) -> str:
        return self.node("Reshape", x, np.array(shape, np.int64))


Rule = Callable[[_Graph, Message], object]


def _real(block: Message, key: str, default: float) -> float:
    try:
        return float(block.text(key, str(default)).removesuffix("f"))
    except ValueError:
        raise Misread(block.line_of(key), f"{key} must be a number") from None


def _sliding(block: Message, shape: Shape) -> dict[str, list[int]] | None:
    """Returns ONNX's attributes for a layer's window, or None unless the channels are axis 1."""
    axis, windows = windows_of(block, shape)
    _, kernels, strides, pads, dilations = map(list, zip(*windows, strict=True))
    return (
        {"kernel_shape": kernels, "strides": strides, "pads": pads * 2, "dilations": dilations}
        if axis == 1
        else None
    )


def _convolution(g: _Graph, layer: Message) -> object:
    block, word = layer.block("convolution_param"), layer.text("type").lower()
    window = _sliding(block, g.shapes[0])
    channels, filters = g.shapes[0][1], g.top_shapes[0][1]
    if not window:
        return False
    groups = channels if word == "convolutiondepthwise" else block.number("group", 1)
    outer, inner = (channels, filters) if word == "deconvolution" else (filters, channels)
    terms = channels // groups * math.prod(window["kernel_shape"])
    weights = [g.filters((outer, inner // groups, *window["kernel_shape"]), terms)]
    if block.flag("bias_term", True):
        weights.append(g.seeded([filters], -0.1, 0.1))
    operator = "ConvTranspose" if word == "deconvolution" else "Conv"
    return [g.node(operator, x, *weights, group=groups, **window) for x in g.bottoms]


def _inner_product(g: _Graph, layer: Message) -> object:
    *rows, outputs = g.top_shapes[0]
    channels = math.prod(g.shapes[0]) // math.prod(rows)
    y = g.node("MatMul", g.reshape(g.bottoms[0], (*rows, channels)), g.filters((channels, outputs), channels))
    has_bias = layer.block("inner_product_param").flag("bias_term", True)
    return g.node("Add", y, g.seeded([outputs], -0.1, 0.1)) if has_bias else y


def _pooling(g: _Graph, layer: Message) -> object:
    block, shape = layer.block("pooling_param"), g.shapes[0]
    kind = {"MAX": "Max", "0": "Max", "AVE": "Average", "1": "Average"}.get(block.text("pool", "MAX").upper())
    if not kind or block.flag("global_pooling", False):
        return kind and g.node(f"Global{kind}Pool", g.bottoms[0])
    window: dict[str, Any] = {**(_sliding(block, shape) or {})}
    floors = [
        (size + 2 * pad - kernel) // stride + 1
        for size, kernel, stride, pad, _ in windows_of(block, shape)[1]
    ]
    window["ceil_mode"] = int(floors != [*g.top_shapes[0][2:]])
    return g.node(
        f"{kind}Pool", g.bottoms[0], **window, **({"count_include_pad": 1} if kind == "Average" else {})
    )


def _lrn(g: _Graph, layer: Message) -> object:
    block = layer.block("lrn_param")
    size, alpha, beta = block.number("local_size", 5, 1), _real(block, "alpha", 1), _real(block, "beta", 0.75)
    if block.text("norm_region", "0").upper() in ("0", "ACROSS_CHANNELS"):
        return g.node("LRN", g.bottoms[0], size=size, alpha=alpha, beta=beta, bias=_real(block, "k", 1))
    squares = g.node("Mul", g.bottoms[0], g.bottoms[0])
    mean = g.node("AveragePool", squares, kernel_shape=[size] * 2, pads=[size // 2] * 4, count_include_pad=1)
    return g.node("Div", g.bottoms[0], g.node("Pow", g.node("Add", g.node("Mul", mean, alpha), 1), beta))


def _batch_norm(g: _Graph, layer: Message) -> object:
    channels = g.shapes[0][1:2]
    statistics = g.seeded(channels, -0.1, 0.1), g.seeded(channels, 1, 2)
    ones, epsilon = np.ones(channels, np.float32), _real(layer.block("batch_norm_param"), "eps", 1e-5)
    return g.node("BatchNormalization", g.bottoms[0], ones, 0 * ones, *statistics, epsilon=epsilon)


def _scale(g: _Graph, layer: Message) -> object:
    """Serves Bias too. Either takes its factor from a second bottom, if it has one."""
    kind, shape = layer.text("type").lower(), g.shapes[0]
    block = layer.block(f"{kind}_param")
    axis, count = axis_of(shape, block.number("axis", 1, ANY)), block.number("num_axes", 1, -1)
    own = g.shapes[1] if g.bottoms[1:] else shape[axis:] if count < 0 else shape[axis : axis + count]
    own = (*own, *[1] * (len(shape) - axis - len(own)))
    other = g.reshape(g.bottoms[1], own) if g.bottoms[1:] else g.seeded(own, 0.5, 1)
    y = g.node("Mul" if kind == "scale" else "Add", g.bottoms[0], other)
    return g.node("Add", y, g.seeded(own, -0.1, 0.1)) if block.flag("bias_term", False) else y


def _eltwise(g: _Graph, layer: Message) -> object:
    block = layer.block("eltwise_param")
    operator = {"PROD": "Mul", "0": "Mul", "MAX": "Max", "2": "Max"}.get(
        block.text("operation").upper(), "Add"
    )
    factors = [float(text.removesuffix("f")) for text in block.texts("coeff")] or [1] * len(g.bottoms)
    result, *others = (
        x if factor == 1 else g.node("Mul", x, factor) for x, factor in zip(g.bottoms, factors, strict=True)
    )
    for other in others:
        result = g.node(operator, result, other)
    return result


def _slice(g: _Graph, layer: Message) -> object:
    block = layer.block("slice_param")
    axis = axis_of(g.shapes[0], block.number("axis", block.number("slice_dim", 1), ANY))
    ends = np.cumsum([shape[axis] for shape in g.top_shapes])
    starts = [0, *ends[:-1]]
    return [
        g.node("Slice", g.bottoms[0], *np.array([[start], [end], [axis]]))
        for start, end in zip(starts, ends, strict=True)
    ]


def _concat(g: _Graph, layer: Message) -> object:
    block = layer.block("concat_param")
    return g.node("Concat", *g.bottoms, axis=block.number("axis", block.number("concat_dim", 1), ANY))


def _permute(g: _Graph, layer: Message) -> object:
    order = layer.block("permute_param").numbers("order")
    return g.node("Transpose", g.bottoms[0], perm=[*dict.fromkeys([*order, *range(len(g.shapes[0]))])])


def _power(g: _Graph, layer: Message) -> object:
    block = layer.block("power_param")
    shifted = g.node("Add", g.node("Mul", g.bottoms[0], _real(block, "scale", 1)), _real(block, "shift", 0))
    return g.node("Pow", shifted, _real(block, "power", 1))


def _relu(g: _Graph, layer: Message) -> object:
    slope = _real(layer.block("relu_param"), "negative_slope", 0)
    return g.node("LeakyRelu", g.bottoms[0], alpha=slope) if slope else g.node("Relu", g.bottoms[0])


def _prelu(g: _Graph, layer: Message) -> object:
    channels = 1 if layer.block("prelu_param").flag("channel_shared", False) else g.shapes[0][1]
    return g.node("PRelu", g.bottoms[0], g.seeded((channels, *[1] * (len(g.shapes[0]) - 2)), 0.1, 0.4))


def _softmax(g: _Graph, layer: Message) -> object:
    return g.node("Softmax", g.bottoms[0], axis=layer.block("softmax_param").number("axis", 1, ANY))


def _each_top(operator: str) -> Rule:
    return lambda g, _: [g.node(operator, g.bottoms[0]) for _ in g.top_shapes]


# By the type in lower case without `_`.
RULES: dict[str, Rule] = {
    **dict.fromkeys(
        ("convolution", "deconvolution", "depthwiseconvolution", "convolutiondepthwise"), _convolution
    ),
    **dict.fromkeys(("softmax", "softmaxwithloss", "softmaxloss"), _softmax),
    **dict.fromkeys(("flatten", "reshape"), lambda g, _: g.reshape(g.bottoms[0], g.top_shapes[0])),
    **dict.fromkeys(("dropout", "split"), _each_top("Identity")),
    **dict.fromkeys(("scale", "bias"), _scale),
    "absval": _each_top("Abs"),
    "batchnorm": _batch_norm,
    "bnll": _each_top("Softplus"),
    "concat": _concat,
    "eltwise": _eltwise,
    "elu": lambda g, layer: g.node("Elu", g.bottoms[0], alpha=_real(layer.block("elu_param"), "alpha", 1)),
    "innerproduct": _inner_product,
    "lrn": _lrn,
    "permute": _permute,
    "pooling": _pooling,
    "power": _power,
    "prelu": _prelu,
    "relu": _relu,
    "relu6": lambda g, _: g.node("Clip", g.bottoms[0], 0, 6),
    "sigmoid": _each_top("Sigmoid"),
    "slice": _slice,
    "tanh": _each_top("Tanh"),
}
