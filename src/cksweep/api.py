"""What a program's `program.py` is written against; docs/programs.md explains each piece."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cksweep.devices.device import Device
from cksweep.devices.protocol import Local
from cksweep.errors import BadInput
from cksweep.support.expressions import evaluate

__all__ = [
    "Argument",
    "Array",
    "Arrays",
    "BadInput",
    "Config",
    "Device",
    "Inputs",
    "Launch",
    "Local",
    "Schedule",
    "Tensor",
    "Variant",
    "ceil_div",
    "evaluate",
    "round_up",
    "with_axes",
]

Inputs = SimpleNamespace  # a problem's inputs as attributes, and `dtype`
Config = dict[str, int]  # a value for each parameter of a variant; one that is a word comes as a str
Array = NDArray[Any]
Arrays = dict[str, Array]
Argument = str | int | float | np.generic | Local  # a str is the name of a buffer or an image


class Variant(str):
    """A variant's name, as a program's functions get it, with the `family` and `traits` of program.yaml."""

    family: str = ""
    traits: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class Tensor:
    """One of a problem's buffers, in row-major order.

    Seeded inputs are uniform in `span`: by default from -1 to 1, or over all values of an integer type.
    """

    shape: tuple[int, ...]
    role: Literal["in", "out", "inout"] = "in"
    span: tuple[float, float] | None = None
    dtype: str | None = None  # None: the problem's. Integer outputs must be exact
    values: Callable[[], Array] | None = None  # gives a fixed input, in place of a seeded one
    image: bool = False  # an image2d_t, whose shape is (height, width) or (height, width, channels)
    normalized: bool = False  # whether kernels see an image's 8-bit or 16-bit integers as floats up to 1
    row: int = field(default=0, compare=False)  # of an output whose kernels take a model's epilogue; else 0

    @property
    def size(self) -> int:
        """Returns the number of elements."""
        return math.prod(self.shape)

    @property
    def channels(self) -> int:
        """Returns the number of elements in one pixel of an image."""
        return math.prod(self.shape[2:])

    def element(self, problem_dtype: str) -> np.dtype[Any]:
        """Returns the type of its elements: its own `dtype`, or else the problem's."""
        return np.dtype(self.dtype or problem_dtype)


@dataclass(frozen=True)
class Launch:
    """One kernel launch. With no `local_size` the driver chooses."""

    kernel: str
    args: Sequence[Argument]
    global_size: Sequence[int]
    local_size: Sequence[int] | None = None


@dataclass(frozen=True)
class Schedule:
    """Everything one configuration does. All of `launches` is timed, as one operation."""

    launches: Sequence[Launch]
    defines: Mapping[str, int] = field(default_factory=dict)  # besides the parameters
    scratch: Mapping[str, int] = field(default_factory=dict)  # name: length in floats
    prepare: Sequence[Launch] = ()  # work on constant weights, done once and timed apart
    images: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # scratch RGBA image2d: width, height


def ceil_div(size: int, step: int) -> int:
    """Divides, rounding up."""
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    """Returns the least multiple of `step` that is at least `size`."""
    return ceil_div(size, step) * step


def with_axes(shapes: Mapping[str, tuple[int, ...]], name: str, axes: int) -> tuple[int, ...]:
    """Returns the shape of one of the user's arrays, with leading axes of size 1 added up to `axes`."""
    if name not in shapes:
        raise BadInput(f"no array named {name!r}")
    shape = shapes[name]
    if len(shape) > axes:
        raise BadInput(f"{name} has {len(shape)} axes, but at most {axes} are allowed")
    return (1,) * (axes - len(shape)) + shape
