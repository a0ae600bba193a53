"""Convolutions and matrix products, which run as the tuned programs conv, ip, sgemm and qgemm."""

import math

import numpy as np

from cksweep.api import Array
from cksweep.formats import entries
from cksweep.formats.entries import Entry
from cksweep.models.codegen import formulas, layouts
from cksweep.models.codegen.formulas import broadcast, mapped, matrix_transposed, number, padded, reshaped
from cksweep.models.codegen.kernels import Buffer, Formula, Shape
from cksweep.models.graph.graph import PLAIN
from cksweep.models.layers import products as layers
from cksweep.models.layers import transformers
from cksweep.models.operators.elementwise import along_channels, is_float
from cksweep.models.operators.node import Op, operator
from cksweep.models.operators.reductions import reduced
from cksweep.models.operators.windows import WINDOW
from cksweep.models.steps import Unsupported


def _weights(op: Op, entry: Entry, w: Formula, bias: Formula | None, factor: float = 1) -> dict[str, Buffer]:
    """Returns the buffers of a layer's filters and bias, with its epilogue's scale and shift folded in.

    `factor` is a further scale for the filters alone.
    """
    epilogue, channels = op.node.epilogue, w.shape[:1]
    load_w, load_bias = w.load, bias.load if bias else lambda: np.zeros(1)
    if load_w and (epilogue.has_scale or factor != 1):
        scale = np.broadcast_to(epilogue.scale * factor, channels)
        w = formulas.lazy(w.shape, w.dtype, lambda: (load_w().T * scale).T)
    if load_bias and entry.inputs["bias"]:

        def shifted() -> Array:
            return np.broadcast_to(load_bias().ravel() * epilogue.scale + epilogue.shift, channels)

        bias = formulas.lazy(channels, w.dtype, shifted)
    return {name: op.builder.buffer(each) for name, each in (("w", w), ("bias", bias)) if each}


def _residual(op: Op, shape: Shape) -> Formula | None:
    return reshaped(op.formula(op.node.reads[-1]), shape) if op.node.epilogue.has_residual else None


def _as_image(shape: Shape) -> Shape:
    """Gives the tensor of a convolution with one spatial axis a height of 1."""
    return (*shape[:2], *[1] * (4 - len(shape)), *shape[2:])


@operator("Conv", f"{WINDOW} group", kind="program")
def _convolution(op: Op) -> Formula:
    entry = layers.convolution_or_product(op)
    op.builder.require(entry)
    layout = op.builder.target.layout if entry.program == "conv" else PLAIN
    shape = _as_image(op.output_shape())
    operands = {"x": op.builder.buffer(reshaped(op.x, _as_image(op.x.shape)), layout)}
    if layout != PLAIN:
        entry.inputs["layout"] = layouts.QUADS if layout in layouts.IN_QUADS else layout
    if all(layouts.is_image(each, layout, op.x.dtype) for each in (_as_image(op.x.shape), shape)):
        entry.inputs["storage"] = "image"
        entry.inputs.pop("residual", None)  # its epilogue adds that, since y cannot be read
    operands |= _weights(op, entry, op.tensor(1), op.tensor(2) if op.has(2) else None)
    y = op.builder.run(entry, operands, shape, op.x.dtype, layout, _residual(op, shape))
    return reshaped(y, op.output_shape())


@operator("ConvTranspose", f"{WINDOW} group output_padding output_shape", kind="program")
def _transposed_convolution(op: Op) -> Formula:
    (entry,) = layers.transposed_convolution(op)
    operands = {"dy": op.builder.buffer(op.x), "w": op.builder.buffer(op.tensor(1))}
    y = op.builder.run(entry, operands, op.output_shape(), op.x.dtype)
    return mapped("{0} + {1}", y, along_channels(op.tensor(2), len(y.shape))) if op.has(2) else y


def _fully_connected(op: Op, entry: Entry, x: Formula, weights: Formula, bias: Formula | None) -> Formula:
    """Multiplies by constant weights of [channels, out_channels]."""
    operands = {"x": op.builder.buffer(x)}
    operands |= _weights(op, entry, matrix_transposed(weights), bias, op.attributes.get("alpha", 1))
    shape = op.output_shape()
    return op.builder.run(entry, operands, shape, x.dtype, residual=_residual(op, shape))


def product(op: Op, a: Formula, b: Formula, shape: Shape) -> Formula:
    """Multiplies [..., M, K] by [..., K, N]. Integers, and sums of one term, get a generated kernel."""
    a = a if a.shape[1:] else reshaped(a, (1, a.size))
    b = b if b.shape[1:] else reshaped(b, (b.size, 1))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if k < 2 or not is_float(a):
        rows, columns = reshaped(a, (*a.shape, 1)), reshaped(b, (*b.shape[:-2], 1, k, n))
        terms = mapped("{0} * {1}", op.builder.materialise(rows), op.builder.materialise(columns))
        return reshaped(reduced(op.builder, terms, [len(batch) + 1]), shape)
    if math.prod(b.shape[:-2]) == 1:
        a, b = reshaped(a, (a.size // k, k)), reshaped(b, (k, n))
    else:
        a, b = broadcast(a, (*batch, m, k)), broadcast(b, (*batch, k, n))
    is_transposed = not op.builder.find_buffer(b) and bool(op.builder.find_buffer(matrix_transposed(b)))
    operands = {
        "a": op.builder.buffer(a),
        "b": op.builder.buffer(matrix_transposed(b) if is_transposed else b),
    }
    entry = entries.matrix_product(a.shape, b.shape, trans_b=is_transposed)
    entry.weights = op.count_weights(1)
    return op.builder.run(entry, operands, shape, a.dtype)


@operator("MatMul", kind="program")
def _matmul(op: Op) -> Formula:
    (entry,) = layers.matmul(op)
    op.builder.require(entry)
    a, b = op.tensors
    return (
        _fully_connected(op, entry, a, b, None)
        if entry.program == "ip"
        else product(op, a, b, op.output_shape())
    )


@operator("Gemm", "alpha beta transA transB", kind="program")
def _gemm(op: Op) -> Formula:
    (entry,) = layers.gemm(op)
    op.builder.require(entry)
    a = matrix_transposed(op.x) if op.number("transA") and op.x.shape[1:] else op.x
    b = matrix_transposed(op.tensor(1)) if op.number("transB") else op.tensor(1)
    alpha, beta = op.attributes["alpha"], op.attributes["beta"] if op.has(2) else 0
    if entry.program == "ip":
        c = op.constant(2) if beta else None
        return _fully_connected(op, entry, a, b, None if c is None else formulas.constant(c * beta))
    y = product(op, a, b, op.output_shape())
    if not is_float(a) and (alpha % 1 or beta % 1):
        raise Unsupported("it scales integers by a fraction")
    factors = "float32" if is_float(a) else "int64"
    y = y if alpha == 1 else mapped("{0} * {1}", y, number(alpha, factors))
    return mapped("{0} + {1} * {2}", y, number(beta, factors), op.tensor(2)) if beta else y


@operator(
    "MatMulNBits", "K N accuracy_level bits block_size", kind="program", neutral={"weight_prepacked": 0}
)
def _packed_matmul(op: Op) -> Formula:
    (entry,) = transformers.packed_matmul(op)
    op.builder.require(entry)
    # The last block of weights may reach past the end of a row, and meets zeros there.
    x = padded(op.x, [0] * len(op.x.shape), (*op.x.shape[:-1], int(entry.inputs["k"])), number(0, op.x.dtype))
    operands = {"x": op.builder.buffer(x)}
    positions = {"w": 1, "scales": 2, "zero_points": 3}
    operands |= {name: op.builder.buffer(op.tensor(at)) for name, at in positions.items() if op.has(at)}
    y = op.builder.run(entry, operands, op.output_shape(), op.x.dtype)
    return mapped("{0} + {1}", y, op.tensor(5)) if op.has(5) else y
