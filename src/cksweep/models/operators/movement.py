"""The operators that only rearrange, repeat or select elements."""

import itertools
from collections.abc import Sequence

import numpy as np
from onnx import numpy_helper

from cksweep.api import Array, ceil_div
from cksweep.models.codegen import formulas
from cksweep.models.codegen.formulas import (
    broadcast,
    gathered,
    in_range,
    looked_up,
    reshaped,
    sliced,
    transposed,
    view,
)
from cksweep.models.codegen.indices import Index, Place, moved
from cksweep.models.codegen.kernels import Body, Formula
from cksweep.models.graph.operands import SLICE_SETTINGS
from cksweep.models.operators.node import Op, operator
from cksweep.models.steps import Builder, Unsupported, require_short_table

MOST_PARTS = 32  # that one kernel joins, since it has a parameter for each


@operator("Flatten Identity Reshape Squeeze Unsqueeze", "allowzero axes axis", kind="view")
def _reshape(op: Op) -> Formula:
    op.setting("shape", 1)
    return reshaped(op.x, op.output_shape())


@operator("Transpose", "perm", kind="view")
def _transpose(op: Op) -> Formula:
    return transposed(op.x, op.attributes.get("perm") or range(len(op.x.shape))[::-1])


@operator("Expand", kind="view")
def _expand(op: Op) -> Formula:
    op.setting("shape", 1)
    return broadcast(op.x, op.output_shape())


@operator("ConstantOfShape", "value")
def _filled(op: Op) -> Formula:
    """Serves a ConstantOfShape that is too large to fold."""
    op.setting("shape", 0)
    value = (
        numpy_helper.to_array(op.attributes["value"]) if "value" in op.attributes else np.zeros(1, np.float32)
    )
    return broadcast(formulas.constant(value.reshape(())), op.output_shape())


@operator("Tile", kind="view")
def _tile(op: Op) -> Formula:
    op.setting("repeats", 1)
    x = op.x
    return view(
        x, op.output_shape(), lambda _, at: [index % size for index, size in zip(at, x.shape, strict=True)]
    )


@operator("Slice", "axes ends starts", kind="view")
def _slice(op: Op) -> Formula:
    for at, name in enumerate(SLICE_SETTINGS, 1):
        op.setting(name, at)
    x = op.x
    for axis, taken in op.slices():
        x = sliced(x, axis, taken)
    return x


@operator("Split", "axis num_outputs split", kind="view")
def _split(op: Op) -> list[Formula]:
    op.setting("split", 1)
    axis = op.axis()
    ends = itertools.accumulate((op.output_shape(at)[axis] for at in range(len(op.node.results))), initial=0)
    return [sliced(op.x, axis, range(*cut)) for cut in itertools.pairwise(ends)]


@operator("Concat", "axis")
def _concat(op: Op) -> Formula:
    return joined(op.builder, op.tensors, op.axis())


def joined(builder: Builder, parts: Sequence[Formula], axis: int) -> Formula:
    """Concatenates any number of tensors."""
    while len(parts) > MOST_PARTS:
        groups = (parts[first : first + MOST_PARTS] for first in range(0, len(parts), MOST_PARTS))
        parts = [builder.materialise(formulas.concatenated(group, axis)) for group in groups]
    return formulas.concatenated(parts, axis)


@operator("Pad", "mode pads value")
def _pad(op: Op) -> Formula:
    x, mode, axes = op.x, op.word("mode"), op.axes(3)
    pads = op.setting("pads", 1, [])
    before = dict(zip(axes, pads, strict=False))
    if mode == "constant":
        fill = op.tensor(2) if op.has(2) else formulas.number(op.attributes.get("value", 0), x.dtype)
        return formulas.padded(
            x, [before.get(axis, 0) for axis in range(len(x.shape))], op.output_shape(), fill
        )
    for axis, after in zip(axes, pads[len(axes) :], strict=True):
        if before[axis] or after:
            require_short_table(op.output_shape()[axis])
            kept = np.arange(max(0, -before[axis]), x.shape[axis] - max(0, -after), dtype=np.int32)
            sources = np.pad(kept, (max(0, before[axis]), max(0, after)), mode)  # type: ignore[call-overload]
            x = gathered(x, axis, formulas.constant(sources))
    return x


@operator("Gather", "axis")
def _gather(op: Op) -> Formula:
    x, indices = op.tensors
    axis = op.axis()
    if indices.load and indices.size == 1:  # as a slice it may need no kernel
        in_range(indices, -x.shape[axis], x.shape[axis])
        first = int(indices.load().item()) % x.shape[axis]
        return reshaped(sliced(x, axis, range(first, first + 1)), op.output_shape())
    return gathered(x, axis, indices)


@operator("GatherElements", "axis")
def _gather_elements(op: Op) -> Formula:
    x, axis = op.x, op.axis()
    indices = in_range(op.tensor(1), -x.shape[axis], x.shape[axis])
    result = view(
        x, indices.shape, lambda body, at: moved(at, axis, looked_up(body, indices, at, x.shape[axis]))
    )
    result.work += indices.work + 1
    return result


@operator("GatherND", "batch_dims")
def _gather_places(op: Op) -> Formula:
    x, indices = op.tensors
    shared, lists = op.number("batch_dims", 0), len(indices.shape) - 1
    sizes = x.shape[shared : shared + indices.shape[-1]]
    columns = [
        in_range(sliced(indices, lists, range(at, at + 1)), -size, size) for at, size in enumerate(sizes)
    ]

    def source(body: Body, at: Place) -> Place:
        place = (*at[:lists], Index())
        named = (looked_up(body, column, place, size) for column, size in zip(columns, sizes, strict=True))
        return (*at[:shared], *named, *at[lists:])

    result = view(x, op.output_shape(), source)
    result.work += indices.work + 1
    return result


def _as_bytes(op: Op, at: int) -> Formula:
    """Returns an operand of 4-bit integers as unsigned levels, two to a byte, in rows of whole bytes."""
    load, dtype, shape = op.operand(at).load, op.dtype(at), op.shape(at)
    if not load or dtype not in ("int4", "uint4"):
        return op.tensor(at)

    def packed() -> Array:
        levels = (load().astype(np.int8) + (8 if dtype == "int4" else 0)).astype(np.uint8)
        levels = np.pad(levels, [(0, 0)] * (len(shape) - 1) + [(0, shape[-1] % 2)])
        return levels[..., 0::2] | levels[..., 1::2] << 4

    return formulas.lazy((*shape[:-1], ceil_div(shape[-1], 2)), "uint8", packed)


@operator("GatherBlockQuantized", "bits block_size gather_axis quantize_axis")
def _gather_quantised(op: Op) -> Formula:
    """Serves onnxruntime's GatherBlockQuantized, for rows of levels that are packed into bytes."""
    table, indices, scales = _as_bytes(op, 0), op.tensor(1), op.tensor(2)
    bits, shape, last = op.number("bits", 4), op.output_shape(), len(op.output_shape()) - 1
    if len(table.shape) != 2 or op.number("gather_axis", 0) or op.number("quantize_axis", 1) not in (1, -1):
        raise Unsupported("only rows of a matrix are gathered")

    def spread(rows: Formula, step: int) -> Formula:
        return view(gathered(rows, 0, indices), shape, lambda _, at: moved(at, last, at[last] // step))

    def levels(packed: Formula, step: int) -> Formula:
        level = f"{{0}} >> {{1}} / {step} % {8 // bits} * {bits} & {2**bits - 1}"
        return formulas.mapped(level, spread(packed, step * 8 // bits), formulas.positions(shape, last))

    block = op.number("block_size", 128)
    middle = formulas.number(0 if op.dtype(0) == "uint4" else 2 ** (bits - 1))
    zero = levels(_as_bytes(op, 3), block) if op.has(3) else middle
    return formulas.mapped("{0} * ({1} - {2})", spread(scales, block), levels(table, 1), zero)


@operator("DepthToSpace", "blocksize mode", kind="view")
def _depth_to_space(op: Op) -> Formula:
    batch, channels, height, width = op.x.shape
    side = op.number("blocksize")
    if op.word("mode") == "CRD":
        split, order = (channels // side**2, side, side), (0, 1, 4, 2, 5, 3)
    else:
        split, order = (side, side, channels // side**2), (0, 3, 4, 1, 5, 2)
    return reshaped(transposed(reshaped(op.x, (batch, *split, height, width)), order), op.output_shape())


@operator("SpaceToDepth", "blocksize mode", kind="view")
def _space_to_depth(op: Op) -> Formula:
    batch, channels, height, width = op.x.shape
    side = op.number("blocksize")
    blocks = reshaped(op.x, (batch, channels, height // side, side, width // side, side))
    order = (0, 1, 3, 5, 2, 4) if op.word("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return reshaped(transposed(blocks, order), op.output_shape())
