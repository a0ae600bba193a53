"""The host side of skinny.cl."""

from cksweep.api import Config, Device, Schedule, ceil_div

from ..geometry import cpu_vector_width, group_limit, hardware, power_of_two
from ..phone import mobile
from ..products.matrix import Product, in_parts, joined

MOST_ROWS = 8
TINY = 1 << 22  # multiply-adds. Such a product takes no longer than a launch, and so may have more rows


def _rows(product: Product) -> int:
    """Returns TM."""
    return product.m if product.m <= MOST_ROWS else 4


def _has_few_rows(product: Product) -> bool:
    is_tiny = product.matrices * product.m * product.n * product.k <= TINY
    return product.m <= (8 * MOST_ROWS if is_tiny else MOST_ROWS)


def _along_k(product: Product) -> bool:
    return bool(product.defines["TRANS_B"])


def _contiguous(product: Product) -> int:
    return product.k if _along_k(product) else product.n


def _columns(product: Product, config: Config) -> int:
    return config["COLUMNS"] * (1 if _along_k(product) else config["VW"])


def vector_width(product: Product, widest: int) -> int:
    return next(w for w in (16, 8, 4, 1) if w <= widest and _contiguous(product) % w == 0)


def gpu_vector_width(product: Product, device: Device) -> int:
    if not device.is_mobile_gpu:
        return vector_width(product, 16 // product.element_bytes)
    fills_local_memory = product.m > 4 and not _along_k(product)  # with a sum for each row and lane
    return vector_width(product, 1 if fills_local_memory else mobile.VECTOR)


class Skinny:
    def valid(self, product: Product, config: Config, device: Device) -> bool:
        return (
            _has_few_rows(product)
            and _contiguous(product) % config["VW"] == 0  # whole, aligned vectors
            and (config["SPLIT"] == 1 or config["SPLIT"] * config["LANES"] <= product.k)
            and config["LANES"] * config["COLUMNS"] <= min(1024, group_limit(device))
            and 4 * config["LANES"] * (_rows(product) * _columns(product, config) + 1) <= device.local_bytes
        )

    def defaults(self, product: Product, device: Device) -> list[Config]:
        if device.type == "cpu":
            return [
                {"LANES": 1, "COLUMNS": 1, "VW": vector_width(product, cpu_vector_width(device)), "SPLIT": 1}
            ]
        along_k = [(32, 4, 1), (64, 2, 1), (128, 1, 1)]
        # A product too small to fill the device ends soonest with one load for each work-item.
        lanes = min(128, max(2, power_of_two(product.k // gpu_vector_width(product, device))))
        items = product.matrices * ceil_div(product.m, _rows(product)) * product.n * lanes
        if items <= 2048 * device.compute_units and not device.is_mobile_gpu:
            along_k.insert(0, (lanes, 128 // lanes, 1))
        shapes = along_k if _along_k(product) else [(128, 4, 1), (128, 8, 1), (32, 16, 16)]
        if device.is_mobile_gpu and not _along_k(product):
            shapes = [(8, 16, 1), (32, 4, 1), (4, 32, 4)]
        return [
            {"LANES": min(lanes, power_of_two(product.k), group_limit(device) // columns), "COLUMNS": columns}
            | {"VW": gpu_vector_width(product, device), "SPLIT": split}
            for lanes, columns, split in [*shapes, (16, 4, 1)]
        ]

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule:
        groups = (
            product.matrices
            * ceil_div(product.m, _rows(product))
            * ceil_div(product.n, _columns(product, config))
        )
        group = config["LANES"] * config["COLUMNS"]
        passes = in_parts(product, device, config["SPLIT"], "skinny", product.a, groups, group)
        in_flight = 2 if device.is_mobile_gpu else 8
        return joined(passes, Schedule([], hardware(device) | {"IN_FLIGHT": in_flight, "TM": _rows(product)}))
