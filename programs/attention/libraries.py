"""How other libraries compute attention."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from cksweep.api import BadInput, Inputs

from .definition import heads_first, scale
from .storage import storage_of

BACKENDS = ("CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION", "MATH")
TOLERANCES = {"torch": 2}  # its fused kernels take the same shortcuts as ours on the matrix units
Call = Callable[[], Any]


def _on_each_backend(call: Call, torch: Any) -> list[Call]:
    """Returns the fused call once for each of PyTorch's backends that accepts it."""
    attention = torch.nn.attention

    def on(backend: str) -> Any:
        with attention.sdpa_kernel(getattr(attention.SDPBackend, backend)):
            return call()

    accepted: list[Call] = []
    for backend in BACKENDS:
        with warnings.catch_warnings(action="ignore"):  # each says why it declines
            try:
                on(backend)
            except RuntimeError:
                continue
        accepted.append(partial(on, backend))
    return accepted


def with_torch(p: Inputs, t: dict[str, Any], torch: Any) -> list[Call]:
    """Offers the fused call in each form and on each backend, and separate products around a softmax."""
    if p.order or p.softcap:
        raise BadInput("it has no single call for attention with an order or a soft cap")
    used = int(t["used"][0]) if p.cache else p.keys
    ordered: dict[str, Any] = heads_first(p, t)
    q, k, v = ordered["q"], ordered["k"][:, :, :used], ordered["v"][:, :, :used]
    fused = partial(torch.nn.functional.scaled_dot_product_attention, scale=scale(p))
    hides_later = p.causal and p.queries > 1
    mask = None
    if p.mask:
        mask = t["mask"] if p.mask_by_head else t["mask"][:, None]
        mask = mask.repeat(p.batch // p.mask_batch, 1, 1, 1)[..., :used]
    if hides_later or p.window:
        hidden = q.new_full((p.queries, used), -torch.inf)
        unseen = hidden.triu(used - p.queries + 1)
        if p.window:
            unseen += hidden.tril(used - p.queries - p.window)
        mask = unseen if mask is None else mask + unseen
    # PyTorch's flag aligns the first query with the first key.
    is_only_causal = hides_later and p.queries == used and not (p.mask or p.window)
    hiding = {"is_causal": True} if is_only_causal else {"attn_mask": mask}
    grouped, ignored = p.heads != p.kv_heads, q.new_zeros(1)

    def as_rows() -> Any:
        """Returns the queries of all heads that share a kv head as one matrix."""
        return q.reshape(p.batch, p.kv_heads, -1, p.head_size)

    def in_three_calls() -> Any:
        scores = torch.baddbmm(ignored, as_rows().flatten(0, 1), k.flatten(0, 1).mT, beta=0, alpha=scale(p))
        if mask is not None:
            scores.view(p.batch, p.heads, p.queries, used).add_(mask)
        return torch.bmm(torch.softmax(scores, -1), v.flatten(0, 1)).reshape(q.shape)

    forms: list[Call] = [lambda: fused(q, k, v, enable_gqa=grouped, **hiding)]
    if grouped and mask is None:
        forms.append(lambda: fused(as_rows(), k, v).reshape(q.shape))
    # On a CPU the default is the one fused backend, and to name it would add to the wall time.
    calls = [call for form in forms for call in _on_each_backend(form, torch)] if q.is_cuda else forms
    if not p.mask and (not p.causal or p.queries <= used):  # a plain softmax gives NaN where no key is seen
        calls.append(in_three_calls)
    stored = storage_of(p, "y")
    return [partial(lambda call: stored.in_layout(call()), call) for call in calls]
