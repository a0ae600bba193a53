"""ONNX models: their convolutions, matrix products and softmaxes. Weights are never needed."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import NodeProto, TensorProto, helper, inliner

from cksweep.errors import BadInput, located
from cksweep.formats import entries
from cksweep.formats.entries import Entry, Shape, axis_of, shape_text, sliding
from cksweep.formats.onnx.shapes import Shapes, is_standard, subgraphs, title
from cksweep.problems.network import Reading

# Each operator's program, and which of its inputs are the operands.
OPERATORS = {
    "Conv": ("conv", (0, 1)),
    "ConvInteger": ("conv", (0, 1)),
    "QLinearConv": ("conv", (0, 3)),
    "Gemm": ("sgemm", (0, 1)),
    "MatMul": ("sgemm", (0, 1)),
    "MatMulInteger": ("sgemm", (0, 1)),
    "QLinearMatMul": ("sgemm", (0, 3)),
    "Softmax": ("softmax", (0,)),
    "LogSoftmax": ("softmax", (0,)),
}
DTYPES: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.FLOAT16: "float16",
    TensorProto.DOUBLE: "float64",
}
MAX_EXPANDED = 200_000  # nodes, with every call of a function written out


def read(path: Path, data: bytes, reading: Reading) -> list[Entry]:
    """Reads a model's entries in order, leaving out the nodes that only compute sizes or constants."""
    with located(path):
        model = _load(data)
        shapes = Shapes(model, reading)
    found: list[Entry] = []
    nodes: list[tuple[NodeProto, list[Entry]]] = []
    place = str(path)
    try:
        for node in shapes.walk(model.graph):
            place = f"{path}, node {title(node)!r:.80}"
            nodes.append((node, [*_entries(node, shapes, place)]))
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
    except (ValueError, TypeError, OverflowError, KeyError) as error:
        raise BadInput(f"{place}: damaged: {error!s:.200}") from None
    for node, own in nodes:
        if own or shapes.is_bookkeeping(node):
            found += own
        else:
            found.append(Entry("", name=title(node), kind=str(node.op_type), place=str(path)))
    return found


def read_by_size(path: Path, data: bytes, reading: Reading) -> dict[str, list[Entry]]:
    return {"": read(path, data, reading)}


def _load(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise BadInput("not an ONNX model, or one that is damaged or cut short") from None
    if not (model.graph.node and model.opset_import):
        raise BadInput("not an ONNX model, or one that is cut short: it has no nodes or no opset")
    bodies = {(function.domain, function.name): function.node for function in model.functions}
    if _expanded(model.graph.node, bodies, {}, 0) > MAX_EXPANDED:
        raise BadInput(f"more than the limit of {MAX_EXPANDED:,} nodes")
    try:
        return inliner.inline_local_functions(model) if bodies else model
    except Exception as error:  # the library raises many kinds
        raise BadInput(f"its functions cannot be written out: {error!s:.200}") from None


def _expanded(nodes: Sequence[NodeProto], bodies: dict[Any, Any], sizes: dict[Any, int], depth: int) -> int:
    """Counts the nodes with every call written out. `sizes` remembers each function's count."""
    if depth > entries.MAX_NESTING:
        raise BadInput(f"functions or subgraphs nest deeper than the limit of {entries.MAX_NESTING}")
    total = len(nodes)
    for node in nodes:
        called = (node.domain, node.op_type)
        if called in bodies and called not in sizes:
            sizes[called] = _expanded(bodies[called], bodies, sizes, depth + 1)
        total += sizes.get(called, 0)
        for graph in subgraphs(node):
            total += _expanded(graph.node, bodies, sizes, depth + 1)
    return total


def _inner(node: NodeProto) -> Iterator[NodeProto]:
    for graph in subgraphs(node):
        for each in graph.node:
            yield each
            yield from _inner(each)


def _entries(node: NodeProto, shapes: Shapes, place: str) -> Iterator[Entry]:
    """Yields the node's entry, if it has one, and an unsupported one for each operator in its subgraphs."""
    for each in (node, *_inner(node)):
        if not is_standard(each) or each.op_type not in OPERATORS:
            continue
        if each is node:
            entry = _entry(node, shapes)
        else:
            reason = f"it is inside {node.op_type} {title(node)!r:.80}, so the data decides how often it runs"
            entry = Entry(OPERATORS[each.op_type][0], unsupported=reason)
        entry.name = title(each)
        entry.place = place
        yield entry


def _entry(node: NodeProto, shapes: Shapes) -> Entry:
    program, places = OPERATORS[node.op_type]
    if len(node.input) <= places[-1]:
        raise BadInput(f"{node.op_type} needs {places[-1] + 1} inputs")
    names = [node.input[at] for at in places]
    bias = node.input[2] if node.op_type in ("Conv", "Gemm") and len(node.input) > 2 else ""
    if bias and node.op_type == "Gemm":  # a convolution does not need its bias's shape
        names.append(bias)
    operands = []
    for name in names:
        shape = shapes.shape(name)
        if shape is None:
            return Entry(program, unsupported=shapes.cause(name))
        operands.append(shape)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if program == "conv":
        entry = _convolution(operands[0], operands[1], bool(bias), attributes)
    elif program == "softmax":
        entry = _softmax(operands[0], attributes, shapes.opsets.get("", 1), node.op_type == "LogSoftmax")
    elif node.op_type == "Gemm":
        entry = _gemm(operands, attributes)
    else:
        entry = _matmul(*operands)
    element = shapes.element(names[0])
    entry.dtype = DTYPES.get(element) or TensorProto.DataType.Name(element).lower()
    if "Integer" in node.op_type or "QLinear" in node.op_type:
        entry.refuse(f"{node.op_type} is quantised with zero points, which no program has")
    return entry


def _convolution(x: Shape, w: Shape, bias: bool, attributes: dict[str, Any]) -> Entry:
    count = len(x) - 2  # of spatial axes
    groups = int(attributes.get("group", 1))
    if count < 1 or len(w) != len(x) or w[1] * groups != x[1]:
        raise BadInput(
            f"filters of {shape_text(w)} in {groups} groups do not fit an input of {shape_text(x)}"
        )
    strides = attributes.get("strides") or [1] * count
    dilations = attributes.get("dilations") or [1] * count
    pads = attributes.get("pads") or [0] * 2 * count
    mode = attributes.get("auto_pad", b"NOTSET")
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        raise BadInput(f"its strides, dilations or pads are not for {count} spatial axes")
    axes = []
    for at, (size, kernel, stride, dilation) in enumerate(zip(x[2:], w[2:], strides, dilations, strict=True)):
        before, after = (0, 0) if mode == b"VALID" else (pads[at], pads[count + at])
        if mode in (b"SAME_UPPER", b"SAME_LOWER") and stride > 0:
            total = max(0, (size - 1) // stride * stride + (kernel - 1) * dilation + 1 - size)
            before = (total + 1) // 2 if mode == b"SAME_LOWER" else total // 2
            after = total - before
        axes.append(sliding(size, kernel, int(stride), int(before), int(after), int(dilation)))
    return entries.convolution(x[0], x[1], w[0], groups, axes, bias)


def _softmax(shape: Shape, attributes: dict[str, Any], opset: int, log: bool) -> Entry:
    if opset >= 13:
        return entries.softmax(shape, int(attributes.get("axis", -1)), log)
    at = axis_of(shape, int(attributes.get("axis", 1)))  # it used to take all the axes from there on as one
    return entries.softmax((math.prod(shape[:at]), math.prod(shape[at:])), 1, log)


def _gemm(operands: Sequence[Shape], attributes: dict[str, Any]) -> Entry:
    """Returns an `ip` entry if the node is a fully connected layer, and an `sgemm` entry otherwise."""
    a, b, *rest = operands
    if len(a) != 2 or len(b) != 2:
        raise BadInput(f"Gemm needs two matrices, not {shape_text(a)} and {shape_text(b)}")
    trans_a = bool(attributes.get("transA"))
    trans_b = bool(attributes.get("transB"))
    m, k = a[::-1] if trans_a else a
    inner, n = b[::-1] if trans_b else b
    entry = entries.matrix_product((m, k), (inner, n), trans_a, trans_b)
    alpha = float(attributes.get("alpha", 1))
    beta = float(attributes.get("beta", 1))
    if not rest:  # there is no C to add
        beta = 0.0
    bias = beta == 1 and rest[0] in ((n,), (1, n))
    if alpha == 1 and not trans_a and (bias or (trans_b and not beta)):
        entry = entries.inner_product(m, k, n, bias)
        if not trans_b:
            entry.remark(entries.TRANSPOSED_WEIGHTS)
        return entry
    entry.inputs.update(alpha=alpha, beta=beta)
    if beta and math.prod(rest[0]) != m * n:
        entry.remark("c is broadcast; sgemm takes it in full")
    return entry


def _matmul(a: Shape, b: Shape) -> Entry:
    if not (a and b):
        raise BadInput("MatMul cannot take a scalar")
    if len(a) == 1:
        a = (1, *a)
    if len(b) == 1:
        b = (*b, 1)
    return entries.matrix_product(a, b)
