"""The host side of bands_cpu.cl."""

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div, round_up

from ..common.geometry import cpu_vector_width, flat, power_of_two
from .definition import axes
from .products import as_product, is_pointwise

ITEMS_FOR_A_CORE = 8
MOST_CHANNELS = 8  # in a group. With more, packing them for the matrix core pays
MOST_TAPS = 128
MOST_SUMS = 24  # vectors in registers


def has_few_channels(p: Inputs) -> bool:
    """Says whether a layer has windows of a few channels, and several filters to share them."""
    is_small = p.channels // p.groups <= MOST_CHANNELS and p.kernel_h * p.kernel_w <= MOST_TAPS
    return bool(is_small and p.out_channels > p.groups and not is_pointwise(p) and not p.residual)


def _filters(config: Config) -> int:
    return config.get("FILTERS", 1)


def _block(p: Inputs, config: Config) -> int:
    """Returns the rows that are summed at a time."""
    rows = min(config["ROWS"], axes(p)[0].outputs)
    registers = MOST_SUMS if config["VW"] == 16 else MOST_SUMS // 2
    if _filters(config) == 1:
        return min(rows, 4 if rows % 7 else 7)
    return max(size for size in (1, 2, 3, 4) if rows % size == 0 and size * _filters(config) <= registers)


class Depthwise:
    """One plane at a time."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        down, across = axes(p)
        line = p.stride_w * (round_up(across.outputs, config["VW"]) + (across.span(1) - 1) // p.stride_w)
        lines = down.span(round_up(min(config["ROWS"], down.outputs), _block(p, config)))
        return bool(
            p.stride_w <= 8
            and 4 * line * lines * p.channels // p.groups <= device.local_bytes
            and config["ROWS"] < 2 * down.outputs
            and p.out_channels // p.groups % _filters(config) == 0
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        height = axes(p)[0].outputs
        return [{"VW": _width(p, device), "ROWS": rows} for rows in (min(height, 64), min(height, 16), 1)]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        product, bands = as_product(p), ceil_div(axes(p)[0].outputs, config["ROWS"])
        planes = p.batch * p.out_channels
        own = round_up(ceil_div(planes * bands, ITEMS_FOR_A_CORE * device.compute_units), _filters(config))
        if bands * p.batch * p.groups >= 2 * device.compute_units:  # then no band need be copied twice
            own = round_up(own, product.m)
        launch = flat("bands", [product.a, *product.operands], ceil_div(planes, own) * bands, 1)
        defines = {"PLANES": own, "BLOCK": _block(p, config), "NATIVE_VW": device.vector_width}
        return Schedule([launch], product.all_defines | defines | {"FILTERS": _filters(config)})


class FewChannels(Depthwise):
    """Several filters at a time, on bands that are short enough to stay in the nearest cache."""

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        vw, filters = _width(p, device), p.out_channels // p.groups
        if vw < cpu_vector_width(device):
            return []  # the matrix core fills its vectors from several rows
        blocks = [(8, 4), (4, 8), (6, 4), (2, 8)]
        return [{"VW": vw, "FILTERS": count, "ROWS": rows} for count, rows in blocks if filters % count == 0]


def _width(p: Inputs, device: Device) -> int:
    return min(cpu_vector_width(device), max(4, power_of_two(axes(p)[1].outputs)))
