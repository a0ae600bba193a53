"""Convolution in NCHW, NHWC or NC4HW4: forward, and the gradients of its input and of its weights."""

import math
from dataclasses import replace

import numpy as np

from cksweep.api import (
    Arrays,
    BadInput,
    Config,
    Device,
    Inputs,
    Schedule,
    Tensor,
    Variant,
    with_axes,
)

from ..common.hard_data import GAP, hard_rows
from ..common.layers import post_operations
from ..common.layers.bias_gradient import bias_gradient
from ..common.products.matrix import joined
from . import definition, layouts, winograd
from .definition import axes
from .kernels import kernel_of
from .products import as_product, is_pointwise, reaches_every_pixel, with_post_operations
from .variants import traits


def unsupported(p: Inputs) -> str | None:
    if p.layout != "nchw" and p.direction != "forward":
        return f"conv in {p.layout} has only the forward direction"
    if layouts.is_in_quads(p) and p.dtype == "int8":
        return f"conv in {p.layout} has no int8 kernels"
    if p.storage == "image" and not layouts.is_in_quads(p):
        return f"conv in {p.layout} takes no images; only nc4hw4 does"
    if p.dtype != "int8" and (p.scale != 1 or p.scale_mode != "common"):
        return f"conv in {p.dtype} has no scales"
    if p.residual and (p.direction != "forward" or p.dtype == "int8" or p.storage == "image"):
        return "conv has a residual only forward, in floats, and in buffers"
    return post_operations.unsupported("conv", p)


def tensors(p: Inputs) -> dict[str, Tensor]:
    if p.channels % p.groups or p.out_channels % p.groups:
        raise BadInput(
            f"groups ({p.groups}) must divide channels ({p.channels}) and out_channels ({p.out_channels})"
        )
    x = layouts.tensor(p, p.channels, p.height, p.width)
    y = layouts.tensor(p, p.out_channels, *(axis.outputs for axis in axes(p)))
    w, bias = (p.out_channels, p.channels // p.groups, p.kernel_h, p.kernel_w), (p.out_channels,)
    if p.direction == "backward_data":
        row = p.height * p.width if reaches_every_pixel(p) else 0
        return {"dy": y, "w": Tensor(w), "dx": replace(x, role="out", row=row)}
    if p.direction == "backward_weights":
        dbias = {"dbias": Tensor(bias, "out")} if p.bias else {}
        return {"x": x, "dy": y, "dw": Tensor(w, "out"), **dbias}
    row = {"nchw": math.prod(y.shape[2:]), "nhwc": p.out_channels}.get(p.layout, layouts.QUAD)
    result = replace(y, role="inout" if p.residual else "out", row=row)
    return post_operations.forward_tensors(p, x, Tensor(w), result, math.prod(w[1:]))


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int | str]:
    """A backward pass takes what its inputs leave open from the variables, or from a `dx` or `dw` array."""
    x, w = (
        ("dx" if p.direction == "backward_data" else "x"),
        ("dw" if p.direction == "backward_weights" else "w"),
    )
    found: dict[str, int] = {"bias": "bias" in shapes} if p.direction == "forward" else {}
    if x == "x" or x in shapes:
        found |= layouts.implied_sizes(p, shapes, x)
    if w == "w" or w in shapes:
        filters, depth, kernel_h, kernel_w = with_axes(shapes, w, 4)
        channels = found.setdefault("channels", depth * p.groups)
        if not depth or channels % depth:
            raise BadInput(f"the {depth} channels of {w} do not divide the {channels} of {x}")
        found |= {
            "out_channels": filters,
            "kernel_h": kernel_h,
            "kernel_w": kernel_w,
            "groups": channels // depth,
        }
    if p.direction != "forward":
        found |= zip(("batch", "out_channels"), with_axes(shapes, "dy", 4), strict=False)
    return found | ({"scale_mode": "per_oc"} if "scales" in shapes else {})


def reference(p: Inputs, data: Arrays) -> Arrays:
    if p.direction != "forward":
        return dict(getattr(definition, p.direction)(p, data))
    sums = definition.forward(p, data | {"x": layouts.x_to_nchw(p, data["x"])})["y"]
    if p.residual:
        data = data | {"y": np.moveaxis(layouts.to_nchw(p, data["y"], sums.shape), 1, -1)}
    y = post_operations.completed(with_post_operations(p), np.moveaxis(sums, 1, -1), data)
    return {"y": layouts.from_nchw(p, np.moveaxis(y, -1, 1))}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    if p.dtype == "int8":  # exact but for the last steps, which the reference rounds alike
        return {"y": np.zeros(tensors(p)["y"].shape)}
    linear = Inputs(**vars(p) | {"activation": "none"})
    return reference(linear, {name: np.abs(array) for name, array in data.items()})


def hard_inputs(p: Inputs, variant: Variant, data: Arrays) -> Arrays:
    if p.direction == "backward_weights":
        return {name: hard_rows(data[name], (0, 2, 3)) for name in ("x", "dy")}
    if p.direction == "backward_data":
        # Unless the layer is pointwise, a matrix core multiplies by zeros that the definition lacks.
        finite = not is_pointwise(p)
        return {
            "dy": hard_rows(data["dy"], (1,), finite=finite),
            "w": hard_rows(data["w"], (0,), finite=finite),
        }
    x = layouts.x_to_nchw(p, data["x"])
    if traits(variant).only == "winograd":
        hard = winograd.hard_inputs(p, data | {"x": x})
    else:
        hard = {"x": hard_rows(x, (1,)), "w": hard_rows(data["w"], (2, 3, 1))}
        # The first window has gaps in all its pixels, to meet the filter that has peaks.
        down, across = axes(p)
        hard["x"][0, ::GAP, : down.span(1), : across.span(1)] = 0
    return hard | {"x": layouts.from_nchw(p, hard["x"])}


def terms(p: Inputs) -> int:
    return 1 if p.dtype == "int8" else as_product(p).k


def flops(p: Inputs) -> int:
    down, across = axes(p)
    weights = p.out_channels * p.channels // p.groups * p.kernel_h * p.kernel_w
    return int(2 * p.batch * down.outputs * across.outputs * weights)


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    return traits(variant).serves(p) and kernel_of(variant).valid(p, config, device)


def defaults(p: Inputs, variant: Variant, device: Device) -> list[Config]:
    return kernel_of(variant).defaults(p, device) if traits(variant).serves(p) else []


def launches(p: Inputs, variant: Variant, config: Config, device: Device) -> Schedule:
    passes = kernel_of(variant).schedule(p, config, device)
    if p.direction == "backward_weights" and p.bias:
        down, across = axes(p)
        return joined(passes, bias_gradient(p.batch, p.out_channels, down.outputs * across.outputs, device))
    return passes
