"""The host side of rows.cl."""

from cksweep.api import Config, Device, Schedule, ceil_div

from ..geometry import cpu_vector_width, hardware, power_of_two
from ..gpu.skinny import MOST_ROWS
from ..products.matrix import Product, in_parts, joined

BANDS = (16, 64, 256, 1024, 4096, 16384)


def valid(product: Product, config: Config, device: Device) -> bool:
    return (
        product.m <= MOST_ROWS
        and not (product.defines["TRANS_A"] and product.defines["TRANS_B"])
        and product.m * config["ROWS"] <= 24  # in registers
        and 4 * product.m * config["BAND"] <= device.local_bytes
        and (config["BAND"] == BANDS[0] or config["BAND"] < 4 * product.n)
        and (config["SPLIT"] == 1 or config["SPLIT"] * config["VW"] <= product.k)
    )


def defaults(product: Product, device: Device) -> list[Config]:
    """Long runs of b for each work-item, and K split only as far as it takes to keep the cores busy."""
    if product.constant_b and product.m > 4:
        return []  # the packed core is faster once it need not pack b
    starts, along_k = [], product.defines["TRANS_B"]
    for rows, widest in ((8, 16384), (4, 4096), (2, 4096)):
        wanted = 2**16 // product.k if along_k else min(4 * product.n - 1, widest)
        band = max(
            b for b in BANDS if b == BANDS[0] or b <= min(wanted, device.local_bytes // 4 // product.m)
        )
        split = power_of_two(ceil_div(4 * device.compute_units, product.matrices * ceil_div(product.n, band)))
        split = min(split, power_of_two(product.k // 256), power_of_two(product.k * product.n >> 17))
        band = min(band, max(b for b in BANDS if b == BANDS[0] or b < 4 * product.n))
        starts.append({"VW": cpu_vector_width(device), "ROWS": rows, "BAND": band, "SPLIT": split})
    return starts


def schedule(product: Product, config: Config, device: Device) -> Schedule:
    items = product.matrices * ceil_div(product.n, config["BAND"])
    passes = in_parts(product, device, config["SPLIT"], "rows", product.a, items, 1)
    return joined(passes, Schedule([], hardware(device)))
