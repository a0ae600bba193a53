"""A GGUF file's settings and its list of tensors. No weight is read until it is asked for."""

import math
import mmap
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUF_DEFAULT_ALIGNMENT, GGMLQuantizationType, GGUFValueType

from cksweep.api import Array
from cksweep.errors import BadInput, located
from cksweep.formats.entries import MAX_AXES, Shape

LONGEST_LIST = (
    4096  # a longer list, or a longer text, is a tokenizer's and is passed over until that is needed
)
# Far more than any model has, and few enough to read in a second or two.
MOST = {"settings": 2_000, "tensors": 50_000, "words in lists": 4_000_000}
PART = re.compile(r"-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)  # how the name of a split model's part ends
NUMBERS = {
    GGUFValueType.UINT8: "B",
    GGUFValueType.INT8: "b",
    GGUFValueType.UINT16: "H",
    GGUFValueType.INT16: "h",
    GGUFValueType.UINT32: "I",
    GGUFValueType.INT32: "i",
    GGUFValueType.UINT64: "Q",
    GGUFValueType.INT64: "q",
    GGUFValueType.FLOAT32: "f",
    GGUFValueType.FLOAT64: "d",
    GGUFValueType.BOOL: "?",
}


class Stored(NamedTuple):
    """One tensor of the file."""

    shape: Shape  # in row-major order
    kind: str  # GGUF's name for its type, in lower case
    nbytes: int  # 0 if its type is unknown
    file: Path
    offset: int

    def rows(self) -> Array:
        """Maps the bytes of a matrix, with one of its rows in each row."""
        shape = self.shape[0], self.nbytes // self.shape[0]
        return np.asarray(np.memmap(self.file, np.uint8, "r", self.offset, shape))


class GgufHeader(NamedTuple):
    """All of a file that comes before the weights."""

    settings: dict[str, Any]
    tensors: dict[str, Stored]
    files: list[Path]  # more than one for a split model
    shortfall: str  # says so if weights are missing from the end of a file
    is_big_endian: bool


class _Reader:
    """Reads a header from front to back. The gguf package's own reader takes seconds for each megabyte."""

    def __init__(self, path: Path, data: mmap.mmap, longest: float) -> None:
        self._path, self._longest = path, longest
        self._data, self._at = data, len(b"GGUF")
        self._order = ">" if data[4:6] == b"\0\0" else "<"  # by the version, which is a small number
        self._left = dict(MOST)

    def header(self) -> GgufHeader:
        version = self._number("I")
        if self._data[:4] != b"GGUF" or version not in (2, 3):
            raise ValueError("it is not of version 2 or 3")
        tensor_count, setting_count = self._count("tensors"), self._count("settings")
        settings = {self._name(): self._value() for _ in range(setting_count)}
        tensors = {}
        for _ in range(tensor_count):
            name = self._name()
            tensors[name] = self._tensor(name)
        if (len(settings), len(tensors)) != (setting_count, tensor_count):
            raise ValueError("a name occurs twice")
        alignment = settings.get("general.alignment", GGUF_DEFAULT_ALIGNMENT)
        if not isinstance(alignment, int) or alignment < 1:
            raise ValueError("its alignment is no positive number")
        start = self._at + -self._at % alignment
        tensors = {name: each._replace(offset=start + each.offset) for name, each in tensors.items()}
        size, whole = (
            len(self._data),
            max((each.offset + each.nbytes for each in tensors.values()), default=0),
        )
        shortfall = (
            f"{self._path}: the file is cut short, at {size:,} of {whole:,} bytes" if size < whole else ""
        )
        read = {name: value for name, value in settings.items() if value is not None}
        return GgufHeader(read, tensors, [self._path], shortfall, self._order == ">")

    def _pass(self, size: int) -> int:
        """Moves on by so many bytes, and returns where they start."""
        start, self._at = self._at, self._at + size
        if self._at > len(self._data):
            raise EOFError
        return start

    def _numbers(self, code: str, count: int) -> tuple[Any, ...]:
        start = self._pass(count * struct.calcsize(code))
        return struct.unpack_from(f"{self._order}{count}{code}", self._data, start)

    def _number(self, code: str) -> Any:
        return self._numbers(code, 1)[0]

    def _count(self, kind: str) -> int:
        count = int(self._number("Q"))
        self._left[kind] -= count
        if self._left[kind] < 0:
            raise BadInput(f"its header has more than the limit of {MOST[kind]:,} {kind}")
        return count

    def _text(self) -> str | None:
        length = self._number("Q")
        start = self._pass(length)
        return self._data[start : self._at].decode(errors="replace") if length <= self._longest else None

    def _name(self) -> str:
        name = self._text()
        if name is None:
            raise ValueError(f"a name is longer than {LONGEST_LIST:,} bytes")
        return name

    def _value(self) -> Any:
        """Reads a setting's type and its value. One that is passed over is None."""
        kind = GGUFValueType(self._number("I"))
        if kind == GGUFValueType.STRING:
            return self._text()
        return self._list() if kind == GGUFValueType.ARRAY else self._number(NUMBERS[kind])

    def _list(self) -> list[Any] | None:
        kind = GGUFValueType(self._number("I"))
        if kind == GGUFValueType.ARRAY:
            raise ValueError("a list holds lists, which llama.cpp does not read either")
        if kind == GGUFValueType.STRING:
            return self._words()
        count = self._number("Q")
        if count <= self._longest:
            return [*self._numbers(NUMBERS[kind], count)]
        self._pass(count * struct.calcsize(NUMBERS[kind]))
        return None

    def _words(self) -> list[str] | None:
        length, data = struct.Struct(f"{self._order}Q"), self._data
        words: list[str] | None = [] if self._longest > LONGEST_LIST else None
        for _ in range(self._count("words in lists")):
            start = self._pass(length.size + length.unpack_from(data, self._at)[0])
            if words is not None:
                words.append(data[start + length.size : self._at].decode(errors="replace"))
        return words

    def _tensor(self, name: str) -> Stored:
        axes = self._number("I")
        shape = self._numbers("Q", axes)[::-1] if axes <= MAX_AXES else ()
        if not shape or 0 in shape:
            raise ValueError(f"the tensor {name:.80} has no elements, or too many axes")
        number, offset = self._number("I"), self._number("Q")
        if number not in GGML_QUANT_SIZES:
            return Stored(shape, f"number {number}", 0, self._path, offset)
        kind = GGMLQuantizationType(number)
        block, block_bytes = GGML_QUANT_SIZES[kind]
        return Stored(shape, kind.name.lower(), math.prod(shape) * block_bytes // block, self._path, offset)


def _read_file(path: Path, longest: float) -> GgufHeader:
    with located(path), path.open("rb") as file:
        try:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _Reader(path, data, longest).header()
        except (EOFError, struct.error):
            raise BadInput("the file is cut short, or damaged, before the end of its header") from None
        except ValueError as error:
            raise BadInput(f"not a GGUF file that can be read: {error!s:.200}") from None


def read_header(path: Path, *, with_tokenizer: bool = False) -> GgufHeader:
    """Reads a model's header. Any part of a split model stands for all of them."""
    longest = math.inf if with_tokenizer else LONGEST_LIST
    header = _read_file(path, longest)
    count = header.settings.get("split.count", 0)
    if count in (0, 1):
        return header
    if not (isinstance(count, int) and 0 < count < 100_000 and PART.search(path.name)):
        raise BadInput(
            f"{path} is one part of a split model, so its name must end as -00001-of-00002.gguf does"
        )
    parts = []
    for number in range(1, count + 1):
        file = path.with_name(PART.sub(f"-{number:05}-of-{count:05}{path.suffix}", path.name))
        if not file.is_file():
            raise BadInput(f"{path} is one of {count} parts of a model, and {file.name} is not beside it")
        parts.append(_read_file(file, longest))
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    if len(tensors) != parts[0].settings.get("split.tensors.count", len(tensors)):
        raise BadInput(f"{path}: its {count} parts do not belong to one model")
    shortfall = next((part.shortfall for part in parts if part.shortfall), "")
    return parts[0]._replace(tensors=tensors, files=[part.files[0] for part in parts], shortfall=shortfall)
