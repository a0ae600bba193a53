"""y = x w', where w is quantised in blocks: the layers of a language model."""

import math
from collections.abc import Callable

import numpy as np

from cksweep.api import Array, Arrays, BadInput, Config, Device, Inputs, Schedule, Tensor, Variant, with_axes

from ..common.hard_data import hard_rows
from . import finish, formats, gpu, kernels, sharing

WEIGHTS_AT_ONCE = 1 << 22  # that the reference holds in float64


def unsupported(p: Inputs) -> str | None:
    if p.format != "nbits":
        if (p.bits, p.block, p.zero_points) != (4, 32, False):
            return f"bits, block and zero_points are for the format nbits; {p.format} has its own"
    elif p.bits not in (4, 8):
        return f"qgemm has kernels for 4 and 8 bits, and not for {p.bits}"
    elif p.block < 16 or p.block.bit_count() != 1:
        return f"a block of MatMulNBits is a power of two from 16 up, and not {p.block}"
    return formats.misfit(p) or finish.unsupported(p)


def tensors(p: Inputs) -> dict[str, Tensor]:
    if reason := unsupported(p):
        raise BadInput(reason)
    found = {"x": Tensor((p.m, p.k)), "w": formats.weights_tensor(p)}
    if p.format == "nbits":
        found["scales"] = Tensor((p.n, p.k // p.block), span=(-(2.0**-p.bits), 2.0**-p.bits))
    if p.zero_points:
        found["zero_points"] = Tensor((p.n, formats.zero_point_bytes(p)), dtype="uint8")
    return found | finish.tensors(p)


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    m, k = with_axes(shapes, "x", 2)
    return {"m": m, "k": k, "n": with_axes(shapes, "w", 2)[0], "zero_points": "zero_points" in shapes}


def item_axes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    return {"x": 1, "y": 1}


def _product(p: Inputs, x: Array, data: Arrays, weights: Callable[[Array, Array, Array], Array]) -> Array:
    y, step = np.empty((p.m, p.n)), math.ceil(WEIGHTS_AT_ONCE / p.k)
    for first in range(0, p.n, step):
        rows = slice(first, first + step)
        y[:, rows] = x @ weights(*formats.terms(p, data, rows)).reshape(-1, p.k).T
    return y


def _sums(p: Inputs, data: Arrays) -> Array:
    return _product(p, data["x"], data, lambda scales, levels, offsets: scales * levels + offsets)


def _magnitudes(p: Inputs, data: Arrays) -> Array:
    """Takes the larger of a weight's two terms, since a kernel may sum the levels and the offsets apart."""
    return _product(
        p,
        np.abs(data["x"]),
        data,
        lambda scales, levels, offsets: np.maximum(np.abs(scales) * levels, np.abs(offsets)),
    )


def reference(p: Inputs, data: Arrays) -> Arrays:
    sums = _sums(p, data)
    return finish.finished(p, data, sums, np.abs(sums))[0]


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    spread = _magnitudes(p, data)
    mixes_columns = p.gate != "none" or p.head_norm  # only then do the magnitudes depend on the sums
    return finish.finished(p, data, _sums(p, data) if mixes_columns else spread, spread)[1]


def hard_inputs(p: Inputs, variant: Variant, data: Arrays) -> Arrays:
    """Leaves out infinities where they are lost: in bytes, or on a weight that its minimum cancels."""
    if p.gate != "none" or p.head_norm:  # these multiply sums, which the hard rows would take out of range
        return {}
    finite = variant.traits.get("int8", False) or formats.format_of(p).has_minima or finish.is_asked(p)
    return {"x": hard_rows(data["x"], (1,), finite=finite)}


def terms(p: Inputs) -> int:
    return int(p.k)


def flops(p: Inputs) -> int:
    return int(2 * p.m * p.n * p.k)


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    kernel = kernels.kernel_of(p, variant)
    fits_layout = config == sharing.in_shared_layout(p, config, device)
    return kernel is not None and fits_layout and kernel.valid(p, config, device)


def defaults(p: Inputs, variant: Variant, device: Device) -> list[Config]:
    kernel = kernels.kernel_of(p, variant)
    starts = (
        [sharing.in_shared_layout(p, each, device) for each in kernel.defaults(p, device)] if kernel else []
    )
    return [start for at, start in enumerate(starts) if start not in starts[:at]]


def launches(p: Inputs, variant: Variant, config: Config, device: Device) -> Schedule:
    kernel = kernels.kernel_of(p, variant)
    assert kernel
    writer: finish.Writer = "single" if isinstance(kernel, kernels.Baseline) else "pairs"
    product = sharing.named_by_layout(kernel.schedule(p, config, device), variant)
    return finish.with_finish(p, device, product, "core" if isinstance(kernel, gpu.Expanding) else writer)
