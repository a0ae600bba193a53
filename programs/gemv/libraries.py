"""How other libraries multiply a matrix by a vector."""

from collections.abc import Callable
from typing import Any

from cksweep.api import BadInput, Inputs

ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    a, x, y = t["a"].swapaxes(1, 2) if p.trans else t["a"], t["x"][..., None], t["y"][..., None]
    if (p.alpha, p.beta) == (1, 0):
        return lambda: numpy.matmul(a, x, out=y)
    return lambda: p.alpha * (a @ x) + p.beta * y if p.beta else p.alpha * (a @ x)


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    a, x, y = t["a"].swapaxes(1, 2) if p.trans else t["a"], t["x"], t["y"]
    if p.batch > 1:
        x, y = x[..., None], y[..., None]
        return lambda: y.baddbmm_(a, x, beta=p.beta, alpha=p.alpha)
    a, x, y = a[0], x[0], y[0]
    return lambda: y.addmv_(a, x, beta=p.beta, alpha=p.alpha)


def with_clblast(p: Inputs, t: dict[str, Any], clblast: Any) -> Any:
    if p.dtype == "float16" or p.batch > 1:
        raise BadInput("CLBlast's gemv has no batches, and sums halves as halves")
    shape = [ROW_MAJOR, TRANSPOSED if p.trans else AS_IT_IS, p.height, p.width]
    return clblast.routine("gemv", *shape, p.alpha, t["a"], 0, p.width, t["x"], 0, 1, p.beta, t["y"], 0, 1)
