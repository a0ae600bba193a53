"""The host side of finish.h, and its reference: what a decoder does to a product's sums."""

from dataclasses import replace
from typing import Literal

import numpy as np

from cksweep.api import Array, Arrays, Config, Device, Inputs, Launch, Schedule, Tensor, ceil_div

from ..common.geometry import flat, group_limit
from ..common.products.matrix import joined

# What stores a product's sums: a kernel with pairs of columns, one with single columns, or a shared core.
Writer = Literal["pairs", "single", "core"]
GATES = ("none", "silu", "gelu")
RESULTS = ("y", "stream", "keys", "values", "bias", "gain", "norm", "angles", "used")  # as in ALL_RESULTS
EARLIER = 2  # positions that the seeded cache holds before the new ones
STEEPEST_GATE = 1.2  # a bound on the slope of SiLU and GELU


def is_rotary(p: Inputs) -> bool:
    return bool(p.head_size)


def is_asked(p: Inputs) -> bool:
    return bool(p.norm or p.bias or p.residual or p.gate != "none" or is_rotary(p))


def unsupported(p: Inputs) -> str | None:
    endings = [p.gate != "none", p.residual, is_rotary(p)]
    if sum(endings) > 1 or (p.norm and p.residual):
        return "give only one of gate, residual and head_size, and no norm with residual"
    if any(endings) and p.n % 2:
        return f"gate, residual and head_size take the columns in pairs, but n is {p.n}"
    if p.norm and p.k % 4:
        return f"with norm, k must be a multiple of 4, and not {p.k}"
    if not is_rotary(p):
        has_heads = p.query_heads or p.key_heads or p.head_norm
        return "query_heads, key_heads and head_norm need a head_size" if has_heads else None
    if p.head_size % 2 or p.n % p.head_size or p.n < (p.query_heads + p.key_heads) * p.head_size:
        return f"the {p.n} columns must be whole heads of an even size, and hold the queries and the keys"
    return None


def _head_columns(p: Inputs) -> dict[str, slice]:
    """Returns the columns that go to each tensor of a rotary product, for those that get any."""
    queries, rotated = p.query_heads * p.head_size, (p.query_heads + p.key_heads) * p.head_size
    parts = {"y": slice(0, queries), "keys": slice(queries, rotated), "values": slice(rotated, p.n)}
    return {name: part for name, part in parts.items() if part.stop > part.start}


def tensors(p: Inputs) -> dict[str, Tensor]:
    """Returns the outputs, and the inputs that only the finish reads."""
    found = {}
    if p.norm:
        found["stream"] = Tensor((p.m, p.k), dtype="float32")
    if p.norm or p.head_norm:
        found["norm"] = Tensor((2,), dtype="float32", span=(0.25, 0.5))
    if p.bias:
        found["bias"] = Tensor((p.n,), dtype="float32")
    if p.residual:
        found["stream"] = Tensor((p.m, p.n), "inout", dtype="float32")
        found["gain"] = Tensor((p.n,), dtype="float32")
    if p.head_norm:
        found["gain"] = Tensor((2, p.head_size), dtype="float32")
    if not is_rotary(p):
        return found | {
            "y": Tensor((p.m, p.n if p.gate == "none" else p.n // 2), "out", row=0 if is_asked(p) else p.n)
        }
    positions = EARLIER + p.m
    found["angles"] = Tensor((positions, p.head_size), dtype="float32")
    found["used"] = Tensor((2,), dtype="int32", values=lambda: np.array([positions, positions - (p.m > 1)]))
    for name, part in _head_columns(p).items():
        width = part.stop - part.start
        found[name] = Tensor((p.m, width), "out") if name == "y" else Tensor((positions, width), "inout")
    return found


def finished(p: Inputs, data: Arrays, sums: Array, magnitudes: Array) -> tuple[Arrays, Arrays]:
    """Returns the outputs and their magnitudes, from the product's."""
    if p.norm:
        factors = data["norm"][0] / np.sqrt(np.mean(data["stream"] ** 2, 1, keepdims=True) + data["norm"][1])
        sums, magnitudes = sums * factors, magnitudes * np.abs(factors)
    if p.bias:
        sums, magnitudes = sums + data["bias"], magnitudes + np.abs(data["bias"])
    if p.gate != "none":
        gate, up = sums[:, ::2], sums[:, 1::2]
        steepness = 1 if p.gate == "silu" else 2 * np.sqrt(2 / np.pi) * (1 + 0.044715 * gate**2)
        opened = gate * (1 + np.tanh(gate * steepness / 2)) / 2
        spread = STEEPEST_GATE * magnitudes[:, ::2] * np.abs(up) + np.abs(opened) * magnitudes[:, 1::2]
        return {"y": opened * up}, {"y": spread}
    if p.residual:
        stream, spread = data["stream"] + sums, np.abs(data["stream"]) + magnitudes
        # The stream is float32, but what is added to it is only as exact as a sum of the problem's type.
        coarseness = 2**13 / (8 + 2 * np.sqrt(p.k)) if p.dtype == "float16" else 1
        outputs = {"stream": stream, "y": stream * data["gain"]}
        return outputs, {"stream": spread * coarseness, "y": spread * np.abs(data["gain"])}
    return _rotated(p, data, sums, magnitudes) if is_rotary(p) else ({"y": sums}, {"y": magnitudes})


def _rotated(p: Inputs, data: Arrays, sums: Array, magnitudes: Array) -> tuple[Arrays, Arrays]:
    end, written_end = data["used"]
    first = end - p.m
    angles = data["angles"][first:end, None]
    cos, sin = angles[..., ::2], angles[..., 1::2]
    outputs: Arrays = {}
    spreads: Arrays = {}
    for name, part in _head_columns(p).items():
        heads, spread = (each[:, part].reshape(p.m, -1, p.head_size) for each in (sums, magnitudes))
        if name != "values":
            if p.head_norm:
                size = np.sqrt(np.mean(heads**2, 2, keepdims=True) + data["norm"][1])
                factors = data["gain"][int(name == "keys")] / size
                heads, spread = heads * factors, 2 * spread * np.abs(factors)
            x, y = heads[..., ::2], heads[..., 1::2]
            heads = np.stack([x * cos - y * sin, y * cos + x * sin], -1)
            x, y = spread[..., ::2], spread[..., 1::2]
            spread = np.stack([x * abs(cos) + y * abs(sin), y * abs(cos) + x * abs(sin)], -1)
        outputs[name], spreads[name] = heads.reshape(p.m, -1), spread.reshape(p.m, -1)
        if name != "y":
            for found, cache in ((outputs, data[name].copy()), (spreads, np.zeros_like(data[name]))):
                cache[first:written_end] = found[name][: written_end - first]
                found[name] = cache
    return outputs, spreads


def with_finish(p: Inputs, device: Device, product: Schedule, writer: Writer) -> Schedule:
    """Completes the schedule of a product that writes y."""
    is_apart = is_asked(p) and (p.head_norm or writer != "pairs")
    has_float_sums = is_apart and writer != "core"
    finds_factors = p.norm and p.m > 1
    own = tensors(p)
    results = [*(name if name in own else "x" for name in RESULTS), "row_factors" if finds_factors else "x"]
    group = 1 if device.type == "cpu" else min(64, group_limit(device))
    run = (p.head_size or 64) if device.type == "cpu" else 2
    defines: Config = {"NORM": p.norm, "BIAS": p.bias, "RESIDUAL": p.residual, "GATE": GATES.index(p.gate)}
    defines |= {"ROTARY": is_rotary(p), "HEAD_SIZE": p.head_size, "HEAD_NORM": p.head_norm}
    defines |= {"QUERY_HEADS": p.query_heads, "KEY_HEADS": p.key_heads}
    defines |= {
        "FINISHES_APART": is_apart,
        "FLOAT_SUMS": has_float_sums,
        "FINISH_RUN": run,
        "ROW_GROUP": group,
    }
    parts = [Schedule([], defines if is_asked(p) else dict.fromkeys(defines, 0))]
    if finds_factors:
        find = flat("find_row_factors", ["stream", "norm", "row_factors"], p.m * group, group)
        parts.append(Schedule([find], scratch={"row_factors": p.m}))
    in_place_of_y = ["sums"] if is_apart else results if is_asked(p) else ["y"]
    parts.append(replace(product, launches=[_writing(each, in_place_of_y) for each in product.launches]))
    if is_apart:
        finish = flat("finish_sums", ["sums", *results], p.m * ceil_div(p.n, run), group)
        sum_bytes = 4 if has_float_sums else np.dtype(p.dtype).itemsize
        parts.append(Schedule([finish], scratch={"sums": ceil_div(p.m * p.n * sum_bytes, 4)}))
    return joined(*parts)


def _writing(launch: Launch, names: list[str]) -> Launch:
    """Returns the launch with these buffers in the place of y."""
    args = (names if isinstance(arg, str) and arg == "y" else [arg] for arg in launch.args)
    return replace(launch, args=[each for group in args for each in group])
