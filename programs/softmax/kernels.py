"""The host side of each variant: what is valid, where to start, and the launches.

On a phone, every start keeps at most four vectors in a work-item's registers.
"""

import math
from typing import NamedTuple

import numpy as np

from cksweep.api import Argument, Config, Device, Inputs, Schedule, ceil_div

from ..common import variants
from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from ..common.phone import mobile

MOST_HELD = 64  # floats of a row in one work-item's registers


class Layout(NamedTuple):
    rows: int  # how many softmaxes there are
    width: int  # their length
    inner: int  # the step between the elements of one


def layout(p: Inputs) -> Layout:
    shape = (p.batch, p.height, p.width)
    return Layout(math.prod(shape) // shape[p.axis], shape[p.axis], math.prod(shape[p.axis % 3 + 1 :]))


def _defines(p: Inputs, device: Device) -> Config:
    rows, width, inner = layout(p)
    sizes = {"ROWS": rows, "WIDTH": width, "SIGN": int(np.sign(p.beta))}
    return sizes | hardware(device) | {"INNER": inner, "LOG": p.log}


def _arguments(p: Inputs) -> list[Argument]:
    return ["x", "y", abs(p.beta) or 1.0]


def _one_launch(p: Inputs, device: Device, kernel: str, items: int, group: int) -> Schedule:
    return Schedule([flat(kernel, _arguments(p), items, group)], _defines(p, device))


def _in_two_passes(p: Inputs, device: Device, parts: int, lanes: int) -> Schedule:
    """Scans the parts of each row, and then normalises them. A row in one part needs only the first."""
    groups, kernels = layout(p).rows * parts, ["scan", "normalise"] if parts > 1 else ["scan"]
    passes = [flat(kernel, [*_arguments(p), "stats"], groups * lanes, lanes) for kernel in kernels]
    return Schedule(passes, _defines(p, device), {"stats": 2 * groups})


def _in_waiting_groups(p: Inputs, config: Config, device: Device, kernel: str, **more: int) -> Schedule:
    """Gives each row PARTS groups, which wait for each other."""
    rows, lanes = layout(p).rows, config["LANES"]
    groups = rows * config["PARTS"]
    launch = flat(kernel, [*_arguments(p), "stats"], groups * lanes, lanes)
    clear = [flat("clear", ["stats"], groups, 128)] if config["PARTS"] > 1 else []
    return Schedule([launch], _defines(p, device) | more, {"stats": 2 * groups + rows}, clear)


def _can_wait(config: Config, device: Device) -> bool:
    """Says whether all of a row's groups fit on the device at once."""
    return config["PARTS"] <= device.compute_units // 2


def _widest_vector(p: Inputs) -> int:
    """Counts the elements in 16 bytes."""
    return 8 if p.dtype == "float16" else 4


def _gpu_vector(p: Inputs, device: Device) -> int:
    widest, width = mobile.VECTOR if device.is_mobile_gpu else _widest_vector(p), layout(p).width
    return widest if width >= 128 else math.gcd(width, widest)


def _cpu_vectors(p: Inputs, device: Device) -> list[int]:
    return list(dict.fromkeys(min(w, power_of_two(layout(p).width)) for w in (cpu_vector_width(device), 8)))


def _mobile_group(device: Device) -> int:
    return min(mobile.GROUP, group_limit(device))


def _team_fits(p: Inputs, config: Config, device: Device) -> bool:
    """Says whether LANES work-items can share a row in vectors of VW, as rows.h has it."""
    lanes, vw, width = config["LANES"], config["VW"], layout(p).width
    # Each element outside a row's aligned vectors needs a work-item.
    covers_the_ends = width % vw == 0 or min(lanes, width) >= 2 * vw
    group_fits = lanes * config.get("TEAMS", 1) <= min(1024, group_limit(device))
    return group_fits and vw <= _widest_vector(p) and covers_the_ends


class InRegisters:
    """registers.cl, with a whole row in one team."""

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        lanes, width = config["LANES"], layout(p).width
        is_busy = lanes <= 16 or lanes * config["VW"] < 2 * width
        return _team_fits(p, config, device) and width <= lanes * MOST_HELD and is_busy

    def team_sizes(self, p: Inputs, device: Device) -> list[int]:
        width = layout(p).width
        if device.is_mobile_gpu:
            return [power_of_two(ceil_div(width, held * _gpu_vector(p, device))) for held in (2, 4, 1)]
        floats = (4 * _widest_vector(p), 16, 8, 32)
        return [min(power_of_two(ceil_div(width, held)), 1024, group_limit(device)) for held in floats]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        lanes, teams = config["LANES"], config.get("TEAMS", 1)
        launch = flat("registers", [*_arguments(p), "x"], layout(p).rows * lanes, lanes * teams)
        return Schedule([launch], _defines(p, device) | {"TEAMS": teams})


class Short(InRegisters):
    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        group = _mobile_group(device) if device.is_mobile_gpu else min(128, group_limit(device))
        vw, teams = _gpu_vector(p, device), self.team_sizes(p, device)
        return [{"LANES": lanes, "TEAMS": group // lanes, "VW": vw} for lanes in teams if lanes <= 64]


class Medium(InRegisters):
    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        most = 2 * _mobile_group(device) if device.is_mobile_gpu else 1024
        vw, teams = _gpu_vector(p, device), self.team_sizes(p, device)
        return [{"LANES": lanes, "VW": vw} for lanes in teams if 64 <= lanes <= most]


class Joint:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        items = config["LANES"] * config["PARTS"]
        holds_the_row = items <= layout(p).width <= items * MOST_HELD
        return _team_fits(p, config, device) and _can_wait(config, device) and holds_the_row

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        width, vw = layout(p).width, _gpu_vector(p, device)
        shapes = [(256, 64), (512, 32), (128, 32)] if width > 16384 else []
        return [
            {"LANES": n, "PARTS": power_of_two(ceil_div(width, n * held)), "VW": vw} for n, held in shapes
        ]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _in_waiting_groups(p, config, device, "registers", TEAMS=1)


class Staged:
    def most_bytes(self, device: Device) -> int:
        """Two groups of this size fit on a compute unit of Hopper. Others grant only what they report."""
        return 104 << 10 if "nv_sm_90a" in device.extensions else device.local_bytes - (4 << 10)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        width, items = layout(p).width, config["PARTS"] * config["LANES"]
        fits = 16 * ceil_div(width // _widest_vector(p), items) * config["LANES"] <= self.most_bytes(device)
        long_enough = width >= items * _widest_vector(p)
        can_prefetch = not config["AHEAD"] or "nv_sm_90a" in device.extensions
        return fits and long_enough and can_prefetch and _can_wait(config, device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        width = layout(p).width
        row_bytes = width * np.dtype(p.dtype).itemsize
        most = self.most_bytes(device)  # few parts are best, since each waits for the last
        shapes = [(256, most), (128, 32 << 10), (256, 68 << 10), (512, most)] if width >= 8192 else []
        ahead = 100 if "nv_sm_90a" in device.extensions else 0
        return [
            {"LANES": n, "PARTS": ceil_div(row_bytes, part_bytes), "AHEAD": ahead} for n, part_bytes in shapes
        ]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _in_waiting_groups(
            p, config, device, "staged", VW=_widest_vector(p), UNITS=device.compute_units
        )


class Long:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        step = config["LANES"] * config["HELD"] * config["VW"]
        return _team_fits(p, config, device) and (config["PARTS"] - 1) * step < layout(p).width

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        (rows, width, _), vw = layout(p), _gpu_vector(p, device)
        if device.is_mobile_gpu:
            group = _mobile_group(device)
            wanted = ceil_div(mobile.ITEMS_FOR_A_UNIT * device.compute_units, rows * group)
            parts = min(power_of_two(wanted), width // (8 * group * vw))
            shapes = [(2, parts), (4, parts), (2, 1)] if width > 1024 else []
            return [{"LANES": group, "HELD": held, "PARTS": n, "VW": vw} for held, n in shapes]
        parts = min(power_of_two(ceil_div(4 * device.compute_units, rows)), max(1, width // (1024 * vw)))
        shapes = [(512, parts), (1024, 1), (256, parts), (256, width // 8192)] if width >= 4096 else []
        return [
            {"LANES": min(lanes, group_limit(device)), "HELD": 4, "PARTS": n, "VW": vw} for lanes, n in shapes
        ]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _in_two_passes(p, device, config["PARTS"], config["LANES"])


class Vector:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return config["BATCH"] <= layout(p).rows

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        rows, width, _ = layout(p)
        batch = min(2**18 // width, rows // (4 * device.compute_units))
        return [{"VW": vw, "BATCH": batch} for vw in _cpu_vectors(p, device)]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _one_launch(p, device, "rows", ceil_div(layout(p).rows, config["BATCH"]), 1)


class VectorLong:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return config["PARTS"] == 2 or config["PARTS"] * 256 <= layout(p).width

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        rows, width, _ = layout(p)
        parts = max(ceil_div(4 * device.compute_units, rows), width >> 16)
        return [{"VW": vw, "PARTS": parts} for vw in _cpu_vectors(p, device) if width >= 8192]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _in_two_passes(p, device, config["PARTS"], 1)


class Columns:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        (_, width, inner), group = layout(p), config["LANES"] * config["COLUMNS"]
        return (
            inner % config["VW"] == 0
            and group <= min(512, group_limit(device))
            and 8 * group * config["VW"] <= device.local_bytes
            and config["LANES"] * config["HELD"] < 2 * width
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        _, width, inner = layout(p)
        vw = math.gcd(inner, 4)
        if device.is_mobile_gpu:
            group = _mobile_group(device)
            lanes = min(power_of_two(ceil_div(width, 4)), max(1, group // 16))
            return [{"LANES": lanes, "COLUMNS": group // lanes, "HELD": held, "VW": vw} for held in (2, 4)]
        group, starts = min(256, group_limit(device)), []
        for most_held, fewest_columns in ((8, 8), (16, 4), (4, 32)):  # a short axis stays in registers
            held = min(most_held, power_of_two(width))
            lanes = min(power_of_two(ceil_div(width, held)), max(1, group // fewest_columns))
            starts.append({"LANES": lanes, "COLUMNS": group // lanes, "HELD": held, "VW": vw})
        return starts

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        lanes = config["LANES"]
        return _one_launch(
            p, device, "columns", layout(p).rows // config["VW"] * lanes, lanes * config["COLUMNS"]
        )


class VectorColumns:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return config["BAND"] == 1 or config["BAND"] * config["VW"] < 4 * layout(p).inner

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        rows, width, inner = layout(p)
        vw = min(cpu_vector_width(device), power_of_two(inner))
        band = min(inner // vw, rows // (4 * vw * device.compute_units))
        return [{"VW": vw, "BAND": min(band, most)} for most in (2**17 // (width * vw), 64)]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        rows, _, inner = layout(p)
        bands = rows // inner * ceil_div(inner, config["BAND"] * config["VW"])
        return _one_launch(p, device, "vector_columns", bands, 1)


class Baseline(variants.Baseline):
    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        return [{"WG": 1}] if device.type == "cpu" else super().defaults(p, device)

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return _one_launch(p, device, "baseline", layout(p).rows, config["WG"])
