"""The first layer of a language model: rows of a table in qgemm's formats."""

import numpy as np

from cksweep.api import Arrays, BadInput, Config, Device, Inputs, Schedule, Tensor

from ..common.geometry import flat, hardware
from ..common.variants import Baseline
from ..qgemm import formats


def unsupported(p: Inputs) -> str | None:
    return formats.misfit(p)


def tensors(p: Inputs) -> dict[str, Tensor]:
    if reason := unsupported(p):
        raise BadInput(reason)
    return {
        "tokens": Tensor((p.m,), dtype="int32", span=(0, p.n)),
        "w": formats.weights_tensor(p),
        "y": Tensor((p.m, p.k), "out"),
    }


def _terms(p: Inputs, data: Arrays) -> formats.Terms:
    return formats.terms(p, data, np.clip(data["tokens"], 0, p.n - 1))


def reference(p: Inputs, data: Arrays) -> Arrays:
    scales, levels, offsets = _terms(p, data)
    return {"y": (scales * levels + offsets).reshape(p.m, p.k)}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    scales, levels, offsets = _terms(p, data)
    return {"y": (np.abs(scales) * levels + np.abs(offsets)).reshape(p.m, p.k)}


def flops(p: Inputs) -> int:
    return int(2 * p.m * p.k)


def bytes_moved(p: Inputs) -> int:
    """Only the tokens' rows are read."""
    return int(p.m * (4 + formats.weights_tensor(p).shape[1] + 4 * p.k))


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    return Baseline().valid(p, config, device)


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    return Baseline().defaults(p, device)


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    launch = flat("baseline", ["tokens", "w", "w", "w", "y"], p.m * p.k, config["WG"])
    return Schedule([launch], formats.defines(p) | hardware(device) | {"M": p.m, "N": p.n, "K": p.k})
