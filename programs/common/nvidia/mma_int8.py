"""The host side of mma_int8.cl."""

from cksweep.api import Config, Device, Schedule, ceil_div

from ..gpu.int8_teams import on_rows
from ..products.int8 import as_layer
from ..products.matrix import Product

STEP = 64  # bytes of k
FEW_PLACES = 8  # with no more, the weights' bytes bound a product, and int8_teams shares them out better
PARAMETERS = ("BM", "BN", "WM", "WN", "STAGES")
TILES = [(128, 128, 64, 64, 2), (128, 64, 64, 32, 3), (64, 64, 32, 32, 4), (32, 32, 16, 32, 4)]


def _threads(config: Config) -> int:
    return config["BM"] // config["WM"] * (config["BN"] // config["WN"]) * 32


def _tiles(product: Product, config: Config) -> int:
    layer = as_layer(product)
    return product.matrices * ceil_div(layer.places, config["BM"]) * ceil_div(layer.channels, config["BN"])


def valid(product: Product, config: Config, device: Device) -> bool:
    return (
        product.k_run % 16 == 0
        and 0 < _threads(config) <= 4 * min(config["BM"], config["BN"])  # four work-items copy a line
        and config["STAGES"] * (config["BM"] + config["BN"]) * STEP < device.local_bytes
    )


def defaults(product: Product, device: Device) -> list[Config]:
    """The largest tiles that the layer fills, and that still give every compute unit work."""
    layer, configs = as_layer(product), [dict(zip(PARAMETERS, tile, strict=True)) for tile in TILES]
    if layer.places <= FEW_PLACES:
        return []
    filled = [each for each in configs if each["BN"] < 2 * layer.channels and each["BM"] < 2 * layer.places]
    return [each for each in filled if _tiles(product, each) >= 2 * device.compute_units] or configs[-1:]


def schedule(product: Product, config: Config, device: Device) -> Schedule:
    return on_rows(product, device, _tiles(product, config), _threads(config))
