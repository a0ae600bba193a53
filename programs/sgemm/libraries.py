"""How other libraries multiply matrices, each into an output that is made ahead."""

from collections.abc import Callable
from typing import Any

from cksweep.api import BadInput, Inputs

ROW_MAJOR, AS_IT_IS, TRANSPOSED = 101, 111, 112
TOLERANCES = {"torch_tf32": 4096}


def _operands(p: Inputs, t: dict[str, Any]) -> tuple[Any, Any]:
    return t["a"].swapaxes(1, 2) if p.trans_a else t["a"], t["b"].swapaxes(1, 2) if p.trans_b else t["b"]


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    if p.dtype == "float16":
        raise BadInput("NumPy has no BLAS for float16")
    a, b = _operands(p, t)
    if (p.alpha, p.beta) == (1, 0):
        return lambda: numpy.matmul(a, b, out=t["c"])
    return lambda: p.alpha * (a @ b) + p.beta * t["c"] if p.beta else p.alpha * (a @ b)


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    a, b, c = *_operands(p, t), t["c"]
    if p.batch > 1:
        return lambda: c.baddbmm_(a, b, beta=p.beta, alpha=p.alpha)
    a, b, c = a[0], b[0], c[0]
    if (p.alpha, p.beta) == (1, 0):
        return lambda: torch.mm(a, b, out=c)
    return lambda: c.addmm_(a, b, beta=p.beta, alpha=p.alpha)


def with_torch_tf32(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    torch.backends.cuda.matmul.allow_tf32 = True
    return with_torch(p, t, torch)


def with_clblast(p: Inputs, t: dict[str, Any], clblast: Any) -> Any:
    if p.dtype == "float16":
        raise BadInput("CLBlast sums halves as halves, which is other arithmetic")
    shape = [
        ROW_MAJOR,
        *(TRANSPOSED if trans else AS_IT_IS for trans in (p.trans_a, p.trans_b)),
        p.m,
        p.n,
        p.k,
    ]
    # Each matrix's offset and pitch.
    a, b, c = (0, p.m if p.trans_a else p.k), (0, p.k if p.trans_b else p.n), (0, p.n)
    if p.batch > 1:
        operands = [p.alpha, t["a"], *a, p.m * p.k, t["b"], *b, p.k * p.n, p.beta, t["c"], *c, p.m * p.n]
        return clblast.routine("gemmStridedBatched", *shape, *operands, p.batch)
    scratch = clblast.scratch("GemmTempBufferSize", *shape, *a, *b, *c)
    operands = [p.alpha, t["a"], *a, t["b"], *b, p.beta, t["c"], *c]
    return clblast.routine("gemmWithTempBuffer", *shape, *operands, scratch=scratch)
