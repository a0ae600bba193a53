"""Each direction as a batch of matrix products: the host side of layout.h and the headers it includes."""

import math
from typing import NamedTuple

import numpy as np

from cksweep.api import Config, Inputs, ceil_div

from ..common.matrix import Product
from .definition import Axis, axes


class Phases(NamedTuple):
    """One axis of backward_data.h."""

    period: int
    phases: int
    taps: int
    first: int
    grid: int


def phases(axis: Axis) -> Phases:
    period = axis.stride // math.gcd(axis.stride, axis.dilation)
    count = min(period, axis.kernel)
    first, last = ceil_div(axis.pad - (count - 1) * axis.dilation, axis.stride), axis.size - 1 + axis.pad
    grid = max(1, last // axis.stride - first + 1)
    return Phases(period, count, ceil_div(axis.kernel, period), first, grid)


def is_pointwise(p: Inputs) -> bool:
    return all((a.kernel, a.stride, a.pad, a.outputs) == (1, 1, 0, a.size) for a in axes(p))


def as_product(p: Inputs, variant: str) -> Product:
    (down, across), depth, filters = axes(p), p.channels // p.groups, p.out_channels // p.groups
    layout: Config = {"IMAGES": p.batch, "CG": depth, "FG": filters, p.direction.upper(): 1}
    layout["POINTWISE"] = is_pointwise(p) and not variant.startswith("implicit")
    for letter, axis in zip("HW", (down, across), strict=True):
        layout |= {prefix + letter: n for prefix, n in zip(("", "O", "K", "S", "P", "D"), axis, strict=True)}
    pixels, window = p.batch * down.outputs * across.outputs, depth * down.kernel * across.kernel
    itemsize = np.dtype(p.dtype).itemsize
    if p.direction == "backward_weights":
        x = "x_copy" if variant == "weights_cpu" else "x"
        layout["CHANNELS_LAST"] = x == "x_copy"
        return Product(p.groups, filters, window, pixels, "dy", x, "dw", layout, itemsize, k_run=1)
    if p.direction == "backward_data":
        h, w = phases(down), phases(across)
        for letter, along in zip("HW", (h, w), strict=True):
            layout |= {f"{name.upper()}_{letter}": value for name, value in along._asdict().items()}
        m, n, k = h.phases * w.phases * depth, p.batch * h.grid * w.grid, h.taps * w.taps * filters
        return Product(p.groups, m, n, k, "w", "dy", "dx", layout, itemsize, k_run=filters, constant_a=True)
    return Product(
        *(p.groups, filters, pixels, window, "w", "x", "y", layout, itemsize),
        k_run=depth,
        b_image=(ceil_div(depth, 4) * p.width, p.batch * p.groups * p.height),
        bias="bias" if p.bias else None,
        relu=p.relu,
        constant_a=True,
    )
