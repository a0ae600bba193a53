"""The operators whose data decide where elements go: scatters, TopK and GridSample.

Each element of a result looks for its own sources, so that no two work-items write to one place.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from cksweep.api import Array
from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import (
    broadcast,
    in_range,
    mapped,
    nearest_index,
    number,
    padded,
    positions,
    reshaped,
    sliced,
    view,
)
from cksweep.models.codegen.indices import Place, moved
from cksweep.models.codegen.kernels import Body, Formula, literal
from cksweep.models.operators.elementwise import LARGER, SMALLER, is_float
from cksweep.models.operators.folds import SUM, neutral
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import reduced
from cksweep.models.steps import Builder, Unsupported

MOST_COMPARISONS = 1 << 33
NOWHERE = -1  # the index of no element
REDUCTIONS = {"add": SUM, "mean": SUM, "mul": "{0} * {1}", "max": LARGER, "min": SMALLER}
CUBIC = -0.75  # the coefficient of GridSample's cubic filter


def _across(x: Formula, axis: int, size: int) -> Formula:
    """Moves an axis to the end, and repeats x `size` times in its place."""
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 :], x.shape[axis])
    if math.prod(shape) > MOST_COMPARISONS:
        raise Unsupported(f"it needs {math.prod(shape):,} comparisons, and the limit is {MOST_COMPARISONS:,}")
    return view(x, shape, lambda _, at: moved(at[:-1], axis, at[-1]))


def _fold_last(builder: Builder, x: Formula, step: str) -> Formula:
    return reshaped(reduced(builder, x, [len(x.shape) - 1], step), x.shape[:-1])


def _taken(x: Formula, axis: int, indices: Formula) -> Formula:
    """Takes from an axis the element that each index names, or else the nearest."""

    def source(body: Body, at: Place) -> Place:
        return moved(at, axis, nearest_index(body, body.read(indices, at), x.shape[axis]))

    result = view(x, indices.shape, source)
    result.work += indices.work + 1
    return result


def _sources(builder: Builder, targets: Formula, axis: int, size: int) -> Formula:
    """Returns for each place on an axis of this size the last of the targets that names it, or NOWHERE."""
    shape = (*targets.shape[:axis], size, *targets.shape[axis + 1 :])
    if load := targets.load:

        def inverted() -> Array:
            found, own = np.full(shape, NOWHERE, np.int32), np.indices(targets.shape)
            np.maximum.at(found, (*own[:axis], load(), *own[axis + 1 :]), own[axis])
            return found

        return formulas.lazy(shape, "int32", inverted)
    pairs = _across(targets, axis, size)
    places, own = positions(pairs.shape, axis), positions(pairs.shape, len(shape))
    named = mapped(f"{{0}} == {{1}} ? {{2}} : {NOWHERE}", pairs, places, own, dtype="int32")
    return builder.materialise(_fold_last(builder, named, LARGER))


def _scattered(op: Op, x: Formula, axis: int, targets: Formula, updates: Formula) -> Formula:
    """Puts the updates into x, each at its target on one axis. The targets broadcast against the updates."""
    builder, size, reduction = op.builder, x.shape[axis], op.word("reduction", "none")
    if not updates.size:
        return x
    shape = (*updates.shape[:axis], size, *updates.shape[axis + 1 :])
    targets, start = builder.materialise(targets), [0] * len(shape)
    if reduction == "none":
        sources = broadcast(_sources(builder, targets, axis, size), shape)
        taken = padded(_taken(updates, axis, sources), start, x.shape, number(0, x.dtype))
        return mapped(
            "{2} < 0 ? {0} : {1}", x, taken, padded(sources, start, x.shape, number(NOWHERE, "int32"))
        )
    total = _combined(builder, x, axis, targets, builder.materialise(updates), REDUCTIONS[reduction])
    if reduction != "mean":
        return total
    ones = (broadcast(number(1, "int64"), each.shape) for each in (x, updates))
    count = _combined(builder, next(ones), axis, targets, next(ones), SUM)
    return mapped("{0} / {1}" if is_float(x) else "({0} < 0 ? {0} - {1} + 1 : {0}) / {1}", total, count)


def _combined(
    builder: Builder, x: Formula, axis: int, targets: Formula, updates: Formula, step: str
) -> Formula:
    """Folds into each element of x all the updates whose target it is."""
    size, start, nothing = x.shape[axis], [0] * len(x.shape), number(neutral(step, x.dtype), x.dtype)
    pairs = _across(updates, axis, size)
    own = mapped(
        "{1} == {2} ? {0} : {3}", pairs, _across(targets, axis, size), positions(pairs.shape, axis), nothing
    )
    return mapped(
        step, x, padded(builder.materialise(_fold_last(builder, own, step)), start, x.shape, nothing)
    )


def _from_start(indices: Formula, size: int) -> Formula:
    """Counts from the start of an axis the indices that count from its end."""
    indices = in_range(indices, -size, size)
    if load := indices.load:
        return formulas.lazy(indices.shape, "int32", lambda: load() % size)
    return mapped(f"{{0}} < 0 ? {{0}} + {size} : {{0}}", indices, dtype="int32")


@operator("Scatter ScatterElements", "axis reduction")
def _scatter_elements(op: Op) -> Formula:
    x, indices, updates = op.tensors
    axis = op.axis(0)
    return _scattered(op, x, axis, _from_start(indices, x.shape[axis]), updates)


@operator("ScatterND", "reduction")
def _scatter_places(op: Op) -> Formula:
    x, indices, updates = op.tensors
    sizes, count = x.shape[: indices.shape[-1]], math.prod(indices.shape[:-1])
    lists, width = reshaped(indices, (count, len(sizes))), math.prod(x.shape[len(sizes) :])
    if load := lists.load:
        columns = [_from_start(formulas.constant(load()[:, [at]]), size) for at, size in enumerate(sizes)]
        targets = formulas.constant(
            np.ravel_multi_index([each.load() for each in columns if each.load], sizes)
        )
    else:
        targets = number(0, "int32")
        for at, size in enumerate(sizes):
            column = _from_start(sliced(lists, 1, range(at, at + 1)), size)
            targets = mapped(f"{{0}} * {size} + {{1}}", targets, column)
    rows = reshaped(x, (math.prod(sizes), width))
    return reshaped(_scattered(op, rows, 0, targets, reshaped(updates, (count, width))), x.shape)


@operator("TopK", "axis k largest sorted")
def _top(op: Op) -> list[Formula]:
    """An element's rank counts those that come before it. NaN is the largest, and ties keep their order."""
    builder, axis = op.builder, op.axis()
    x, count = builder.materialise(op.x), int(np.ravel(op.setting("k", 1))[0])
    others = _across(x, axis, x.shape[axis])
    own, places = reshaped(x, (*x.shape, 1)), (positions(others.shape, at) for at in (len(x.shape), axis))
    first, second = (others, own) if op.number("largest", 1) else (own, others)
    is_tie = "({0} == {1}) | (({0} != {0}) & ({1} != {1}))"
    before = mapped(
        f"{is_tie} ? {{2}} < {{3}} : ({{0}} > {{1}}) | ({{0}} != {{0}})",
        first,
        second,
        *places,
        dtype="int32",
    )
    pairs = _across(builder.materialise(_fold_last(builder, before, SUM)), axis, count)
    ranks, places_of = (positions(pairs.shape, at) for at in (axis, len(x.shape)))
    found = mapped("{0} == {1} ? {2} : 0", pairs, ranks, places_of)
    indices = builder.materialise(_fold_last(builder, found, SUM))
    return [_taken(x, axis, indices), mapped("{0}", indices, dtype="int64")]


def _padded_place(op: Op, place: Formula, size: int) -> Formula:
    """Brings a coordinate back into an axis, unless what lies outside is zeros."""
    mode, margin = op.word("padding_mode"), 0 if op.number("align_corners") else 0.5
    if mode == "reflection" and (span := size - 1 + 2 * margin):
        low, period = literal(margin, "float32"), literal(2 * span, "float32")
        within = mapped(f"fmod(fabs({{0}} + {low}), {period})", place)
        return mapped(f"fmin({{0}}, {period} - {{0}}) - {low}", within)
    return place if mode == "zeros" else mapped(f"clamp({{0}}, 0.0f, {size - 1}.0f)", place)


def _taps(op: Op, coordinate: Formula, size: int) -> list[tuple[Formula, Formula]]:
    """Returns the places on an axis that a coordinate from -1 to 1 samples, each with its weight."""
    pattern = (
        f"({{0}} + 1) / 2 * {size - 1}" if op.number("align_corners") else f"(({{0}} + 1) * {size} - 1) / 2"
    )
    place, mode = mapped(pattern, coordinate, dtype="float32"), op.word("mode").removeprefix("bi")
    if mode == "nearest":
        taps = [(mapped("rint({0})", place), number(1))]
    else:
        floor = mapped("floor({0})", place)
        near, far = (
            f"({CUBIC + 2}f * {{0}} - {CUBIC + 3}f) * {{0}} * {{0}} + 1",
            f"{CUBIC}f * ({{0}} - 1) * ({{0}} - 2) * ({{0}} - 2)",
        )
        weights = {0: "1 - {0}", 1: "1 - {0}"} if mode == "linear" else {-1: far, 0: near, 1: near, 2: far}
        places = {offset: mapped(f"{{0}} + {offset}", floor) for offset in weights}
        taps = [
            (places[at], mapped(weights[at], mapped("fabs({0} - {1})", places[at], place))) for at in weights
        ]
    inside = [(_padded_place(op, at, size), weight) for at, weight in taps]
    return [(at, mapped(f"({{1}} >= 0) & ({{1}} < {size}) ? {{0}} : 0", weight, at)) for at, weight in inside]


@operator("GridSample", "align_corners mode padding_mode")
def _grid_sample(op: Op) -> Formula:
    x, grid = op.builder.materialise(op.x, op.layout), op.builder.materialise(op.tensor(1))
    shape, sizes, last = op.output_shape(), x.shape[2:], len(grid.shape) - 1
    coordinates = [  # the grid has them from the last axis to the first
        reshaped(sliced(grid, last, range(at, at + 1)), (shape[0], 1, *shape[2:]))
        for at in reversed(range(len(sizes)))
    ]

    def term(taps: Sequence[tuple[Formula, Formula]]) -> Formula:
        places = [
            broadcast(mapped(f"clamp({{0}}, 0.0f, {size - 1}.0f)", place, dtype="int32"), shape)
            for (place, _), size in zip(taps, sizes, strict=True)
        ]

        def source(body: Body, at: Place) -> Place:
            own = (
                nearest_index(body, body.read(each, at), size)
                for each, size in zip(places, sizes, strict=True)
            )
            return (*at[:2], *own)

        weight = reduce(partial(mapped, "{0} * {1}"), (weight for _, weight in taps))
        return mapped("{0} == 0 ? 0 : {0} * {1}", weight, view(x, shape, source))

    by_axis = (_taps(op, each, size) for each, size in zip(coordinates, sizes, strict=True))
    return reduce(partial(mapped, SUM), map(term, itertools.product(*by_axis)))
