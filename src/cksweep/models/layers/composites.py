"""The entries for a recurrent layer that cannot run whole."""

from collections.abc import Iterator

from cksweep.formats import entries
from cksweep.formats.entries import Entry
from cksweep.models.graph.operands import Operands

AS_INT8 = "runs as uint8 by int8, without zero points"


def in_int8(entry: Entry) -> None:
    """Makes an `ip` entry one of a dynamically quantised operator."""
    entry.dtype = "int8"
    entry.inputs.update(out_type="float32", scale_mode="per_oc")
    entry.remark(AS_INT8)
    entry.remark(entries.TRANSPOSED_WEIGHTS)


def recurrent(op: Operands) -> Iterator[Entry]:
    """Yields the products of an RNN, a GRU or an LSTM."""
    steps, batch, channels = op.shape(0)
    if op.number("layout", 0):
        steps, batch = batch, steps
    directions, gates, hidden = op.shape(2)
    quantised = op.operator == "DynamicQuantizeLSTM"
    if quantised:
        gates, hidden = hidden, gates
    products = entries.recurrent(steps, batch, channels, hidden, gates, op.has(3))
    for at, entry in enumerate(products, 1):
        entry.repeats *= directions
        entry.dtype = op.dtype(0)
        entry.weights = op.count_weights(at)
        if quantised:
            in_int8(entry)
        yield entry
