"""The host side of qgemm's kernels for GPUs: what is valid, where to start, and the launches."""

import itertools
from dataclasses import dataclass, replace

from cksweep.api import Config, Device, Inputs, Schedule, ceil_div, round_up

from ..common.geometry import flat, group_limit, power_of_two
from ..common.gpu import raw
from ..common.hopper.hopper import LINE_BYTES, LOCAL_BYTES, MAP_FLOATS, SPLITS, Jobs
from ..common.nvidia import mma
from ..common.phone import mobile
from ..common.products import dense
from ..common.products.matrix import joined
from . import formats
from .sharing import GPU_STRIP, keeps_one_layout
from .weights import PACKED, as_product, groups_of, on_packed, stored

FEW_ROWS = 8  # with more, it can pay to decode the weights into memory
MOST_STAGED_ROWS = 64
RUN, STRIP = 128, 32  # streamed.cl's k for a warp, and its columns for a group
SQUARES_BYTES = 256  # of local memory, in which a group sums a norm's squares
STEP = 64  # fused.cl's k


@dataclass(frozen=True)
class Teams:
    x_in_image: bool = False

    def _suits_an_image(self, p: Inputs, device: Device) -> bool:
        """A single row is too little work to pay for the launch that copies it."""
        widest, tallest = device.max_image_shape
        return bool(1 < p.m <= tallest and p.k % 4 == 0 and p.k // 4 <= widest)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        group = config["COLUMNS"] * config["LANES"]
        return (
            (not self.x_in_image or self._suits_an_image(p, device))
            and group <= min(512, group_limit(device))
            and config["TM"] <= power_of_two(p.m)
            and config["COLUMNS"] <= power_of_two(ceil_div(p.n, 4))
            and config["LANES"] <= power_of_two(groups_of(p))
            and (
                config["LANES"] == 1
                or 16 * config["TM"] * group + SQUARES_BYTES * p.norm <= device.local_bytes
            )
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Shares the terms among just enough work-items to fill the device, and then among more."""
        if self.x_in_image and not device.is_mobile_gpu:
            return []
        group = min(mobile.GROUP if device.is_mobile_gpu else 256, power_of_two(group_limit(device) + 1) // 2)
        tm, quads = min(power_of_two(p.m), 4 if device.is_mobile_gpu else 8), ceil_div(p.n, 4)
        enough = ceil_div(mobile.ITEMS_FOR_A_UNIT * device.compute_units, quads * ceil_div(p.m, tm))
        starts = []
        for wanted in (enough, 2 * enough, 4 * enough):
            lanes = min(power_of_two(wanted), power_of_two(groups_of(p)), max(1, group // 4))
            starts.append(
                {"TM": tm, "COLUMNS": min(group // lanes, 128, power_of_two(quads)), "LANES": lanes}
            )
        return starts

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        strip, group = 4 * config["COLUMNS"], config["COLUMNS"] * config["LANES"]
        groups = ceil_div(p.m, config["TM"]) * ceil_div(p.n, strip)
        multiply = flat("teams", ["x_image" if self.x_in_image else "x", *PACKED, "y"], groups * group, group)
        product = on_packed(p, device, strip, multiply, X_IN_IMAGE=self.x_in_image)
        if not self.x_in_image:
            return product
        copy = flat("x_to_image", ["x", "x_image"], p.m * p.k // 4, min(64, group_limit(device)))
        return joined(Schedule([copy], images={"x_image": (p.k // 4, p.m)}), product)


class Staged:
    def local_bytes(self, p: Inputs, config: Config) -> int:
        quads = max(formats.format_of(p).group // 4 + 1, config["COLUMNS"])
        return 16 * config["TM"] * config["LANES"] * quads

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return (
            p.format not in formats.PLAIN
            and not device.is_mobile_gpu  # where even its smallest blocks spill
            and p.m <= MOST_STAGED_ROWS
            and config["TM"] <= power_of_two(p.m)
            and config["COLUMNS"] * config["LANES"] <= group_limit(device)
            and config["LANES"] <= power_of_two(groups_of(p))
            and self.local_bytes(p, config) + SQUARES_BYTES * p.norm <= device.local_bytes
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """A single row needs many loads under way. Several rows need a wide strip to share their staging."""
        shapes = [(4, 32), (4, 128), (4, 64), (8, 32)] if p.m <= 2 else [(8, 16), (8, 32), (4, 32)]
        most = min(power_of_two(groups_of(p)), group_limit(device) // 4)
        tm = min(8, power_of_two(p.m))
        return [{"TM": tm, "COLUMNS": columns, "LANES": min(lanes, most)} for columns, lanes in shapes]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        strip, group = 4 * config["COLUMNS"], config["COLUMNS"] * config["LANES"]
        groups = ceil_div(p.m, config["TM"]) * ceil_div(p.n, strip)
        launch = flat("staged", ["x", *PACKED, "y"], groups * group, group)
        return on_packed(p, device, strip, launch, PIECE=raw.piece(as_product(p).element_bytes, device))


class Streamed:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        has_whole_parts = p.format not in formats.PLAIN and p.k % 32 == 0
        return p.m == 1 and has_whole_parts and config["WARPS"] < 2 * ceil_div(p.k, RUN)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Starts with as many warps as let all groups run at once, or else with 4."""
        together = ceil_div(ceil_div(p.n, STRIP), device.compute_units)
        first = max(4, 16 // power_of_two(together))
        configs = [{"WARPS": warps} for warps in dict.fromkeys((first, 2 * first, 8, 4, 2, 1))]
        return [config for config in configs if self.valid(p, config, device)][:3]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        group = 32 * config["WARPS"]
        launch = flat("streamed", ["x", *PACKED, "y"], ceil_div(p.n, STRIP) * group, group)
        # A second run is of use only if there is one, and 32 warps have no registers for it.
        ahead = config["WARPS"] * RUN < p.k and config["WARPS"] < 32
        on_matrix_units = ahead and p.dtype == "float16" and formats.format_of(p).bits == 4
        on_matrix_units &= not keeps_one_layout(p, device)
        defines = {"FETCHES_AHEAD": ahead, "ON_MATRIX_UNITS": on_matrix_units}
        if not on_matrix_units:
            return on_packed(p, device, STRIP, launch, None, **defines)
        words = round_up(p.n, STRIP) * round_up(p.k, RUN) // 8
        repack = flat("repack_runs", [*stored(p), *PACKED], words, 128)
        in_whole_runs = Schedule([], scratch={"levels": words})
        return joined(on_packed(p, device, STRIP, launch, repack, **defines), in_whole_runs)


class Fused:
    def _jobs(self, p: Inputs, config: Config) -> Jobs:
        return Jobs(replace(as_product(p), b="levels"), config, True, STEP)

    def _stage_bytes(self, p: Inputs, config: Config) -> int:
        about = formats.format_of(p)
        scales = 2 * about.factors * ceil_div(STEP, about.block) + about.steps * STEP // about.group
        return round_up(config["BN"] * LINE_BYTES + config["BM"] * (STEP * about.bits // 8 + scales), 1024)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        registers = 512 // (config["BM"] // 64 + 1) // 8 * 8  # the producers count as a warpgroup
        return (
            p.format not in formats.PLAIN
            and p.k % (STEP * config["SPLIT"]) == 0
            and self._jobs(p, config).are_sensible()
            and config["BN"] // 2 + 64 <= registers
            and config["STAGES"] * (self._stage_bytes(p, config) + 16) <= LOCAL_BYTES
        )

    def _microseconds(self, p: Inputs, config: Config, device: Device) -> float:
        """Returns a rough cost, good only for choosing where the search starts. It was fitted on an H200."""
        jobs, bm, bn, split = self._jobs(p, config), config["BM"], config["BN"], config["SPLIT"]
        step = max(2e-5 * bm * bn, 0.1 + 6e-4 * bm + 6e-4 * bn)
        job = jobs.steps * step + 0.5 + 6e-5 * bm * bn
        if split > 1:
            job += 1.5 + 1e-4 * bm * bn * split
        return ceil_div(jobs.count, device.compute_units) * job

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Returns the cheapest tilings, but of those that differ only by a few columns just one."""
        configs = [
            {"BM": bm, "BN": bn, "SPLIT": split, "STAGES": 6 if bn > 64 else 8}
            for bm, bn, split in itertools.product((64, 128, 192, 256), range(16, 257, 16), SPLITS)
        ]
        configs = [config for config in configs if self.valid(p, config, device)]
        distinct: dict[tuple[int, ...], Config] = {}
        for config in sorted(configs, key=lambda config: self._microseconds(p, config, device)):
            distinct.setdefault((config["BM"], config["BN"] // 64, config["SPLIT"]), config)
        return list(distinct.values())[:4]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        jobs, strip = self._jobs(p, config), config["BM"]
        common, parts = jobs.common(config["BN"] // 2)
        groups, group = jobs.groups(device), 2 * strip + 64
        multiply = flat("fused", ["x", *PACKED, "y", *parts, "maps"], groups * group, group)
        words = round_up(p.n, strip) * p.k * formats.format_of(p).bits // 32
        repack = flat("repack_fragments", [*stored(p), *PACKED], words, 128)
        maps = Schedule([], {}, {"maps": MAP_FLOATS * groups}, [flat("forget_maps", ["maps"], groups, 1)])
        return joined(common, maps, on_packed(p, device, strip, multiply, repack))


class FusedMma:
    def _local_bytes(self, p: Inputs, config: Config) -> int:
        """A warp's share holds either its steps of x, or its sums."""
        steps = config["STAGES"] * 8 * formats.format_of(p).group
        sums = 4 * GPU_STRIP * config["STRIPS"] if config["SPLIT"] > 1 else 0
        return config["BM"] * config["SPLIT"] * max(steps, sums)

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return (
            p.m > 1
            and p.format not in formats.PLAIN
            and config["BM"] < 2 * round_up(p.m, 8)
            and config["STRIPS"] * config["SPLIT"] <= 8
            and 4 * config["SPLIT"] <= max(4, groups_of(p))
            and self._local_bytes(p, config) < mma.local_bytes(device)
        )

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        """Starts with the shapes that give a compute unit 8 warps, and of those with the most rows."""
        if "nv_sm_90a" in device.extensions and p.k % STEP == 0:
            return []  # fused_f16 is faster there
        starts = [
            {"BM": min(rows, max(8, power_of_two(p.m))), "STRIPS": strips, "SPLIT": split, "STAGES": 2}
            for rows, strips, split in ((64, 4, 1), (32, 2, 2), (16, 1, 4), (8, 1, 8))
        ]

        def fills(config: Config) -> bool:
            warps = ceil_div(p.m, config["BM"]) * ceil_div(p.n, GPU_STRIP) * config["SPLIT"]
            return warps >= 8 * device.compute_units

        starts = [each for each in starts if self.valid(p, each, device)]
        return ([each for each in starts if fills(each)] or starts[::-1])[:2]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        groups = ceil_div(p.m, config["BM"]) * ceil_div(p.n, GPU_STRIP * config["STRIPS"])
        group = 32 * config["STRIPS"] * config["SPLIT"]
        return on_packed(p, device, GPU_STRIP, flat("fused", ["x", *PACKED, "y"], groups * group, group))


@dataclass(frozen=True)
class Expanding:
    """expand.h, and then one of the shared matrix cores."""

    core: str

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return p.m > FEW_ROWS and dense.CORES[self.core].valid(as_product(p), config, device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        return dense.CORES[self.core].defaults(as_product(p), device) if p.m > FEW_ROWS else []

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        product = as_product(p)
        expand = flat(
            "expand", [*PACKED, "expanded"], ceil_div(p.n, 4) * groups_of(p), min(128, group_limit(device))
        )
        room = Schedule([], scratch={"expanded": ceil_div(p.n * p.k * product.element_bytes, 4)})
        weights = on_packed(p, device, GPU_STRIP if keeps_one_layout(p, device) else 128, expand)
        if (
            formats.PLAIN.get(p.format, 0) >= product.element_bytes
        ):  # they grow no larger, so that too is done ahead
            weights = replace(weights, launches=[], prepare=[*weights.prepare, expand])
        return joined(weights, room, dense.CORES[self.core].schedule(product, config, device))
