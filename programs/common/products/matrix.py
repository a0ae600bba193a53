"""The host side of matrix.h: a problem as a batch of matrix products."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cksweep.api import Argument, Config, Device, Schedule, ceil_div

from ..geometry import flat, group_limit

PACK_RUN = 64
MOST_PARTS, FOLDED = 64, 16  # more parts of K than the first are folded onto the second


class Runs(NamedTuple):
    """How an operand lies in memory."""

    along_k: bool = False  # otherwise along m or n
    length: int = 1  # elements are adjacent within runs of this many, which start at multiples of it
    plain: bool = False  # it is a batch of row-major matrices, whose rows are those runs

    def vector(self, element_bytes: int) -> int:
        """The most elements that one aligned access can take."""
        return math.gcd(self.length, 16 // element_bytes)


SCATTERED = Runs()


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
    b_image: tuple[int, int] = (0, 0)  # the size of B as an image
    bias: str | None = None
    alpha: float = 1.0
    beta: float = 0.0
    relu: bool = False
    constant_a: bool = False  # weights, which are packed ahead
    more: tuple[Argument, ...] = ()  # MORE_PARAMETERS
    constant_b: bool = False  # as constant_a
    # Only the cores for Hopper read the rest.
    a_runs: Runs = SCATTERED
    b_runs: Runs = SCATTERED
    c_along_m: bool = False
    c_run: int = 1  # as Runs.length
    c_plain: bool = False  # as Runs.plain

    @property
    def c_bytes(self) -> int:
        return self.defines.get("OUT_BYTES", self.element_bytes)

    @property
    def operands(self) -> list[Argument]:
        return [self.b, self.c, self.bias or self.stand_in, self.alpha, self.beta, *self.more]

    @property
    def stand_in(self) -> str:
        """The argument for a pointer that is not read. Never weights, which could then not be freed."""
        return self.a if self.constant_b else self.b

    @property
    def all_defines(self) -> dict[str, int]:
        sizes = {"MATRICES": self.matrices, "M": self.m, "N": self.n, "K": self.k}
        terms = {"HAS_ALPHA": self.alpha != 1, "HAS_BIAS": bool(self.bias), "READS_C": self.beta != 0}
        return self.defines | sizes | terms | {"RELU": self.relu}


def joined(*schedules: Schedule) -> Schedule:
    """One after another."""
    return Schedule(
        [launch for s in schedules for launch in s.launches],
        {name: value for s in schedules for name, value in s.defines.items()},
        {name: length for s in schedules for name, length in s.scratch.items()},
        [launch for s in schedules for launch in s.prepare],
        {name: shape for s in schedules for name, shape in s.images.items()},
    )


def packing(product: Product, device: Device, panel: int) -> Schedule:
    """The packing of A, if `panel` is not 0."""
    run = PACK_RUN if device.type == "cpu" else 1
    defines = {"PANEL": panel, "PACK_RUN": run}
    if not panel:
        return Schedule([], defines)
    panels = product.matrices * ceil_div(product.m, panel)
    scratch = {"panels": panels * panel * product.k}
    pack = flat(
        "pack_a", [product.a, "panels"], panels * ceil_div(product.k, run), min(16, group_limit(device))
    )
    if product.constant_a:
        return Schedule([], defines, scratch, prepare=[pack])
    return Schedule([pack], defines, scratch)


def in_parts(
    product: Product, device: Device, split: int, kernel: str, a: str, groups: int, group: int
) -> Schedule:
    """A kernel with `groups` groups for each of `split` parts of K."""
    launch = flat(
        kernel, [a, *product.operands, "parts" if split > 1 else product.c], groups * split * group, group
    )
    if split == 1:
        return Schedule([launch], product.all_defines)
    quads = product.matrices * product.m * ceil_div(product.n, 4)
    add = flat("add_parts", ["parts", *product.operands], quads, min(64, group_limit(device)))
    scratch = {"parts": split * quads * 4}
    if split <= MOST_PARTS:
        return Schedule([launch, add], product.all_defines, scratch)
    fold = flat("fold_parts", ["parts"], FOLDED * quads, min(64, group_limit(device)))
    return Schedule([launch, fold, add], product.all_defines | {"FOLDED": FOLDED}, scratch)


class Core(Protocol):
    """The host side of one matrix core."""

    def valid(self, product: Product, config: Config, device: Device) -> bool: ...

    def defaults(self, product: Product, device: Device) -> list[Config]: ...

    def schedule(self, product: Product, config: Config, device: Device) -> Schedule: ...
