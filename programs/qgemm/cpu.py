"""The host side of qgemm's kernels for CPUs: what is valid, where to start, and the launches."""

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div, round_up

from ..common.geometry import cpu_vector_width, flat, power_of_two
from ..common.products.matrix import joined, packing
from . import formats
from .weights import PACKED, as_product, groups_of, on_packed

MOST_STRIP_ROWS = 32
LEAST_INT8_K = 256  # a variant's tolerance is a multiple of the usual limit, which is too tight below this


def _in_bands(p: Inputs, config: Config, device: Device, kernel: str, rows: int, *more: str) -> Schedule:
    """Gives each compute unit BANDS work-items for every so many rows."""
    strip = config["NV"] * config["VW"]
    bands = min(config["BANDS"] * device.compute_units, ceil_div(p.n, strip))
    launch = flat(kernel, ["x", *PACKED, "y", *more], ceil_div(p.m, rows) * bands, 1)
    return on_packed(p, device, strip, launch, ALL_BANDS=bands)


class Strips:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return (
            config["TM"] <= p.m <= MOST_STRIP_ROWS
            and config["TM"] * config["NV"] <= 12  # vectors of sums
            and 4 * config["TM"] * (p.k + groups_of(p)) <= min(device.local_bytes, 1 << 20)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        blocks = {1: [(1, 2), (1, 4)], 2: [(2, 4), (2, 2)], 3: [(3, 3), (3, 2)]}.get(p.m, [(4, 2), (4, 3)])
        widths = dict.fromkeys((cpu_vector_width(device), min(8, cpu_vector_width(device))))
        return [{"VW": vw, "NV": nv, "TM": tm, "BANDS": 2} for vw in widths for tm, nv in blocks]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _in_bands(p, config, device, "strips", config["TM"])


class Bytes:
    def _rows(self, config: Config) -> int:
        return config["TM"] * config["BLOCKS"]

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return (
            p.format not in formats.PLAIN
            and p.k >= LEAST_INT8_K
            and config["TM"] <= p.m
            and config["BLOCKS"] < 2 * ceil_div(p.m, config["TM"])
            and config["TM"] * config["NV"] <= 12  # vectors of sums
            and self._rows(config) * (p.k + 8 * groups_of(p)) <= min(device.local_bytes, 1 << 20)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Gives a work-item as many blocks of rows as keep its share of x within 256 KiB."""
        vw = cpu_vector_width(device)
        sizes = [(6, 2), (4, 3), (4, 2)] if vw == 16 else [(4, 1), (2, 2)]
        starts = []
        for tm, nv in dict.fromkeys((min(tm, p.m), nv) for tm, nv in sizes):
            blocks = min(16, power_of_two(ceil_div(p.m, tm)), power_of_two((1 << 17) // (tm * p.k)))
            starts.append({"VW": vw, "NV": nv, "TM": tm, "BLOCKS": blocks, "BANDS": 2})
        return starts

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        ask = Schedule([], scratch={"has_vnni": 1}, prepare=[flat("ask_for_vnni", ["has_vnni"], 1, 1)])
        return joined(ask, _in_bands(p, config, device, "int8_strips", self._rows(config), "has_vnni"))


class Panels:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        rows = min(config["KC"], p.k) + min(config["MC"], round_up(p.m, config["MR"]))
        return (
            p.m > 1
            and (config["MR"] + 1) * config["NV"] + 1 <= 32  # vector registers
            and 4 * rows * config["NV"] * config["VW"] <= device.local_bytes
            and (config["KC"] == 128 or config["KC"] < 2 * p.k)  # any larger one is the same kernel
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        vw = cpu_vector_width(device)
        blocks = [(16, 6, 4), (16, 8, 3), (8, 6, 2)] if vw == 16 else [(vw, 6, 2), (vw, 4, 3)]
        depth = min(256, max(128, power_of_two(p.k)))
        return [{"VW": width, "MR": mr, "NV": nv, "KC": depth, "MC": 240} for width, mr, nv in blocks]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        strip, product = config["NV"] * config["VW"], as_product(p)
        items = ceil_div(p.m, config["MC"]) * ceil_div(p.n, strip)
        multiply = on_packed(p, device, strip, flat("panels", ["panels", *PACKED, "y"], items, 1))
        return joined(Schedule([], product.all_defines), packing(product, device, config["MR"]), multiply)
