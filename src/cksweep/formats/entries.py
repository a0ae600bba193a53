"""What every reader gives: an entry for each line or layer, in the inputs of the program that runs it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cksweep.catalog.description import MAX_INT, Value
from cksweep.errors import BadInput

MAX_ENTRIES = 500_000
MAX_NESTING = 32  # of brackets, and of includes
MAX_AXES = 32
TRANSPOSED_WEIGHTS = "the file's weights are [channels, out_channels]; ip takes them transposed"

Shape = tuple[int, ...]


@dataclass(slots=True)
class Entry:
    program: str  # empty for a layer that only carries shapes
    inputs: dict[str, Value] = field(default_factory=dict)
    flops: int = 0  # twice the multiply-adds of one occurrence
    dtype: str = "float32"
    name: str = ""
    kind: str = ""  # the file's own word for a layer without a program
    repeats: int = 1
    place: str = ""  # the file and its line or node
    unsupported: str | None = None
    note: str = ""  # how what runs differs from what the file says
    written: str | None = None  # as benchdnn's options and descriptor, if that is where it came from

    def refuse(self, reason: str) -> None:
        self.unsupported = self.unsupported or reason

    def remark(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note


class Axis(NamedTuple):
    """One spatial axis of a convolution."""

    size: int
    outputs: int
    kernel: int
    stride: int = 1
    pad: int = 0  # the leading one
    dilation: int = 1

    @property
    def trailing_pad(self) -> int:
        """Of the pads that give these outputs, the nearest to the leading one: equal layers stay equal."""
        size, outputs, kernel, stride, pad, dilation = self
        least = (outputs - 1) * stride + (kernel - 1) * dilation + 1 - size - pad
        return min(max(pad, least), least + stride - 1)


FLAT = Axis(1, 1, 1)


def whole(text: str, what: str, low: int = 0) -> int:
    if not (text.isascii() and text.removeprefix("-").isdigit()):
        raise BadInput(f"{what} must be a whole number, not {text!r:.40}")
    if len(text) > 100 or (value := int(text)) > MAX_INT:
        raise BadInput(f"{what} is too large: the limit is {MAX_INT}")
    if value < low:
        raise BadInput(f"{what} must be at least {low}, not {value}")
    return value


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def ask_for(name: str, like: str = "NxCxHxW") -> str:
    return f"give --input-shape {name:.80}={like} (input_shape in an experiment or after --config)"


def axis_of(shape: Sequence[int], axis: int) -> int:
    if not -len(shape) <= axis < len(shape):
        raise BadInput(f"{shape_text(shape)} has no axis {axis}")
    return axis % len(shape)


def sliding(size: int, kernel: int, stride: int, before: int, after: int, dilation: int = 1) -> Axis:
    if min(kernel, stride, dilation) < 1:
        raise BadInput("kernel, stride and dilation must be at least 1")
    extent, padded = (kernel - 1) * dilation + 1, before + size + after
    if extent > padded:
        raise BadInput(f"the filter spans {extent}, and the input only {padded} with its padding")
    return Axis(size, (padded - extent) // stride + 1, kernel, stride, before, dilation)


def convolution(
    batch: int, channels: int, out_channels: int, groups: int, axes: Sequence[Axis], bias: bool
) -> Entry:
    if groups < 1 or channels % groups or out_channels % groups:
        raise BadInput(f"{groups} groups do not divide {channels} input and {out_channels} output channels")
    *deeper, down, across = axes if len(axes) > 1 else (FLAT, *axes)
    flops = 2 * batch * out_channels * (channels // groups)
    for axis in axes:
        flops *= axis.outputs * axis.kernel
    inputs: dict[str, Value] = {
        "batch": batch,
        "channels": channels,
        "height": down.size,
        "width": across.size,
        "out_channels": out_channels,
        "kernel_h": down.kernel,
        "kernel_w": across.kernel,
        "stride_h": down.stride,
        "stride_w": across.stride,
        "pad_h": down.pad,
        "pad_w": across.pad,
        "dilation_h": down.dilation,
        "dilation_w": across.dilation,
        "groups": groups,
        "bias": bias,
    }
    if (pad := down.trailing_pad) != down.pad:
        inputs["pad_bottom"] = pad
    if (pad := across.trailing_pad) != across.pad:
        inputs["pad_right"] = pad
    entry = Entry("conv", inputs, flops)
    if deeper:
        size, _, kernel, stride, pad, dilation = deeper[-1]
        inputs.update(depth=size, kernel_d=kernel, stride_d=stride, pad_d=pad, dilation_d=dilation)
        inputs["pad_back"] = deeper[-1].trailing_pad
        entry.refuse(f"{len(axes)}D convolution: conv has at most two spatial axes")
    return entry


def inner_product(batch: int, channels: int, out_channels: int, bias: bool) -> Entry:
    inputs: dict[str, Value] = {"batch": batch, "channels": channels, "out_channels": out_channels}
    return Entry("ip", inputs | {"bias": bias}, 2 * batch * channels * out_channels)


def matrix_product(a: Shape, b: Shape, trans_a: bool = False, trans_b: bool = False) -> Entry:
    """Of [..., M, K] and [..., K, N], whose leading axes broadcast. The flags say how each is stored."""
    (*left, m, k), (*right, inner, n) = a, b
    left, right = [1] * (len(right) - len(left)) + left, [1] * (len(left) - len(right)) + right
    if k != inner or any(x != y and 1 not in (x, y) for x, y in zip(left, right, strict=True)):
        cause = f"K is {k} and {inner}" if k != inner else "batch sizes must be equal or 1"
        raise BadInput(f"{shape_text(a)} cannot be multiplied by {shape_text(b)}: {cause}")
    while right and right[-1] == 1 and not trans_a:  # matrices of a that share one of b are rows of one
        m *= left.pop()
        right.pop()
    batch = math.prod(y if x == 1 else x for x, y in zip(left, right, strict=True))
    inputs: dict[str, Value] = {"m": m, "n": n, "k": k, "batch": batch}
    entry = Entry("sgemm", inputs | {"trans_a": trans_a, "trans_b": trans_b}, 2 * batch * m * n * k)
    for name, sizes in (("a", left), ("b", right)):
        if math.prod(sizes) != batch:
            entry.remark(f"{name} is broadcast; sgemm takes a copy for each product")
    return entry


def softmax(shape: Shape, axis: int, log: bool = False) -> Entry:
    axis = axis_of(shape, axis)
    outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    inputs: dict[str, Value] = {"batch": 1, "height": outer, "width": length}
    if inner != 1:
        inputs = {"batch": outer, "height": length, "width": inner, "axis": 1}
    return Entry("softmax", inputs | {"log": True} if log else inputs)


def within_limit(count: int) -> None:
    if count > MAX_ENTRIES:
        raise BadInput(f"more than the limit of {MAX_ENTRIES:,} problems or layers")
