"""The part of an export's manifest.json that it takes to run the operations."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, StringConstraints

from cksweep.api import Argument, Launch, Local
from cksweep.catalog.candidate import Settings
from cksweep.catalog.description import Dtype, Value
from cksweep.export.manifest import FORMAT
from cksweep.support.documents import Frozen

FileName = Annotated[str, StringConstraints(pattern=r"^\w+\.\w+$")]


class _Buffer(Frozen):
    name: str
    role: Literal["in", "out", "inout", "scratch", "image", "weights"]
    dtype: Dtype | Literal["bool"]
    shape: tuple[NonNegativeInt, ...]
    image: bool = False
    normalized: bool = False


class _Argument(Frozen):
    buffer: str | None = None
    local_bytes: PositiveInt | None = None
    size: Literal[1, 2, 4, 8] = 4
    bits: Annotated[str, StringConstraints(pattern=r"^0x[0-9a-f]{1,16}$")] = "0x0"

    def live(self) -> Argument:
        if self.buffer is not None:
            return self.buffer
        if self.local_bytes:
            return Local(self.local_bytes)
        scalar: np.generic = np.uint64(int(self.bits, 16)).astype(f"u{self.size}")  # only its bytes matter
        return scalar


class ListedLaunch(Frozen):
    kernel: str
    args: list[_Argument]
    global_size: list[PositiveInt]
    local_size: list[PositiveInt] | None
    program: NonNegativeInt = 0  # of a whole model's

    def live(self) -> Launch:
        return Launch(self.kernel, [arg.live() for arg in self.args], self.global_size, self.local_size)


class ListedProgram(Frozen):
    source: FileName | None  # a whole model's operation has none, and its `model` has several
    binary: FileName | None
    options: str


class ListedModel(Frozen):
    programs: list[ListedProgram]
    weights: FileName
    weight_bytes: int
    most_queued: PositiveInt | None


class ListedOperation(ListedProgram):
    name: str
    variant: str
    config: Settings
    factors: Settings = Field(default_factory=dict)
    program: str
    problem: str
    inputs: dict[str, Value]
    dtype: Dtype
    arithmetic: str = ""
    buffers: list[_Buffer]
    prepare: list[ListedLaunch]
    launches: list[ListedLaunch]


class _Layer(Frozen):
    name: str
    operation: str | None
    left_out: str


class _Device(Frozen):
    name: str
    version: str
    driver: str


class Manifest(Frozen):
    format: Annotated[int, Field(le=FORMAT)]
    device: _Device
    layers: list[_Layer]
    operations: list[ListedOperation]
    model: ListedModel | None = None
