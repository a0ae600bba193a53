"""How other libraries multiply by quantised weights."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cksweep.api import Arrays, BadInput, Inputs

from ..common.onnx_layer import one_operator
from . import finish, formats

FLOAT32, INT8 = 1, 4  # values of MatMulNBits's accuracy_level
TOLERANCES = {"onnxruntime_int8": 4000}  # as strips_int8 has


def _require_plain_product(p: Inputs) -> None:
    if finish.is_asked(p):
        raise BadInput("a library takes only the plain product")


def _matmul_nbits(p: Inputs, t: dict[str, Any], onnxruntime: Any, arithmetic: int) -> Callable[[], Any]:
    _require_plain_product(p)
    if p.format != "nbits":
        raise BadInput("onnxruntime takes only the format nbits")
    constants = {"w": t["w"].reshape(p.n, p.k // p.block, -1), "scales": t["scales"]}
    if p.zero_points:
        constants["zero_points"] = t["zero_points"]
    sizes = {"K": p.k, "N": p.n, "bits": p.bits, "block_size": p.block, "accuracy_level": arithmetic}
    return one_operator(
        onnxruntime, "MatMulNBits", t["x"], constants, t["y"], domain="com.microsoft", **sizes
    )


def with_onnxruntime(p: Inputs, t: dict[str, Any], onnxruntime: Any) -> Callable[[], Any]:
    return _matmul_nbits(p, t, onnxruntime, FLOAT32)


def with_onnxruntime_int8(p: Inputs, t: dict[str, Any], onnxruntime: Any) -> Callable[[], Any]:
    """Rounds x to 8 bits in each block, as strips_int8 does."""
    return _matmul_nbits(p, t, onnxruntime, INT8)


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    """Multiplies by weights that were dequantised ahead, as a model that is not quantised does."""
    _require_plain_product(p)
    stored: Arrays = {name: t[name].cpu().numpy() for name in ("w", "scales", "zero_points") if name in t}
    if "scales" in stored:
        stored["scales"] = stored["scales"].astype(np.float64)
    scales, levels, offsets = formats.terms(p, stored, slice(None))
    w = torch.from_numpy((scales * levels + offsets).reshape(p.n, p.k).astype(p.dtype)).to(t["x"].device)
    return lambda: torch.matmul(t["x"], w.T, out=t["y"])
