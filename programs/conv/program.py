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
    ceil_div,
    round_up,
    with_axes,
)

from ..common import mobile, post_operations
from ..common.bias_gradient import bias_gradient
from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from ..common.hard_data import GAP, hard_rows
from ..common.matrix import Product, in_parts, joined
from . import definition, layouts, textures, winograd
from .definition import axes
from .products import Reading, as_product, is_pointwise, phases, with_post_operations
from .variants import is_depthwise, traits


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
        return {"dy": y, "w": Tensor(w), "dx": replace(x, role="out")}
    if p.direction == "backward_weights":
        dbias = {"dbias": Tensor(bias, "out")} if p.bias else {}
        return {"x": x, "dy": y, "dw": Tensor(w, "out"), **dbias}
    result = replace(y, role="inout" if p.residual else "out")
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
    if not traits(variant).serves(p):
        return False
    down, across = axes(p)
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if layouts.is_in_quads(p):
        return textures.valid(p, traits(variant), config, device)
    if variant == "winograd":
        return winograd.valid(p, config, device)
    if variant == "depthwise":
        window = down.span(config["TH"]) * (across.span(config["TW"]) + across.pad + across.stride)
        fits = config["TH"] <= down.outputs and config["TW"] <= across.outputs
        return fits and config["WG"] <= group_limit(device) and window <= 1024  # the window is unrolled
    if variant == "depthwise_cpu":
        line = p.stride_w * (round_up(across.outputs, config["VW"]) + (across.span(1) - 1) // p.stride_w)
        band = 4 * line * down.span(min(config["ROWS"], down.outputs))
        return bool(p.stride_w <= 8 and band <= device.local_bytes and config["ROWS"] < 2 * down.outputs)
    if variant == "depthwise_nhwc":
        whole_vectors = config["VW"] == 1 or (p.out_channels == p.groups and p.groups % config["VW"] == 0)
        fits = config["TW"] <= across.outputs and config["WG"] <= group_limit(device)
        unrolled = down.kernel * across.span(config["TW"])
        return whole_vectors and fits and unrolled <= 256
    product, core = as_product(p, traits(variant).reading), traits(variant).core
    if core is None:  # weights_depthwise
        return (
            config["LANES"] <= group_limit(device)
            and (config["SPLIT"] == 1 or config["SPLIT"] * config["LANES"] <= product.k)
            and 4 * product.n * (config["LANES"] + 1) <= device.local_bytes
        )
    return product.n <= 2**30 and core.valid(product, config, device)


def defaults(p: Inputs, variant: Variant, device: Device) -> list[Config]:
    height, width = (axis.outputs for axis in axes(p))
    if not traits(variant).serves(p):
        return []
    if variant == "baseline":
        return [{"WG": min(64, group_limit(device))}]
    if layouts.is_in_quads(p):
        return textures.defaults(p, traits(variant), device)
    if variant == "winograd":
        return winograd.defaults(p, device)
    if variant == "depthwise":
        blocks = [(4, 4), (7, 1), (2, 4), (4, 2), (1, 1)]
        if device.is_mobile_gpu:
            blocks = [(2, 2), (2, 1), (1, 1)] if p.kernel_h * p.kernel_w <= 9 else [(1, 1)]
        return [
            {"TH": th, "TW": tw, "WG": min(128, group_limit(device))} for th, tw in blocks if width % tw == 0
        ]
    if variant == "depthwise_cpu":
        vw = min(cpu_vector_width(device), 16 if width >= 16 else 8 if width >= 8 else 4)
        return [{"VW": vw, "ROWS": rows} for rows in (min(height, 64), min(height, 16), 1)]
    if variant == "depthwise_nhwc":
        widest, widths = 8 if device.type == "cpu" or p.dtype == "float16" else 4, [4, 2, 1]
        if device.is_mobile_gpu:
            widest, widths = mobile.VECTOR, [2, 1]
        vw = math.gcd(widest, p.groups) if p.out_channels == p.groups else 1
        return [{"VW": vw, "TW": tw, "WG": min(128, group_limit(device))} for tw in widths]
    core, reading = traits(variant).core, traits(variant).reading
    if core is None:  # weights_depthwise
        lanes = 1 if device.type == "cpu" else min(128, group_limit(device))
        split = power_of_two(ceil_div(16 * device.compute_units, p.out_channels))
        return [{"LANES": lanes, "SPLIT": min(split, p.batch * height * width // (8 * lanes))}]
    if reading == Reading.WINDOWS and is_pointwise(p):
        return []  # the pointwise variant is the same with less indexing
    starts = core.defaults(as_product(p, reading), device)
    if is_depthwise(p) and p.groups > 1 and p.dtype != "int8":  # a matrix product is only the fallback there
        return starts[:1] if reading == Reading.WINDOWS else []
    return starts


def launches(p: Inputs, variant: Variant, config: Config, device: Device) -> Schedule:
    if layouts.is_in_quads(p):
        if variant == "baseline":
            return textures.baseline(p, config, device)
        return textures.schedule(p, traits(variant), config, device)
    product = as_product(p, traits(variant).reading)
    passes = _main_passes(p, product, variant, config, device)
    (down, across), size = axes(p), p.batch * p.channels * p.height * p.width
    if p.direction == "backward_data" and variant != "baseline":
        if any(phases(axis).phases < axis.stride for axis in (down, across)):
            run, group = (4096, 1) if device.type == "cpu" else (4, min(256, group_limit(device)))
            clear = flat("clear", ["dx"], ceil_div(size, run), group)
            passes = joined(Schedule([clear], {"CLEAR_RUN": run}), passes)
    elif p.direction == "forward" and product.b == "x_copy":
        elements = math.prod(product.defines[name] for name in ("IMAGES", "H", "W", "CG")) * p.groups
        pieces = elements * product.element_bytes // 16
        copy = flat("copy_channels_last", ["x", "x_copy"], pieces, min(128, group_limit(device)))
        passes = joined(Schedule([copy], scratch={"x_copy": 4 * pieces}), passes)
    elif variant == "weights_cpu":
        rows = p.batch * down.span(down.outputs)
        copy = flat("channels_last", ["x", "x_copy"], rows * p.groups, 1)
        scratch = {"x_copy": rows * across.span(across.outputs) * p.channels}
        passes = joined(Schedule([copy], scratch=scratch), passes)
    if p.direction == "backward_weights" and p.bias:
        passes = joined(passes, bias_gradient(p.batch, p.out_channels, down.outputs * across.outputs, device))
    return passes


def _main_passes(p: Inputs, product: Product, variant: Variant, config: Config, device: Device) -> Schedule:
    if core := traits(variant).core:  # a CPU can only take dy packed
        return core.schedule(product, config | {"PACK": 1}, device)
    if variant == "winograd":
        return winograd.schedule(p, product, config, device)
    (height, width), planes = (axis.outputs for axis in axes(p)), p.batch * p.out_channels
    if variant == "depthwise_nhwc":
        weights = p.out_channels * p.kernel_h * p.kernel_w
        turn = flat("taps_first", ["w", "taps"], weights, min(64, group_limit(device)))
        items = planes // config["VW"] * height * ceil_div(width, config["TW"])
        launch = flat(variant, ["taps", *product.operands], items, config["WG"])
        return Schedule([launch], product.all_defines | hardware(device), {"taps": weights}, [turn])
    if variant == "baseline":
        items, group = tensors(p)[product.c].size, config["WG"]
    elif variant == "depthwise":
        items, group = planes * ceil_div(height, config["TH"]) * ceil_div(width, config["TW"]), config["WG"]
    elif variant == "depthwise_cpu":
        items, group = planes * ceil_div(height, config["ROWS"]), 1
    else:
        return in_parts(product, device, config["SPLIT"], variant, "dy", p.out_channels, config["LANES"])
    return Schedule([flat(variant, [product.a, *product.operands], items, group)], product.all_defines)
