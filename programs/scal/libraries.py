"""How other libraries scale a vector."""

from collections.abc import Callable
from typing import Any

from cksweep.api import BadInput, Inputs


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    return lambda: numpy.multiply(t["x"], p.alpha, out=t["x"])


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    return lambda: t["x"].mul_(p.alpha)


def with_clblast(p: Inputs, t: dict[str, Any], clblast: Any) -> Any:
    if p.dtype == "float16":
        raise BadInput("CLBlast computes in halves, which is other arithmetic")
    return clblast.routine("scal", p.batch * p.height * p.width, p.alpha, t["x"], 0, 1)
