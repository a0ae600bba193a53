"""The host side of the cores for NVIDIA's matrix units: tf32.cl and mma_f16.cl."""

from dataclasses import dataclass

from cksweep.api import Config, Device

from ..gpu.tiled import Tiled
from ..hopper import hopper
from ..products.matrix import Product


def local_bytes(device: Device) -> int:
    """Returns what a group may have. Only on Hopper is the driver known to grant more than it reports."""
    return hopper.LOCAL_BYTES if "nv_sm_90a" in device.extensions else device.local_bytes


@dataclass(frozen=True)
class MatrixUnits(Tiled):
    """The cores that include mma.h, which are each for one dtype."""

    element_bytes: int = 4
    least_k: int = 1
    least_run: int = 1  # it copies aligned runs of this many elements

    def threads(self, config: Config) -> int:
        return config["BM"] // config["WM"] * (config["BN"] // config["WN"]) * 32

    def fits(self, product: Product, config: Config, device: Device) -> bool:
        step = (config["BM"] + config["BN"]) * config["BK"]
        plain = [runs for runs in (product.a_runs, product.b_runs) if runs.plain]
        return (
            product.element_bytes == self.element_bytes
            and all(runs.length % self.least_run == 0 for runs in plain)
            and product.k >= self.least_k
            and step * self.element_bytes <= 512 * self.threads(config)  # the copies are unrolled
            and config["STAGES"] * step * self.element_bytes <= local_bytes(device)
        )


# The rates were measured on an H100.
_WARPS = ("BM", "BN", "BK", "WM", "WN", "STAGES")
_TF32_TILES: dict[tuple[int, ...], float] = {
    (128, 128, 16, 64, 64, 3): 163,
    (64, 128, 16, 64, 32, 3): 156,
    (64, 128, 32, 64, 32, 3): 155,
    (128, 64, 32, 64, 32, 3): 146,
    (64, 64, 32, 32, 32, 3): 140,
    (64, 64, 16, 32, 32, 4): 132,
    (32, 128, 16, 32, 32, 4): 120,
    (64, 32, 16, 32, 32, 4): 120,
    (32, 64, 16, 32, 32, 4): 112,
}
# The error of its bfloat16 terms can pass the limit of a shorter sum.
TF32_BF16 = MatrixUnits(_WARPS, _TF32_TILES, starts=6, defines={"BF16_REST": 1}, least_k=64)
TF32X3 = MatrixUnits(_WARPS, _TF32_TILES, starts=1, defines={"BF16_REST": 0})
FLOAT16 = MatrixUnits(
    _WARPS,
    {(128, 128, 64, 64, 64, 3): 700, (128, 64, 32, 64, 32, 4): 550, (64, 64, 32, 32, 32, 4): 490},
    starts=3,
    defines={"HALF_PANELS": 1},
    element_bytes=2,
    least_run=8,
)
