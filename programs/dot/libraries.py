"""How other libraries take a dot product."""

from collections.abc import Callable
from typing import Any

from cksweep.api import BadInput, Inputs


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    x, y = t["x"].ravel(), t["y"].ravel()
    return lambda: numpy.dot(x, y)


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    x, y = t["x"].ravel(), t["y"].ravel()
    return lambda: torch.dot(x, y)


def with_clblast(p: Inputs, t: dict[str, Any], clblast: Any) -> Any:
    if p.dtype == "float16":
        raise BadInput("CLBlast computes in halves, which is other arithmetic")
    return clblast.routine("dot", p.batch * p.height * p.width, t["result"], 0, t["x"], 0, 1, t["y"], 0, 1)
