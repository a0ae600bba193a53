"""The host side of packed.cl: which blockings are valid, where to start, and the launches."""

from dataclasses import replace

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


def defaults(product: Product, device: Device) -> list[Config]:
    """Blocks for the native vector width, and for 8 floats: a driver may report more than it uses."""
    width = cpu_vector_width(device)
    blocks = [(16, 6, 4), (16, 5, 5), (16, 8, 3), (8, 6, 2), (16, 12, 2)] if width == 16 else []
    configs = []
    for vw, mr, nv in blocks or [(width, 6, 2), (width, 4, 3), (width, 6, 4), (width, 8, 3)]:
        columns = product.matrices * ceil_div(product.n, vw * nv)
        fitting = [
            config
            for split in (1, 2, 4, 8, 16, 32, 64)
            for kc in (1024, 512, 256, 128)
            if valid(product, config := {"VW": vw, "MR": mr, "NV": nv, "KC": kc, "MSPLIT": split}, device)
        ]
        # Split the rows only as far as it takes to keep every core busy to the end.
        balanced = [config for config in fitting if columns * config["MSPLIT"] >= 4 * device.compute_units]
        most = [config for config in fitting if config["MSPLIT"] == fitting[-1]["MSPLIT"]]
        configs += (balanced or most)[:1]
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
