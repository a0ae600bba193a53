"""Fused attention, whose scores never reach memory."""

import math

import numpy as np

from cksweep.api import Arrays, Config, Device, Inputs, Schedule, Tensor, with_axes

from ..common.hard_data import hard_rows
from . import definition, kernels, nvidia
from .storage import mask_shape, require_consistent, storage_of

QUERY_SPAN = (-4.0, 4.0)  # the seeded scores then vary by about 1.3, so that the shares are far from equal
KERNELS: dict[str, kernels.Kernel] = {
    "decode": nvidia.Decode(),
    "hopper_f16": nvidia.HopperF16(),
    "hopper_tf32_bf16": nvidia.HopperTf32(),
    "mma_f16": nvidia.Mma("float16"),
    "tf32_bf16": nvidia.Mma("float32"),
    "teams": kernels.Teams(),
    "blocked": kernels.Blocked(),
    "tiled": kernels.Tiled(),
    "across": kernels.Across(),
    "along": kernels.Along(),
    "baseline": kernels.Baseline(),
}


def tensors(p: Inputs) -> dict[str, Tensor]:
    require_consistent(p)
    q, k, v, y = (storage_of(p, name).shape for name in "qkvy")
    found = {"q": Tensor(q, span=QUERY_SPAN), "k": Tensor(k), "v": Tensor(v)}
    if p.mask:
        found["mask"] = Tensor(mask_shape(p), values=lambda: definition.seeded_mask(p))
    if p.cache:
        found["used"] = Tensor((p.batch,), dtype="int32", values=lambda: np.full(p.batch, p.keys))
    if p.order:
        found["order"] = Tensor((p.batch, p.keys), dtype="int32", values=lambda: definition.seeded_order(p))
    return found | {"y": Tensor(y, "out")}


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    """The shape of a tensor with a pitch does not show the axes inside its rows."""
    found: dict[str, int] = {}
    for name, heads, length in (("k", "kv_heads", "keys"), ("q", "heads", "queries")):
        own, inputs = storage_of(p, name), {"b": "batch", "h": heads, "s": length, "d": "head_size"}
        axes = zip(
            own.outer if own.pitch else own.layout, with_axes(shapes, name, len(own.shape)), strict=False
        )
        found |= {inputs[axis]: size for axis, size in axes}
    return found | {"mask": "mask" in shapes, "cache": "used" in shapes, "order": "order" in shapes}


def reference(p: Inputs, data: Arrays) -> Arrays:
    if p.order:
        definition.require_permutation(data["order"])
    return {"y": definition.attend(p, data)}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    return {"y": definition.magnitudes(p, data, terms(p))}


def hard_inputs(p: Inputs, variant: str, data: Arrays) -> Arrays:
    """Makes some columns of v hard."""
    return {"v": hard_rows(data["v"], (p.kv_layout.index("s"),), finite=True)}


def terms(p: Inputs) -> int:
    return int(p.keys + p.head_size)


def flops(p: Inputs) -> int:
    return int(4 * p.batch * p.heads * p.head_size * definition.pairs(p))


def bytes_moved(p: Inputs) -> int:
    """Counts only the columns in use, and the keys that some query sees."""
    keys = min(p.keys, definition.most_seen(p) + p.queries - 1)
    elements = 2 * p.batch * p.head_size * (p.heads * p.queries + p.kv_heads * keys)
    elements += math.prod(mask_shape(p)) if p.mask else 0
    return int(elements * np.dtype(p.dtype).itemsize + 4 * p.batch * (p.cache + p.order * p.keys))


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    if (config.get("SPLIT", 1) - 1) * kernels.LEAST_PART >= p.keys:
        return False
    return KERNELS[variant].valid(p, config, device)


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    return KERNELS[variant].defaults(p, device)


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    return KERNELS[variant].schedule(p, config, device)
