"""Fused attention, whose scores never reach memory."""

import math

import numpy as np

from cksweep.api import (
    Argument,
    Arrays,
    BadInput,
    Config,
    Device,
    Inputs,
    Schedule,
    Tensor,
    ceil_div,
    with_axes,
)

from ..common import mobile
from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from . import definition

QUERY_SPAN = (-4.0, 4.0)  # the seeded scores then vary by about 1.3, so that the shares are far from equal
LEAST_PART = 32  # keys
FEW_ROWS = 32  # the most for which `along` is searched


def tensors(p: Inputs) -> dict[str, Tensor]:
    if p.heads % p.kv_heads:
        raise BadInput(f"{p.kv_heads} kv heads do not divide {p.heads} heads")
    q = definition.in_layout(p, (p.batch, p.heads, p.queries, p.head_size))
    kv = Tensor(definition.in_layout(p, (p.batch, p.kv_heads, p.keys, p.head_size)))
    found = {"q": Tensor(q, span=QUERY_SPAN), "k": kv, "v": kv}
    if p.mask:
        found["mask"] = Tensor((p.batch, p.queries, p.keys), values=lambda: definition.seeded_mask(p))
    if p.cache:
        found["used"] = Tensor((p.batch,), dtype="int32", values=lambda: np.full(p.batch, p.keys))
    return found | {"y": Tensor(q, "out")}


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    q, k = (definition.in_layout(p, with_axes(shapes, name, 4)) for name in ("q", "k"))
    found = dict(zip(("batch", "heads", "queries", "head_size"), q, strict=True))
    _, found["kv_heads"], found["keys"], _ = k
    return found | {"mask": "mask" in shapes, "cache": "used" in shapes}


def reference(p: Inputs, data: Arrays) -> Arrays:
    data = definition.heads_first(p, data)
    return {"y": definition.reordered(p, definition.attend(p, data, data["v"]))}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    """Scales the weighted values by the size of a score, whose rounding is a share's relative error."""
    data = definition.heads_first(p, data)
    longest = [np.sqrt(np.nan_to_num(np.square(data[name]).sum(axis=-1))) for name in ("q", "k")]
    if p.cache:
        longest[1] = np.where(np.arange(p.keys) < data["used"][:, None, None], longest[1], 0)
    keys = np.repeat(longest[1].max(axis=-1, keepdims=True), p.heads // p.kv_heads, axis=1)
    score = abs(definition.scale(p)) * longest[0] * keys / math.sqrt(p.head_size)
    weighted = definition.attend(p, data, np.abs(data["v"]))
    return {"y": definition.reordered(p, weighted * (1 + score[..., None]))}


def terms(p: Inputs) -> int:
    return int(p.keys + p.head_size)


def flops(p: Inputs) -> int:
    return int(4 * p.batch * p.heads * p.head_size * definition.pairs(p))


def _rows(p: Inputs) -> int:
    """Counts the queries that share one kv head."""
    return int(p.heads // p.kv_heads * p.queries)


def _block_rows(variant: str, config: Config) -> int:
    if variant == "across":
        return config["PANELS"] * config["NV"] * config["VW"]
    return config["TM"] * config.get("TEAMS", 1)


def _blocks(p: Inputs, variant: str, config: Config) -> int:
    return int(p.batch * p.kv_heads * ceil_div(_rows(p), _block_rows(variant, config)))


def _tiles_fit(p: Inputs, config: Config, device: Device) -> bool:
    lanes, bm, bn = config["LANES"], _block_rows("tiled", config), config["LANES"] * config["TN"]
    quads = ceil_div(p.head_size, 4)
    return (
        lanes * config["TEAMS"] <= min(512, group_limit(device))
        and config["TM"] * (4 * ceil_div(quads, lanes) + config["TN"]) <= 128  # floats in registers
        and 16 * (bm + bn) * (quads | 1) + 4 * bm * (bn + lanes + 2) <= device.local_bytes
        and bm <= power_of_two(_rows(p))
    )


def _panels_fit(p: Inputs, config: Config, device: Device) -> bool:
    nr, bn = config["NV"] * config["VW"], config["BN"]
    floats = config["PANELS"] * nr * (2 * p.head_size + 3) + bn * nr
    floats += 2 * bn * p.head_size if p.dtype == "float16" or p.layout == "bshd" else 0
    return (
        (config["MR"] + 1) * config["NV"] + 1 <= 32  # vector registers
        and 4 * (floats + config["VW"]) <= min(device.local_bytes, 1 << 20)
        and (config["PANELS"] - 1) * nr < _rows(p)
    )


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if variant == "across":
        return _panels_fit(p, config, device)
    if (config["SPLIT"] - 1) * LEAST_PART >= p.keys:
        return False
    if variant == "along":
        fits = 4 * config["TM"] * (2 * p.head_size + LEAST_PART) <= device.local_bytes
        return fits and p.head_size % config["VW"] == 0 and config["TM"] <= _rows(p) <= FEW_ROWS
    return _tiles_fit(p, config, device)


def _with_split(p: Inputs, variant: str, config: Config, groups: int) -> Config:
    """Splits the keys until there are so many groups, or the parts are short."""
    wanted = power_of_two(ceil_div(groups, _blocks(p, variant, config)))
    return config | {"SPLIT": min(wanted, 64, power_of_two(p.keys // (2 * LEAST_PART) + 1) // 2 or 1)}


def _tiled_starts(p: Inputs, device: Device) -> list[Config]:
    rows = power_of_two(_rows(p))
    large = [] if device.is_mobile_gpu else [(16, 16, 4, 4), (16, 8, 4, 2), (16, 16, 2, 2)]
    small = [
        (16, 8, 2, 2),
        (16, 8, 2, 1),
        (16, 8, 1, 2),
        (32, 4, 1, 1),
        (16, 4, 1, 1),
        (4, 2, 1, 1),
        (4, 1, 1, 1),
    ]
    few_rows = [(64, rows, 1, 1), (32, rows, 1, 1)] if rows <= 4 else []
    starts = []
    for lanes, teams, tm, tn in (*few_rows, *large, *small):
        config = {"LANES": lanes, "TEAMS": min(teams, rows), "TM": tm, "TN": tn}
        spills = lanes * config["TEAMS"] > mobile.GROUP or tm * ceil_div(p.head_size, 4 * lanes) > 4
        if _tiles_fit(p, config, device) and not (device.is_mobile_gpu and spills):
            starts.append(_with_split(p, "tiled", config, 4 * device.compute_units))
    return starts[:3]


def _across_starts(p: Inputs, device: Device) -> list[Config]:
    vw = cpu_vector_width(device)
    blocks = [(16, 6, 4), (16, 8, 3), (16, 12, 2), (8, 6, 2)] if vw == 16 else [(vw, 6, 2), (vw, 4, 3)]
    starts = []
    for width, mr, nv in blocks if _rows(p) > vw else [(vw, 8, 1)]:
        sized = [{"VW": width, "MR": mr, "NV": nv, "BN": 48, "PANELS": panels} for panels in (8, 4, 2)]
        busy = [each for each in sized if _blocks(p, "across", each) >= 4 * device.compute_units]
        starts.append(next((each for each in busy if _panels_fit(p, each, device)), sized[0] | {"PANELS": 1}))
    return starts


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    if variant == "baseline":
        return [{"WG": min(64, group_limit(device))}]
    if variant == "tiled":
        return _tiled_starts(p, device)
    if variant == "across":
        return _across_starts(p, device)
    tm = max(each for each in (1, 2, 3, 4, 6) if _rows(p) % each == 0 or each == 4 < _rows(p))
    widths = [each for each in (16, 8, 4) if each <= cpu_vector_width(device) and p.head_size % each == 0]
    return [_with_split(p, variant, {"VW": vw, "TM": tm}, 2 * device.compute_units) for vw in widths[:2]]


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    split, elements = config.get("SPLIT", 1), p.batch * p.heads * p.queries * p.head_size
    defines = {
        "BATCH": p.batch,
        "HEADS": p.heads,
        "KV_HEADS": p.kv_heads,
        "QUERIES": p.queries,
        "KEYS": p.keys,
        "BSHD": p.layout == "bshd",
    }
    defines |= {"SIZE": p.head_size, "CAUSAL": p.causal, "MASK": p.mask, "CACHE": p.cache} | hardware(device)
    defines |= {"UNROLLED": 1 if device.is_mobile_gpu else 4} | ({} if "SPLIT" in config else {"SPLIT": 1})
    # q stands in for the buffers that are not read.
    optional = ["mask" if p.mask else "q", "used" if p.cache else "q", "y", "parts" if split > 1 else "y"]
    args: list[Argument] = ["q", "k", "v", *optional, definition.scale(p)]
    if variant == "baseline":
        return Schedule([flat(variant, args, elements, config["WG"])], defines)
    group = config.get("LANES", 1) * config.get("TEAMS", 1)
    attend = flat(variant, args, _blocks(p, variant, config) * split * group, group)
    if split == 1:
        return Schedule([attend], defines)
    join = flat("join_parts", ["parts", "y"], elements, min(64, group_limit(device)))
    return Schedule([attend, join], defines, {"parts": split * elements // p.head_size * (p.head_size + 2)})
