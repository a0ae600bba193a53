"""A winner or a trial as its record holds it: all that is needed to build and launch it."""

import base64
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import numpy as np
from pydantic import BeforeValidator, Field, PositiveInt, TypeAdapter

from cksweep.api import Schedule, Tensor
from cksweep.catalog.description import Dtype
from cksweep.errors import BadInput, located
from cksweep.executable.executable import Executable, single_operation
from cksweep.executable.launches import Dispatch, ElementType, EncodedArgument, buffers_of
from cksweep.store.schema import Attempt, Record, Trial, Winner
from cksweep.support.documents import Section, validate

ELEMENTS = get_args(Dtype)
ATTEMPTS = TypeAdapter(dict[str, Attempt])
DISPATCHES: TypeAdapter[Any] = TypeAdapter(list[Dispatch])
MAX_UNPACKED = 256 << 20


def _from_text(arg: object) -> object:
    """Converts an argument of an older record: a buffer's bare name, or a type with its value as text."""
    if isinstance(arg, str):
        return {"buffer": arg}
    match [*arg.items()] if isinstance(arg, dict) else []:
        case [("local", text)]:
            return {"local_bytes": text}
        case [(kind, str(text))] if kind in get_args(ElementType):
            text = {"True": "1", "False": "0"}.get(text, text)
            try:
                value = np.dtype(kind).type(float(text) if kind.startswith("float") else int(text))
            except (ValueError, OverflowError):
                raise ValueError(f"{text!r:.40} is no {kind}") from None
            return {"type": kind, "bits": hex(int.from_bytes(value.tobytes(), "little"))}
    return arg


@dataclass(frozen=True)
class _Dispatch(Dispatch):
    args: Sequence[Annotated[EncodedArgument, BeforeValidator(_from_text)]]


class _Schedule(Section):
    scratch: dict[str, PositiveInt]
    images: dict[str, tuple[PositiveInt, PositiveInt]] = Field(default_factory=dict)
    prepare: list[_Dispatch]
    launches: Annotated[list[_Dispatch], Field(min_length=1)]


def encode_schedule(schedule: Schedule) -> dict[str, Any]:
    """Returns a schedule of dispatches as a record stores it."""
    return {
        "scratch": {name: int(floats) for name, floats in schedule.scratch.items()},
        "images": {name: [*map(int, region)] for name, region in schedule.images.items()},
        "prepare": DISPATCHES.dump_python(schedule.prepare, mode="json"),
        "launches": DISPATCHES.dump_python(schedule.launches, mode="json"),
    }


@dataclass(frozen=True)
class StoredOperation:
    """A stored result's source, options and launches, checked and ready to build."""

    record: Record
    result: Winner | Trial
    source: str
    options: str
    schedule: Schedule  # every scalar has its NumPy type
    tolerance: float

    @property
    def tensors(self) -> dict[str, Tensor]:
        return {
            name: Tensor(t.shape, t.role, t.span, t.dtype, image=t.image, normalized=t.normalized)
            for name, t in self.record.tensors.items()
        }

    def executable(self) -> Executable:
        return single_operation(self.tensors, self.record.task.problem.dtype, self.schedule)


def pack_attempts(attempts: dict[str, Attempt]) -> str:
    """Packs what trials built and launched into a short text: their JSON, deflated, in base64.

    They differ in little, and as plain JSON they would make every report several times slower to read.
    """
    return base64.b64encode(zlib.compress(ATTEMPTS.dump_json(attempts))).decode() if attempts else ""


def unpack_attempts(packed: str) -> dict[str, Attempt]:
    try:
        return ATTEMPTS.validate_json(zlib.decompressobj().decompress(base64.b64decode(packed), MAX_UNPACKED))
    except (ValueError, zlib.error):
        raise BadInput("the record is damaged: its trials' launches cannot be read") from None


def attempt_of(record: Record, trial: Trial) -> Attempt | None:
    """Returns what a trial built and launched, if the record holds that."""
    is_packed = record.packed_attempts and not trial.failed
    return (unpack_attempts(record.packed_attempts) if is_packed else record.attempts).get(trial.name)


def stored_operation(record: Record, result: Winner | Trial) -> StoredOperation:
    """Reads what a winner or a trial of the record built and launched.

    Raises `BadInput` if the record lacks any of that, or contradicts itself.
    """
    built = result if isinstance(result, Winner) else attempt_of(record, result)
    if result.clock == "own":
        raise BadInput(f"{result.variant} is a command, which has no kernels")
    if not (built and record.tensors and result.variant in record.sources):
        raise BadInput("the record lacks its tensors, sources or launches; tune again with --fresh")
    with located("the record is damaged"):
        stored = validate(_Schedule, built.schedule)
        names = {*record.tensors, *stored.scratch, *stored.images}
        for launch in (*stored.prepare, *stored.launches):
            if undeclared := buffers_of([launch]) - names:
                raise BadInput(f"{launch.kernel} takes {min(undeclared)!r}, which is no buffer")
            if len(launch.local_size or launch.global_size) != len(launch.global_size):
                raise BadInput(f"{launch.kernel} has global and local sizes of different lengths")
        for name, tensor in record.tensors.items():
            if tensor.dtype not in ELEMENTS or min(tensor.shape, default=1) < 1:
                raise BadInput(f"{name} has an impossible type or shape")
            spots = tensor.answer.spots if tensor.answer else {}
            is_output = tensor.role != "in"
            spots_fit = all(0 <= at < math.prod(tensor.shape) for at in spots)
            if is_output != bool(tensor.answer) or not spots_fit:
                raise BadInput(f"{name} has an answer that does not fit it")
    schedule = Schedule(stored.launches, scratch=stored.scratch, prepare=stored.prepare, images=stored.images)
    return StoredOperation(
        record, result, record.sources[result.variant], built.options, schedule, built.tolerance
    )
