"""What follows a layer's sums: the bias, scales, added output and activation, and for int8 the rounding.

`p` has the inputs that ip's program.yaml describes. The output channel is the last axis of every array.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cksweep.api import Array, Arrays, Config, Inputs, Tensor

INT32 = np.iinfo(np.int32)
BLOCK = 1 << 18  # elements at a time, so that a gate's many temporaries stay in the cache
GRID = np.linspace(-16, 16, 4097)
NORMAL_CDF = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in GRID])
NORMAL_PDF = np.exp(-GRID * GRID / 2) / math.sqrt(2 * math.pi)


def normal_cdf(x: Array) -> Array:
    """Takes four terms of Taylor's series from the nearest point of GRID. It is off by under 1e-14."""
    inside = np.fmin(np.fmax(x, GRID[0]), GRID[-1])
    at = np.rint((inside - GRID[0]) / (GRID[1] - GRID[0])).astype(np.intp)
    near = GRID[at]
    d, square = inside - near, near * near
    series = 1 - d * (near / 2 - d * ((square - 1) / 6 - d * near * (square - 3) / 24))
    cdf: Array = NORMAL_CDF[at] + NORMAL_PDF[at] * d * series
    return np.where(x < GRID[0], 0, cdf)


def _gated(gate: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Returns x gate(x), with its limit of 0 at minus infinity."""

    def gated(x: Array) -> Array:
        blocks = np.array_split(x.ravel(), 1 + x.size // BLOCK)
        return np.concatenate([np.where(b == -np.inf, 0, b * gate(b)) for b in blocks]).reshape(x.shape)

    return gated


# In the order of their numbers in activation.h.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "none": lambda x: x,
    "relu6": lambda x: np.clip(x, 0, 6),
    "hard_swish": _gated(lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    "silu": _gated(lambda x: 1 / (1 + np.exp(-x))),
    "gelu": _gated(normal_cdf),
    "gelu_tanh": _gated(lambda x: (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x))) / 2),
}


def activation_defines(p: Inputs) -> Config:
    """Returns the define that activation.h takes."""
    return {"ACTIVATION": [*ACTIVATIONS].index(p.activation)}


def out_type(p: Inputs) -> str:
    return str(p.out_type if p.out_type != "auto" else "int32" if p.dtype == "int8" else p.dtype)


def unsupported(name: str, p: Inputs) -> str | None:
    if p.activation != "none" and (p.relu or p.dtype == "int8" or p.direction != "forward"):
        return f"{name} has an activation only forward, in floats, and without relu"
    if p.dtype == "int8":
        if p.direction != "forward":
            return f"{name} in int8 has only the forward direction"
        return f"{name} in int8 has no float16 output" if out_type(p) == "float16" else None
    return f"{name} in {p.dtype} has no {p.out_type} output" if out_type(p) != p.dtype else None


def channel_scales(p: Inputs) -> Array:
    """benchdnn's two interleaved series: one falls from `scale`, and one rises from half of it."""
    scales, falling, rising = np.empty(p.out_channels + 1), p.scale, p.scale / 2
    for channel in range(0, p.out_channels, 2):
        scales[channel : channel + 2] = falling, rising
        falling *= 512 if abs(falling) / 2 < 1 / 32 else 1 / 2
        rising *= 1 / 512 if abs(rising) * 2 > 32 else 2
    return scales[:-1]


def forward_tensors(p: Inputs, x: Tensor, w: Tensor, y: Tensor, terms: int) -> dict[str, Tensor]:
    """Adds the bias and scales that the layer has, and gives int8 tensors their types and spans."""
    found = {"x": x, "w": w}
    if p.bias:
        found["bias"] = Tensor((p.out_channels,))
    if p.scale_mode == "per_oc":
        found["scales"] = Tensor((p.out_channels,), values=lambda: channel_scales(p))
    found["y"] = y
    if p.dtype != "int8":
        return found
    integers = _integers(p, terms)
    found["y"] = y if out_type(p) == "float32" else replace(y, row=0)  # an epilogue takes floats
    return {name: replace(t, dtype=integers[name][0], span=integers[name][1]) for name, t in found.items()}


def _integers(p: Inputs, terms: int) -> dict[str, tuple[str, tuple[float, float] | None]]:
    """Types and spans. For an output of one byte the operands are small, or nearly all would saturate."""
    narrow, most = out_type(p).endswith("int8"), 128
    if narrow and p.scale:
        most = min(most, max(1, round(math.sqrt(128 / abs(p.scale) / math.sqrt(terms)))))
    return {
        "x": ("uint8", (0, min(2 * most, 255))),
        "w": ("int8", (-most, min(most, 127))),
        "bias": ("int32", (-most * most, most * most)),
        "scales": ("float32", None),
        "y": (out_type(p), None if narrow else (-(2**16), 2**16)),
    }


def stays_whole(p: Inputs) -> bool:
    return bool(p.scale_mode == "common" and p.scale == 1 and not p.sum and out_type(p) != "float32")


def _after_bias(p: Inputs, biased: Array, data: Arrays) -> Array:
    """Works in the precision of `biased`."""
    real, y = biased.dtype.type, biased
    if p.scale_mode == "per_oc" or p.scale != 1:  # each pass over a large float64 array is slow
        y = y * (data["scales"].astype(real) if p.scale_mode == "per_oc" else real(p.scale))
    if p.relu and p.relu_first:
        y = np.maximum(y, 0)
    if p.sum:
        y = y + real(p.sum) * data["y"].astype(real)
    return np.maximum(y, 0) if p.relu and not p.relu_first else ACTIVATIONS[p.activation](y)


def completed(p: Inputs, sums: Array, data: Arrays) -> Array:
    """Gives y from the layer's sums."""
    bias = data.get("bias", 0)
    if p.dtype != "int8":
        return _after_bias(p, sums + bias if p.bias else sums, data)
    # float64 holds these sums exactly. The steps after them are those of products/int8.h.
    biased = np.clip(sums.astype(np.int64).astype(np.int32) + np.float64(bias), INT32.min, INT32.max)
    y = _after_bias(p, biased if stays_whole(p) else biased.astype(np.float32), data)
    if out_type(p) == "float32":
        return y
    bounds = np.iinfo(out_type(p))
    rounded: Array = np.clip(np.rint(np.nan_to_num(y.astype(np.float64))), bounds.min, bounds.max)
    return rounded


def int8_defines(p: Inputs) -> Config:
    """The defines that products/int8.h takes."""
    out = np.dtype(out_type(p))
    return {
        "OUT_BYTES": out.itemsize,
        "OUT_FLOAT": out.kind == "f",
        "OUT_SIGNED": out.kind == "i",
        "STAYS_WHOLE": stays_whole(p),
        "PER_CHANNEL": p.scale_mode == "per_oc",
        "RELU_FIRST": p.relu and p.relu_first,
    }
