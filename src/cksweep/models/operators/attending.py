"""Runs the attention program on operands where they lie, with the smallest mask that says the same.

Queries, keys and values are [batch, heads, length, size] here.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.catalog.description import Value
from cksweep.formats import entries
from cksweep.models.codegen.formulas import broadcast, constant, mapped, reshaped, sliced, transposed
from cksweep.models.codegen.indices import Index, moved, variable
from cksweep.models.codegen.kernels import FAULT, Body, Buffer, Formula, Shape, literal
from cksweep.models.operators.elementwise import LARGER
from cksweep.models.operators.reductions import reduced
from cksweep.models.steps import LARGEST_HALF, Builder

AXES = "bhsd"
# The program's layouts, each with the axes that lie outside a stored row.
LAYOUTS = {"bhsd": "bhs", "bshd": "bs", "sbhd": "sb"}
WIDEST_LOAD = 8  # elements, to which the program's rows are aligned
ABSORBING = -(2.0**28)  # in float32, a sum with this rounds away any score up to 16


class Columns(NamedTuple):
    """The part of each of a buffer's rows that an operand is."""

    buffer: Buffer
    pitch: int = 0  # 0 if it is the whole row
    start: int = 0


def _divisors(count: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(count) + 1) if count % each == 0]
    return sorted({*small, *(count // each for each in small)})


def _place(shape: Shape) -> tuple[Index, ...]:
    return tuple(variable(axis, size) for axis, size in zip(AXES, shape, strict=True))


def _in_place(x: Formula, dtype: str) -> dict[str, Columns]:
    """Returns the layouts in which the program can read x from a buffer that holds it already."""
    body, place = Body(), dict(zip(AXES, _place(x.shape), strict=True))
    buffer, at = body.loads.get(body.read(x, [*place.values()]), (None, Index()))
    if not buffer or buffer.dtype != dtype or FAULT in body.buffers:
        return {}
    sizes, found = dict(zip(AXES, x.shape, strict=True)), {}
    for layout, outer in LAYOUTS.items():
        rows = math.prod(sizes[axis] for axis in outer)
        width, (pitch, rest) = x.size // rows, divmod(math.prod(buffer.shape), rows)
        row = Index()
        for axis in outer:
            row = row * sizes[axis] + place[axis]
        column = place["d"] + (Index() if "h" in outer else place["h"] * sizes["d"])
        is_aligned = math.gcd(pitch, at.offset) % math.gcd(sizes["d"], WIDEST_LOAD) == 0
        if at == row * pitch + column + at.offset and at.offset + width <= pitch and is_aligned and not rest:
            found[layout] = Columns(buffer, pitch if pitch > width else 0, at.offset)
    return found


def batch_among_heads(builder: Builder, operands: Sequence[Formula]) -> int:
    """Returns the batch that lets most operands stay in place, where one axis has both it and the heads."""

    def count_in_place(batch: int) -> int:
        split = (reshaped(x, (batch, x.shape[-3] // batch, *x.shape[-2:])) for x in operands)
        return sum(bool(_in_place(x, builder.dtype(x.dtype))) for x in split)

    return max(_divisors(math.gcd(*(x.shape[-3] for x in operands))), key=count_in_place)


def _is_same(x: Formula, axis: int, first: Index, second: Index) -> bool:
    """Says whether the very same computation gives the elements at two indices of an axis."""
    body, place = Body(), _place(x.shape)
    return body.read(x, moved(place, axis, first)) == body.read(x, moved(place, axis, second))


def _copies(x: Formula) -> int:
    """Returns the size of the groups of neighbouring heads that are copies of each other."""

    def is_repeated(count: int) -> bool:
        first = variable("group", x.shape[1] // count) * count
        return _is_same(x, 1, first + variable("copy", count), first)

    return next(filter(is_repeated, reversed(_divisors(x.shape[1]))))


def _period(x: Formula, axis: int, candidates: Sequence[int]) -> int:
    """Returns the first of these lengths after which x repeats along an axis, or else the axis's own."""
    size, values = x.shape[axis], x.load() if x.load else None

    def repeats_after(period: int) -> bool:
        if values is not None:
            turns = np.moveaxis(values, axis, 0).reshape(size // period, -1)
            return bool((turns == turns[0]).all())
        first = variable("first", period)
        return _is_same(x, axis, variable("turn", size // period) * period + first, first)

    return next(filter(repeats_after, candidates), size)


def _without_repeats(mask: Formula) -> Formula:
    periods = [_period(mask, 0, _divisors(mask.shape[0])), _period(mask, 1, [1]), _period(mask, 2, [1])]
    for axis, period in enumerate(periods):
        mask = sliced(mask, axis, range(period)) if period < mask.shape[axis] else mask
    return mask


def _for_program(builder: Builder, mask: Formula, dtype: str, *, blind_is_nan: bool) -> Formula:
    """Returns a mask that means the same to the program, which takes it in `dtype`."""
    if dtype == "float32" and not blind_is_nan:
        return mask
    mask = mapped("{0}", mask, dtype="float32")
    peak = builder.materialise(reduced(builder, mask, [3], LARGER), dtype="float32")
    shifted = "{0}"
    if dtype == "float16":
        # A softmax is the same after a shift, and float16 can hold the distance from a row's largest element.
        # In a row that absorbs its scores, the program does so too where the mask is the lowest float16.
        absorbed = f"{{0}} == {{1}} ? {literal(-LARGEST_HALF, dtype)} : -INFINITY"
        shifted = f"{{1}} <= {literal(ABSORBING, dtype)} ? ({absorbed}) : {{0}} - {{1}}"
    return mapped(f"{{1}} == -INFINITY ? {'NAN' if blind_is_nan else '{1}'} : ({shifted})", mask, peak)


def _order_of(layout: str) -> list[int]:
    return [AXES.index(axis) for axis in layout]


def _simplest(wanted: str, usual: str, shape: Shape) -> str:
    """Returns the first of the usual layout and the program's own that is the same as the one wanted."""

    def long_axes(layout: str) -> list[int]:
        return [axis for axis in _order_of(layout) if shape[axis] > 1]

    return next(each for each in (usual, *LAYOUTS) if long_axes(each) == long_axes(wanted))


def _stored(
    builder: Builder, given: Mapping[str, Formula], dtype: str, layouts: Sequence[str]
) -> dict[str, tuple[str, Columns]]:
    """Returns a layout and a place for q, k and v. k and v share their layout, and few are copied."""
    found = {name: _in_place(x, dtype) for name, x in given.items()}

    def merit(pair: Sequence[str]) -> tuple[int, bool]:
        return (pair[0] in found["q"]) + sum(pair[1] in found[name] for name in "kv"), pair[0] == pair[1]

    def place(name: str, layout: str) -> Columns:
        x = given[name] if layout == AXES else transposed(given[name], _order_of(layout))
        return found[name].get(layout) or Columns(builder.buffer(x, dtype=dtype))

    of_q, of_kv = max(itertools.product(layouts, repeat=2), key=merit)
    return {name: (layout, place(name, layout)) for name, layout in (("q", of_q), ("k", of_kv), ("v", of_kv))}


def attended(
    builder: Builder,
    q: Formula,
    k: Formula,
    v: Formula,
    scale: float,
    mask: Formula | None,
    *,
    causal: bool = False,
    used: Formula | None = None,
    window: int = 0,
    softcap: float = 0,
    order: Array | None = None,
    y_layout: str = "",
    has_past: bool = False,
    blind_is_nan: bool = False,
) -> Formula:
    """Adds the steps for attention, in the layouts that need the fewest copies.

    `used` counts the keys of each item of the batch. With `causal`, the last query sees the last of them.
    With an `order`, a token is at that place among all the batch's tokens, in q, k, v and the result.
    A query whose mask is all -inf gets zeros, or with `blind_is_nan` the NaN that a plain softmax gives.
    """
    batch, heads, queries, size = q.shape
    own = "float32" if "float32" in (q.dtype, v.dtype) else "float16"
    dtype = builder.dtype(own)
    copies, keys = math.gcd(_copies(k), _copies(v)), k.shape[2]
    k, v = (sliced(each, 1, range(0, each.shape[1], copies)) if copies > 1 else each for each in (k, v))
    entry = entries.attention(q.shape, k.shape[1], keys, causal=causal, mask=bool(mask), cache=has_past)
    stored = _stored(builder, {"q": q, "k": k, "v": v}, dtype, [*LAYOUTS] if order is None else ["bshd"])
    layout = stored["q"][0]
    y_layout = _simplest(y_layout if y_layout and order is None else layout, layout, q.shape)
    operands = {name: columns.buffer for name, (_, columns) in stored.items()}

    # Each of the program's further inputs, with its value and its default.
    is_usual_scale = math.isclose(scale, size**-0.5, rel_tol=1e-6)
    options: list[tuple[str, Value, Value]] = [
        ("layout", layout, AXES),
        ("kv_layout", stored["k"][0], layout),
        ("y_layout", y_layout, layout),
        ("window", window if window < keys else 0, 0),
        ("softcap", entries.as_written(softcap), 0),
        ("order", order is not None, False),
    ]
    for name, (_, columns) in stored.items():
        options += [(f"{name}_pitch", columns.pitch, 0), (f"{name}_start", columns.start, 0)]
    if mask:
        mask = _without_repeats(broadcast(mask, (batch, heads, queries, keys)))
        options += [
            ("mask_batch", mask.shape[0], batch),
            ("mask_by_head", mask.shape[1] > 1, False),
            ("mask_by_query", mask.shape[2] == queries, True),
        ]
        mask = _for_program(builder, mask, dtype, blind_is_nan=blind_is_nan)
        operands["mask"] = builder.buffer(mask, dtype=dtype)
    if used:
        operands["used"] = builder.buffer(reshaped(used, (batch,)))
    if order is not None:
        operands["order"] = builder.buffer(constant(order))
    entry.inputs |= {"cache": bool(used), "scale": 0.0 if is_usual_scale else entries.as_written(scale)}
    entry.inputs |= {name: value for name, value, default in options if value != default}
    axes = _order_of(y_layout)
    y = builder.run(entry, operands, tuple(q.shape[axis] for axis in axes), own)
    return y if y_layout == AXES else transposed(y, np.argsort(axes).tolist())
