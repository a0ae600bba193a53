"""The formats of a network's file. A new one needs only its module, and a line here."""

from typing import Literal, NamedTuple

from cksweep.formats.benchdnn.descriptors import START
from cksweep.formats.text import Binary

MODEL_OPTIONS = ("input_shape", "sample", "layout", "outputs")


class FileFormat(NamedTuple):
    """How a format is recognised and read. Its module is imported only when it is needed."""

    title: str
    module: str
    # The module's function. The first gives a list of entries, the second a model's for each of its sizes,
    # and the third gives models, which can also run whole.
    function: Literal["read", "read_by_size", "import_models"]
    start: Binary | str  # for text, a pattern for the first line that is no comment, and the next character
    options: tuple[str, ...] = ()  # the fields of a Reading that it takes, of those that not all formats do
    extra: str = ""  # of this package, which has what the module imports
    importer: str = ""  # a module with `import_models`, for a format of which only some files can run whole


# They are tried in this order.
FILE_FORMATS = {
    "tflite": FileFormat(
        "TFLite",
        "cksweep.models.importers.tflite.importer",
        "import_models",
        Binary(rb".{4}TFL3", 2048 << 20),  # a flatbuffer's own limit
        MODEL_OPTIONS,
        "tflite",
    ),
    "onnx": FileFormat(
        "ONNX",
        "cksweep.models.importers.onnx.importer",
        "import_models",
        Binary(rb"\x08", 2048 << 20),  # the tag of the first field, ir_version; and protobuf's own limit
        MODEL_OPTIONS,
        "onnx",
    ),
    "gguf": FileFormat(
        "GGUF",
        "cksweep.models.importers.gguf.listing",
        "read_by_size",
        Binary(b"GGUF", 0),
        ("input_shape",),
        "gguf",
        "cksweep.models.importers.gguf.importer",
    ),
    "boda": FileFormat("Boda", "cksweep.formats.boda.ops", "read", r"(?i)\(|op_wisdom_t"),
    "benchdnn": FileFormat(
        "benchdnn", "cksweep.formats.benchdnn.batch", "read", f"(?i)-|{START.pattern}", ("driver",)
    ),
    "caffe": FileFormat(
        "Caffe",
        "cksweep.models.importers.caffe.translation",
        "import_models",
        r"\w+\s*(#.*)?[:{<]",
        (*MODEL_OPTIONS, "phase", "stage"),
        "onnx",
    ),
}
