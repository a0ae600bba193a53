"""The host side of packed.cl: which blockings are valid, where to start, and the launches."""

from dataclasses import replace
from functools import partial

from cksweep.api import Config, Device, Schedule, ceil_div, round_up

from ..geometry import cpu_vector_width, flat
from ..products.matrix import Product, joined, packing


def _rows_per_item(product: Product, config: Config) -> int:
    return round_up(ceil_div(product.m, config["MSPLIT"]), config["MR"])


def _local_bytes(product: Product, config: Config) -> int:
    slices = ceil_div(product.k, config["KC"])
    carried = _rows_per_item(product, config) if slices > 1 else 1
    return 4 * config["NV"] * config["VW"] * (ceil_div(product.k, slices) + carried)


def valid(product: Product, config: Config, device: Device) -> bool:
    registers = (config["MR"] + 1) * config["NV"] + 1
    return (
        registers <= 32
        and _local_bytes(product, config) <= min(device.local_bytes, 1 << 20)
        and (config["KC"] == 128 or config["KC"] < 2 * product.k)  # any larger one is the same kernel
        and (config["MSPLIT"] == 1 or config["MSPLIT"] * config["MR"] <= product.m)
    )


def _cycles(product: Product, config: Config, device: Device) -> float:
    """Estimates the time for one k, well enough to choose where the search starts."""
    rows, mr, nv = _rows_per_item(product, config), config["MR"], config["NV"]

    def item(rows: int, vectors: int) -> float:
        multiplying = (
            max(mr * vectors / 2, 4) + (mr + vectors) / 8
        )  # an addition takes 4 cycles; loads cost too
        return ceil_div(rows, mr) * multiplying + vectors * (1 if product.constant_b else 6)

    def parts(size: int, step: int) -> list[tuple[int, int]]:
        return [(each, count) for each, count in ((step, size // step), (size % step, 1)) if each and count]

    items = [
        (item(height, width), product.matrices * down * across)
        for height, down in parts(product.m, rows)
        for width, across in parts(ceil_div(product.n, config["VW"]), nv)
    ]
    longest, total = max(items)[0], sum(cycles * count for cycles, count in items)
    return max(total / device.compute_units, longest) + longest / 2  # the cores do not end together


def defaults(product: Product, device: Device) -> list[Config]:
    """Blocks for the native vector width, and for 8 floats: a driver may report more than it uses."""
    width = cpu_vector_width(device)
    blocks = [(16, 6, 4), (16, 5, 5), (16, 8, 3), (8, 6, 2), (16, 12, 2)] if width == 16 else []
    cycles = partial(_cycles, product, device=device)
    configs = []
    for vw, mr, nv in blocks or [(width, 6, 2), (width, 4, 3), (width, 6, 4), (width, 8, 3)]:
        fitting = [
            config
            for kc in (1024, 512, 256, 128)
            for split in (1, 2, 4, 8, 16, 32, 64)
            if valid(product, config := {"VW": vw, "MR": mr, "NV": nv, "KC": kc, "MSPLIT": split}, device)
        ]
        configs += sorted(fitting, key=cycles)[:1]
    # Only AVX-512 is known to have the registers for more than 12 sums.
    configs.sort(key=lambda config: (width < 16 and config["MR"] * config["NV"] > 12, cycles(config)))
    if not product.a_runs.plain:  # such an A is always packed
        return configs
    rereads_halves = product.element_bytes == 2 and product.n >= 256  # packing converts each only once
    return [config | {"PACK": int(not product.a_runs.along_k or rereads_halves)} for config in configs]


def schedule(product: Product, config: Config, device: Device) -> Schedule:
    rows, packed = _rows_per_item(product, config), product.constant_a or config["PACK"]
    width = config["NV"] * config["VW"]
    blocks = product.matrices * ceil_div(product.n, width)
    b = "b_panels" if product.constant_b else product.b
    operands = ["panels" if packed else product.a, b, *product.operands[1:]]
    launch = flat("matrix", operands, blocks * ceil_div(product.m, rows), 1)
    defines = {"MC": rows, "NATIVE_VW": device.vector_width, "B_PANELS": product.constant_b}
    multiply = Schedule([launch], product.all_defines | defines)
    if product.constant_b:
        pack_b = flat("pack_b", [product.b, b], blocks, 1)
        multiply = replace(multiply, scratch={b: blocks * product.k * width}, prepare=[pack_b])
    return joined(packing(product, device, config["MR"] if packed else 0), multiply)
