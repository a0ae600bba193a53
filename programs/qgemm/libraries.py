"""How other libraries multiply by quantised weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cksweep.api import Arrays, BadInput, Inputs

from ..common.onnx_layer import one_operator
from . import formats

FLOAT32_ARITHMETIC = 1  # MatMulNBits's accuracy_level. At 4, it would quantise x


def with_onnxruntime(p: Inputs, t: dict[str, Any], onnxruntime: Any) -> Callable[[], Any]:
    if p.format != "nbits":
        raise BadInput("onnxruntime takes only the format nbits")
    constants = {"w": t["w"].reshape(p.n, p.k // p.block, -1), "scales": t["scales"]}
    if p.zero_points:
        constants["zero_points"] = t["zero_points"]
    sizes = {"K": p.k, "N": p.n, "bits": p.bits, "block_size": p.block, "accuracy_level": FLOAT32_ARITHMETIC}
    return one_operator(
        onnxruntime, "MatMulNBits", t["x"], constants, t["y"], domain="com.microsoft", **sizes
    )


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    """Multiplies by weights that were dequantised ahead, as a model that is not quantised does."""
    stored: Arrays = {name: t[name].cpu().numpy() for name in ("w", "scales", "zero_points") if name in t}
    if "scales" in stored:
        stored["scales"] = stored["scales"].astype(np.float64)
    scales, levels, offsets = formats.terms(p, stored, slice(None))
    w = torch.from_numpy((scales * levels + offsets).reshape(p.n, p.k).astype(p.dtype)).to(t["x"].device)
    return lambda: torch.matmul(t["x"], w.T, out=t["y"])
