"""A file's bytes and text, within the limits."""

import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from cksweep.errors import BadInput

MAX_TEXT_BYTES = 64 << 20
FROM_PYTORCH = "export the model to ONNX with torch.onnx.export, or with `optimum-cli export onnx`"
IF_BINARY = "of a Caffe model, give the .prototxt file, and convert a TensorFlow one with tf2onnx"
# Files that people may take for a network's: how each begins, what it is, and what to do.
OTHER_FILES = {
    rb".{4}\0{4}\{": f"a safetensors file, which holds weights and no layers; {FROM_PYTORCH}",
    rb".{4}ORTM": "a model in onnxruntime's own format; give the .onnx file that it was made from",
    rb".{4}ET\d\d": f"an ExecuTorch program; {FROM_PYTORCH}",
    rb"PK\x03\x04": f"a zip archive, as PyTorch and Keras save; {FROM_PYTORCH}, or convert it with tf2onnx",
    rb"\x80[\x02-\x05]": f"a Python pickle, as PyTorch used to save; {FROM_PYTORCH}",
    rb"\x89HDF": "an HDF5 file, as Keras saves; convert it with `python -m tf2onnx.convert --keras FILE`",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
}


class Binary(NamedTuple):
    """How the files of a binary format begin, and how large they may be."""

    pattern: bytes
    most_bytes: int  # 0 for one whose reader opens the file itself

    def matches(self, start: bytes) -> bool:
        return bool(re.match(self.pattern, start, re.DOTALL))


def read_bytes(path: Path, binaries: Iterable[Binary] = ()) -> bytes:
    """Reads a file or a pipe, refusing one that is over the limit for its binary format or for text."""
    with path.open("rb") as file:
        start = file.peek(1)
        binary = next((each for each in binaries if each.matches(start)), None)
        if binary and not binary.most_bytes:
            return start
        for pattern, what in OTHER_FILES.items():
            if re.match(pattern, start, re.DOTALL):
                raise BadInput(f"{path} is {what}")
        limit = binary.most_bytes if binary else MAX_TEXT_BYTES
        size = path.stat().st_size
        if size <= limit:
            data = file.read((size or limit) + 1)  # a pipe has no size
            if len(data) <= limit:
                return data
    advice = "" if binary else f"; {IF_BINARY}"
    raise BadInput(f"{path}: larger than the limit of {limit >> 20} MiB{advice}")


def decode(path: Path, data: bytes) -> str:
    """Decodes UTF-8, giving the same text with or without a BOM and with any kind of line end."""
    if b"\0" in data or len(data) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is neither an ONNX model nor UTF-8 text; {IF_BINARY}")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path))
