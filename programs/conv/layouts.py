"""The layouts of x and y: their shapes, and conversions to and from the definition's NCHW."""

import numpy as np

from cksweep.api import Array, Inputs, Tensor, ceil_div, with_axes

AXES = {"nchw": ("batch", "channels", "height", "width"), "nhwc": ("batch", "height", "width", "channels")}
QUAD = 4  # channels that lie together in nc4hw4


def quads(channels: int) -> int:
    return ceil_div(channels, QUAD)


def is_in_quads(p: Inputs) -> bool:
    return bool(p.layout == "nc4hw4")


def is_in_images(p: Inputs) -> bool:
    return is_in_quads(p) and p.storage == "image"


def tensor(p: Inputs, channels: int, height: int, width: int) -> Tensor:
    """Describes x or y. An image holds the same elements as a buffer would, in the same order."""
    if is_in_images(p):
        return Tensor((p.batch * quads(channels) * height, width, QUAD), image=True)
    if is_in_quads(p):
        return Tensor((p.batch, quads(channels), height, width, QUAD))
    extents = {"batch": p.batch, "channels": channels, "height": height, "width": width}
    return Tensor(tuple(extents[axis] for axis in AXES[p.layout]))


def implied_sizes(p: Inputs, shapes: dict[str, tuple[int, ...]], name: str) -> dict[str, int]:
    """Returns the sizes that the user's x has. In nc4hw4, w and the variables say what its shape hides."""
    if not is_in_quads(p):
        return dict(zip(AXES[p.layout], with_axes(shapes, name, 4), strict=True))
    channels = with_axes(shapes, "w", 4)[1] * p.groups
    if is_in_images(p):
        rows, width, _ = with_axes(shapes, name, 3)
        return {
            "channels": channels,
            "height": ceil_div(rows, p.batch * quads(channels) or 1),
            "width": width,
        }
    batch, count, height, width, _ = with_axes(shapes, name, 5)
    if quads(channels) != count:
        channels = QUAD * count
    return {"batch": batch, "channels": channels, "height": height, "width": width}


def to_nchw(p: Inputs, array: Array, shape: tuple[int, ...]) -> Array:
    """Takes x or y out of the problem's layout. `shape` is its shape in NCHW."""
    if not is_in_quads(p):
        return np.moveaxis(array, AXES[p.layout].index("channels"), 1)
    batch, channels, height, width = shape
    planes = np.moveaxis(array.reshape(batch, -1, height, width, QUAD), -1, 2)
    return planes.reshape(batch, -1, height, width)[:, :channels]


def x_to_nchw(p: Inputs, x: Array) -> Array:
    return to_nchw(p, x, (p.batch, p.channels, p.height, p.width))


def from_nchw(p: Inputs, array: Array) -> Array:
    """Puts x or y into the problem's layout. Channels that only fill the last quad are zero."""
    if not is_in_quads(p):
        return np.moveaxis(array, 1, AXES[p.layout].index("channels"))
    batch, channels, height, width = array.shape
    filled = np.pad(array, [(0, 0), (0, -channels % QUAD), (0, 0), (0, 0)])
    in_quads = np.moveaxis(filled.reshape(batch, -1, QUAD, height, width), 2, -1)
    return in_quads.reshape(tensor(p, channels, height, width).shape)
