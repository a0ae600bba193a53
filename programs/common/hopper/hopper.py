"""The host side of the cores for Hopper: hopper.cl, for float16 and int8, and f16x3.cl."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

from cksweep.api import Argument, Config, Device, Launch, Schedule, ceil_div, round_up

from ..geometry import flat, power_of_two
from ..gpu.tiled import DEEP_SPLITS
from ..products.matrix import Product, Runs, joined

LOCAL_BYTES = 226 << 10  # the most that one group can have, aligned to 1 KiB
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
MOST_PART_FLOATS = 1 << 26
LINE_BYTES = 128
MAP_FLOATS = 64  # a tensor map, and the address that it was made for
ROW_BLOCK_FLOATS = 4 * (8 * 32 + 8)


class Source(IntEnum):
    """How an operand reaches local memory; see operands.h."""

    MAPPED = 0
    PACKED = 1
    GATHERED = 2


@dataclass(frozen=True)
class Jobs:
    """How jobs.h shares out a product."""

    product: Product
    config: Config
    swap: bool
    depth: int  # BK

    @property
    def rows(self) -> int:
        return self.product.n if self.swap else self.product.m

    @property
    def columns(self) -> int:
        return self.product.m if self.swap else self.product.n

    @property
    def tiles(self) -> int:
        down, across = ceil_div(self.rows, self.config["BM"]), ceil_div(self.columns, self.config["BN"])
        return self.product.matrices * down * across

    @property
    def count(self) -> int:
        return self.tiles * self.config["SPLIT"]

    @property
    def steps(self) -> int:
        """In one job."""
        return ceil_div(ceil_div(self.product.k, self.depth), self.config["SPLIT"])

    @property
    def all_steps(self) -> int:
        return self.steps * self.config["SPLIT"]

    def are_sensible(self) -> bool:
        """No part of K is empty, the parts fit in scratch memory, and a tile is not far too large."""
        bm, bn, split = self.config["BM"], self.config["BN"], self.config["SPLIT"]
        return (
            (split - 1) * self.steps * self.depth < self.product.k
            and (split == 1 or self.count * bm * bn <= MOST_PART_FLOATS)
            and bm < self.rows + 64
            and bn < self.columns + 32
        )

    def are_promising(self, device: Device) -> bool:
        """Splitting K cannot pay once the jobs fill the device several times over."""
        return (self.config["SPLIT"] == 1 or self.count <= 4 * device.compute_units) and self.are_sensible()

    def groups(self, device: Device) -> int:
        return min(self.count, self.config.get("RESIDENT", 1) * device.compute_units)

    def common(self, kept: int) -> tuple[Schedule, list[Argument]]:
        """The defines and scratch of both cores, and the arguments `parts` and `counters`.

        `kept` is the number of values that a work-item leaves for each part of K.
        """
        product, size = self.product, self.product.element_bytes
        defines = product.all_defines | {"ELEMENT_BYTES": size, "BK": self.depth, "SWAP": self.swap}
        defines |= {"PTX": 1, "HALVES_AS_WORDS": 1}
        defines |= {"A_ALONG_K": product.a_runs.along_k, "A_RUN": product.a_runs.vector(size)}
        defines |= {"B_ALONG_K": product.b_runs.along_k, "B_RUN": product.b_runs.vector(size)}
        defines |= {"C_ALONG_M": product.c_along_m, "C_RUN": math.gcd(product.c_run, 16 // product.c_bytes)}
        if self.config["SPLIT"] == 1:
            return Schedule([], defines), [product.b, product.b]  # neither is used
        warps = self.tiles * self.config["BM"] // 16
        scratch = {"parts": warps * self.config["SPLIT"] * kept * 32, "counters": warps}
        clear = flat("clear_counters", ["counters"], warps, 128)
        return Schedule([], defines, scratch, prepare=[clear]), ["parts", "counters"]


class Operand(NamedTuple):
    name: str
    runs: Runs
    constant: bool


def _rows_and_columns(jobs: Jobs) -> tuple[Operand, Operand]:
    """Returns the operand of a tile's rows, and that of its columns."""
    product = jobs.product
    a = Operand(product.a, product.a_runs, product.constant_a)
    b = Operand(product.b, product.b_runs, product.constant_b)
    return (b, a) if jobs.swap else (a, b)


def _is_indexed_singly(runs: Runs) -> bool:
    """Says whether each float along k needs an index of its own, as in the windows of a convolution."""
    return runs.along_k and not runs.plain and runs.vector(4) == 1


def _beforehand(launch: Launch, constant: bool, scratch: dict[str, int]) -> Schedule:
    """A pass over an operand, which is prepared ahead only for constant weights."""
    if constant:
        return Schedule([], scratch=scratch, prepare=[launch])
    return Schedule([launch], scratch=scratch)


class Persistent(ABC):
    """What the host sides of the two cores share."""

    starts: int

    @abstractmethod
    def valid(self, product: Product, config: Config, device: Device) -> bool: ...

    @abstractmethod
    def candidates(self, product: Product, device: Device) -> Iterator[Config]:
        """Every tiling, each with the depth of ring that suits it."""

    @abstractmethod
    def microseconds(self, product: Product, config: Config, device: Device) -> float:
        """A rough cost, good only for choosing where the search starts. Its rates were fitted on an H200."""

    def defaults(self, product: Product, device: Device) -> list[Config]:
        """The cheapest tilings, without those that differ from a cheaper one only by a few columns."""
        configs = [c for c in self.candidates(product, device) if self.valid(product, c, device)]
        configs.sort(key=lambda config: self.microseconds(product, config, device))
        distinct: dict[tuple[int, ...], Config] = {}
        for config in configs:
            kind = (
                config["BM"],
                config["BN"] // 64,
                config["SPLIT"],
                config.get("SWAP", 0),
                config.get("PRESPLIT", 0),
            )
            distinct.setdefault(kind, config)
        return list(distinct.values())[: self.starts]


@dataclass(frozen=True)
class Narrow(Persistent):
    """hopper.cl, for elements of this many bytes."""

    element_bytes: int
    starts: int = 6

    def jobs(self, product: Product, config: Config) -> Jobs:
        return Jobs(product, config, product.c_along_m, LINE_BYTES // self.element_bytes)

    def source(self, runs: Runs, may_gather: bool) -> Source:
        run_bytes = runs.vector(self.element_bytes) * self.element_bytes
        if not runs.along_k and self.element_bytes == 1:
            return Source.PACKED  # wgmma transposes only 16-bit elements
        if runs.plain and run_bytes == 16:
            return Source.MAPPED
        if may_gather and run_bytes >= 8:
            return Source.GATHERED
        return Source.PACKED

    def operands(self, product: Product, config: Config) -> list[tuple[Source, int, int]]:
        """For A and for B: its source, its extent in a tile, and its lines in a stage."""
        extents = (config["BN"], config["BM"]) if product.c_along_m else (config["BM"], config["BN"])
        found = []
        for runs, is_b, extent in zip((product.a_runs, product.b_runs), (False, True), extents, strict=True):
            source = self.source(runs, is_b)
            along_k = runs.along_k or source == Source.PACKED
            found.append((source, extent, extent if along_k else round_up(extent, 64)))
        return found

    def outboxes(self, product: Product, config: Config) -> int:
        """As many for each warp as are useful and fit beside the ring; 0 if none does."""
        stage = sum(lines for _, _, lines in self.operands(product, config)) * LINE_BYTES
        local_bytes = (LOCAL_BYTES + 2048) // config["RESIDENT"] - 2048  # the driver's share, and alignment
        fitting = (local_bytes - config["STAGES"] * (stage + 16)) // (config["BM"] * LINE_BYTES)
        useful = ceil_div(config["BN"] * product.c_bytes, LINE_BYTES) if config["ASYNC_STORES"] else 1
        return max(0, min(fitting, useful))

    def can_store_async(self, product: Product, config: Config) -> bool:
        """C must be a batch of plain matrices with aligned rows, and a tile must fill a box."""
        columns = product.m if product.c_along_m else product.n
        plain = product.c_plain and columns * product.c_bytes % 16 == 0
        return plain and config["BN"] * product.c_bytes >= LINE_BYTES

    def valid(self, product: Product, config: Config, device: Device) -> bool:
        registers = 65536 // ((2 * config["BM"] + 128) * config["RESIDENT"]) // 8 * 8
        return (
            product.element_bytes == self.element_bytes
            and self.jobs(product, config).are_sensible()
            and config["BN"] // 2 + 32 <= registers
            and self.outboxes(product, config) > 0
            and (not config["ASYNC_STORES"] or self.can_store_async(product, config))
        )

    def candidates(self, product: Product, device: Device) -> Iterator[Config]:
        for bm, bn, split in itertools.product((64, 128, 192, 256), range(16, 257, 16), SPLITS):
            config = {"BM": bm, "BN": bn, "SPLIT": split, "RESIDENT": 1}
            jobs = self.jobs(product, config)
            if not jobs.are_promising(device):
                continue
            next_job = jobs.count > device.compute_units  # for the stores to overlap with
            config["ASYNC_STORES"] = int(next_job and self.can_store_async(product, config))
            fitting = (s for s in (16, 12, 8, 6, 5, 4, 3) if self.outboxes(product, config | {"STAGES": s}))
            yield config | {"STAGES": next(fitting, 2)}

    def microseconds(self, product: Product, config: Config, device: Device) -> float:
        jobs, bm, bn = self.jobs(product, config), config["BM"], config["BN"]
        rows, waves = min(bm, jobs.rows), ceil_div(jobs.count, device.compute_units)
        busy = jobs.count / (waves * device.compute_units)  # the compute units share the cache's bandwidth
        (_, _, a_lines), (source, _, lines) = self.operands(product, config)
        copying = (a_lines + lines - (bm - rows)) * (6e-4 + 8e-4 * busy)
        if source == Source.GATHERED:
            run_bytes = product.b_runs.vector(self.element_bytes) * self.element_bytes
            copying = max(copying, lines * 0.04 / run_bytes)
        step = max(1.7e-5 * bm * bn, copying) + 0.2 * copying
        job = jobs.steps * step + 0.05 + 2.4e-5 * rows * bn * product.c_bytes
        if config["SPLIT"] > 1:
            job += 1.5 + 1e-4 * rows * bn * config["SPLIT"]
        return waves * job

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        jobs = self.jobs(product, config)
        common, parts = jobs.common(config["BN"] // 2)
        passes, names = [common], []
        tensors = (
            ("a", product.a, product.m, product.constant_a),
            ("b", product.b, product.n, product.constant_b),
        )
        for (letter, name, count, constant), (source, extent, _) in zip(
            tensors, self.operands(product, config), strict=True
        ):
            passes.append(Schedule([], {f"{letter.upper()}_SOURCE": source}))
            if source == Source.PACKED:
                packed, pieces = (
                    f"lines_{letter}",
                    product.matrices * round_up(count, extent) * jobs.all_steps * 8,
                )
                pack = flat(f"pack_lines_{letter}", [name, packed], pieces, 128)
                passes.append(_beforehand(pack, constant, {packed: 4 * pieces}))
                name = packed
            names.append(name)
        groups, group = jobs.groups(device), 2 * config["BM"] + 128
        multiply = flat("matrix", [*names, *product.operands[1:], *parts, "maps"], groups * group, group)
        defines = {"OUTBOXES": self.outboxes(product, config)}
        forget = flat("forget_maps", ["maps"], 3 * groups, 3)
        return joined(*passes, Schedule([multiply], defines, {"maps": 3 * MAP_FLOATS * groups}, [forget]))


@dataclass(frozen=True)
class Split(Persistent):
    """f16x3.cl."""

    starts: int = 4
    splits: tuple[int, ...] = SPLITS

    def deepened(self) -> "Split":
        return replace(self, splits=DEEP_SPLITS)

    def jobs(self, product: Product, config: Config) -> Jobs:
        """Without the parameter SWAP, A is the operand that is split beforehand."""
        return Jobs(product, config, bool(config.get("SWAP", 1)), 64)

    def valid(self, product: Product, config: Config, device: Device) -> bool:
        registers = min(255, 65536 // (2 * config["BM"]) // 8 * 8)
        return (
            product.element_bytes == 4
            and self.jobs(product, config).are_sensible()
            and config["BN"] + 96 <= registers  # two sets of sums, and a step both read and split
            and config["STAGES"] * (2 * config["BN"] * LINE_BYTES + 16) <= LOCAL_BYTES
        )

    def candidates(self, product: Product, device: Device) -> Iterator[Config]:
        if product.k <= 40:
            return  # so much of its one step would be padding that plain arithmetic is faster
        # Constant weights leave neither choice: they are the columns, and the windows are not stored.
        choices = [(1, 0)] if product.constant_a else list(itertools.product((0, 1), (0, 1)))
        for bm, bn, split in itertools.product((64, 128, 192), range(32, 129, 16), self.splits):
            for swap, presplit in choices:
                yield {"BM": bm, "BN": bn, "SPLIT": split, "SWAP": swap, "PRESPLIT": presplit, "STAGES": 4}

    def microseconds(self, product: Product, config: Config, device: Device) -> float:
        jobs, bm, bn = self.jobs(product, config), config["BM"], config["BN"]
        rows, columns = _rows_and_columns(jobs)
        splitting = 2.7e-3 if config["PRESPLIT"] else 4.3e-3
        step = max(bm * (4.7e-5 * bn + splitting), 0.5 + 3.3e-3 * bn)
        if not (rows.runs.along_k or config["PRESPLIT"]):
            step *= 1.23
        if _is_indexed_singly(rows.runs) and not config["PRESPLIT"]:
            step += 1.4
        job = jobs.steps * step + 0.45 + 7.2e-5 * bm * bn
        if config["SPLIT"] > 1:
            job += 0.5 + 9e-5 * bm * bn * config["SPLIT"]
        cost = ceil_div(jobs.count, device.compute_units) * job
        if not columns.constant:
            in_vectors = columns.runs.along_k and not _is_indexed_singly(columns.runs)
            cost += 5 + product.matrices * jobs.columns * product.k * (2e-6 if in_vectors else 3e-6)
        if config["PRESPLIT"] and not rows.constant:
            cost += 3 + product.matrices * jobs.rows * product.k * (2e-6 if rows.runs.along_k else 2.4e-6)
        return cost

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        jobs = self.jobs(product, config)
        common, parts = jobs.common(config["BN"] // 2 + 4)
        name, runs, constant = _rows_and_columns(jobs)[1]
        columns = product.matrices * round_up(jobs.columns, config["BN"])
        most = 1024 if columns <= device.compute_units else 256  # few columns need large groups
        # Neighbouring work-items read adjacent elements, at least 32 bytes of them.
        lanes = min(power_of_two(2 * jobs.all_steps), most if runs.along_k else 64)
        together = min(16, max(256 // lanes, 1 if runs.along_k else 8))
        split = flat("split_columns", [name, "halves", "notes"], columns * lanes, together * lanes)
        scratch = {"halves": columns * jobs.all_steps * 64, "notes": 2 * columns}
        group = 2 * config["BM"]
        presplit = config.get("PRESPLIT", 0)
        rows = self._rows_beforehand(jobs) if presplit else Schedule([])
        row_blocks = "row_blocks" if presplit else "notes"  # which is then not used
        arguments = [product.a, *product.operands, *parts, "halves", "notes", row_blocks]
        multiply = flat("matrix", arguments, jobs.groups(device) * group, group)
        defines = {"SPLITTER_LANES": lanes, "SPLITTER_COLUMNS": together, "PRESPLIT": presplit}
        return joined(common, _beforehand(split, constant, scratch), rows, Schedule([multiply], defines))

    def _rows_beforehand(self, jobs: Jobs) -> Schedule:
        """Splits the rows' operand, with a warp for each step of 16 rows."""
        product = jobs.product
        name, _, constant = _rows_and_columns(jobs)[0]
        warps = product.matrices * round_up(jobs.rows, jobs.config["BM"]) // 16 * jobs.all_steps
        split = flat("split_rows", [name, "row_blocks"], 32 * warps, 128)
        return _beforehand(split, constant, {"row_blocks": ROW_BLOCK_FLOATS * warps})


FLOAT16, INT8, F16X3 = Narrow(2), Narrow(1), Split()
