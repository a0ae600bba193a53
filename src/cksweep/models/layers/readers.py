"""Which function gives each heavy operator's entries, and the entries of a node that cannot run whole."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from onnx import NodeProto

from cksweep.formats.entries import Entry, uncounted
from cksweep.models.graph import protos
from cksweep.models.graph.graph import Node, UnknownShape
from cksweep.models.graph.operands import Operands
from cksweep.models.layers import composites, products, transformers

Reader = Callable[[Operands], Iterator[Entry]]


def _not_rewritten(op: Operands) -> Iterator[Entry]:
    """Serves a compound operator, which is left in the graph only if its decomposition has failed."""
    yield _uncounted(op.operator, "", op.node.obstacle)


_READERS: list[tuple[str, Reader, str]] = [
    ("conv", products.convolution, "Conv DeformConv FusedConv"),
    ("conv", products.transposed_convolution, "ConvTranspose"),
    ("sgemm", products.gemm, "Gemm FusedGemm"),
    ("sgemm", products.matmul, "MatMul FusedMatMul TransposeMatMul GemmFastGelu"),
    ("conv", _not_rewritten, "ConvInteger QLinearConv"),
    ("ip", _not_rewritten, "DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat QGemm QLinearMatMul"),
    ("qgemm", transformers.packed_matmul, "MatMulNBits MatMulBnb4"),
    ("softmax", products.softmax, "Softmax LogSoftmax BiasSoftmax QLinearSoftmax"),
    ("", products.fourier, "DFT STFT"),
    ("sgemm", _not_rewritten, "Einsum"),
    ("ip", composites.recurrent, "RNN GRU LSTM DynamicQuantizeLSTM"),
    ("attention", transformers.attention, "Attention QAttention"),
    ("attention", transformers.decomposed_attention, transformers.DECOMPOSED_ATTENTION),
    ("attention", transformers.multi_head_attention, "MultiHeadAttention"),
    ("attention", transformers.group_query_attention, "GroupQueryAttention"),
]
# For each operator that does real arithmetic: the program that it mostly runs on, and what reads it.
HEAVY = {name: (program, reader) for program, reader, names in _READERS for name in names.split()}


def reader_of(node: Node) -> Reader | None:
    return HEAVY[node.operator][1] if node.operator in HEAVY else None


def entries_of(node: Node) -> Iterator[Entry]:
    """Yields what can be tuned of a node by itself, or else why nothing can. A light node has no entry."""
    operator, title = node.operator, node.origin.title
    if node.origin.entries is not None:
        yield from map(replace, node.origin.entries)
    elif operator in transformers.NORMS:
        with suppress(UnknownShape):  # it is then one more light layer
            yield from _read(node, transformers.norm)
    elif operator in protos.CONTROL and node.proto:
        reason = f"it is inside {operator} {title!r:.80}, so the data decides how often it runs"
        for each in filter(_is_heavy, protos.inner(node.proto)):
            yield _uncounted(protos.operator_of(each), protos.title(each), reason)
    elif reader := reader_of(node):
        try:
            yield from _read(node, reader)
        except UnknownShape as cause:
            yield _uncounted(operator, title, str(cause))
    elif operator not in protos.LIGHT:
        yield _uncounted(operator, title, f"cksweep does not know the operator {operator:.80}")


def _is_heavy(node: NodeProto) -> bool:
    return not protos.is_light(node) and protos.operator_of(node) not in protos.CONTROL


def _read(node: Node, reader: Reader) -> list[Entry]:
    found = [*reader(Operands(node))]
    for entry in found:
        entry.name = "/".join(filter(None, (node.origin.title, entry.name)))
    return [entry for entry in found if not (entry.counted and _is_empty(entry))]


def _uncounted(operator: str, title: str, reason: str) -> Entry:
    entry = uncounted(HEAVY[operator][0] if operator in HEAVY else "", reason, operator)
    entry.name = title
    return entry


def _is_empty(entry: Entry) -> bool:
    """Says whether a layer has nothing to do, as when it reads only a decoder's empty cache."""
    if entry.program in ("softmax", "norm"):
        return not all(entry.inputs[size] for size in ("batch", "height", "width"))
    return not entry.flops * entry.repeats
