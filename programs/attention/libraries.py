"""How other libraries compute attention."""

from collections.abc import Callable
from typing import Any

from cksweep.api import Inputs

from .definition import scale


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> list[Callable[[], Any]]:
    """Offers the fused call in each form that applies, and the unfused form where nothing is hidden."""
    used = int(t["used"][0]) if p.cache else p.keys
    q, k, v = t["q"], t["k"][:, :, :used], t["v"][:, :, :used]
    fused = torch.nn.functional.scaled_dot_product_attention
    hides_later = p.causal and p.queries > 1
    # PyTorch's flag aligns the first query with the first key.
    is_causal = hides_later and p.queries == used and not p.mask
    mask = t["mask"][:, None, :, :used] if p.mask else None
    if hides_later and not is_causal:
        later = q.new_full((p.queries, used), -torch.inf).triu(used - p.queries + 1)
        mask = later if mask is None else mask + later
    grouped = p.heads != p.kv_heads
    calls = [lambda: fused(q, k, v, mask, is_causal=is_causal, scale=scale(p), enable_gqa=grouped)]
    if not (p.mask or hides_later):
        rows = q.reshape(p.batch, p.kv_heads, -1, p.head_size)
        calls.append(lambda: fused(rows, k, v, scale=scale(p)).reshape(q.shape))
        calls.append(lambda: (torch.softmax((scale(p) * rows) @ k.mT, -1) @ v).reshape(q.shape))
    return calls
