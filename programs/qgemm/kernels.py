"""Finds the host side of each variant."""

from typing import Protocol

from cksweep.api import Config, Device, Inputs, Schedule, Variant

from ..common.geometry import flat, group_limit
from . import cpu, gpu, weights


class Kernel(Protocol):
    def valid(self, p: Inputs, config: Config, device: Device) -> bool: ...

    def defaults(self, p: Inputs, device: Device) -> list[Config]: ...

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule: ...


class Baseline:
    def valid(self, p: Inputs, config: Config, device: Device) -> bool:
        return config["WG"] <= group_limit(device)

    def defaults(self, p: Inputs, device: Device) -> list[Config]:
        return [{"WG": min(64, group_limit(device))}]

    def schedule(self, p: Inputs, config: Config, device: Device) -> Schedule:
        return Schedule(
            [flat("baseline", ["x", *weights.stored(p), "y"], p.m * p.n, config["WG"])],
            weights.defines(p, device),
        )


OWN: dict[str, Kernel] = {
    "baseline": Baseline(),
    "teams": gpu.Teams(),
    "streamed": gpu.Streamed(),
    "fused_f16": gpu.Fused(),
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
