"""A GGUF file's settings and its list of tensors. No weight is read."""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFValueType, ReaderField

from cksweep.errors import BadInput, warn
from cksweep.formats.entries import MAX_AXES, Shape, within_limit

LONGEST_LIST = 4096  # a longer one is a tokeniser's, and is passed over


class Stored(NamedTuple):
    """One tensor of the file."""

    shape: Shape  # in row-major order
    kind: str  # GGUF's name for its type, in lower case
    nbytes: int  # 0 if its type is unknown


class GgufHeader(NamedTuple):
    """All of a file that comes before the weights."""

    settings: dict[str, Any]
    tensors: dict[str, Stored]


class _Reader(GGUFReader):
    """The package's reader, which here stops after the header and takes any type of tensor."""

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        if offset + np.dtype(dtype).itemsize * int(count) > self.data.size:
            raise EOFError
        return super()._get(offset, dtype, count, override_order)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> tuple[int, list[Any], list[int], list[Any]]:
        """Passes over a long list, on which the package would spend seconds."""
        count = int(self._get(orig_offs + 4, np.uint64)[0]) if raw_type == GGUFValueType.ARRAY else 0
        if count <= LONGEST_LIST:
            return super()._get_field_parts(orig_offs, raw_type)
        item, end = GGUFValueType(self._get(orig_offs, np.uint32)[0]), orig_offs + 12
        if item != GGUFValueType.STRING:
            return 12 + self._get(end, self.gguf_scalar_to_np[item], count).nbytes, [], [], []
        within_limit(count // 4)
        length, data = struct.Struct(">Q" if self.endianess else "<Q"), self.data.data
        for _ in range(count):
            end += 8 + length.unpack_from(data, end)[0]
        return end - orig_offs, [], [], []

    def _build_fields(self, offs: int, count: int) -> int:
        within_limit(count)
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[ReaderField]]:
        within_limit(count)
        return super()._build_tensor_info(offs, count)

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        self.stored = {field.name: _stored(field) for field in fields}
        ends = (int(field.parts[5][0]) + self.stored[field.name].nbytes for field in fields)
        self.whole_bytes = int(start_offs) + max(ends, default=0)


def _stored(field: ReaderField) -> Stored:
    shape, number = tuple(map(int, field.parts[3][::-1])), int(field.parts[4][0])
    if not 0 < len(shape) <= MAX_AXES or 0 in shape:
        raise ValueError(f"the tensor {field.name:.80} has no elements, or too many axes")
    if number not in GGML_QUANT_SIZES:
        return Stored(shape, f"number {number}", 0)
    kind = GGMLQuantizationType(number)
    block, block_bytes = GGML_QUANT_SIZES[kind]
    return Stored(shape, kind.name.lower(), math.prod(shape) * block_bytes // block)


def read_header(path: Path) -> GgufHeader:
    """Reads a file's header. A file whose weights are cut short gets a warning."""
    try:
        reader = _Reader(path)
        settings = {name: field.contents() for name, field in reader.fields.items() if field.types}
    except (EOFError, struct.error):
        raise BadInput(f"{path}: the file is cut short, or damaged, before the end of its header") from None
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise BadInput(f"{path}: not a GGUF file that can be read: {error!s:.200}") from None
    if reader.data.size < reader.whole_bytes:
        warn(
            f"{path}: the file is cut short, at {reader.data.size:,} of {reader.whole_bytes:,} bytes; "
            "its header is whole, and only that is read"
        )
    return GgufHeader(settings, reader.stored)
