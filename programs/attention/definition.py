"""What attention computes, in float64."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays, BadInput, Inputs

from .storage import mask_shape, storage_of

HIDDEN_SHARE = 0.2  # of the seeded mask's elements
ROWS_AT_ONCE = 256
RUN = 7  # rows, in the seeded order
FEW_TERMS = 144  # see `magnitudes`
FLOATS_IN_A_HALF = 2**13  # a rounding to float16 is so many to float32


class Block(NamedTuple):
    """Some queries of one head."""

    place: tuple[int, int, slice]  # in bhsd
    shares: Array  # of the keys that any of them sees
    v: Array  # one row for each of those keys
    score_bounds: Array  # for each query, what no sum of its products with a key can pass
    mask_sizes: Array  # for each query, the size at which adding the mask rounds its highest scores


def scale(p: Inputs) -> float:
    return float(p.scale or 1 / math.sqrt(p.head_size))


def most_seen(p: Inputs) -> int:
    """Counts the keys that one query sees at most."""
    return int(min(p.keys, p.window or p.keys))


def heads_first(p: Inputs, data: Arrays) -> Arrays:
    """Returns the inputs with q, k and v in bhsd, and their tokens in order."""
    found = dict(data)
    for name in "qkv":
        own = data[name]
        if p.order:
            own = own.reshape(p.batch * p.keys, -1)[data["order"].astype(int)].reshape(own.shape)
        found[name] = storage_of(p, name).by_heads(own)
    return found


def as_stored(p: Inputs, data: Arrays, y: Array) -> Array:
    """Undoes `heads_first`, for a result."""
    stored: Array = storage_of(p, "y").in_layout(y)
    if p.order:
        stored = stored.reshape(p.batch * p.keys, -1)[data["order"].ravel().argsort()].reshape(stored.shape)
    return np.ascontiguousarray(stored)


def seeded_order(p: Inputs) -> Array:
    """Returns an order in which short runs of neighbouring rows stay together, as those of a window do."""
    rows = np.arange(p.batch * p.keys)
    runs = np.random.default_rng(0).permutation(rows.size // RUN + 1)
    return np.argsort(runs[rows // RUN], kind="stable")


def require_permutation(order: Array) -> None:
    if not np.array_equal(np.sort(order.ravel()), np.arange(order.size)):
        raise BadInput(f"order must hold each number from 0 to {order.size - 1} once")


def seeded_mask(p: Inputs) -> Array:
    """Returns a mask that shifts some scores and hides others.

    The second query sees no key. The third has the lowest finite value on all that it sees.
    """
    rng = np.random.default_rng(0)
    mask = rng.uniform(-2, 2, mask_shape(p))
    mask[..., 2:3, :] = np.finfo(p.dtype).min
    mask[rng.random(mask.shape) < HIDDEN_SHARE] = -np.inf
    mask[..., 1:2, :] = -np.inf
    return mask


def _blocks(p: Inputs, data: Arrays) -> Iterator[Block]:
    """Yields the softmax of every score, for some queries of one head at a time."""
    data, lowest = heads_first(p, data), np.finfo(p.dtype).min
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
            if p.softcap:
                scores = p.softcap * np.tanh(scores / p.softcap)
            if p.mask:
                own = data["mask"][item % p.mask_batch]
                own = np.broadcast_to(own[head] if p.mask_by_head else own, (p.queries, p.keys))
                added = own[rows, :most]
                scores[added == lowest] = 0
                scores[:] = (scores + added).astype(np.float32)  # where a very low mask absorbs the scores
            np.copyto(scores[:, least:], -np.inf, where=np.arange(least, most) >= seen[:, None])
            if p.window:
                np.copyto(scores, -np.inf, where=np.arange(most) < seen[:, None] - p.window)
            tops = scores.max(axis=1, initial=np.finfo(np.float32).min)
            scores -= tops[:, None]
            shares = np.exp(scores, out=scores)
            sums = shares.sum(axis=1, keepdims=True)
            shares *= 1 / np.where(sums == 0, 1, sums)
            bounds = _lengths(q) * longest_key
            # Where the scores are absorbed, every kernel has exactly the mask's values.
            is_absorbed = (np.abs(tops) * 2.0**-25 > bounds) | (tops == lowest)
            mask_sizes = np.where(p.mask & ~is_absorbed, np.abs(tops), 0)
            yield Block((item, head, rows), shares, v[:most], bounds[:, None], mask_sizes[:, None])


def _lengths(rows: Array) -> Array:
    lengths: Array = np.sqrt(np.nan_to_num(np.einsum("ij,ij->i", rows, rows)))
    return lengths


def attend(p: Inputs, data: Arrays) -> Array:
    """Returns each query's mean of the rows of v, weighted by its shares."""
    y = np.empty((p.batch, p.heads, p.queries, p.head_size))
    for block in _blocks(p, data):
        y[block.place] = block.shares @ block.v
    return as_stored(p, data, y)


def magnitudes(p: Inputs, data: Arrays, terms: int) -> Array:
    """Returns the sizes to which the errors of y are proportional.

    A score's absolute error is its share's relative error. A score sums head_size products, so it is off by
    about one rounding of its bound. Adding a mask rounds it once more, at the mask's size.

    The limits take a sum to cancel as `terms` equal terms would. A row with a few large shares cancels far
    less: an early causal one, or any whose scores are large. So the root of its terms' squares sets a least
    size. The limits of float32 grow with the terms by themselves, and need less of that. Those of float16
    are for storing y, and far above what float32 scores can err by.
    """
    sizes = np.empty((p.batch, p.heads, p.queries, p.head_size))
    for block in _blocks(p, data):
        mask_roundings = block.mask_sizes / terms  # the worst-case limit multiplies by the terms again
        if p.dtype == "float16":
            mask_roundings /= FLOATS_IN_A_HALF
            least_roundings: Array | float = math.sqrt(terms)
        else:
            least_roundings = np.maximum(math.sqrt(min(terms, FEW_TERMS)), block.score_bounds)
        typical_scores = block.score_bounds / math.sqrt(p.head_size)
        weighted = (block.shares @ np.abs(block.v)) * (1 + typical_scores + mask_roundings)
        uncancelled = np.sqrt(np.square(block.shares) @ np.square(block.v))
        sizes[block.place] = np.maximum(weighted, least_roundings * uncancelled)
    return as_stored(p, data, sizes)


def pairs(p: Inputs) -> int:
    """Counts the scores of one head that `causal` and `window` do not hide."""
    if not p.causal:
        return int(p.queries * p.keys)
    # The last queries see a whole window, and each before them sees one key less.
    most = most_seen(p)
    whole = min(p.queries, p.keys - most)
    seeing = min(p.queries - whole, most)
    return int((whole + seeing) * most - seeing * (seeing - 1) // 2)
