"""How to read a network's file; and the network as reports see it, with the problem of each layer."""

import re
from collections.abc import Collection, Container, Iterable, Mapping
from typing import Annotated, Literal, NamedTuple, get_args

from pydantic import BaseModel, BeforeValidator, Field

from cksweep.catalog.description import MAX_INT, parse_int
from cksweep.devices.device import Device
from cksweep.errors import BadInput, located
from cksweep.problems.problem import Problem
from cksweep.problems.variables import Variables
from cksweep.support.documents import Section

Layout = Literal["nchw", "nhwc", "nc4hw4", "images"]
Driver = Literal["conv", "ip", "matmul", "softmax"]
LAYOUTS, DRIVERS = get_args(Layout), get_args(Driver)
IMAGES: Layout = "images"  # is nc4hw4, in images wherever a tensor fits one
BATCH_VARIABLES = ("CK_BSIZE", "CK_BATCH")
MAX_PROBLEMS = 10_000
# Among the inputs of a file's problem that cannot run, the reason. No program's input can have this name.
REFUSAL = "unsupported because"
NO_PROGRAM = "no program runs this type of layer"  # why a light layer is left out
LEAST_CACHE_BYTES = 1 << 20  # for a driver that reports less, or no cache at all
LOWER = BeforeValidator(lambda value: str(value).strip().lower())
Texts = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


def _shapes(given: object) -> dict[str, tuple[int, ...]]:
    """Parses `1x3x8x8` or `name=1,3,8,8`, several of those, a list or a mapping.

    A shape without a name is the first input's. A size may be 0, as that of a decoder's empty cache is.
    """

    def text(value: object) -> str:
        return " ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    if isinstance(given, Mapping):
        pairs = [(str(name), text(sizes)) for name, sizes in given.items()]
    else:
        parts = re.split(r"([^\s=,;]+)\s*=", text(given))
        pairs = list(zip(parts[1::2], parts[2::2], strict=True))
        unnamed = parts[0]
        if unnamed.strip() or not pairs:
            pairs.insert(0, ("", unnamed))
    shapes: dict[str, tuple[int, ...]] = {}
    for name, sizes in pairs:
        prefix = f"{name}=" if name else ""
        with located(f"input-shape {prefix}{sizes.strip():.60}: each size"):
            words = re.findall(r"[^\sxX,;()\[\]]+", sizes) or [""]
            shape = tuple(parse_int(word, 0, MAX_INT) for word in words)
        if shapes.setdefault(name, shape) != shape:
            raise BadInput(f"input-shape: {name} is given twice")
    return shapes


def _names(given: object) -> list[str]:
    """Parses names with commas between them, or a list of such."""
    names = (
        name.strip()
        for each in (given if isinstance(given, list) else [given])
        for name in str(each).split(",")
    )
    return [*dict.fromkeys(names)]


class Reading(Section):
    """The user's choices for what a network's file may leave open."""

    format: Annotated[str, LOWER] | None = None
    batch: int | None = Field(default=None, ge=1, le=MAX_INT)
    input_shape: Annotated[dict[str, tuple[int, ...]], BeforeValidator(_shapes)] = Field(default_factory=dict)
    phase: Annotated[Literal["test", "train"], LOWER] = "test"
    stage: Texts = Field(default_factory=list)
    driver: Annotated[Driver, LOWER] | None = None
    sample: str | None = None  # an .npz file of an ONNX model's inputs
    outputs: Annotated[list[str], BeforeValidator(_names)] = Field(
        default_factory=list
    )  # where to cut a model
    fuse: bool = True
    layout: Annotated[Layout, LOWER] | None = None  # of a model's convolutions; by default, the device's best

    def with_batch_of(self, variables: Variables) -> "Reading":
        """Returns these choices with the batch size of CK_BSIZE or CK_BATCH, unless they have one."""
        sizes = set()
        for name in variables.values.keys() & BATCH_VARIABLES:
            with located(f"{name}={variables.values[name]:.40}"):
                sizes.add(parse_int(variables.values[name], 1, MAX_INT))
        if len(sizes) > 1:
            raise BadInput(f"{' and '.join(BATCH_VARIABLES)} disagree: both set batch")
        if self.batch or not sizes:
            return self
        return self.model_copy(update={"batch": sizes.pop()})


class Layer(BaseModel, frozen=True):
    """One layer of a network, with the problem that times it or the reason that none does."""

    name: str
    kind: str  # a program's name, or the file's own word for a layer that no program runs
    repeats: int = 1
    flops: int = 0
    problem: str | None = None  # the key of the problem that times it
    in_layouts: dict[str, str] = {}  # the key in each other layout, if each device has the layer in its own
    left_out: str = ""  # why there is no such problem
    note: str = ""  # how that problem differs from the file's layer
    fused: list[str] = []  # the names of the later layers that its problem includes
    counted: bool = True  # false if it does arithmetic whose FLOPs are unknown
    weight_bytes: int = 0  # of the constant weights, or of a cache, that no earlier layer reads

    @property
    def is_light(self) -> bool:
        """Says whether the layer is known to do little arithmetic, as pooling and activations are."""
        return self.left_out == NO_PROGRAM and not self.flops

    def on(self, device: Device) -> "Layer":
        """Returns the layer with the problem that times it on this device."""
        key = self.in_layouts.get(layout_for(device))
        return self.model_copy(update={"problem": key}) if key else self


class Network(BaseModel, frozen=True):
    """A file's layers, in order."""

    name: str
    layers: list[Layer]
    tokens: int = 0  # for a language model's decoder, the new tokens in one pass

    def on(self, device: Device) -> "Network":
        return self.model_copy(update={"layers": [layer.on(device) for layer in self.layers]})


class Coverage(NamedTuple):
    """How much of a network's work a total includes."""

    share: float  # of the counted FLOPs
    uncounted: int  # the layers whose FLOPs are unknown

    @classmethod
    def of(cls, layers: Collection[Layer], timed: Container[str | None]) -> "Coverage":
        """Returns the coverage of a total that includes the problems with these keys."""
        flops = sum(layer.flops * layer.repeats for layer in layers)
        missing = sum(layer.flops * layer.repeats for layer in layers if layer.problem not in timed)
        return cls(1 - missing / (flops or 1), sum(not layer.counted for layer in layers))

    def __str__(self) -> str:
        percent = min(100 * self.share, 99.9) if self.share < 1 else 100  # a gap is never rounded away
        if self.uncounted:
            return f"{percent:.3g}% of the known FLOPs; layers with unknown FLOPs: {self.uncounted}"
        return f"{percent:.3g}% of the FLOPs"


def layout_for(device: Device) -> Layout:
    """Returns the layout in which the device's convolutions are fastest."""
    return "nhwc" if device.is_nvidia else "nc4hw4" if device.is_mobile_gpu else "nchw"


def cold_problems(networks: Iterable[Network], problems: Iterable[Problem], device: Device) -> set[str]:
    """Returns the keys of the problems to time with cold caches on this device.

    Weights that do not all fit the cache come from memory in every pass through the network. Flushing the
    cache evicts a layer's input too, so it is done for the layers that read more weights than anything else.
    """
    moved = {problem.key: problem.bytes_moved for problem in problems}
    cold = set()
    for network in networks:
        if sum(layer.weight_bytes for layer in network.layers) <= max(device.cache_bytes, LEAST_CACHE_BYTES):
            continue
        for layer in network.on(device).layers:
            if layer.problem in moved and layer.weight_bytes / layer.repeats > moved[layer.problem] / 2:
                cold.add(layer.problem)
    return cold
