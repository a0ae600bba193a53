"""The orders in which a tensor of four axes may be stored, by the programs' names for them."""

import numpy as np

from cksweep.api import Array, ceil_div
from cksweep.models.codegen import formulas
from cksweep.models.codegen.kernels import Formula, Shape
from cksweep.models.graph.graph import PLAIN
from cksweep.problems.network import IMAGES

QUADS = "nc4hw4"
IN_QUADS = (QUADS, IMAGES)  # which have the same order
ORDERS = {"nhwc": (0, 2, 3, 1), "bshd": (0, 2, 1, 3), **dict.fromkeys(IN_QUADS, (0, 1, 3, 4, 2))}
IMAGE_SIDE = 8192  # texels, which OpenCL 1.2 grants on every device that has images


def _split(shape: Shape, layout: str) -> Shape:
    """Returns the shape with its channels in fours, if the layout has them so."""
    return (shape[0], ceil_div(shape[1], 4), 4, *shape[2:]) if layout in IN_QUADS else shape


def stored_shape(shape: Shape, layout: str) -> Shape:
    return shape if layout == PLAIN else tuple(_split(shape, layout)[axis] for axis in ORDERS[layout])


def is_image(shape: Shape, layout: str, dtype: str) -> bool:
    """Says whether such a tensor lies in an image. One of a single pixel is for `ip`, which takes buffers."""
    if layout != IMAGES or dtype not in ("float32", "float16"):
        return False
    batch, quads, height, width, _ = stored_shape(shape, layout)
    return height * width > 1 and max(batch * quads * height, width) <= IMAGE_SIDE


def into(layout: str, x: Formula) -> Formula:
    """Returns the tensor whose row-major order is that of x in the layout."""
    if layout == PLAIN:
        return x
    split = _split(x.shape, layout)
    if layout in IN_QUADS:
        filled = formulas.padded(
            x, [0] * 4, (split[0], 4 * split[1], *split[3:]), formulas.number(0, x.dtype)
        )
        x = formulas.reshaped(filled, split)
    return formulas.transposed(x, ORDERS[layout])


def out_of(layout: str, held: Formula, shape: Shape) -> Formula:
    """Undoes `into`, for a tensor of this shape."""
    if layout == PLAIN:
        return formulas.reshaped(held, shape)
    x = formulas.transposed(held, np.argsort(ORDERS[layout]).tolist())
    if layout in IN_QUADS:
        x = formulas.sliced(formulas.reshaped(x, (shape[0], 4 * x.shape[1], *shape[2:])), 1, range(shape[1]))
    return x


def array_out_of(layout: str, held: Array, shape: Shape) -> Array:
    """Does what `out_of` does, to an array on the host."""
    if layout == PLAIN:
        return held.reshape(shape)
    array = held.transpose(np.argsort(ORDERS[layout]))
    return array.reshape(shape[0], -1, *shape[2:])[:, : shape[1]]
