"""The host side of the int8 cores for any device: matrix_int8_cpu.h and matrix_int8_teams.h."""

from typing import NamedTuple

from cksweep.api import Config, Device, Schedule, ceil_div, round_up

from .geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from .matrix import Product

BANDS_FOR_A_CORE = 8  # work-items, so that all cores stay busy to the end


class Layer(NamedTuple):
    """A product in the words of matrix_int8.h."""

    weights: str
    activations: str
    channels: int
    places: int


def _as_layer(product: Product) -> Layer:
    if product.defines["A_IS_WEIGHTS"]:
        return Layer(product.a, product.b, product.m, product.n)
    return Layer(product.b, product.a, product.n, product.m)


class OnCpu:
    """matrix_int8_cpu.h."""

    def valid(self, product: Product, config: Config, device: Device) -> bool:
        layer = _as_layer(product)
        return (
            (config["TM"] + 1) * config["TN"] < 32  # registers
            and config["TM"] < 2 * layer.places
            and (config["TN"] - 1) * config["VW"] < layer.channels
        )

    def defaults(self, product: Product, device: Device) -> list[Config]:
        """Blocks that fill the registers, first those with the fewest sums past the edges."""
        layer, width = _as_layer(product), cpu_vector_width(device)
        blocks = (
            [(6, 4), (7, 3), (5, 4), (12, 2), (7, 2), (4, 2)] if width == 16 else [(4, 2), (6, 2), (2, 4)]
        )
        vectors = ceil_div(layer.channels, width)
        fitted = [(min(tm, layer.places), min(tn, vectors)) for tm, tn in blocks]

        def cost(block: tuple[int, int]) -> float:
            tm, tn = block
            return round_up(layer.places, tm) * round_up(vectors, tn) * (1 + 0.5 / tm + 0.5 / tn)

        return [{"VW": width, "TM": tm, "TN": tn} for tm, tn in sorted(fitted, key=cost)]

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        layer, block = _as_layer(product), config["TN"] * config["VW"]
        blocks = product.matrices * ceil_div(layer.channels, block)
        bands = min(
            ceil_div(BANDS_FOR_A_CORE * device.compute_units, blocks), ceil_div(layer.places, config["TM"])
        )
        run_steps = ceil_div(product.k_run, 4)
        words = blocks * block * (product.k // product.k_run) * run_steps + run_steps + 1
        pack = flat("pack_weights", [layer.weights, "packed"], blocks, 1)
        multiply = flat("matrix", [layer.activations, "packed", *product.operands], blocks * bands, 1)
        defines = product.all_defines | hardware(device) | {"BANDS": bands}
        return Schedule([multiply], defines, {"packed": words}, [pack])


class InTeams:
    """matrix_int8_teams.h."""

    def valid(self, product: Product, config: Config, device: Device) -> bool:
        group = config["LANES"] * config["TEAMS"]
        return (
            config["TM"] < 2 * _as_layer(product).places
            and group <= min(256, group_limit(device))
            and 4 * group * (config["TM"] * config["TN"] + 1) <= device.local_bytes
        )

    def defaults(self, product: Product, device: Device) -> list[Config]:
        layer, group = _as_layer(product), min(128, group_limit(device))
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
        layer, group = _as_layer(product), config["LANES"] * config["TEAMS"]
        down, across = (
            ceil_div(layer.places, config["TM"]),
            ceil_div(layer.channels, config["TN"] * config["TEAMS"]),
        )
        items = product.matrices * down * across * group
        defines = product.all_defines | hardware(device)
        weights = "rows" if product.constant_a else layer.weights
        multiply = flat("matrix", [layer.activations, weights, *product.operands], items, group)
        if not product.constant_a:
            return Schedule([multiply], defines)
        size = product.matrices * layer.channels * product.k
        pack = flat("pack_weights", [layer.weights, "rows"], size, min(64, group_limit(device)))
        return Schedule([multiply], defines, {"rows": ceil_div(size, 4)}, [pack])


ON_CPU, IN_TEAMS = OnCpu(), InTeams()
