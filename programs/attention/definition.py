"""What attention computes, in float64."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays, Inputs

HIDDEN_SHARE = 0.2  # of the seeded mask's elements
ROWS_AT_ONCE = 256
FEW_TERMS = 144  # see `magnitudes`


class Block(NamedTuple):
    """Some queries of one head."""

    place: tuple[int, int, slice]  # in bhsd
    shares: Array  # of the keys that any of them sees
    v: Array  # one row for each of those keys
    score_sizes: Array  # one for each query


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
    """Returns the inputs in bhsd."""
    return data | {name: reordered(p, data[name]) for name in ("q", "k", "v")}


def seeded_mask(p: Inputs) -> Array:
    """Returns a mask that shifts some scores and hides others. With several queries, one sees no key."""
    rng = np.random.default_rng(0)
    mask = rng.uniform(-2, 2, (p.batch, p.queries, p.keys))
    mask[rng.random(mask.shape) < HIDDEN_SHARE] = -np.inf
    mask[:, 1:2] = -np.inf
    return mask


def _blocks(p: Inputs, data: Arrays) -> Iterator[Block]:
    """Yields the softmax of every score, for some queries of one head at a time."""
    data = heads_first(p, data)
    for item, head in np.ndindex(p.batch, p.heads):
        used = int(np.clip(data["used"][item], 0, p.keys)) if p.cache else p.keys
        k, v = (data[name][item, head // (p.heads // p.kv_heads), :used] for name in ("k", "v"))
        longest_key = _lengths(k).max(initial=0)
        for first in range(0, p.queries, ROWS_AT_ONCE):
            rows = slice(first, min(first + ROWS_AT_ONCE, p.queries))
            seen = np.arange(rows.start, rows.stop) + 1 + used - p.queries if p.causal else np.array([used])
            least, most = np.maximum(seen[[0, -1]], 0)
            q = scale(p) * data["q"][item, head, rows]
            scores = q @ k[:most].T
            if p.mask:
                scores += data["mask"][item, rows, :most]
            np.copyto(scores[:, least:], -np.inf, where=np.arange(least, most) >= seen[:, None])
            scores -= scores.max(axis=1, keepdims=True, initial=np.finfo(np.float64).min)
            shares = np.exp(scores, out=scores)
            sums = shares.sum(axis=1, keepdims=True)
            shares *= 1 / np.where(sums == 0, 1, sums)
            score_sizes = _lengths(q) * longest_key / math.sqrt(p.head_size)
            yield Block((item, head, rows), shares, v[:most], score_sizes)


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.nan_to_num(np.einsum("ij,ij->i", rows, rows)))
    return lengths


def attend(p: Inputs, data: Arrays) -> Array:
    """Returns each query's mean of the rows of v, weighted by its shares."""
    y = np.empty(data["q"].shape)
    for block in _blocks(p, data):
        reordered(p, y)[block.place] = block.shares @ block.v
    return y


def magnitudes(p: Inputs, data: Arrays, terms: int) -> Array:
    """Scales the weighted values by the size of a score, whose rounding is a share's relative error.

    The limits take a sum to cancel as `terms` equal terms would. A row with a few large shares, such as an
    early causal one, cancels far less. So the root of its terms' squares sets a least size. The limits of
    float32 grow with the terms by themselves, and need less of that.
    """
    cancellation = math.sqrt(terms if p.dtype == "float16" else min(terms, FEW_TERMS))
    sizes = np.empty(data["q"].shape)
    for block in _blocks(p, data):
        weighted = (block.shares @ np.abs(block.v)) * (1 + block.score_sizes[:, None])
        uncancelled = np.sqrt(np.square(block.shares) @ np.square(block.v))
        reordered(p, sizes)[block.place] = np.maximum(weighted, cancellation * uncancelled)
    return sizes


def pairs(p: Inputs) -> int:
    """Counts the scores of one head that `causal` does not hide."""
    seeing = min(p.queries, p.keys)
    return int(seeing * p.keys - seeing * (seeing - 1) // 2 if p.causal else p.queries * p.keys)
