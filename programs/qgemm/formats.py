"""The formats of the weights. In each, a weight is scale * level + offset, and its level is unsigned."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays, Config, Inputs, Tensor, ceil_div

Terms = tuple[Array, Array, Array]  # scales, levels and offsets, which broadcast to the weights
# The levels that the nibbles of IQ4_NL and IQ4_XS stand for, of which 128 is zero.
IQ4_LEVELS = np.array([1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241], np.uint8)
PLAIN = {"f16": 2, "bf16": 2, "f32": 4}  # the formats that have no levels, with the bytes of a weight


def _half(blocks: Array, at: int) -> Array:
    return blocks[:, at : at + 2].copy().view("<f2").astype(np.float64)


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Unpacks bytes in runs: a run's lowest fields come first, and then its next ones."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields: Array = packed.reshape(len(packed), -1, 1, run) >> shifts & (1 << bits) - 1
    return fields.reshape(len(packed), -1)


def _about(zero: int | Array, scales: Array, levels: Array) -> Terms:
    return scales, levels, -scales * zero


def _with_minima(blocks: Array, levels: Array) -> Terms:
    """Reads the eight 6-bit scales and minima of Q4_K and Q5_K."""
    first, last = blocks[:, 4:12].reshape(-1, 2, 4), _fields(blocks[:, 12:16], 4, 4).reshape(-1, 2, 4)
    steps = np.concatenate([first & 63, last | first >> 6 << 4], axis=2)[..., None]
    scales, minima = (_half(blocks, 2 * at)[..., None] * steps[:, at] for at in (0, 1))
    return scales, levels.reshape(-1, 8, 32), -minima


def _q6_k(blocks: Array) -> Terms:
    levels = _fields(blocks[:, :128], 4, 64) | _fields(blocks[:, 128:192], 2, 32) << 4
    scales = _half(blocks, 208) * blocks[:, 192:208].view(np.int8)
    return _about(32, scales[..., None], levels.reshape(-1, 16, 16))


def _q2_k(blocks: Array) -> Terms:
    scales, minima = _half(blocks, 80) * (blocks[:, :16] & 15), _half(blocks, 82) * (blocks[:, :16] >> 4)
    return scales[..., None], _fields(blocks[:, 16:80], 2, 32).reshape(-1, 16, 16), -minima[..., None]


def _q3_k(blocks: Array) -> Terms:
    levels = _fields(blocks[:, 32:96], 2, 32) | _fields(blocks[:, :32], 1, 32) << 2
    steps = _fields(blocks[:, 96:104], 4, 8) | _fields(blocks[:, 104:108], 2, 4) << 4
    return _about(8, (_half(blocks, 108) * (steps - 32.0))[..., None], levels.reshape(-1, 16, 16) + 4)


def _iq4_xs(blocks: Array) -> Terms:
    steps = _fields(blocks[:, 4:8], 4, 1) | _fields(blocks[:, 2:4], 2, 1) << 4
    levels = IQ4_LEVELS[_fields(blocks[:, 8:], 4, 16)].reshape(-1, 8, 32)
    return _about(128, (_half(blocks, 0) * (steps - 32.0))[..., None], levels)


class Format(NamedTuple):
    """What stored.h and packed.h need to know of a format, and how the reference reads its blocks."""

    block: int  # weights
    block_bytes: int
    bits: int  # of a level, as it is repacked. Q3_K has 3 in the file, and the IQ4 formats 4
    group: int  # weights that share a scale and an offset
    factors: int  # floating-point numbers for a block
    steps: int  # small integers for a group, which multiply those or give its zero point
    terms: Callable[[Array], Terms] | None = None
    factors_at: int = 0  # their first byte in a block

    @property
    def has_minima(self) -> bool:
        """Says whether the offsets have a factor of their own. Otherwise one level stands for zero."""
        return self.bits > 0 and self.factors == 2


GGUF = {
    "q4_0": Format(32, 18, 4, 32, 1, 0, lambda b: _about(8, _half(b, 0), _fields(b[:, 2:], 4, 16))),
    "q4_1": Format(32, 20, 4, 32, 2, 0, lambda b: (_half(b, 0), _fields(b[:, 4:], 4, 16), _half(b, 2))),
    "q5_0": Format(
        *(32, 22, 5, 32, 1, 0),
        lambda b: _about(16, _half(b, 0), _fields(b[:, 6:], 4, 16) | _fields(b[:, 2:6], 1, 1) << 4),
    ),
    "q5_1": Format(
        *(32, 24, 5, 32, 2, 0),
        lambda b: (_half(b, 0), _fields(b[:, 8:], 4, 16) | _fields(b[:, 4:8], 1, 1) << 4, _half(b, 2)),
    ),
    "q8_0": Format(32, 34, 8, 32, 1, 0, lambda b: _about(128, _half(b, 0), b[:, 2:] ^ 128)),
    "q4_k": Format(256, 144, 4, 32, 2, 2, lambda b: _with_minima(b, _fields(b[:, 16:], 4, 32))),
    "q5_k": Format(
        *(256, 176, 5, 32, 2, 2),
        lambda b: _with_minima(b, _fields(b[:, 48:], 4, 32) | _fields(b[:, 16:48], 1, 32) << 4),
    ),
    "q6_k": Format(256, 210, 6, 16, 1, 1, _q6_k, factors_at=208),
    "q2_k": Format(256, 84, 2, 16, 2, 2, _q2_k, factors_at=80),
    "q3_k": Format(256, 110, 4, 16, 1, 1, _q3_k, factors_at=108),
    "iq4_nl": Format(
        *(32, 18, 8, 32, 1, 0), lambda b: _about(128, _half(b, 0), IQ4_LEVELS[_fields(b[:, 2:], 4, 16)])
    ),
    "iq4_xs": Format(256, 136, 8, 32, 1, 1, _iq4_xs),
}


def format_of(p: Inputs) -> Format:
    if p.format == "nbits":
        return Format(p.block, p.block * p.bits // 8, p.bits, min(p.block, 32), 1, int(p.zero_points))
    if p.format in PLAIN:  # each weight is a factor
        block = math.gcd(p.k, 8)
        return Format(block, PLAIN[p.format] * block, 0, block, block, 0)
    return GGUF[p.format]


def misfit(p: Inputs) -> str | None:
    """Says so if a row is not whole blocks."""
    block = format_of(p).block
    if p.k % block:
        return f"k is {p.k}, which is no multiple of the {block} weights in a block of {p.format}"
    return None


def weights_tensor(p: Inputs) -> Tensor:
    about = format_of(p)
    return Tensor(
        (p.n, p.k // about.block * about.block_bytes), dtype="uint8", values=lambda: seeded_weights(p)
    )


def defines(p: Inputs) -> Config:
    about = format_of(p)
    found = {f"IS_{name.upper()}": int(name == p.format) for name in (*GGUF, *PLAIN, "nbits")}
    sizes = ("block", "block_bytes", "bits", "group", "factors", "steps", "factors_at", "has_minima")
    return found | {f"Q_{name.upper()}": getattr(about, name) for name in sizes}


def zero_point_bytes(p: Inputs) -> int:
    return ceil_div(p.k // p.block * p.bits, 8)


def terms(p: Inputs, data: Arrays, rows: slice | Array) -> Terms:
    """Reads some rows of the weights."""
    about, w = format_of(p), np.ascontiguousarray(data["w"][rows])
    if about.terms:
        return about.terms(w.reshape(-1, about.block_bytes))
    if p.format == "bf16":  # the upper half of a float32
        w = w.view("<u2").astype("<u4") << 16
    if p.format in PLAIN:
        return w.view("<f2" if p.format == "f16" else "<f4").astype(np.float64), np.ones(1), np.zeros(1)
    zero: int | Array = 1 << p.bits - 1
    if p.zero_points:
        zero = _fields(data["zero_points"][rows], p.bits, 1)[:, : p.k // p.block, None]
    return _about(zero, data["scales"][rows, :, None], _fields(w, p.bits, 1).reshape(len(w), -1, p.block))


def seeded_weights(p: Inputs) -> Array:
    """Returns blocks of random bytes, with factors that keep the weights below about 1."""
    about, rng = format_of(p), np.random.default_rng(0)
    count = p.n * p.k // about.block
    blocks = rng.integers(0, 256, (count, about.block_bytes), np.uint8)
    if p.format != "nbits":
        largest = 2.0**-about.bits / (32 if about.steps else 1)
        factors = largest * (2 * rng.random((count, about.factors), np.float32) - 1)
        if about.has_minima:  # an offset is as large as half of the levels
            factors[:, 1] *= 1 << about.bits - 1
        if p.format == "bf16":
            stored = (factors.view("<u4") >> 16).astype("<u2").view(np.uint8)
        else:
            stored = factors.astype("<f4" if p.format == "f32" else "<f2").view(np.uint8)
        blocks[:, about.factors_at :][:, : stored.shape[1]] = stored
    return blocks.reshape(p.n, -1)
