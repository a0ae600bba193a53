"""Reads each variant's traits in program.yaml: which problems it serves, and on which matrix core."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from cksweep.api import Inputs, Variant

from ..common.gpu import tiled
from ..common.hopper import hopper
from ..common.products.cores import CORES
from ..common.products.matrix import Core
from . import bands, grouped, winograd
from .products import Reading, is_pointwise

MOST_UNROLLED_TAPS = 128


@dataclass(frozen=True)
class Traits:
    core: Core | None  # its family's; None if it has a kernel of its own
    directions: list[str]
    dtypes: list[str]
    layouts: list[str]
    only: str  # one of KINDS, if it serves no other layers
    reading: Reading
    half_sums: bool

    def serves(self, p: Inputs) -> bool:
        return (
            p.direction in self.directions
            and p.dtype in self.dtypes
            and p.layout in self.layouts
            and (not self.only or KINDS[self.only](p))
        )


def is_depthwise(p: Inputs) -> bool:
    return bool(p.channels == p.groups and p.kernel_h * p.kernel_w <= MOST_UNROLLED_TAPS)


KINDS: dict[str, Callable[[Inputs], bool]] = {
    "pointwise": is_pointwise,
    "windows": lambda p: not is_pointwise(p),
    "depthwise": lambda p: is_depthwise(p) and not p.residual,
    "few_channels": bands.has_few_channels,
    "grouped": grouped.serves,
    "winograd": winograd.serves,
}


@cache
def traits(variant: Variant) -> Traits:
    stated, core = variant.traits, CORES.get(variant.family)
    if stated.get("deep") and isinstance(core, tiled.Tiled | hopper.Split):
        core = core.deepened()  # K is split into very many parts
    return Traits(
        core,
        directions=stated.get("directions", ["forward", "backward_data"]),
        dtypes=stated.get("dtypes", ["float32", "float16"]),
        layouts=stated.get("layouts", ["nchw", "nhwc"]),
        only=stated.get("only", ""),
        reading=Reading[stated.get("reading", "in_place").upper()],
        half_sums=bool(stated.get("half_sums")),
    )
