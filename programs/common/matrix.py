"""The host side of the matrix core: which tilings are valid, where to start, and the launches."""

from dataclasses import dataclass

from cksweep.api import Argument, Config, Device, Launch, Schedule, ceil_div, round_up

from .geometry import cpu_vector_width, flat, group_limit

PACK_RUN = 64


@dataclass(frozen=True)
class Product:
    """`matrices` products of m x k by k x n, and the names of their tensors."""

    matrices: int
    m: int
    n: int
    k: int
    a: str
    b: str
    c: str
    defines: dict[str, int]  # the program's own
    bias: str | None = None
    alpha: float = 1.0
    beta: float = 0.0
    relu: bool = False
    constant_a: bool = False  # weights, which are packed ahead

    @property
    def operands(self) -> list[Argument]:
        return [self.b, self.c, self.bias or self.b, self.alpha, self.beta]

    @property
    def all_defines(self) -> dict[str, int]:
        sizes = {"MATRICES": self.matrices, "M": self.m, "N": self.n, "K": self.k}
        return (
            self.defines | sizes | {"HAS_BIAS": bool(self.bias), "READS_C": self.beta != 0, "RELU": self.relu}
        )


def _schedule(
    product: Product,
    device: Device,
    panel: int,
    launches: list[Launch],
    defines: Config,
    scratch: dict[str, int],
) -> Schedule:
    """Adds the packing of A, if `panel` is not 0."""
    run = PACK_RUN if device.type == "cpu" else 1
    defines = product.all_defines | defines | {"PANEL": panel, "PACK_RUN": run}
    if not panel:
        return Schedule(launches, defines, scratch)
    panels = product.matrices * ceil_div(product.m, panel)
    scratch = scratch | {"panels": panels * panel * product.k}
    pack = flat(
        "pack_a", [product.a, "panels"], panels * ceil_div(product.k, run), min(16, group_limit(device))
    )
    if product.constant_a:
        return Schedule(launches, defines, scratch, prepare=[pack])
    return Schedule([pack, *launches], defines, scratch)


# GPUs: matrix_gpu.h

GPU_TILES = [  # BM, BN, BK, TM, TN, and the share of peak speed that such a tile reaches on a full device
    (128, 128, 8, 8, 8, 1.0),
    (128, 128, 16, 8, 8, 1.0),
    (128, 128, 8, 16, 8, 1.0),
    (64, 128, 16, 8, 8, 0.95),
    (128, 64, 16, 8, 8, 0.95),
    (64, 64, 16, 8, 4, 0.8),
    (64, 64, 16, 4, 4, 0.65),
    (32, 128, 16, 8, 4, 0.7),
    (32, 64, 16, 4, 4, 0.6),
    (64, 32, 16, 4, 4, 0.6),
    (32, 32, 16, 4, 4, 0.5),
    (16, 64, 16, 4, 4, 0.45),
    (16, 16, 8, 4, 4, 0.2),
]
SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64)


def gpu_threads(config: Config) -> int:
    return config["BM"] // config["TM"] * (config["BN"] // config["TN"])


def split_is_useful(product: Product, config: Config) -> bool:
    steps = ceil_div(product.k, config["BK"])
    no_empty_part = (config["SPLIT"] - 1) * ceil_div(steps, config["SPLIT"]) < steps
    return config["SPLIT"] == 1 or (
        no_empty_part and config["SPLIT"] * product.matrices * product.m * product.n <= 2**26
    )


def gpu_valid(product: Product, config: Config, device: Device) -> bool:
    threads, edge = gpu_threads(config), config["BM"] + config["BN"]
    return (
        min(32, group_limit(device)) <= threads <= min(512, group_limit(device))
        and config["TM"] * config["TN"] * threads <= 32768  # half of a compute unit's registers
        and config["TM"] * config["TN"] <= 128
        and edge * config["BK"] <= 32 * threads  # so do the fetched elements
        and 2 * 4 * config["BK"] * (edge + 8) <= device.local_bytes
        and split_is_useful(product, config)
    )


def estimated_cycles(
    product: Product, config: Config, device: Device, efficiency: float, threads: int
) -> float:
    """A rough cost, good only for choosing where the search starts."""
    tiles = product.matrices * ceil_div(product.m, config["BM"]) * ceil_div(product.n, config["BN"])
    groups_per_unit = ceil_div(tiles * config["SPLIT"], device.compute_units)
    depth = ceil_div(ceil_div(product.k, config["BK"]), config["SPLIT"]) * config["BK"]
    busy = min(1.0, (groups_per_unit * threads / 256) ** 0.7)  # too few work-items cannot hide latency
    cycles = groups_per_unit * config["BM"] * config["BN"] * (depth + 24) / (96 * efficiency * busy)
    parts = config["SPLIT"] * product.matrices * product.m * product.n
    return float(cycles + (8000 + parts / (2 * device.compute_units) if config["SPLIT"] > 1 else 0))


def gpu_defaults(product: Product, device: Device) -> list[Config]:
    """The six most promising tiles, each with its best split of K."""
    best = []
    for *tile, efficiency in GPU_TILES:
        configs = [
            dict(zip(("BM", "BN", "BK", "TM", "TN", "SPLIT"), map(int, (*tile, s)), strict=True))
            for s in SPLITS
        ]
        costs = [
            (estimated_cycles(product, config, device, efficiency, gpu_threads(config)), config)
            for config in configs
            if gpu_valid(product, config, device)
        ]
        best += sorted(costs, key=lambda pair: pair[0])[:1]
    return [config for _, config in sorted(best, key=lambda pair: pair[0])[:6]]


def gpu_schedule(product: Product, config: Config, device: Device) -> Schedule:
    threads, split = gpu_threads(config), config["SPLIT"]
    tiles = product.matrices * ceil_div(product.m, config["BM"]) * ceil_div(product.n, config["BN"])
    a, parts = "panels" if product.constant_a else product.a, "parts" if split > 1 else product.c
    launches = [flat("matrix", [a, *product.operands, parts], tiles * split * threads, threads)]
    scratch = {}
    if split > 1:
        quads = product.matrices * product.m * ceil_div(product.n, 4)
        scratch["parts"] = split * quads * 4
        launches.append(flat("add_parts", ["parts", *product.operands], quads, min(128, group_limit(device))))
    return _schedule(product, device, config["BM"] if product.constant_a else 0, launches, {}, scratch)


# CPUs: matrix_cpu.h


def _rows_per_item(product: Product, config: Config) -> int:
    return round_up(ceil_div(product.m, config["MSPLIT"]), config["MR"])


def _cpu_local_bytes(product: Product, config: Config) -> int:
    slices = ceil_div(product.k, config["KC"])
    carried = _rows_per_item(product, config) if slices > 1 else 1
    return 4 * config["NV"] * config["VW"] * (ceil_div(product.k, slices) + carried)


def cpu_valid(product: Product, config: Config, device: Device) -> bool:
    registers = (config["MR"] + 1) * config["NV"] + 1
    return (
        registers <= 32
        and _cpu_local_bytes(product, config) <= min(device.local_bytes, 1 << 20)
        and (config["KC"] == 128 or config["KC"] < 2 * product.k)  # any larger one is the same kernel
        and (config["MSPLIT"] == 1 or config["MSPLIT"] * config["MR"] <= product.m)
    )


def cpu_defaults(product: Product, device: Device) -> list[Config]:
    """Blocks for the native vector width, and for 8 floats: a driver may report more than it uses."""
    width = cpu_vector_width(device)
    blocks = [(16, 6, 4), (16, 12, 2), (16, 8, 3), (8, 6, 2)] if width == 16 else []
    configs = []
    for vw, mr, nv in blocks or [(width, 6, 2), (width, 4, 3), (width, 6, 4), (width, 8, 3)]:
        columns = product.matrices * ceil_div(product.n, vw * nv)
        fitting = [
            config
            for split in (1, 2, 4, 8, 16, 32, 64)
            for kc in (1024, 512, 256, 128)
            if cpu_valid(product, config := {"VW": vw, "MR": mr, "NV": nv, "KC": kc, "MSPLIT": split}, device)
        ]
        # Split the rows only as far as it takes to keep every core busy to the end.
        balanced = [config for config in fitting if columns * config["MSPLIT"] >= 4 * device.compute_units]
        most = [config for config in fitting if config["MSPLIT"] == fitting[-1]["MSPLIT"]]
        configs += (balanced or most)[:1]
    return configs


def cpu_schedule(product: Product, config: Config, device: Device) -> Schedule:
    rows, packed = _rows_per_item(product, config), product.constant_a or config["PACK"]
    items = product.matrices * ceil_div(product.m, rows) * ceil_div(product.n, config["NV"] * config["VW"])
    launch = flat("matrix", ["panels" if packed else product.a, *product.operands], items, 1)
    return _schedule(
        product,
        device,
        config["MR"] if packed else 0,
        [launch],
        {"MC": rows, "NATIVE_VW": device.vector_width},
        {},
    )
