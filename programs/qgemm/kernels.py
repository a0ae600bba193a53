"""Finds the host side of each variant."""

from cksweep.api import Config, Device, Inputs, Schedule, Variant

from ..common import variants
from ..common.geometry import flat
from ..common.variants import Kernel
from . import cpu, gpu, weights


class Baseline(variants.Baseline):
    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return Schedule(
            [flat("baseline", ["x", *weights.stored(p), "y"], p.m * p.n, config["WG"])],
            weights.defines(p, device),
        )


OWN: dict[str, Kernel] = {
    "baseline": Baseline(),
    "teams": gpu.Teams(),
    "teams_image": gpu.Teams(x_in_image=True),
    "staged": gpu.Staged(),
    "streamed": gpu.Streamed(),
    "fused_f16": gpu.Fused(),
    "fused_mma": gpu.FusedMma(),
    "strips": cpu.Strips(),
    "strips_int8": cpu.Bytes(),
    "strips_int8_f16": cpu.Bytes(),
    "panels": cpu.Panels(),
}


def kernel_of(p: Inputs, variant: Variant) -> Kernel | None:
    """Returns None if the variant is not for the problem's dtype."""
    if p.dtype not in variant.traits.get("dtypes", [p.dtype]):
        return None
    return OWN.get(variant) or gpu.Expanding(variant.family)
