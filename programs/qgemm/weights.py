"""The host side of stored.h and packed.h: the weights as the user stores them, and as they are repacked."""

import numpy as np

from cksweep.api import Config, Device, Inputs, Launch, Schedule, round_up

from ..common.geometry import flat, group_limit, hardware
from ..common.products import dense
from ..common.products.matrix import Product
from . import formats

PACKED = ["levels", "factors", "steps"]


def stored(p: Inputs) -> list[str]:
    """Returns the arguments of Q_STORED. w stands in for those that are not read."""
    return ["w", "scales" if p.format == "nbits" else "w", "zero_points" if p.zero_points else "w"]


def defines(p: Inputs, device: Device) -> Config:
    unrolled = 1 if device.is_mobile_gpu else 4  # a phone needs its registers for waves
    return formats.defines(p) | hardware(device) | {"M": p.m, "N": p.n, "K": p.k, "Q_UNROLLED": unrolled}


def groups_of(p: Inputs) -> int:
    return int(p.k // formats.format_of(p).group)


def on_packed(
    p: Inputs, device: Device, strip: int, launch: Launch, repack_levels: Launch | None = None, **more: int
) -> Schedule:
    """Returns a launch whose weights are repacked ahead. It may bring its own way to repack the levels."""
    about, columns = formats.format_of(p), round_up(p.n, strip)
    factor_bytes = np.dtype(p.dtype).itemsize if p.format == "nbits" else formats.PLAIN.get(p.format, 2)
    in_a_column = (
        p.k * about.bits // 8,
        p.k // about.block * about.factors * factor_bytes,
        groups_of(p) * about.steps,
    )
    scratch = {name: max(1, columns * size // 4) for name, size in zip(PACKED, in_a_column, strict=True)}
    levels, scales = (
        flat(kernel, [*stored(p), *PACKED], columns * groups_of(p), min(64, group_limit(device)))
        for kernel in ("repack_levels", "repack_scales")
    )
    all_defines = defines(p, device) | {"STRIP": strip} | more
    return Schedule([launch], all_defines, scratch, [repack_levels or levels, scales])


def as_product(p: Inputs) -> Product:
    """Returns the product of x and the weights, once those are expanded to a plain matrix."""
    return dense.product((1, p.m, p.n, p.k), ("x", "expanded", "y"), p.dtype, False, False)
