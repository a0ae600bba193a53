"""The C header of a manifest."""

from functools import cache
from pathlib import Path

import jinja2

from cksweep.export.manifest import Json

PARTS = Path(__file__).with_name("c")


def c_string(text: str | None) -> str:
    """Octal escapes end after three digits, and an escaped `?` starts no trigraph."""
    if text is None:
        return "NULL"
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode(errors="replace")) + '"'


@cache
def templates() -> jinja2.Environment:
    loader, strict = jinja2.FileSystemLoader(PARTS), jinja2.StrictUndefined
    found = jinja2.Environment(loader=loader, undefined=strict, trim_blocks=True, keep_trailing_newline=True)
    found.filters["c"] = c_string
    return found


def header(manifest: Json) -> str:
    operations = manifest["operations"]
    places = {operation["name"]: at for at, operation in enumerate(operations)}
    launches = [operation["prepare"] + operation["launches"] for operation in operations]
    sizes = {
        "AXES": [len(buffer["shape"]) for operation in operations for buffer in operation["buffers"]],
        "ARGS": [len(launch["args"]) for each in launches for launch in each],
        "BUFFERS": [len(operation["buffers"]) for operation in operations],
        "LAUNCHES": [*map(len, launches)],
    }
    template = templates().get_template("kernels.h.in")
    return template.render(
        device=manifest["device"],
        operations=operations,
        layers=[
            (each["name"], places[each["operation"]]) for each in manifest["layers"] if each["operation"]
        ],
        most={name: max(1, *each) for name, each in sizes.items()},
    )
