"""The host side of qgemm's kernels: what is valid, where to start, and the launches."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cksweep.api import Config, Device, Inputs, Launch, Schedule, ceil_div, round_up

from ..common import dense, mobile
from ..common.geometry import cpu_vector_width, flat, group_limit, power_of_two
from ..common.matrix import Product, joined, packing
from . import formats

PACKED = ["levels", "factors", "steps"]
FEW_ROWS = 8  # with more, it can pay to decode the weights into memory
MOST_STRIP_ROWS = 32


class Kernel(Protocol):
    def valid(self, p: Inputs, config: Config, device: Device) -> bool: ...

    def defaults(self, p: Inputs, device: Device) -> list[Config]: ...

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule: ...


def _stored(p: Inputs) -> list[str]:
    """Returns the arguments of Q_STORED. w stands in for those that are not read."""
    return ["w", "scales" if p.format == "nbits" else "w", "zero_points" if p.zero_points else "w"]


def _defines(p: Inputs, device: Device) -> Config:
    unrolled = 1 if device.is_mobile_gpu else 4  # a phone needs its registers for waves
    sizes = {"M": p.m, "N": p.n, "K": p.k, "Q_UNROLLED": unrolled, "NATIVE_VW": device.vector_width}
    return formats.defines(p) | sizes


def _groups(p: Inputs) -> int:
    return int(p.k // formats.format_of(p).group)


def _on_packed(p: Inputs, device: Device, strip: int, launch: Launch, **defines: int) -> Schedule:
    """Returns a launch whose weights are repacked ahead, as packed.h describes."""
    about, columns = formats.format_of(p), round_up(p.n, strip)
    factor_bytes = np.dtype(p.dtype).itemsize if p.format == "nbits" else 2
    in_a_column = (
        p.k * about.bits // 8,
        p.k // about.block * about.factors * factor_bytes,
        _groups(p) * about.steps,
    )
    scratch = {name: max(1, columns * size // 4) for name, size in zip(PACKED, in_a_column, strict=True)}
    repack = flat("repack", [*_stored(p), *PACKED], columns * _groups(p), min(64, group_limit(device)))
    return Schedule([launch], _defines(p, device) | {"STRIP": strip} | defines, scratch, [repack])


def _as_product(p: Inputs) -> Product:
    return dense.product((1, p.m, p.n, p.k), ("x", "expanded", "y"), p.dtype, False, False)


class Baseline:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return config["WG"] <= group_limit(device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        return [{"WG": min(64, group_limit(device))}]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return Schedule(
            [flat("baseline", ["x", *_stored(p), "y"], p.m * p.n, config["WG"])], _defines(p, device)
        )


class Teams:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        group = config["COLUMNS"] * config["LANES"]
        return (
            group <= min(512, group_limit(device))
            and config["TM"] <= power_of_two(p.m)
            and config["COLUMNS"] <= power_of_two(ceil_div(p.n, 4))
            and config["LANES"] <= power_of_two(_groups(p))
            and (config["LANES"] == 1 or 16 * config["TM"] * group <= device.local_bytes)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Shares the terms among just enough work-items to fill the device, and then among more."""
        group = min(mobile.GROUP if device.is_mobile_gpu else 256, power_of_two(group_limit(device) + 1) // 2)
        tm, quads = min(power_of_two(p.m), 4 if device.is_mobile_gpu else 8), ceil_div(p.n, 4)
        enough = ceil_div(mobile.ITEMS_FOR_A_UNIT * device.compute_units, quads * ceil_div(p.m, tm))
        starts = []
        for wanted in (enough, 2 * enough, 4 * enough):
            lanes = min(power_of_two(wanted), power_of_two(_groups(p)), max(1, group // 4))
            starts.append(
                {"TM": tm, "COLUMNS": min(group // lanes, 128, power_of_two(quads)), "LANES": lanes}
            )
        return starts

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        strip, group = 4 * config["COLUMNS"], config["COLUMNS"] * config["LANES"]
        groups = ceil_div(p.m, config["TM"]) * ceil_div(p.n, strip)
        return _on_packed(p, device, strip, flat("teams", ["x", *PACKED, "y"], groups * group, group))


@dataclass(frozen=True)
class Expanding:
    """expand.h, and then one of the shared matrix cores."""

    core: str

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return p.m > FEW_ROWS and dense.valid(_as_product(p), self.core, config, device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        return dense.defaults(_as_product(p), self.core, device) if p.m > FEW_ROWS else []

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        product = _as_product(p)
        expand = flat(
            "expand", [*PACKED, "expanded"], ceil_div(p.n, 4) * _groups(p), min(128, group_limit(device))
        )
        room = Schedule([], scratch={"expanded": ceil_div(p.n * p.k * product.element_bytes, 4)})
        return joined(
            _on_packed(p, device, 128, expand), room, dense.schedule(product, self.core, config, device)
        )


class Strips:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return (
            config["TM"] <= p.m <= MOST_STRIP_ROWS
            and config["TM"] * config["NV"] <= 12  # vectors of sums
            and 4 * config["TM"] * (p.k + _groups(p)) <= min(device.local_bytes, 1 << 20)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        blocks = {1: [(1, 4), (1, 2)], 2: [(2, 4), (2, 2)], 3: [(3, 3), (3, 2)]}.get(p.m, [(4, 2), (4, 3)])
        widths = dict.fromkeys((cpu_vector_width(device), min(8, cpu_vector_width(device))))
        return [{"VW": vw, "NV": nv, "TM": tm, "BANDS": 4} for vw in widths for tm, nv in blocks]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        """Gives each compute unit BANDS work-items for each block of rows."""
        strip = config["NV"] * config["VW"]
        band = ceil_div(p.n, strip * config["BANDS"] * device.compute_units)
        items = ceil_div(p.m, config["TM"]) * ceil_div(p.n, strip * band)
        return _on_packed(p, device, strip, flat("strips", ["x", *PACKED, "y"], items, 1), BAND=band)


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
        strip, product = config["NV"] * config["VW"], _as_product(p)
        items = ceil_div(p.m, config["MC"]) * ceil_div(p.n, strip)
        multiply = _on_packed(p, device, strip, flat("panels", ["panels", *PACKED, "y"], items, 1))
        return joined(Schedule([], product.all_defines), packing(product, device, config["MR"]), multiply)


OWN: dict[str, Kernel] = {"baseline": Baseline(), "teams": Teams(), "strips": Strips(), "panels": Panels()}
