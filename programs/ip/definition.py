"""What an inner product, its scales and post-operations, and its gradients are."""

import numpy as np

from cksweep.api import Array, Arrays, Inputs

INT32 = np.iinfo(np.int32)


def out_type(p: Inputs) -> str:
    return str(p.out_type if p.out_type != "auto" else "int32" if p.dtype == "int8" else p.dtype)


def channel_scales(p: Inputs) -> Array:
    """benchdnn's two interleaved series: one falls from `scale`, and one rises from half of it."""
    scales, falling, rising = np.empty(p.out_channels + 1), p.scale, p.scale / 2
    for channel in range(0, p.out_channels, 2):
        scales[channel : channel + 2] = falling, rising
        falling *= 512 if abs(falling) / 2 < 1 / 32 else 1 / 2
        rising *= 1 / 512 if abs(rising) * 2 > 32 else 2
    return scales[:-1]


def stays_whole(p: Inputs) -> bool:
    return bool(p.scale_mode == "common" and p.scale == 1 and not p.sum and out_type(p) != "float32")


def _post_operations(p: Inputs, biased: Array, data: Arrays) -> Array:
    """In the precision of `biased`."""
    real = biased.dtype.type
    y: Array = biased * (data["scales"].astype(real) if p.scale_mode == "per_oc" else real(p.scale))
    if p.relu and p.relu_first:
        y = np.maximum(y, 0)
    if p.sum:
        y += real(p.sum) * data["y"].astype(real)
    return np.maximum(y, 0) if p.relu and not p.relu_first else y


def forward(p: Inputs, data: Arrays) -> Arrays:
    product, bias = data["x"] @ data["w"].T, data.get("bias", 0)
    if p.dtype != "int8":
        return {"y": _post_operations(p, product + bias, data)}
    # float64 holds these sums exactly. The steps after them are those of int8.h.
    biased = np.clip(product.astype(np.int64).astype(np.int32) + np.float64(bias), INT32.min, INT32.max)
    y = _post_operations(p, biased if stays_whole(p) else biased.astype(np.float32), data)
    if out_type(p) == "float32":
        return {"y": y}
    bounds = np.iinfo(out_type(p))
    return {"y": np.clip(np.rint(np.nan_to_num(y.astype(np.float64))), bounds.min, bounds.max)}


def backward_data(p: Inputs, data: Arrays) -> Arrays:
    return {"dx": data["dy"] @ data["w"]}


def backward_weights(p: Inputs, data: Arrays) -> Arrays:
    return {"dw": data["dy"].T @ data["x"], "dbias": data["dy"].sum(axis=0)}
