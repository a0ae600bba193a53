"""The host side of the kernels for one input channel a group, in NCHW and NHWC."""

import math

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div, round_up

from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from ..common.phone import mobile
from ..common.products.matrix import in_parts
from .definition import axes
from .products import as_product


def _one_launch(p: Inputs, kernel: str, items_for_a_plane: int, group: int) -> Schedule:
    product, items = as_product(p), p.batch * p.out_channels * items_for_a_plane
    return Schedule([flat(kernel, [product.a, *product.operands], items, group)], product.all_defines)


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
        return _one_launch(p, "depthwise", blocks, config["WG"])


class InBands:
    """depthwise_cpu.cl."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        down, across = axes(p)
        line = p.stride_w * (round_up(across.outputs, config["VW"]) + (across.span(1) - 1) // p.stride_w)
        band = 4 * line * down.span(min(config["ROWS"], down.outputs))
        return bool(p.stride_w <= 8 and band <= device.local_bytes and config["ROWS"] < 2 * down.outputs)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        height, width = (axis.outputs for axis in axes(p))
        vw = min(cpu_vector_width(device), 16 if width >= 16 else 8 if width >= 8 else 4)
        return [{"VW": vw, "ROWS": rows} for rows in (min(height, 64), min(height, 16), 1)]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _one_launch(p, "depthwise_cpu", ceil_div(axes(p)[0].outputs, config["ROWS"]), 1)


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
        widest, widths = 8 if device.type == "cpu" or p.dtype == "float16" else 4, [4, 2, 1]
        if device.is_mobile_gpu:
            widest, widths = mobile.VECTOR, [2, 1]
        vw = math.gcd(widest, p.groups) if p.out_channels == p.groups else 1
        return [
            {"VW": vw, "TH": 1, "TW": tw, "ROLLED": 0, "WG": min(128, group_limit(device))} for tw in widths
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
