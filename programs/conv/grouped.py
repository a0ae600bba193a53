"""The host side of grouped_nhwc.cl."""

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div

from ..common.geometry import flat, group_limit, hardware
from .definition import axes
from .products import as_product

MOST_CHANNELS = 32  # in a group
MOST_BESIDE_MATRIX_UNITS = 8  # for a start in float16
WIDEST_LINE = 32  # pixels of x in a work-item's registers
ITEMS_FOR_A_UNIT = 384


def serves(p: Inputs) -> bool:
    depth, filters = p.channels // p.groups, p.out_channels // p.groups
    return bool(p.groups > 1 and depth <= MOST_CHANNELS and depth % 4 == filters % 4 == 0)


def valid(p: Inputs, config: Config, device: Device) -> bool:
    down, across = axes(p)
    return bool(
        config["TW"] <= across.outputs
        and across.span(config["TW"]) <= WIDEST_LINE
        and config["ROWS_AT_ONCE"] <= down.kernel
        and config["WG"] <= group_limit(device)
    )


def defaults(p: Inputs, device: Device) -> list[Config]:
    """Wide blocks share the most loads, so they come first if they still fill the device."""
    has_matrix_units = p.dtype == "float16" and "nv_sm_80" in device.extensions
    if has_matrix_units and p.channels // p.groups > MOST_BESIDE_MATRIX_UNITS:
        return []
    wide = () if device.is_mobile_gpu else (7, 4)
    filling = [width for width in wide if _items(p, width) >= ITEMS_FOR_A_UNIT * device.compute_units]
    return [
        {"TW": width, "ROWS_AT_ONCE": 1, "WG": min(128, group_limit(device))} for width in (*filling, 2, 1)
    ]


def _items(p: Inputs, width: int) -> int:
    down, across = axes(p)
    return int(p.batch * down.outputs * ceil_div(across.outputs, width) * p.out_channels // 4)


def schedule(p: Inputs, config: Config, device: Device) -> Schedule:
    product = as_product(p)
    weights = p.out_channels * product.k
    turn = flat("filters_last", ["w", "taps"], weights, min(64, group_limit(device)))
    launch = flat("grouped_nhwc", ["taps", *product.operands], _items(p, config["TW"]), config["WG"])
    return Schedule([launch], product.all_defines | hardware(device), {"taps": weights}, [turn])
