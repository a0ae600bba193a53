"""The C header of a manifest."""

import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import jinja2

from cksweep.errors import BadInput
from cksweep.executable.executable import Allocation, Executable
from cksweep.export.digests import Json, chip_in, staged_name
from cksweep.files import digest

PARTS = Path(__file__).with_name("c")
PREFIX = "tuned"
IMAGE_AXES = 2  # `tuned_allocate` names that many, whatever the buffers have
# These macros are the same for every export: the application defines four, and a kernel tests the last.
PREFIXED_MACRO = re.compile(r"\bTUNED_(?!OWN_OPENCL|SAY|ANY_DRIVER|CACHE|EDITS_PTX)")


def parse_prefix(text: str) -> str:
    """Returns the start of the header's names, without the underscore that follows it."""
    prefix = text.rstrip("_")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,30}", prefix):
        raise BadInput(
            f"--prefix {text!r:.40} must be a letter and up to 30 more letters, digits or underscores"
        )
    if prefix.lower() == "cl":
        raise BadInput(f"--prefix {text} would clash with OpenCL's own names")
    return prefix


def c_string(text: str | None) -> str:
    """Returns a text as a C string literal, or NULL for None.

    Its escapes are octal, since those end after three digits. `?` is escaped so that it starts no trigraph.
    """
    if text is None:
        return "NULL"
    plain = set(range(32, 127)) - set(b'"\\?')
    pieces = (chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode(errors="replace"))
    return '"' + "".join(pieces) + '"'


@cache
def templates(prefix: str = PREFIX) -> jinja2.Environment:
    """Returns the Jinja environment of the C templates, in which the filter `c` is `c_string`.

    The prefix is put in before they are filled, so that it changes no name of a layer or a kernel.
    """

    def with_prefix(name: str) -> str:
        text = (PARTS / name).read_text().replace(f"{PREFIX}_", f"{prefix}_")
        return PREFIXED_MACRO.sub(f"{prefix.upper()}_", text)

    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(with_prefix),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c"] = c_string
    return environment


def header(manifest: Json, embedded: Mapping[str, bytes] | None = None) -> str:
    """Returns the text of kernels.h for a manifest. It holds the `embedded` files too."""
    operations = manifest["operations"]
    places = {operation["name"]: at for at, operation in enumerate(operations)}
    launches = [operation["prepare"] + operation["launches"] for operation in operations]
    sizes = {
        "AXES": [IMAGE_AXES, *(len(buffer["shape"]) for each in operations for buffer in each["buffers"])],
        "ARGS": [len(launch["args"]) for each in launches for launch in each],
        "BUFFERS": [len(operation["buffers"]) for operation in operations],
        "LAUNCHES": [*map(len, launches)],
    }
    served = [layer for layer in manifest["layers"] if layer["operation"]]
    template = templates(manifest.get("prefix", PREFIX)).get_template("kernels.h.in")
    return template.render(
        identity=f"0x{digest(manifest)[:7]}",
        device=manifest["device"],
        chip=chip_in(manifest["device"]["version"]),
        digests=manifest.get("digests", {}),
        staged_name=staged_name,
        quiet=" -w" if manifest.get("digests") else "",  # a checked kernel's warnings are only noise
        operations=operations,
        model=manifest.get("model"),
        layers=[(layer["name"], places[layer["operation"]]) for layer in served],
        most={name: max([1, *each]) for name, each in sizes.items()},
        embedded=embedded or {},
        whole=Executable.model_validate(operations[0]) if manifest.get("model") else None,
        pixel_format=_pixel_format,
    )


def _pixel_format(buffer: Json) -> str:
    """Returns a buffer's `cl_image_format` as an initialiser, which is zeros unless it is an image."""
    allocation = Allocation.model_validate(buffer)
    order, channel = allocation.pixel_format if allocation.is_image else (0, 0)
    return f"{{{order:#x}, {channel:#x}}}"
