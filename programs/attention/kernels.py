"""The host side of attention.h, and of the kernels that any device can run."""

from abc import ABC, abstractmethod

import numpy as np

from cksweep.api import Argument, Config, Device, Inputs, Schedule, ceil_div

from ..common import variants
from ..common.geometry import cpu_vector_width, flat, group_limit, hardware, power_of_two
from ..common.gpu import raw
from ..common.phone import mobile
from . import definition
from .storage import storage_of

LEAST_PART = 32  # keys
FEW_ROWS = 32  # the most for which the kernels for decoding are searched
# LANES, TEAMS, TM and TN of tiled.cl, from the largest down.
TILINGS = [
    (16, 16, 4, 4),
    (16, 8, 4, 2),
    (16, 16, 2, 2),
    (16, 8, 2, 2),
    (16, 8, 2, 1),
    (16, 8, 1, 2),
    (32, 4, 1, 1),
    (16, 8, 1, 1),
    (16, 4, 1, 1),
    (4, 2, 1, 1),
    (4, 1, 1, 1),
]
# The same of blocked.cl, for heads of up to 64 elements and for longer ones.
SHORT_BLOCKS = [(16, 8, 8, 8), (8, 8, 8, 8), (16, 8, 8, 4), (16, 4, 4, 4)]
LONG_BLOCKS = [(16, 8, 8, 4), (16, 16, 8, 4), (16, 8, 8, 8), (16, 8, 4, 4), (32, 4, 4, 2)]
DEPTH = 16  # blocked.cl's


def _piece(p: Inputs, device: Device) -> int:
    return raw.piece(2 if p.dtype == "float16" else 4, device)


def rows(p: Inputs) -> int:
    """Counts the queries that share one kv head."""
    return int(p.heads // p.kv_heads * p.queries)


def _elements(p: Inputs) -> int:
    return int(p.batch * p.heads * p.queries * p.head_size)


def _order(p: Inputs) -> str:
    return "order" if p.order else "q"


class Kernel(ABC):
    """A kernel whose groups each take a block of rows, and one of SPLIT parts of the keys."""

    name: str

    @abstractmethod
    def valid(self, p: Inputs, config: Config, device: Device) -> bool: ...

    @abstractmethod
    def defaults(self, p: Inputs, device: Device) -> list[Config]: ...

    def block_rows(self, config: Config) -> int:
        return config["TM"]

    def group(self, config: Config) -> int:
        return 1

    def blocks(self, p: Inputs, config: Config) -> int:
        return int(p.batch * p.kv_heads * ceil_div(rows(p), self.block_rows(config)))

    def few_rows(self, p: Inputs) -> int:
        """Returns the TM with which to start decoding."""
        return max(each for each in (1, 2, 3, 4, 6) if rows(p) % each == 0 or each == 4 < rows(p))

    def with_split(self, p: Inputs, config: Config, groups: int, least: int = 2 * LEAST_PART) -> Config:
        """Splits the keys until there are so many groups, or the parts would be shorter than `least`."""
        wanted = power_of_two(ceil_div(groups, self.blocks(p, config)))
        return config | {
            "SPLIT": min(wanted, 64, power_of_two(definition.most_seen(p) // least + 1) // 2 or 1)
        }

    def arguments(self, p: Inputs, config: Config) -> list[Argument]:
        """q and y stand in for the buffers that are not used."""
        mask, used, order = "mask" if p.mask else "q", "used" if p.cache else "q", _order(p)
        parts = "parts" if self.parts(p, config) else "y"
        return ["q", "k", "v", mask, used, order, "y", parts, definition.scale(p)]

    def defines(self, p: Inputs, config: Config, device: Device) -> Config:
        found = {"BATCH": p.batch, "HEADS": p.heads, "KV_HEADS": p.kv_heads, "SIZE": p.head_size}
        found |= {"QUERIES": p.queries, "KEYS": p.keys, "ORDERED": p.order}
        for name in "QKVY":
            own = storage_of(p, name.lower())
            found |= {f"{name}_START": own.start, f"{name}_BATCH": own.stride("b")}
            found |= {f"{name}_HEAD": own.stride("h"), f"{name}_ROW": own.stride("s")}
        found |= {"CAUSAL": p.causal, "WINDOW": min(p.window, p.keys), "CACHE": p.cache, "MASK": p.mask}
        found |= {"MASK_BATCH": p.mask_batch, "MASK_HEADS": p.heads if p.mask_by_head else 1}
        found |= {"MASK_QUERIES": p.queries if p.mask_by_query else 1}
        found |= {"POSITIVE_SCALE": p.scale >= 0, "SOFTCAP_BITS": int(np.float32(p.softcap).view(np.int32))}
        found |= {"UNROLLED": 1 if device.is_mobile_gpu else 4, "SPLIT": config.get("SPLIT", 1)}
        found |= {"IN_FLIGHT": 64 if device.type != "cpu" and not device.is_mobile_gpu else 2}
        return found | hardware(device)

    def parts(self, p: Inputs, config: Config) -> dict[str, int]:
        """Returns the scratch memory for the parts, if there are several."""
        split = config.get("SPLIT", 1)
        return {"parts": split * _elements(p) // p.head_size * (p.head_size + 2)} if split > 1 else {}

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        group, groups = self.group(config), self.blocks(p, config) * config.get("SPLIT", 1)
        launches = [flat(self.name, self.arguments(p, config), groups * group, group)]
        if parts := self.parts(p, config):
            joined = ["parts", _order(p), "y"]
            launches.append(flat("join_parts", joined, _elements(p), min(64, group_limit(device))))
        return Schedule(launches, self.defines(p, config, device), parts)


class Baseline(variants.Baseline, Kernel):
    name = "baseline"

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        attend = flat(self.name, self.arguments(p, config), _elements(p), config["WG"])
        return Schedule([attend], self.defines(p, config, device))


class Tiled(Kernel):
    name = "tiled"

    def block_rows(self, config: Config) -> int:
        return config["TM"] * config["TEAMS"]

    def group(self, config: Config) -> int:
        return config["LANES"] * config["TEAMS"]

    def local_bytes(self, p: Inputs, config: Config) -> int:
        lanes, bm, bn = config["LANES"], self.block_rows(config), config["LANES"] * config["TN"]
        return 16 * (bm + bn) * (ceil_div(p.head_size, 4) | 1) + 4 * bm * (bn + lanes + 2)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        floats = config["TM"] * (4 * ceil_div(p.head_size, 4 * config["LANES"]) + config["TN"])
        return (
            self.group(config) <= min(512, group_limit(device))
            and floats <= 128  # in registers
            and self.local_bytes(p, config) <= device.local_bytes
            and self.block_rows(config) <= power_of_two(rows(p))
        )

    def spills_on_a_phone(self, p: Inputs, config: Config) -> bool:
        quads = config["TM"] * ceil_div(p.head_size, 4 * config["LANES"])
        return self.group(config) > mobile.GROUP or config["TM"] > 2 or quads > 4

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        most = power_of_two(rows(p))
        few_rows = [(64, most, 1, 1), (32, most, 1, 1)] if most <= 4 else []
        configs = [
            {"LANES": lanes, "TEAMS": min(teams, most), "TM": tm, "TN": tn}
            for lanes, teams, tm, tn in (*few_rows, *TILINGS)
        ]
        configs = [config for config in configs if self.valid(p, config, device)]
        if device.is_mobile_gpu:
            configs = [config for config in configs if not self.spills_on_a_phone(p, config)]
            # Those come first of which a compute unit has room for two groups.
            configs.sort(key=lambda config: 2 * self.local_bytes(p, config) > device.local_bytes)
        return [self.with_split(p, config, 4 * device.compute_units) for config in configs[:3]]


class Blocked(Kernel):
    name = "blocked"

    def block_rows(self, config: Config) -> int:
        return config["TM"] * config["TEAMS"]

    def group(self, config: Config) -> int:
        return config["LANES"] * config["TEAMS"]

    def local_bytes(self, p: Inputs, config: Config) -> int:
        lanes, bm = config["LANES"], self.block_rows(config)
        by_lane = bm * (lanes // 4 | 1)
        stage = max((bm + lanes * config["TN"]) * (DEPTH // 4 + 1), by_lane + lanes * p.head_size // 4)
        return int(16 * (2 * stage + by_lane))

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        floats = config["TM"] * (4 * ceil_div(p.head_size, 4 * config["LANES"]) + config["TN"])
        return (
            p.head_size % DEPTH == 0
            and not device.is_mobile_gpu  # where even its small blocks spill
            and 16 <= self.group(config) <= min(256, group_limit(device))
            and floats <= 128  # in registers
            and self.local_bytes(p, config) <= device.local_bytes
            and self.block_rows(config) <= power_of_two(rows(p))
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        if rows(p) <= FEW_ROWS:
            return []
        blocks = SHORT_BLOCKS if p.head_size <= 64 else LONG_BLOCKS
        configs = [dict(zip(("LANES", "TEAMS", "TM", "TN"), block, strict=True)) for block in blocks]
        configs = [config for config in configs if self.valid(p, config, device)]
        return [self.with_split(p, config, device.compute_units) for config in configs[:3]]

    def defines(self, p: Inputs, config: Config, device: Device) -> Config:
        return super().defines(p, config, device) | {"PIECE": _piece(p, device)}


class Teams(Kernel):
    name = "teams"

    def group(self, config: Config) -> int:
        return config["WG"]

    def local_bytes(self, p: Inputs, config: Config) -> int:
        lanes, held = config["LANES"], config["HELD"]
        for_a_team = max(held * (lanes + 1), p.head_size) + held + 2
        return int(4 * config["TM"] * (config["WG"] // lanes) * for_a_team + 16)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        tm, lanes, piece = config["TM"], config["LANES"], _piece(p, device)
        floats = ceil_div(p.head_size, lanes * piece) * (2 * tm * piece + 8 * config["HELD"])
        return (
            p.head_size % piece == 0
            and lanes <= power_of_two(p.head_size // piece)
            and lanes <= config["WG"] <= group_limit(device)
            and tm <= rows(p) <= FEW_ROWS
            and floats <= min(160, 52 * 1024 // config["WG"])  # in registers
            and self.local_bytes(p, config) <= device.local_bytes
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        lanes = min(32, power_of_two(p.head_size // _piece(p, device)))
        shapes, tm = [(256, 8), (512, 8), (256, 4), (128, 4), (64, 2)], min(2, rows(p))
        if device.is_mobile_gpu:
            shapes = [(mobile.GROUP, 2), (mobile.GROUP, 1), (64, 1)]
        configs = [{"WG": group, "LANES": lanes, "TM": tm, "HELD": held} for group, held in shapes]
        configs = [config for config in configs if self.valid(p, config, device)]
        items = 384 * device.compute_units
        return [self.with_split(p, config, items // config["WG"]) for config in configs[:3]]

    def defines(self, p: Inputs, config: Config, device: Device) -> Config:
        return super().defines(p, config, device) | {"PIECE": _piece(p, device)}


class Across(Kernel):
    name = "across"

    def block_rows(self, config: Config) -> int:
        return config["PANELS"] * config["NV"] * config["VW"]

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        nr, bn = config["NV"] * config["VW"], config["BN"]
        floats = config["PANELS"] * nr * (2 * p.head_size + 3) + bn * nr
        lie_apart = p.order or any(storage_of(p, name).stride("s") != p.head_size for name in "kv")
        floats += 2 * bn * p.head_size if p.dtype == "float16" or lie_apart else 0
        return (
            (config["MR"] + 1) * config["NV"] + 1 <= 32  # vector registers
            and 4 * (floats + config["VW"]) <= min(device.local_bytes, 1 << 20)
            and (config["PANELS"] - 1) * nr < rows(p)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        vw = cpu_vector_width(device)
        blocks = [(16, 6, 4), (16, 8, 3), (16, 12, 2), (8, 6, 2)] if vw == 16 else [(vw, 6, 2), (vw, 4, 3)]
        found = []
        for width, mr, nv in blocks if rows(p) > vw else [(vw, 8, 1)]:
            sized = [{"VW": width, "MR": mr, "NV": nv, "BN": 48, "PANELS": panels} for panels in (8, 4, 2)]
            busy = [each for each in sized if self.blocks(p, each) >= 4 * device.compute_units]
            found.append(next((c for c in busy if self.valid(p, c, device)), sized[0] | {"PANELS": 1}))
        return found


class Along(Kernel):
    name = "along"

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        fits = 4 * config["TM"] * (2 * p.head_size + LEAST_PART) <= device.local_bytes
        is_decoding = config["TM"] <= rows(p) <= FEW_ROWS and not p.order
        return fits and is_decoding and p.head_size % config["VW"] == 0

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        widths = [each for each in (16, 8, 4) if each <= cpu_vector_width(device) and p.head_size % each == 0]
        configs = [{"VW": vw, "TM": self.few_rows(p)} for vw in widths[:2]]
        return [self.with_split(p, config, 2 * device.compute_units) for config in configs]
