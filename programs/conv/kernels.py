"""Finds the host side of each variant, and has that of the matrix cores and the baseline."""

import math
from dataclasses import dataclass

from cksweep.api import Config, Device, Inputs, Schedule, Variant, ceil_div

from ..common import variants
from ..common.geometry import flat, group_limit
from ..common.products.matrix import Core, Product, joined
from . import bands, depthwise, grouped, layouts, textures, winograd
from .definition import axes
from .products import Reading, as_product, is_pointwise, reaches_every_pixel
from .variants import is_depthwise, traits

LEAST_WORK_FOR_A_COPY = (
    1 << 25
)  # multiply-adds. With fewer, the copy's launch costs more than matrix units save


class Baseline(variants.Baseline):
    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        if layouts.is_in_quads(p):
            return textures.baseline(p, config, device)
        product, (down, across) = as_product(p), axes(p)
        items = {
            "forward": p.batch * p.out_channels * down.outputs * across.outputs,
            "backward_data": p.batch * p.channels * p.height * p.width,
            "backward_weights": p.out_channels * p.channels // p.groups * p.kernel_h * p.kernel_w,
        }[p.direction]
        launch = flat("baseline", [product.a, *product.operands], items, config["WG"])
        return Schedule([launch], product.all_defines)


@dataclass(frozen=True)
class OnCore:
    """One of the shared matrix cores, and any pass that must come before it."""

    core: Core
    reading: Reading

    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        product = as_product(p, self.reading)
        return product.n <= 2**30 and self.core.valid(product, config, device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        if self.reading == Reading.WINDOWS and is_pointwise(p):
            return []  # the pointwise variant is the same with less indexing
        is_only_a_fallback = is_depthwise(p) and p.groups > 1 and p.dtype != "int8"
        has_own_kernels = p.direction == "forward" and p.out_channels == p.groups and not p.residual
        if is_only_a_fallback and (has_own_kernels or self.reading != Reading.WINDOWS):
            return []
        product = as_product(p, self.reading)
        is_short = product.matrices * product.m * product.n * product.k < LEAST_WORK_FOR_A_COPY
        if product.b == "x_copy" and is_short and p.dtype == "float16" and device.type == "gpu":
            return []
        starts = self.core.defaults(product, device)
        return starts[:1] if is_only_a_fallback else starts

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        product = as_product(p, self.reading)
        multiply = self.core.schedule(product, config | {"PACK": 1}, device)  # a CPU can only take dy packed
        if p.direction == "backward_data":
            return joined(_clearing(p, device), multiply)
        if product.b != "x_copy":
            return multiply
        copying = _padded_copy(p) if self.reading == Reading.PADDED_COPY else _copy(p, product, device)
        return joined(copying, multiply)


def _clearing(p: Inputs, device: Device) -> Schedule:
    """Clears dx, if the stride leaves pixels that no phase reaches."""
    if reaches_every_pixel(p):
        return Schedule([])
    run, group = (4096, 1) if device.type == "cpu" else (4, min(256, group_limit(device)))
    size = p.batch * p.channels * p.height * p.width
    return Schedule([flat("clear", ["dx"], ceil_div(size, run), group)], {"CLEAR_RUN": run})


def _copy(p: Inputs, product: Product, device: Device) -> Schedule:
    """Makes the copy of channels_last.h."""
    elements = math.prod(product.defines[name] for name in ("IMAGES", "H", "W", "CG")) * p.groups
    pieces = elements * product.element_bytes // 16
    copy = flat("copy_channels_last", ["x", "x_copy"], pieces, min(128, group_limit(device)))
    return Schedule([copy], scratch={"x_copy": 4 * pieces})


def _padded_copy(p: Inputs) -> Schedule:
    """Makes the copy of backward_weights.h."""
    down, across = axes(p)
    rows = p.batch * down.span(down.outputs)
    copy = flat("channels_last", ["x", "x_copy"], rows * p.groups, 1)
    return Schedule([copy], scratch={"x_copy": rows * across.span(across.outputs) * p.channels})


OWN: dict[str, variants.Kernel] = {
    "depthwise": depthwise.InBlocks(),
    "depthwise_nhwc": depthwise.ChannelsLast(),
    "depthwise_cpu": bands.Depthwise(),
    "few_channels_cpu": bands.FewChannels(),
    "weights_depthwise": depthwise.Weights(),
    "grouped_nhwc": grouped,
    "winograd": winograd,
    "baseline": Baseline(),
}


def kernel_of(variant: Variant) -> variants.Kernel:
    """A variant that is not in the table is a matrix core's, or else one for nc4hw4."""
    about = traits(variant)
    if about.core:
        return OnCore(about.core, about.reading)
    return OWN.get(variant) or textures.InQuads(about)
