"""How other libraries normalise rows."""

from collections.abc import Callable
from typing import Any

from cksweep.api import Inputs


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> Callable[[], Any]:
    functions = torch.nn.functional
    if p.kind == "rms":
        return lambda: functions.rms_norm(t["x"], [p.width], t["weight"], p.epsilon)
    return lambda: functions.layer_norm(t["x"], [p.width], t["weight"], t["bias"], p.epsilon)
