"""The host side of the kernels for one input channel a group, in NCHW and NHWC."""

import math

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div

from ..common.geometry import flat, group_limit, hardware, power_of_two
from ..common.phone import mobile
from ..common.products.matrix import in_parts
from .definition import axes
from .products import as_product

# VW, TH, TW and ROLLED of depthwise_nhwc.cl, the fastest on an H200 first.
SMALL_FILTERS = [(4, 4, 4, 0), (8, 2, 2, 0), (4, 2, 2, 0)]
LARGE_FILTERS = [(2, 4, 7, 0), (2, 1, 7, 1), (4, 2, 7, 1), (4, 2, 2, 0)]


class InBlocks:
    """depthwise.cl."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        down, across = axes(p)
        window = down.span(config["TH"]) * (across.span(config["TW"]) + across.pad + across.stride)
        fits = config["TH"] <= down.outputs and config["TW"] <= across.outputs
        return fits and config["WG"] <= group_limit(device) and window <= 1024  # the window is unrolled

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        blocks = [(4, 4), (7, 1), (2, 4), (4, 2), (1, 1)]
        if device.is_mobile_gpu:
            blocks = [(2, 2), (2, 1), (1, 1)] if p.kernel_h * p.kernel_w <= 9 else [(1, 1)]
        width, group = axes(p)[1].outputs, min(128, group_limit(device))
        return [{"TH": th, "TW": tw, "WG": group} for th, tw in blocks if width % tw == 0]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        down, across = axes(p)
        blocks = ceil_div(down.outputs, config["TH"]) * ceil_div(across.outputs, config["TW"])
        product, items = as_product(p), p.batch * p.out_channels * blocks
        launch = flat("depthwise", [product.a, *product.operands], items, config["WG"])
        return Schedule([launch], product.all_defines)


class ChannelsLast:
    """depthwise_nhwc.cl."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        down, across = axes(p)
        whole_vectors = config["VW"] == 1 or (p.out_channels == p.groups and p.groups % config["VW"] == 0)
        fits = config["TH"] <= down.outputs and config["TW"] <= across.outputs
        unrolled = down.span(config["TH"]) * across.span(config["TW"])
        sums = config["TH"] * config["TW"] * config["VW"]
        return (
            whole_vectors and fits and config["WG"] <= group_limit(device) and unrolled <= 256 and sums <= 128
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """A GPU starts with large blocks, which share the most loads, if those still fill it."""
        widest = 8 if device.type == "cpu" or p.dtype == "float16" else 4
        blocks = [(widest, 1, 4, 0), (widest, 1, 2, 0), (widest, 1, 1, 0)]
        if device.is_mobile_gpu:
            blocks = [(mobile.VECTOR, 1, 2, 0), (mobile.VECTOR, 1, 1, 0)]
        elif device.type != "cpu":
            outputs = p.batch * p.out_channels * math.prod(axis.outputs for axis in axes(p))
            large = LARGE_FILTERS if p.kernel_h * p.kernel_w > 9 else SMALL_FILTERS
            filling = [each for each in large if outputs >= math.prod(each[:3]) * 192 * device.compute_units]
            blocks = [*filling, (4, 1, 1, 0), (4, 1, 2, 0)]
        channels, group = p.groups if p.out_channels == p.groups else 1, min(128, group_limit(device))
        return [
            {"VW": math.gcd(min(vw, widest), channels), "TH": th, "TW": tw, "ROLLED": rolled, "WG": group}
            for vw, th, tw, rolled in blocks
        ]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        product, (height, width) = as_product(p), (axis.outputs for axis in axes(p))
        weights = p.out_channels * p.kernel_h * p.kernel_w
        turn = flat("taps_first", ["w", "taps"], weights, min(64, group_limit(device)))
        items = (
            p.batch
            * p.out_channels
            // config["VW"]
            * ceil_div(height, config["TH"])
            * ceil_div(width, config["TW"])
        )
        launch = flat("depthwise_nhwc", ["taps", *product.operands], items, config["WG"])
        return Schedule([launch], product.all_defines | hardware(device), {"taps": weights}, [turn])


class Weights:
    """weights_depthwise.cl."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        product = as_product(p)
        return (
            config["LANES"] <= group_limit(device)
            and (config["SPLIT"] == 1 or config["SPLIT"] * config["LANES"] <= product.k)
            and 4 * product.n * (config["LANES"] + 1) <= device.local_bytes
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        lanes = 1 if device.type == "cpu" else min(128, group_limit(device))
        split = power_of_two(ceil_div(16 * device.compute_units, p.out_channels))
        return [{"LANES": lanes, "SPLIT": min(split, as_product(p).k // (8 * lanes))}]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        split, lanes = config["SPLIT"], config["LANES"]
        return in_parts(as_product(p), device, split, "weights_depthwise", "dy", p.out_channels, lanes)
