"""The host side of matrix.h: a problem as a batch of matrix products."""

from dataclasses import dataclass
from typing import Protocol

from cksweep.api import Argument, Config, Device, Launch, Schedule, ceil_div

from .geometry import flat, group_limit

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
    element_bytes: int
    k_run: int  # B_K_RUN
    b_image: tuple[int, int]  # the size of B as an image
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


def with_packing(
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


def in_parts(
    product: Product, device: Device, split: int, kernel: str, a: str, groups: int, group: int
) -> tuple[list[Launch], dict[str, int]]:
    """The launches and scratch of a kernel with `groups` groups for each of `split` parts of K."""
    launch = flat(
        kernel, [a, *product.operands, "parts" if split > 1 else product.c], groups * split * group, group
    )
    if split == 1:
        return [launch], {}
    quads = product.matrices * product.m * ceil_div(product.n, 4)
    add = flat("add_parts", ["parts", *product.operands], quads, min(64, group_limit(device)))
    return [launch, add], {"parts": split * quads * 4}


class Core(Protocol):
    """The host side of one matrix core."""

    def valid(self, product: Product, config: Config, device: Device) -> bool: ...

    def defaults(self, product: Product, device: Device) -> list[Config]: ...

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule: ...
