"""What attention computes, in float64."""

import math

import numpy as np

from cksweep.api import Array, Arrays, Inputs

HIDDEN_SHARE = 0.2  # of the seeded mask's elements
ROWS_AT_ONCE = 512


def scale(p: Inputs) -> float:
    return float(p.scale or 1 / math.sqrt(p.head_size))


def in_layout(p: Inputs, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Turns a shape in bhsd into the problem's layout, or back."""
    batch, second, third, size = shape
    return (batch, third, second, size) if p.layout == "bshd" else shape


def reordered(p: Inputs, array: Array) -> Array:
    """Turns an array in the problem's layout into bhsd, or back."""
    return array.swapaxes(1, 2) if p.layout == "bshd" else array


def heads_first(p: Inputs, data: Arrays) -> Arrays:
    """Returns the inputs in bhsd, as the functions below take them."""
    return data | {name: reordered(p, data[name]) for name in ("q", "k", "v")}


def seeded_mask(p: Inputs) -> Array:
    """Returns a mask that shifts some scores and hides others. With several queries, one sees no key."""
    rng = np.random.default_rng(0)
    mask = rng.uniform(-2, 2, (p.batch, p.queries, p.keys))
    mask[rng.random(mask.shape) < HIDDEN_SHARE] = -np.inf
    mask[:, 1:2] = -np.inf
    return mask


def _shares(p: Inputs, data: Arrays, item: int, head: int, rows: slice, used: int) -> Array:
    """Returns the softmax of some queries' scores."""
    keys = data["k"][item, head // (p.heads // p.kv_heads), :used]
    scores: Array = scale(p) * (data["q"][item, head, rows] @ keys.T)
    if p.mask:
        scores += data["mask"][item, rows, :used]
    if p.causal:
        scores[np.arange(used) > np.arange(p.queries)[rows, None] + used - p.queries] = -np.inf
    top = scores.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
    shares: Array = np.exp(scores - top)
    sums = shares.sum(axis=1, keepdims=True)
    shares /= np.where(sums == 0, 1, sums)
    return shares


def attend(p: Inputs, data: Arrays, v: Array) -> Array:
    """Returns each query's mean of the rows of `v`, weighted by its shares."""
    y = np.empty(data["q"].shape)
    for item, head in np.ndindex(p.batch, p.heads):
        used = int(np.clip(data["used"][item], 0, p.keys)) if p.cache else p.keys
        values = v[item, head // (p.heads // p.kv_heads), :used]
        for first in range(0, p.queries, ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            y[item, head, rows] = _shares(p, data, item, head, rows, used) @ values
    return y


def pairs(p: Inputs) -> int:
    """Counts the scores of one head that `causal` does not hide."""
    seeing = min(p.queries, p.keys)
    return int(seeing * p.keys - seeing * (seeing - 1) // 2 if p.causal else p.queries * p.keys)
