"""Where the rows of q, k, v and y lie in their tensors, and which scores share an element of the mask."""

import math
from typing import Any, NamedTuple

from cksweep.api import BadInput, Inputs

LAYOUT_INPUTS = {"q": "layout", "k": "kv_layout", "v": "kv_layout", "y": "y_layout"}
WIDEST_LOAD = 8  # elements


class Storage(NamedTuple):
    """How one of q, k, v and y is stored."""

    layout: str  # a letter for each axis
    sizes: dict[str, int]  # of the axes, by their letters
    pitch: int  # 0 if the tensor holds nothing else
    start: int

    @property
    def outer(self) -> str:
        """Names the axes that lie outside a row. In a row are a head, or all the heads if they come last."""
        return self.layout.removesuffix("d").removesuffix("h")

    @property
    def width(self) -> int:
        """Counts the elements of a row that are in use."""
        return math.prod(self.sizes[axis] for axis in self.layout.removeprefix(self.outer))

    @property
    def shape(self) -> tuple[int, ...]:
        if self.pitch:
            return (*(self.sizes[axis] for axis in self.outer), self.pitch)
        return tuple(self.sizes[axis] for axis in self.layout)

    def stride(self, axis: str) -> int:
        if axis not in self.outer:
            return self.sizes["d"]
        return math.prod(self.sizes[later] for later in self.outer.partition(axis)[2]) * (
            self.pitch or self.width
        )

    def by_heads(self, stored: Any) -> Any:
        """Returns a view in bhsd of a NumPy array or a PyTorch tensor."""
        if self.pitch:
            columns = stored[..., self.start : self.start + self.width]
            stored = columns.reshape([self.sizes[axis] for axis in self.layout])
        return _swapped(stored, self.layout, "bhsd")

    def in_layout(self, by_heads: Any) -> Any:
        """Undoes `by_heads`, for a tensor that holds nothing else."""
        return _swapped(by_heads, "bhsd", self.layout)


def _swapped(tensor: Any, layout: str, wanted: str) -> Any:
    axes = [*layout]
    for at, axis in enumerate(wanted):
        other = axes.index(axis)
        axes[at], axes[other] = axis, axes[at]
        tensor = tensor if other == at else tensor.swapaxes(at, other)
    return tensor


def storage_of(p: Inputs, name: str) -> Storage:
    heads, length = (p.kv_heads, p.keys) if name in "kv" else (p.heads, p.queries)
    sizes = {"b": p.batch, "h": heads, "s": length, "d": p.head_size}
    pitch, start = (getattr(p, f"{name}_{part}", 0) for part in ("pitch", "start"))
    return Storage(getattr(p, LAYOUT_INPUTS[name]), sizes, pitch, start)


def mask_shape(p: Inputs) -> tuple[int, ...]:
    return (p.mask_batch, *[p.heads] * p.mask_by_head, p.queries if p.mask_by_query else 1, p.keys)


def require_consistent(p: Inputs) -> None:
    """Refuses inputs that contradict each other."""
    if p.heads % p.kv_heads:
        raise BadInput(f"{p.kv_heads} kv heads do not divide {p.heads} heads")
    if p.batch % p.mask_batch:
        raise BadInput(f"a mask_batch of {p.mask_batch} does not divide the batch of {p.batch}")
    if not p.mask and mask_shape(p) != (p.batch, p.queries, p.keys):
        raise BadInput("mask_batch, mask_by_head and mask_by_query need a mask")
    if p.window and not p.causal:
        raise BadInput("a window needs causal")
    if p.order and (p.queries != p.keys or {p.layout, p.kv_layout, p.y_layout} != {"bshd"}):
        raise BadInput("an order needs the layout bshd, and as many queries as keys")
    unit = math.gcd(p.head_size, WIDEST_LOAD)
    for name in "qkv":
        own = storage_of(p, name)
        if own.start + own.width > (own.pitch or own.width):
            raise BadInput(
                f"{own.width} elements from {name}_start={own.start} on need a larger {name}_pitch"
            )
        if own.pitch % unit or own.start % unit:
            raise BadInput(
                f"with heads of {p.head_size}, {name}_pitch and {name}_start are multiples of {unit}"
            )
