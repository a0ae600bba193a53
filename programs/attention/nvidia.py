"""The host side of the kernels for NVIDIA's GPUs: hopper_f16.cl, hopper_tf32.cl, mma.cl and decode.cl."""

import itertools

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div, round_up

from ..common.geometry import flat, power_of_two
from ..common.hopper.hopper import LINE_BYTES, LOCAL_BYTES, MAP_FLOATS
from .kernels import FEW_ROWS, Kernel, rows

REGISTERS = 65536  # of a compute unit


def _piece(p: Inputs) -> int:
    """Counts the elements in 16 bytes."""
    return 8 if p.dtype == "float16" else 4


def _registers(items: int) -> int:
    """Returns the most that each of so many work-items on one compute unit can have."""
    return min(255, REGISTERS // round_up(items, 128) // 8 * 8)


def _even_step(p: Inputs, longest: int, unit: int) -> int:
    """Returns the shortest step, in whole units, that takes the keys in as few steps as `longest` does."""
    return round_up(ceil_div(p.keys, ceil_div(p.keys, longest)), unit)


class HopperF16(Kernel):
    name = "hopper_f16"

    def block_rows(self, config: Config) -> int:
        return config["BM"]

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        bm, bn, resident = config["BM"], config["BN"], config["RESIDENT"]
        slabs = ceil_div(p.head_size, 64)
        lines = 2 * config["STAGES"] * slabs * bn + bm * (slabs + p.mask * ceil_div(bn, 64))
        return (
            p.dtype == "float16"
            and not p.order
            and p.head_size % 16 == 0
            and p.head_size <= 256
            and (bm < rows(p) + 64 and bn < p.keys + 64)
            and (bm > 64 or not config["TURNS"])
            and 3 * (bn + p.head_size) // 4 + 24 <= _registers(2 * bm * resident)
            and lines * LINE_BYTES + 32 * config["STAGES"] <= (LOCAL_BYTES + 2048) // resident - 2048
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        depths = (3, 2) if p.keys > 256 else (2,)  # a deeper ring delays the first step
        found: list[Config] = []
        for bm, longest, resident in ((128, 208, 1), (128, 128, 1), (64, 128, 2), (64, 64, 1)):
            tiling = {"BM": bm, "BN": max(64, _even_step(p, longest, 16)), "RESIDENT": resident}
            rings = (tiling | {"TURNS": int(bm > 64), "STAGES": stages} for stages in depths)
            found += itertools.islice((ring for ring in rings if self.valid(p, ring, device)), 1)
        return found

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        jobs, room = self.blocks(p, config), config["RESIDENT"] * device.compute_units
        run = 2 if p.causal and jobs > room else 1
        groups, group = min(ceil_div(jobs, run), room), 2 * config["BM"]
        attend = flat(self.name, [*self.arguments(p, config), "maps"], groups * group, group)
        forget = flat("forget_maps", ["maps"], 2 * groups, 2)
        defines = self.defines(p, config, device) | {"RUN": run, "VW": 8}
        return Schedule([attend], defines, {"maps": 2 * MAP_FLOATS * groups}, [forget])


class HopperTf32(Kernel):
    name = "hopper_tf32"

    def block_rows(self, config: Config) -> int:
        return config["BM"]

    def group(self, config: Config) -> int:
        return 2 * config["BM"]

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        bm, bn, group = config["BM"], config["BN"], self.group(config)
        return (
            p.dtype == "float32"
            and not p.order
            and p.head_size % 16 == 0
            and (bm < rows(p) + 64 and bn < p.keys + 16)
            and p.head_size + bn + bn * p.head_size // group + 48 <= _registers(group)
            and 8 * (bm + 2 * bn) * p.head_size <= LOCAL_BYTES
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        found: list[Config] = []
        for bm, longest in ((128, 128), (64, 64), (128, 64)):
            configs = ({"BM": bm, "BN": _even_step(p, bn, 16)} for bn in range(longest, 0, -16))
            found += itertools.islice((each for each in configs if self.valid(p, each, device)), 1)
        return found


class Mma(Kernel):
    name = "mma"

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype

    def block_rows(self, config: Config) -> int:
        return config["BM"]

    def group(self, config: Config) -> int:
        return config["BM"] // config["WM"] * 32

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        bm, bn, wm, padded = config["BM"], config["BN"], config["WM"], round_up(p.head_size, 32)
        pieces = padded // _piece(p)
        for_a_block = padded // 2 + (bn * 3 // 4 if p.dtype == "float16" else bn + 32)
        local_bytes = LOCAL_BYTES if "nv_sm_90a" in device.extensions else device.local_bytes
        return (
            p.dtype == self.dtype
            and p.head_size % _piece(p) == 0
            and bm % wm == 0
            and (bm < 2 * rows(p) + 16 and bn < p.keys + 32)
            and wm // 16 * for_a_block + 24 <= _registers(self.group(config))
            and 16 * ((bm + bn) * (pieces | 4) + bn * (pieces + 1)) <= local_bytes
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        found = []
        tilings = ((128, 32, 64), (128, 32, 32), (64, 16, 64), (64, 16, 32), (32, 16, 32), (16, 16, 32))
        is_one_window = max(rows(p), p.keys) <= 64  # whose few loads go sooner in more warps
        for bm, wm, bn in (*[(64, 16, 64)] * is_one_window, *tilings):
            config = {"BM": min(bm, max(wm, power_of_two(rows(p)))), "WM": wm, "BN": bn}
            if self.valid(p, config, device):
                found.append(self.with_split(p, config, device.compute_units))
        return found[:3]


class Decode(Kernel):
    name = "decode"

    def group(self, config: Config) -> int:
        return config["WG"]

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        tm, lanes, piece = config["TM"], config["LANES"], _piece(p)
        vectors = ceil_div(p.head_size, lanes * piece)
        return (
            p.head_size % piece == 0
            and lanes <= power_of_two(p.head_size // piece)
            and tm <= rows(p) <= FEW_ROWS
            and vectors * (2 * tm * piece + 8 * config["HELD"]) + 24 <= _registers(config["WG"])
            and 4 * tm * config["WG"] // 32 * (p.head_size + 2) < device.local_bytes
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        lanes = min(32, power_of_two(p.head_size // _piece(p)))
        found = []
        for group, held, least in ((256, 4, 256), (512, 4, 512), (1024, 2, 512), (256, 2, 64), (128, 1, 64)):
            config = {"WG": group, "LANES": lanes, "TM": self.few_rows(p), "HELD": held}
            if self.valid(p, config, device):
                found.append(self.with_split(p, config, device.compute_units * 768 // group, least))
        return found[:4]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        blocks, group = self.blocks(p, config), config["WG"]
        attend = flat(
            self.name, [*self.arguments(p, config), "counters"], blocks * config["SPLIT"] * group, group
        )
        clear = flat("clear_counters", ["counters"], blocks, 128)
        defines = self.defines(p, config, device) | {"VW": _piece(p)}
        return Schedule([attend], defines, self.parts(p, config) | {"counters": blocks}, [clear])
