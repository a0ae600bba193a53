"""Makes each node of a walked graph into entries, with what fusion needs to know of them."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from onnx import NodeProto

from cksweep.formats.entries import Entry, uncounted
from cksweep.formats.fusion import Effect, GraphLayer
from cksweep.formats.onnx import composites, operators, transformers
from cksweep.formats.onnx.nodes import CONTROL, inner, is_light, operator_of, reads, title
from cksweep.formats.onnx.operands import Operands, Origins, UnknownShape

Reader = Callable[[Operands], Iterator[Entry]]
_READERS: list[tuple[str, Reader, str]] = [
    ("conv", operators.convolution, "Conv ConvInteger DeformConv FusedConv QLinearConv"),
    ("conv", operators.transposed_convolution, "ConvTranspose"),
    ("sgemm", operators.gemm, "Gemm FusedGemm QGemm"),
    ("sgemm", operators.matmul, "MatMul FusedMatMul TransposeMatMul GemmFastGelu"),
    ("sgemm", operators.matmul, "MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul QLinearMatMul"),
    ("qgemm", transformers.packed_matmul, "MatMulNBits MatMulBnb4"),
    ("softmax", operators.softmax, "Softmax LogSoftmax BiasSoftmax QLinearSoftmax"),
    ("", operators.fourier, "DFT STFT"),
    ("sgemm", composites.einsum, "Einsum"),
    ("ip", composites.recurrent, "RNN GRU LSTM DynamicQuantizeLSTM"),
    ("attention", transformers.attention, "Attention QAttention"),
    ("attention", transformers.multi_head_attention, "MultiHeadAttention"),
    ("attention", transformers.group_query_attention, "GroupQueryAttention"),
]
# For each operator that does real arithmetic: the program that it mostly runs on, and what reads it.
OPERATORS = {name: (program, reader) for program, reader, names in _READERS for name in names.split()}


def layers_of(node: NodeProto, origins: Origins) -> list[GraphLayer]:
    """Returns a node's entries as graph layers. A node that only computes sizes or constants has none."""
    name = title(node)
    found = [*_entries(node, origins)]
    if found:
        axis = _channel_axis(found[0], node, origins)
        last = GraphLayer(found[-1], reads(node), node.output[0] if node.output else None, axis)
        return [*(GraphLayer(entry, ()) for entry in found[:-1]), last]
    if origins.shapes.is_bookkeeping(node) or all(output in origins.constants for output in node.output):
        return []
    entry = Entry("", name=name, kind=operator_of(node))
    try:
        effect, axis = _effect(node, origins)
    except UnknownShape:
        effect, axis = "", None
    return [GraphLayer(entry, reads(node), node.output[0], axis, effect)]


def _entries(node: NodeProto, origins: Origins) -> Iterator[Entry]:
    operator = operator_of(node)
    if operator in transformers.NORMS:
        with suppress(UnknownShape):  # it is then one more light layer
            yield from _read(node, origins, transformers.norm)
    elif is_light(node):
        return
    elif operator in CONTROL:
        reason = f"it is inside {operator} {title(node)!r:.80}, so the data decides how often it runs"
        for each in inner(node):
            if not is_light(each) and operator_of(each) not in CONTROL:
                yield _uncounted(each, reason)
    elif operator not in OPERATORS:
        yield _uncounted(node, f"cksweep does not know the operator {operator:.80}")
    else:
        try:
            yield from _read(node, origins, OPERATORS[operator][1])
        except UnknownShape as cause:
            yield _uncounted(node, str(cause))


def _read(node: NodeProto, origins: Origins, reader: Reader) -> list[Entry]:
    found = [*reader(Operands(node, origins))]
    for entry in found:
        entry.name = f"{title(node)}/{entry.name}" if entry.name else title(node)
    return [entry for entry in found if not _is_empty(entry)]


def _uncounted(node: NodeProto, reason: str) -> Entry:
    operator = operator_of(node)
    entry = uncounted(OPERATORS[operator][0] if operator in OPERATORS else "", reason, operator)
    entry.name = title(node)
    return entry


def _is_empty(entry: Entry) -> bool:
    """Says whether a layer has nothing to do, as when it reads only a decoder's empty cache."""
    if entry.program in ("softmax", "norm"):
        return not all(entry.inputs[size] for size in ("batch", "height", "width"))
    return not entry.flops * entry.repeats


def _channel_axis(entry: Entry, node: NodeProto, origins: Origins) -> int | None:
    """Returns the channels' axis, from the end, of a layer that can take in what follows it."""
    reader = OPERATORS.get(operator_of(node), ("", None))[1]
    if entry.unsupported or reader not in (operators.convolution, operators.gemm, operators.matmul):
        return None
    op = Operands(node, origins)
    if "activation" in op.attributes or op.operator == "GemmFastGelu" or operators.adds_input(op):
        return None
    p = entry.inputs
    if entry.program == "conv":
        return -1 if "layout" in p else 1 - len(op.shape(0))
    if entry.program == "ip":
        return -1
    plain = not (p["trans_a"] or p["trans_b"] or p.get("beta")) and p.get("alpha", 1) == 1
    return -1 if plain and len(op.shape(1)) == 2 and op.is_constant(1) else None


def _effect(node: NodeProto, origins: Origins) -> tuple[Effect, int | None]:
    """Returns what a light node does that a layer before it could do, and the axis along which it varies."""
    operator = operator_of(node)
    if operator == "Relu":
        return "relu", None
    if operator in ("Cast", "QuantizeLinear"):
        result = origins.dtype(node.output[0])
        if operator == "Cast":
            return "float32" if result == "float32" else "", None
        return "int8" if result == "int8" else "uint8" if result == "uint8" else "", None
    if operator == "BatchNormalization" and len(node.output) == 1:
        return "affine", 1 - len(Operands(node, origins).shape(0))
    if operator not in ("Add", "Mul"):
        return "", None
    op = Operands(node, origins)
    main = next((at for at in (0, 1) if node.input[at] in origins.integer_sums), None)
    # Dynamic quantisation computes its scales and its integer bias anew in each run.
    from_sums = main is not None
    if main is None:
        main = 1 if op.is_constant(0) else 0
    other = 1 - main
    shape = op.shape(other)
    long_axes = [at - len(shape) for at, size in enumerate(shape) if size != 1]
    if len(long_axes) > 1 or op.shape(main) != op.output_shape():
        return "", None
    if not from_sums and not (op.is_constant(other) and long_axes):
        return "", None
    return "bias" if operator == "Add" else "scale", long_axes[0] if long_axes else None
