"""What to allocate, launch, wait for and free. The programs and the weights' values travel beside it."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt, TypeAdapter, computed_field, model_validator

from cksweep.api import Schedule, Tensor
from cksweep.devices.client import pixel_format
from cksweep.executable.launches import Dispatch, ElementType, buffers_of
from cksweep.support.documents import Frozen

MAIN = "run"  # the entry point of an executable that has only one

Role = Literal["in", "out", "inout", "weights", "state", "scratch", "image"]
Batch = tuple[NonNegativeInt, NonNegativeInt]  # the start and end of the launches between two waits


class Allocation(Frozen):
    """A buffer or an image.

    The caller's tensors are `in`, `out` or `inout`. `weights` are uploaded once. `state` starts as zeros, and
    lasts from run to run. `scratch` and `image` hold only what the launches put there.
    """

    name: str
    role: Role
    dtype: Annotated[str, AfterValidator(TypeAdapter(ElementType).validate_python)]
    shape: tuple[NonNegativeInt, ...]  # an image's is height, width and any channels
    image: bool = False
    normalized: bool = False

    @computed_field(alias="bytes")  # type: ignore[prop-decorator]
    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def is_tensor(self) -> bool:
        return self.role in ("in", "out", "inout")

    @property
    def is_image(self) -> bool:
        return self.image or self.role == "image"

    @property
    def region(self) -> tuple[int, int]:
        """Returns an image's width and height."""
        return self.shape[1], self.shape[0]

    @property
    def pixel_format(self) -> tuple[int, int]:
        return pixel_format(math.prod(self.shape[2:]), self.dtype, normalized=self.normalized)


class EntryPoint(Frozen):
    """One way to run an executable. It has its own tensors and launches, and shares all other memory."""

    inputs: list[str]
    outputs: list[str]
    batches: list[Batch]
    shapes: dict[str, tuple[NonNegativeInt, ...]] = Field(default_factory=dict)  # where not the buffer's own


class LoadStep(NamedTuple):
    """One step of loading an executable. `at` is an index into `prepare`, or else into `buffers`."""

    action: Literal["allocate", "reuse", "prepare", "free"]
    at: int
    nbytes: int = 0  # to allocate or free. It is more than the buffer's own if a larger one will reuse it
    previous: int = 0  # the buffer whose memory is reused


class Executable(Frozen):
    """Named entry points over one set of buffers. If none is given, `MAIN` has every tensor and launch."""

    buffers: list[Allocation]  # the caller's tensors come first
    prepare: Sequence[Dispatch]  # work on the weights, done once
    launches: Sequence[Dispatch]
    entry_points: dict[str, EntryPoint] = Field(default_factory=dict)
    fault: str | None = None  # the state that a kernel sets to 1 when an index lies outside its table

    @model_validator(mode="after")
    def _complete_and_check(self) -> Self:
        if not self.entry_points:
            inputs, outputs = self.names("in", "inout"), self.names("out", "inout")
            everything = 0, len(self.launches)
            self.entry_points[MAIN] = EntryPoint(inputs=inputs, outputs=outputs, batches=[everything])
        named = buffers_of(chain(self.prepare, self.launches))
        for name, entry in self.entry_points.items():
            named.update(entry.inputs, entry.outputs)
            if not all(start <= end <= len(self.launches) for start, end in entry.batches):
                raise ValueError(f"a batch of {name!r:.60} lies outside the launches")
        if lacking := named - {buffer.name for buffer in self.buffers}:
            raise ValueError(f"it takes {min(lacking)!r:.60}, which is not among the buffers")
        room = {buffer.name: buffer.nbytes for buffer in self.buffers}
        for name, entry in self.entry_points.items():
            if entry.shapes and any(each.nbytes > room[each.name] for each in self.tensors(name).values()):
                raise ValueError(f"a tensor of {name!r:.60} is larger than its buffer")
        return self

    @computed_field  # type: ignore[prop-decorator]
    @property
    def dead(self) -> list[str]:
        """Names the memory that only `prepare` needs, which is freed after it."""
        live = buffers_of(self.launches)
        return [name for name in self.names("weights", "scratch", "image") if name not in live]

    def loading(self) -> list[LoadStep]:
        """Orders the loading, so that it needs little more memory than running does.

        A buffer is filled just before the first launch that takes it. Dead weights take turns in the same
        memory, since an allocator may never get to use the holes that freeing each would leave.
        """
        index = {buffer.name: at for at, buffer in enumerate(self.buffers)}
        taken = [{index[name] for name in buffers_of([launch])} for launch in self.prepare]
        last_use = {buffer: at for at, buffers in enumerate(taken) for buffer in buffers}
        dead = {index[name] for name in self.dead}
        staged = {at for at in dead if self.buffers[at].role == "weights" and not self.buffers[at].is_image}
        steps: list[LoadStep] = []
        allocated_by: dict[int, int] = {}  # each buffer's memory, as an index into the steps
        spare: list[int] = []  # the dead weights whose launches are over

        def provide(buffer: int) -> None:
            nbytes = self.buffers[buffer].nbytes
            if buffer in staged and spare:
                previous = spare.pop()
                first = allocated_by[buffer] = allocated_by[previous]
                steps[first] = steps[first]._replace(nbytes=max(steps[first].nbytes, nbytes))
                steps.append(LoadStep("reuse", buffer, previous=previous))
            else:
                allocated_by[buffer] = len(steps)
                steps.append(LoadStep("allocate", buffer, nbytes))

        def free(buffer: int) -> None:
            steps.append(LoadStep("free", buffer, steps[allocated_by[buffer]].nbytes))

        for at, buffers in enumerate(taken):
            for buffer in sorted(buffers - allocated_by.keys()):
                provide(buffer)
            steps.append(LoadStep("prepare", at))
            finished = {buffer for buffer in buffers & dead if last_use[buffer] == at}
            spare += sorted(finished & staged)
            for buffer in sorted(finished - staged):
                free(buffer)
        for buffer in spare:
            free(buffer)
        for buffer in sorted({*index.values()} - dead - allocated_by.keys()):
            provide(buffer)
        return steps

    def peak_bytes(self) -> int:
        """Returns the most device memory that is allocated at once, while loading or after it."""
        changes = (-step.nbytes if step.action == "free" else step.nbytes for step in self.loading())
        return max(accumulate(changes, initial=0))

    def weight_offsets(self) -> dict[str, int]:
        """Returns where each weight starts in a file that holds them all, in the order of the buffers."""
        offsets, end = {}, 0
        for buffer in self.buffers:
            if buffer.role == "weights":
                offsets[buffer.name] = end
                end += buffer.nbytes
        return offsets

    def tensors(self, entry_point: str) -> dict[str, Allocation]:
        """Describes an entry point's inputs and outputs, each of which lies at the start of its buffer."""
        entry = self.entry_points[entry_point]
        names = {*entry.inputs, *entry.outputs}
        return {
            each.name: each.model_copy(update={"shape": entry.shapes.get(each.name, each.shape)})
            for each in self.buffers
            if each.name in names
        }

    def names(self, *roles: str) -> list[str]:
        return [buffer.name for buffer in self.buffers if buffer.role in roles]

    def kernels(self, program: int) -> set[str]:
        return {each.kernel for each in chain(self.prepare, self.launches) if each.program == program}

    def with_batches(self, batches: Sequence[Batch], entry_point: str = MAIN) -> Self:
        """Returns a copy in which an entry point waits after each of these batches."""
        entry = self.entry_points[entry_point].model_copy(update={"batches": list(batches)})
        return self.model_copy(update={"entry_points": self.entry_points | {entry_point: entry}})

    def as_json(self) -> dict[str, Any]:
        """Returns the encoding, which is also how a manifest holds it."""
        fields = {*Executable.model_fields, *Executable.model_computed_fields}
        return self.model_dump(mode="json", by_alias=True, include=fields)


def channel_type(dtype: str) -> str:
    """Returns the type of the channels in the scratch images of a problem of this type."""
    return "float16" if dtype == "float16" else "float32"


def single_operation(tensors: Mapping[str, Tensor], dtype: str, schedule: Schedule) -> Executable:
    """Returns the executable of one program's schedule, whose launches are dispatches."""
    buffers = [
        Allocation(
            name=name,
            role=t.role,
            dtype=t.element(dtype).name,
            shape=t.shape,
            image=t.image,
            normalized=t.normalized,
        )
        for name, t in tensors.items()
    ]
    for name, floats in schedule.scratch.items():
        buffers.append(Allocation(name=name, role="scratch", dtype="float32", shape=(floats,)))
    for name, (width, height) in schedule.images.items():
        buffers.append(
            Allocation(name=name, role="image", dtype=channel_type(dtype), shape=(height, width, 4))
        )
    return Executable.model_validate(
        {"buffers": buffers, "prepare": schedule.prepare, "launches": schedule.launches}
    )
