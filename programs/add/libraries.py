"""How other libraries add two vectors."""

from collections.abc import Callable
from typing import Any

from cksweep.api import Inputs


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    return lambda: numpy.add(t["x"], t["y"], out=t["z"])


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    return lambda: torch.add(t["x"], t["y"], out=t["z"])
