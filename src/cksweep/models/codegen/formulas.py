"""The few ways to make one tensor's formula of others, from which every operator is built."""

import math
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from cksweep.api import Array
from cksweep.errors import BadInput
from cksweep.models.codegen.indices import Index, Place, flattened, moved, unflattened
from cksweep.models.codegen.kernels import Body, Buffer, Formula, literal

LONGEST_INDEX = 200  # characters; a longer one gets a variable
MOST_WRITTEN_OUT = 32  # operations of a fold that gets no loop


def stored(buffer: Buffer, dtype: str) -> Formula:
    """Returns the tensor that a buffer holds. Its own type may be wider than the buffer's."""
    return Formula(buffer.shape, dtype, lambda body, at: body.load(buffer, flattened(at, buffer.shape)))


def lazy(
    shape: Sequence[int], dtype: str, load: Callable[[], Array], stored_as: Callable[[], str] | None = None
) -> Formula:
    """Returns a constant tensor, which is loaded only when its value is needed.

    One with a single element is written into the kernel. `stored_as` chooses another type for its buffer.
    """

    @cache
    def buffer() -> Buffer:
        own = stored_as() if stored_as else dtype
        return Buffer(tuple(shape), own, lambda: load().astype(own, copy=False))

    def element(body: Body, at: Place) -> str:
        if math.prod(shape) == 1:
            return literal(load().item(), dtype)
        return body.load(buffer(), flattened(at, shape))

    return Formula(tuple(shape), dtype, element, load=load)


def constant(value: Array) -> Formula:
    return lazy(value.shape, value.dtype.name, lambda: value)


def number(value: float, dtype: str = "float32") -> Formula:
    return constant(np.array(value, dtype))


def view(x: Formula, shape: Sequence[int], source: Callable[[Body, Place], Sequence[Index]]) -> Formula:
    """Returns the tensor whose element at each place is that of x at the `source` of that place."""
    return Formula(tuple(shape), x.dtype, lambda body, at: body.read(x, source(body, at)), x.work)


def reshaped(x: Formula, shape: Sequence[int]) -> Formula:
    def source(body: Body, at: Place) -> Place:
        flat = flattened(at, shape)
        return unflattened(
            flat if len(str(flat)) < LONGEST_INDEX else body.index(body.text(flat), x.size), x.shape
        )

    if x.shape == tuple(shape):
        return x
    if load := x.load:
        return lazy(shape, x.dtype, lambda: load().reshape(shape))
    return view(x, shape, source)


def transposed(x: Formula, order: Sequence[int]) -> Formula:
    shape = [x.shape[axis] for axis in order]
    if load := x.load:
        return lazy(shape, x.dtype, lambda: load().transpose(order))
    inverse = np.argsort(order)
    return view(x, shape, lambda _, at: [at[axis] for axis in inverse])


def matrix_transposed(x: Formula) -> Formula:
    """Swaps the last two axes."""
    rank = len(x.shape)
    return transposed(x, [*range(rank - 2), rank - 1, rank - 2])


def broadcast(x: Formula, shape: Sequence[int]) -> Formula:
    def source(_: Body, at: Place) -> list[Index]:
        own = at[len(shape) - len(x.shape) :]
        return [index if size > 1 else Index() for index, size in zip(own, x.shape, strict=True)]

    return x if x.shape == tuple(shape) else view(x, shape, source)


def sliced(x: Formula, axis: int, taken: range) -> Formula:
    shape = (*x.shape[:axis], len(taken), *x.shape[axis + 1 :])
    return view(x, shape, lambda _, at: moved(at, axis, at[axis] * taken.step + taken.start))


def in_range(indices: Formula, low: int, size: int) -> Formula:
    """Returns the indices, which must be from `low` to below `size`. Reading one that is not is a fault."""
    if indices.load:
        values = indices.load()
        for index in values[(values < low) | (values >= size)].flat:
            raise BadInput(f"the index {index} lies outside its table of {size}")
        return indices

    def element(body: Body, at: Place) -> str:
        index = body.read(indices, at)
        body.fault_if(f"({index} < {low}) | ({index} >= {size})")
        return index

    return Formula(indices.shape, indices.dtype, element, indices.work)


def nearest_index(body: Body, index: str, size: int) -> Index:
    """Returns the place on an axis that is nearest to a C variable's value, of any integer type."""
    return body.index(f"{index} < 0 ? 0 : {index} >= {size} ? {size - 1} : {index}", size)


def looked_up(body: Body, indices: Formula, at: Sequence[Index], size: int) -> Index:
    """Reads an index into an axis. A negative one counts from the end, and none can leave the axis."""
    index = body.read(indices, at)
    return nearest_index(body, body.let(indices.dtype, f"{index} < 0 ? {index} + {size} : {index}"), size)


def gathered(x: Formula, axis: int, indices: Formula) -> Formula:
    """Takes the elements of an axis that the indices name, as numpy.take does."""
    end, size = axis + len(indices.shape), x.shape[axis]
    indices = in_range(indices, -size, size)

    def source(body: Body, at: Place) -> Place:
        return (*at[:axis], looked_up(body, indices, at[axis:end], size), *at[end:])

    result = view(x, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), source)
    result.work += indices.work + 1
    return result


def _moved_inside(body: Body, index: Index, size: int) -> Index:
    """Moves an index that is outside an axis into it, by whole vectors so that their lanes stay together."""
    coarse, unit, fine = index.in_units(size)
    return body.clamped(coarse, size // unit) * unit + fine


def padded(x: Formula, before: Sequence[int], shape: Sequence[int], fill: Formula) -> Formula:
    """Puts x into a tensor of `fill`, `before` elements from the start of each axis."""

    def element(body: Body, at: Place) -> str:
        own = [(index + -pad, size) for index, pad, size in zip(at, before, x.shape, strict=True)]
        outside = [f"({condition})" for index, size in own for condition in index.outside(size)]
        filling = body.read(fill, [Index()] * len(fill.shape))
        if not x.size:
            return filling
        inner = body.read(x, [_moved_inside(body, *each) for each in own])  # so that no branch is needed
        return f"{' | '.join(outside) or 0} ? {filling} : {inner}"

    if x.shape == tuple(shape) and not any(before):
        return x
    return Formula(tuple(shape), x.dtype, element, x.work + 1)


def concatenated(parts: Sequence[Formula], axis: int) -> Formula:
    first = parts[0]

    def element(body: Body, at: Place) -> str:
        result, index = body.variable(first.dtype, "0"), at[axis]
        for part in parts:
            size = part.shape[axis]
            if size and index.most >= 0 and index.least < size:
                with body.unless(index.outside(size)):
                    body.line(f"{result} = {body.read(part, moved(at, axis, body.inside(index, size)))};")
            index += -size
        return result

    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    return Formula(shape, first.dtype, element, sum(part.work + 1 for part in parts))


def mapped(pattern: str, *operands: Formula, dtype: str = "") -> Formula:
    """Applies a C expression to the broadcast operands, which it calls {0}, {1} and so on."""
    shape = np.broadcast_shapes(*(each.shape for each in operands))
    spread = [broadcast(each, shape) for each in operands]

    def element(body: Body, at: Place) -> str:
        return pattern.format(*(body.read(each, at) for each in spread))

    work = 1 + sum(each.work for each in set(operands))
    return Formula(shape, dtype or operands[0].dtype, element, work)


def folded(x: Formula, count: int, step: str, initial: str) -> Formula:
    """Folds the last `count` axes away. `step` is a C expression of the total {0} and an element {1}."""
    shape, inner = x.shape[: len(x.shape) - count], x.shape[len(x.shape) - count :]
    is_short = 0 < math.prod(inner) * (x.work + 1) <= MOST_WRITTEN_OUT

    def element(body: Body, at: Place) -> str:
        if len(at) == len(x.shape):
            return body.read(x, at)
        if x.shape[len(at)] == 1:
            return element(body, (*at, Index()))
        if is_short:  # each term then has only the bounds that it can cross
            terms = (element(body, (*at, Index(offset=index))) for index in range(x.shape[len(at)]))
            return reduce(lambda total, term: body.let(x.dtype, step.format(total, term)), terms)
        total = body.variable(x.dtype, initial)
        with body.loop(x.shape[len(at)]) as index:
            body.line(f"{total} = {step.format(total, element(body, (*at, index)))};")
        return total

    return Formula(shape, x.dtype, element, max(1, math.prod(inner) * (x.work + 1)))


def positions(shape: Sequence[int], axis: int) -> Formula:
    """Returns the tensor that holds each place's index on one axis."""
    return Formula(tuple(shape), "int64", lambda body, at: body.text(at[axis]))
