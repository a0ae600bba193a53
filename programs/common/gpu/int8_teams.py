"""The host side of int8_teams.cl."""

from cksweep.api import Config, Device, Schedule, ceil_div

from ..geometry import flat, group_limit, hardware, power_of_two
from ..products.int8 import as_layer
from ..products.matrix import Product


class InTeams:
    def valid(self, product: Product, config: Config, device: Device) -> bool:
        group = config["LANES"] * config["TEAMS"]
        return (
            config["TM"] < 2 * as_layer(product).places
            and group <= min(256, group_limit(device))
            and 4 * group * (config["TM"] * config["TN"] + 1) <= device.local_bytes
        )

    def defaults(self, product: Product, device: Device) -> list[Config]:
        layer, group = as_layer(product), min(128, group_limit(device))
        rows = power_of_two(layer.places)
        sizes = [(8, 8), (8, 4), (4, 4)] if rows > 4 else [(rows, 4), (rows, 2)]
        if device.is_mobile_gpu:  # whose registers hold only a small block
            sizes = [(min(rows, 2), 2), (1, 4), (1, 2)]
        starts = []
        for tm, tn in sizes:
            blocks = product.matrices * ceil_div(layer.places, tm) * ceil_div(layer.channels, tn)
            lanes = max(8, power_of_two(512 * device.compute_units // blocks))  # enough to fill the device
            lanes = min(lanes, group, power_of_two(product.k // 16))
            starts.append({"TM": tm, "TN": tn, "LANES": lanes, "TEAMS": group // lanes})
        return starts

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        layer, group = as_layer(product), config["LANES"] * config["TEAMS"]
        down, across = (
            ceil_div(layer.places, config["TM"]),
            ceil_div(layer.channels, config["TN"] * config["TEAMS"]),
        )
        return on_rows(product, device, product.matrices * down * across, group)


def on_rows(product: Product, device: Device, groups: int, group: int) -> Schedule:
    """Launches a core that takes its weights as int8_rows.h has them."""
    layer, defines = as_layer(product), product.all_defines | hardware(device)
    weights = "rows" if product.constant_a else layer.weights
    multiply = flat("matrix", [layer.activations, weights, *product.operands], groups * group, group)
    if not product.constant_a:
        return Schedule([multiply], defines)
    size = product.matrices * layer.channels * product.k
    pack = flat("pack_weights", [layer.weights, "rows"], size, min(64, group_limit(device)))
    return Schedule([multiply], defines, {"rows": ceil_div(size, 4)}, [pack])
