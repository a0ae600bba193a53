"""Joins a layer with the bias, scale, ReLU and rounding that follow it, as an inference runtime does."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from typing import Literal, NamedTuple

from cksweep.formats import entries
from cksweep.formats.entries import Entry

# What a light layer does to its input. "scale" multiplies each channel by a number, and "affine" also adds
# one, as batch normalisation does. The last three convert to that type.
Effect = Literal["", "relu", "bias", "scale", "affine", "float32", "int8", "uint8"]
FOLDED = "the scales after it are taken as folded into its weights and bias"


class GraphLayer(NamedTuple):
    """A layer's entry, and how the layer is joined to the others."""

    entry: Entry
    reads: Sequence[Hashable]  # the tensors, each as often as it is read
    output: Hashable = None  # None if nothing can be joined to it
    axis: int | None = (
        None  # counted from the end: the channels' axis, or the one along which `effect` varies
    )
    effect: Effect = ""


def fuse(layers: Sequence[GraphLayer], results: Collection[Hashable] = ()) -> list[Entry]:
    """Returns the layers' entries, less those that have become part of an earlier one.

    A tensor that several layers read must be written, as must each of `results`, so no fusion passes it.
    """
    reads = Counter(name for layer in layers for name in layer.reads)
    reads.update(results)
    readers = {name: at for at, layer in enumerate(layers) for name in layer.reads if reads[name] == 1}
    absorbed = set()
    for layer in layers:
        if not layer.entry.program or layer.entry.unsupported or layer.axis is None:
            continue
        output = layer.output
        while output in readers and readers[output] not in absorbed:
            follower = layers[readers[output]]
            if follower.axis not in (None, layer.axis) or not _absorb(layer.entry, follower.effect):
                break
            layer.entry.fused += (follower.entry.name or follower.entry.kind,)
            absorbed.add(readers[output])
            output = follower.output
    return [layer.entry for at, layer in enumerate(layers) if at not in absorbed]


def _absorb(entry: Entry, effect: Effect) -> bool:
    """Makes the entry include the effect, if its program can. Returns whether it does."""
    p = entry.inputs
    if not effect or p.get("out_type") in ("int8", "uint8"):
        return False
    if p.get("relu") and effect in ("bias", "scale", "affine"):
        return False
    if entry.dtype == "int8":
        return _absorb_in_integers(entry, effect)
    if effect in ("float32", "int8", "uint8"):
        return False
    if entry.program == "sgemm":  # a product by constant weights, which becomes a fully connected layer
        if effect == "scale":
            return False
        entry.program = "ip"
        entry.inputs = entries.inner_product(int(p["m"]), int(p["k"]), int(p["n"]), bias=False).inputs
        entry.remark(entries.TRANSPOSED_WEIGHTS)
    if effect == "relu":
        entry.inputs["relu"] = True
        return True
    if FOLDED not in entry.note and (effect != "bias" or entry.inputs["bias"]):
        entry.remark(FOLDED)
    if effect != "scale":
        entry.inputs["bias"] = True
    return True


def _absorb_in_integers(entry: Entry, effect: Effect) -> bool:
    if effect == "relu":
        entry.inputs["relu"] = True
    elif effect == "bias":
        entry.inputs["bias"] = True
    elif effect == "scale":
        entry.inputs["scale_mode"] = "per_oc"
    elif effect == "affine":
        entry.inputs.update(bias=True, scale_mode="per_oc")
    else:
        entry.inputs["out_type"] = effect
    return True
