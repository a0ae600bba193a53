"""How other libraries take a softmax."""

from collections.abc import Callable
from typing import Any

from cksweep.api import BadInput, Inputs


def with_numpy(p: Inputs, t: dict[str, Any], numpy: Any) -> Callable[[], Any]:
    if p.dtype == "float16":
        raise BadInput("NumPy would round each step to float16")
    x, y = t["x"], t["y"]
    peak = x.max if p.beta >= 0 else x.min

    def softmax() -> Any:
        numpy.subtract(x, peak(axis=p.axis, keepdims=True), out=y)
        if p.beta != 1:
            numpy.multiply(y, p.beta, out=y)
        sums = numpy.exp(y, out=None if p.log else y).sum(axis=p.axis, keepdims=True)
        return numpy.subtract(y, numpy.log(sums), out=y) if p.log else numpy.divide(y, sums, out=y)

    return softmax


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    if p.beta != 1:
        raise BadInput("PyTorch's softmax has no beta")
    function = torch.log_softmax if p.log else torch.softmax
    return lambda: function(t["x"], p.axis, out=t["y"])
