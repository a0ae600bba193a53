"""Convolution of NCHW tensors: forward, and the gradients of its input and of its weights."""

import numpy as np

from cksweep.api import (
    Arrays,
    BadInput,
    Config,
    Device,
    Inputs,
    Schedule,
    Tensor,
    ceil_div,
    round_up,
    with_axes,
)

from ..common import matrix_cpu, matrix_gpu, matrix_image
from ..common.bias_gradient import bias_gradient
from ..common.geometry import cpu_vector_width, flat, group_limit, power_of_two
from ..common.matrix import Core, in_parts, joined
from . import definition
from .definition import axes
from .products import as_product, is_pointwise, phases

MOST_UNROLLED_TAPS = 128
CORES: dict[str, Core] = {
    "pointwise": matrix_gpu.PLAIN,
    "implicit": matrix_gpu.PLAIN,
    "tf32_bf16": matrix_gpu.TF32_BF16,
    "tf32x3": matrix_gpu.TF32X3,
    "image": matrix_image.FLOAT,
    "image_half": matrix_image.HALF,
    "pointwise_cpu": matrix_cpu,
    "implicit_cpu": matrix_cpu,
    "weights_tiled": matrix_gpu.PLAIN.deepened(),
    "weights_tf32_bf16": matrix_gpu.TF32_BF16.deepened(),
    "weights_tf32x3": matrix_gpu.TF32X3.deepened(),
    "weights_cpu": matrix_cpu,
}


def tensors(p: Inputs) -> dict[str, Tensor]:
    if p.channels % p.groups or p.out_channels % p.groups:
        raise BadInput(
            f"groups ({p.groups}) must divide channels ({p.channels}) and out_channels ({p.out_channels})"
        )
    x, y = (p.batch, p.channels, p.height, p.width), (p.batch, p.out_channels, *(a.outputs for a in axes(p)))
    w, bias = (p.out_channels, p.channels // p.groups, p.kernel_h, p.kernel_w), (p.out_channels,)
    if p.direction == "backward_data":
        return {"dy": Tensor(y), "w": Tensor(w), "dx": Tensor(x, "out")}
    if p.direction == "backward_weights":
        dbias = {"dbias": Tensor(bias, "out")} if p.bias else {}
        return {"x": Tensor(x), "dy": Tensor(y), "dw": Tensor(w, "out"), **dbias}
    return {
        "x": Tensor(x),
        "w": Tensor(w),
        **({"bias": Tensor(bias)} if p.bias else {}),
        "y": Tensor(y, "out"),
    }


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    """A backward pass takes what its inputs leave open from the variables, or from a `dx` or `dw` array."""
    x, w = (
        ("dx" if p.direction == "backward_data" else "x"),
        ("dw" if p.direction == "backward_weights" else "w"),
    )
    found: dict[str, int] = {"bias": "bias" in shapes} if p.direction == "forward" else {}
    if x == "x" or x in shapes:
        found |= zip(("batch", "channels", "height", "width"), with_axes(shapes, x, 4), strict=True)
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
    return found


def reference(p: Inputs, data: Arrays) -> Arrays:
    results: Arrays = getattr(definition, p.direction)(p, data)
    return {"y": np.maximum(results["y"], 0)} if p.relu and p.direction == "forward" else results


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    return dict(getattr(definition, p.direction)(p, {name: np.abs(array) for name, array in data.items()}))


def terms(p: Inputs) -> int:
    return as_product(p, "baseline").k


def flops(p: Inputs) -> int:
    down, across = axes(p)
    weights = p.out_channels * p.channels // p.groups * p.kernel_h * p.kernel_w
    return int(2 * p.batch * down.outputs * across.outputs * weights)


def _is_depthwise(p: Inputs) -> bool:
    return bool(p.channels == p.groups and p.kernel_h * p.kernel_w <= MOST_UNROLLED_TAPS)


def _serves(p: Inputs, variant: str) -> bool:
    if variant.startswith("weights") != (p.direction == "backward_weights"):
        return variant == "baseline"
    if p.direction == "backward_data" and variant.startswith(("depthwise", "image")):
        return False
    if "depthwise" in variant:
        return _is_depthwise(p)
    return is_pointwise(p) or not variant.startswith("pointwise")


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    if not _serves(p, variant):
        return False
    down, across = axes(p)
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if variant == "depthwise":
        window = down.span(config["TH"]) * (across.span(config["TW"]) + across.pad + across.stride)
        fits = config["TH"] <= down.outputs and config["TW"] <= across.outputs
        return fits and config["WG"] <= group_limit(device) and window <= 1024  # the window is unrolled
    if variant == "depthwise_cpu":
        line = p.stride_w * (round_up(across.outputs, config["VW"]) + (across.span(1) - 1) // p.stride_w)
        band = 4 * line * down.span(min(config["ROWS"], down.outputs))
        return bool(p.stride_w <= 8 and band <= device.local_bytes and config["ROWS"] < 2 * down.outputs)
    product = as_product(p, variant)
    if variant == "weights_depthwise":
        return (
            config["LANES"] <= group_limit(device)
            and (config["SPLIT"] == 1 or config["SPLIT"] * config["LANES"] <= product.k)
            and 4 * product.n * (config["LANES"] + 1) <= device.local_bytes
        )
    return product.n <= 2**30 and CORES[variant].valid(product, config, device)


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    height, width = (axis.outputs for axis in axes(p))
    if not _serves(p, variant):
        return []
    if variant == "baseline":
        return [{"WG": min(64, group_limit(device))}]
    if variant == "depthwise":
        blocks = [(4, 4), (7, 1), (2, 4), (4, 2), (1, 1)]
        return [
            {"TH": th, "TW": tw, "WG": min(128, group_limit(device))} for th, tw in blocks if width % tw == 0
        ]
    if variant == "depthwise_cpu":
        vw = min(cpu_vector_width(device), 16 if width >= 16 else 8 if width >= 8 else 4)
        return [{"VW": vw, "ROWS": rows} for rows in (min(height, 64), min(height, 16), 1)]
    if variant == "weights_depthwise":
        lanes = 1 if device.type == "cpu" else min(128, group_limit(device))
        split = power_of_two(ceil_div(16 * device.compute_units, p.out_channels))
        return [{"LANES": lanes, "SPLIT": min(split, p.batch * height * width // (8 * lanes))}]
    if variant.startswith("implicit") and is_pointwise(p):
        return []  # the pointwise variant is the same with less indexing
    starts = CORES[variant].defaults(as_product(p, variant), device)
    if _is_depthwise(p) and p.groups > 1:  # a matrix product is only the fallback there
        return starts[: variant.startswith("implicit")]
    return starts


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    passes = _main_passes(p, variant, config, device)
    (down, across), size = axes(p), p.batch * p.channels * p.height * p.width
    if p.direction == "backward_data" and variant != "baseline":
        if any(phases(axis).phases < axis.stride for axis in (down, across)):
            run, group = (4096, 1) if device.type == "cpu" else (4, min(256, group_limit(device)))
            clear = flat("clear", ["dx"], ceil_div(size, run), group)
            passes = joined(Schedule([clear], {"CLEAR_RUN": run}), passes)
    elif variant == "weights_cpu":
        rows = p.batch * down.span(down.outputs)
        copy = flat("channels_last", ["x", "x_copy"], rows * p.groups, 1)
        scratch = {"x_copy": rows * across.span(across.outputs) * p.channels}
        passes = joined(Schedule([copy], scratch=scratch), passes)
    if p.direction == "backward_weights" and p.bias:
        passes = joined(passes, bias_gradient(p.batch, p.out_channels, down.outputs * across.outputs, device))
    return passes


def _main_passes(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    product, (height, width) = as_product(p, variant), (axis.outputs for axis in axes(p))
    planes = p.batch * p.out_channels
    if variant == "baseline":
        items, group = tensors(p)[product.c].size, config["WG"]
    elif variant == "depthwise":
        items, group = planes * ceil_div(height, config["TH"]) * ceil_div(width, config["TW"]), config["WG"]
    elif variant == "depthwise_cpu":
        items, group = planes * ceil_div(height, config["ROWS"]), 1
    elif variant == "weights_depthwise":
        return in_parts(product, device, config["SPLIT"], variant, "dy", p.out_channels, config["LANES"])
    else:  # a CPU can only take dy packed
        return CORES[variant].schedule(product, config | {"PACK": 1}, device)
    return Schedule([flat(variant, [product.a, *product.operands], items, group)], product.all_defines)
