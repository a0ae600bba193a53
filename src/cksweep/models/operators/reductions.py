"""The operators that fold whole axes."""

import math
from collections.abc import Sequence

import numpy as np

from cksweep.formats.entries import axis_of
from cksweep.models.codegen.formulas import broadcast, folded, mapped, number, positions, reshaped, view
from cksweep.models.codegen.indices import Index, Place
from cksweep.models.codegen.kernels import Body, Formula
from cksweep.models.operators.elementwise import LARGER, SMALLER, along_channels, is_float
from cksweep.models.operators.folds import SUM, neutral, plan_fold
from cksweep.models.operators.node import Op, operator
from cksweep.models.steps import Builder

MOST_REPEATED = 8  # operations for an element that a norm does in each pass, rather than store their result


def reduced(builder: Builder, x: Formula, axes: Sequence[int], step: str = SUM) -> Formula:
    """Folds these axes, each of which keeps a size of 1."""
    start = neutral(step, x.dtype)
    if not x.size:
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return broadcast(number(start, x.dtype), shape)
    plan = plan_fold(x, axes, is_cpu=builder.target.is_cpu)
    terms = plan.in_parts(x, start)
    *shape, length = terms.shape

    def element(body: Body, at: Place) -> str:
        return body.fold(plan.fold(step, x.dtype), lambda index: body.read(terms, (*at, index)))

    totals = Formula(tuple(shape), x.dtype, element, length * (x.work + 1))
    if not plan.is_last_stage:
        totals = reduced(builder, builder.materialise(totals, dtype="float32" * is_float(x)), [0, 2], step)
    return plan.restore(totals)


def packed(first: Formula, second: Formula) -> Formula:
    """Returns a tensor whose elements each hold two floats, so that one kernel can store both."""
    return mapped("as_ulong((float2)({0}, {1}))", first, second, dtype="uint64")


def unpacked(pairs: Formula) -> tuple[Formula, Formula]:
    first, second = (mapped(f"as_float2({{0}}).{half}", pairs, dtype="float32") for half in "xy")
    return first, second


def moments(builder: Builder, x: Formula, axes: Sequence[int]) -> tuple[Formula, Formula]:
    """Returns the mean and the variance along these axes. A kernel that reads both goes over x once."""
    if not x.size:
        undefined = mapped("NAN", reduced(builder, x, axes), dtype="float32")
        return undefined, undefined
    return _moments(builder, mapped("{0}", x, dtype="float32"), broadcast(number(0), x.shape), axes)


def _moments(
    builder: Builder, means: Formula, variances: Formula, axes: Sequence[int]
) -> tuple[Formula, Formula]:
    """Joins equally large parts. Their distances from the mean are summed in a second, cached pass."""
    plan = plan_fold(means, axes, is_cpu=builder.target.is_cpu)
    if plan.terms % plan.parts:
        plan = plan._replace(parts=1)
    own_mean, own_variance = plan.in_parts(means), plan.in_parts(variances)
    *shape, length = own_mean.shape
    fold = plan.fold(SUM, "float32")

    def mean_at(body: Body, at: Place) -> str:
        return f"{body.fold(fold, lambda index: body.read(own_mean, (*at, index)))} / {length}"

    def variance_at(body: Body, at: Place) -> str:
        centre = body.read(centres, at)

        def term(index: Index) -> str:
            distance = body.let("float32", f"{body.read(own_mean, (*at, index))} - {centre}")
            return body.let("float32", f"{distance} * {distance} + {body.read(own_variance, (*at, index))}")

        return f"{body.fold(fold, term)} / {length}"

    centres = Formula(tuple(shape), "float32", mean_at, length * means.work)
    variance = Formula(tuple(shape), "float32", variance_at, length * (means.work + 3))
    if plan.is_last_stage:
        return plan.restore(centres), plan.restore(variance)
    joined = _moments(builder, *unpacked(builder.materialise(packed(centres, variance))), [0, 2])
    return plan.restore(joined[0]), plan.restore(joined[1])


def mean(op: Op, x: Formula, axes: Sequence[int]) -> Formula:
    count = math.prod(x.shape[axis] for axis in axes)
    return mapped(f"{{0}} / {count if is_float(x) else max(count, 1)}", reduced(op.builder, x, axes))


def _log_sum_exp(op: Op, x: Formula, axes: Sequence[int]) -> Formula:
    peak = op.builder.materialise(
        mapped("isfinite((float){0}) ? {0} : 0", reduced(op.builder, x, axes, LARGER))
    )
    total = reduced(op.builder, mapped("exp((float)({0} - {1}))", x, peak, dtype="float32"), axes)
    return mapped("{0} + log({1})", peak, total)


# For each reduction: what it takes of an element, how it folds those, and what it makes of the total.
FOLDS = {
    "ReduceL1": ("{0} < 0 ? -{0} : {0}", SUM, "{0}"),
    "ReduceL2": ("{0} * {0}", SUM, "sqrt((float){0})"),
    "ReduceLogSum": ("{0}", SUM, "log((float){0})"),
    "ReduceMax": ("{0}", LARGER, "{0}"),
    "ReduceMin": ("{0}", SMALLER, "{0}"),
    "ReduceProd": ("{0}", "{0} * {1}", "{0}"),
    "ReduceSum": ("{0}", SUM, "{0}"),
    "ReduceSumSquare": ("{0} * {0}", SUM, "{0}"),
}


@operator(" ".join([*FOLDS, "ReduceLogSumExp", "ReduceMean"]), "axes keepdims noop_with_empty_axes")
def _reduce(op: Op) -> Formula:
    is_noop = op.number("noop_with_empty_axes", 0) and not op.setting("axes", 1)
    axes = [] if is_noop else op.axes(1)
    if op.operator in FOLDS:
        before, step, after = FOLDS[op.operator]
        result = mapped(after, reduced(op.builder, mapped(before, op.x), axes, step))
    else:
        result = (mean if op.operator == "ReduceMean" else _log_sum_exp)(op, op.x, axes)
    return reshaped(result, op.output_shape())


@operator("GlobalAveragePool GlobalMaxPool")
def _global_pool(op: Op) -> Formula:
    axes = range(2, len(op.x.shape))
    return (
        mean(op, op.x, axes)
        if op.operator == "GlobalAveragePool"
        else reduced(op.builder, op.x, axes, LARGER)
    )


@operator("ArgMax ArgMin", "axis keepdims select_last_index")
def _place_of(op: Op) -> Formula:
    """Gives the first, or the last, of the places that hold the extreme."""
    x, axis = op.builder.materialise(op.x), op.axis()
    extreme = op.builder.materialise(
        reduced(op.builder, x, [axis], LARGER if op.operator == "ArgMax" else SMALLER)
    )
    other, choice = (-1, LARGER) if op.number("select_last_index", 0) else (x.shape[axis], SMALLER)
    places = mapped(
        f"{{1}} == {{2}} || {{1}} != {{1}} ? {{0}} : {other}", positions(x.shape, axis), x, extreme
    )
    return reshaped(reduced(op.builder, places, [axis], choice), op.output_shape())


@operator("CumSum", "exclusive reverse")
def _cumulative_sum(op: Op) -> Formula:
    """Each element sums its own terms, which suits the short axes that models use this on."""
    x = op.builder.materialise(op.x)
    rank = len(x.shape)
    axis = axis_of(x.shape, int(np.ravel(op.setting("axis", 1))[0]))
    shape = (*x.shape, x.shape[axis])
    terms = view(x, shape, lambda _, at: (*at[:axis], at[-1], *at[axis + 1 : -1]))
    sign = (">" if op.number("reverse") else "<") + ("" if op.number("exclusive") else "=")
    counted = mapped(f"{{1}} {sign} {{2}} ? {{0}} : 0", terms, positions(shape, rank), positions(shape, axis))
    return folded(counted, 1, SUM, "0")


def standardised(op: Op, x: Formula, axes: Sequence[int], *, centred: bool = True) -> list[Formula]:
    """Returns x with a variance of 1 along the axes, its mean, and the factor that took it there."""
    builder, epsilon = op.builder, number(op.attributes.get("epsilon", 1e-5))
    x = builder.materialise(x) if x.work > MOST_REPEATED else x
    centre, variance = (
        moments(builder, x, axes) if centred else (number(0), mean(op, mapped("{0} * {0}", x), axes))
    )
    factor = mapped("1 / sqrt({0} + {1})", variance, epsilon)
    centre, factor = unpacked(builder.materialise(packed(centre, factor)))
    return [mapped("({0} - {1}) * {2}", x, centre, factor), centre, factor]


@operator("GroupNormalization InstanceNormalization", "epsilon num_groups stash_type")
def _group_norm(op: Op) -> Formula:
    """Serves InstanceNormalization too, which has a group for each channel."""
    x, scale, bias = op.tensors
    groups = op.number("num_groups", x.shape[1])
    normal, _, _ = standardised(op, reshaped(x, (x.shape[0], groups, x.size // x.shape[0] // groups)), [2])
    normal = reshaped(normal, (x.shape[0], scale.size, x.size // x.shape[0] // scale.size))
    return reshaped(
        mapped("{0} * {1} + {2}", normal, along_channels(scale, 3), along_channels(bias, 3)), x.shape
    )


@operator("LogSoftmax", "axis")
def _log_softmax(op: Op) -> Formula:
    """The largest element's share of 1 stays out of the sum, so that a result near 0 keeps its digits."""
    builder, axis = op.builder, op.axis()
    x = builder.materialise(op.x)
    axes = [axis] if op.opset >= 13 else range(axis, len(x.shape))
    below = mapped("{0} - {1}", x, builder.materialise(reduced(builder, x, axes, LARGER)))
    others = reduced(builder, mapped("{0} == 0 ? 0 : exp({0})", below), axes)
    peaks = reduced(builder, mapped("{0} == 0", below), axes)
    total = builder.materialise(mapped("log1p({0} + ({1} - 1))", others, peaks), dtype="float32")
    return mapped("{0} - {1}", below, total)


@operator("LpNormalization", "axis p")
def _unit_length(op: Op) -> Formula:
    x = op.builder.materialise(op.x)
    before, step, after = FOLDS["ReduceL1" if op.number("p") == 1 else "ReduceL2"]
    length = op.builder.materialise(mapped(after, reduced(op.builder, mapped(before, x), [op.axis()], step)))
    return mapped("{1} == 0 ? 0 : {0} / {1}", x, length)
