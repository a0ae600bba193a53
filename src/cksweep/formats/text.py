"""A file's bytes and text, within the limits."""

import io
import re
from pathlib import Path

from cksweep.errors import BadInput

MAX_TEXT_BYTES = 64 << 20
MAX_MODEL_BYTES = 2048 << 20  # protobuf's own
ONNX_START = b"\x08"  # the tag of a model's first field, ir_version
GGUF_START = b"GGUF"
FROM_PYTORCH = "export the model to ONNX with torch.onnx.export, or with `optimum-cli export onnx`"
IF_BINARY = "of a Caffe model, give the .prototxt file, and convert a TensorFlow one with tf2onnx"
# Files that people may take for a network's: how each begins, what it is, and what to do.
OTHER_FILES = {
    rb".{4}\0{4}\{": f"a safetensors file, which holds weights and no layers; {FROM_PYTORCH}",
    rb".{4}TFL3": "a TFLite model; convert it with `python -m tf2onnx.convert --tflite FILE --output OUT`",
    rb".{4}ORTM": "a model in onnxruntime's own format; give the .onnx file that it was made from",
    rb".{4}ET\d\d": f"an ExecuTorch program; {FROM_PYTORCH}",
    rb"PK\x03\x04": f"a zip archive, as PyTorch and Keras save; {FROM_PYTORCH}, or convert it with tf2onnx",
    rb"\x80[\x02-\x05]": f"a Python pickle, as PyTorch used to save; {FROM_PYTORCH}",
    rb"\x89HDF": "an HDF5 file, as Keras saves; convert it with `python -m tf2onnx.convert --keras FILE`",
    rb"\x1f\x8b": "compressed with gzip; unpack it first",
    rb"version https://git-lfs": "a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`",
    rb"\xff\xfe|\xfe\xff": "UTF-16 text; save it as UTF-8",
}


def read_bytes(path: Path) -> bytes:
    """Reads a file or a pipe, refusing one that is over the limit for a model or for text.

    Of a GGUF file it returns only the start, since that reader maps the file.
    """
    with path.open("rb") as file:
        start = file.peek(1)
        if start.startswith(GGUF_START):
            return start
        for pattern, what in OTHER_FILES.items():
            if re.match(pattern, start, re.DOTALL):
                raise BadInput(f"{path} is {what}")
        limit = MAX_MODEL_BYTES if start.startswith(ONNX_START) else MAX_TEXT_BYTES
        size = path.stat().st_size
        if size <= limit:
            data = file.read((size or limit) + 1)  # a pipe has no size
            if len(data) <= limit:
                return data
    advice = f"; {IF_BINARY}" if limit == MAX_TEXT_BYTES else ""
    raise BadInput(f"{path}: larger than the limit of {limit >> 20} MiB{advice}")


def decode(path: Path, data: bytes) -> str:
    """Decodes UTF-8, giving the same text with or without a BOM and with any kind of line end."""
    if b"\0" in data or len(data) > MAX_TEXT_BYTES:
        raise BadInput(f"{path} is neither an ONNX model nor UTF-8 text; {IF_BINARY}")
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path))
