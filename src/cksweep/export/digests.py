"""What an export's writer and loaders agree on: its names and digests. c/files.h computes the same for C."""

import codecs
import re
import zlib
from collections.abc import Iterable
from typing import Any

from cksweep.executable.executable import Executable
from cksweep.files import digest

FORMAT = 1
MANIFEST = "manifest.json"
# A new export's files wait in this subfolder, from before its manifest names them until they are in place.
STAGING = ".cksweep-staged"
# What decides an operation's answer, beside its files.
RUNNING_FIELDS = ("name", "source", "binary", "options", "dtype", "inputs", *Executable.model_fields)

Json = dict[str, Any]


def chip_in(version: str) -> str:
    """Returns the words of a device's version that tell apart the GPUs which all have one name, or ""."""
    chip = re.search(r"Adreno\D*\d[\w-]*", version)
    return chip[0] if chip else ""


def file_digest(name: str, parts: Iterable[bytes | memoryview]) -> str:
    """Returns the CRC-32 of a file that is given in parts. A source's BOM and carriage returns do not count.

    It guards against accidents, and plain C computes it about as fast as a disk reads.
    """
    if name.endswith(".cl"):
        parts = [b"".join(parts).removeprefix(codecs.BOM_UTF8).replace(b"\r", b"")]
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return f"{crc:08x}"


def staged_name(name: str, file_digest: str) -> str:
    """Returns where a file waits. The digest keeps it apart from the files of another interrupted export."""
    return f"{STAGING}/{file_digest}-{name}"


def manifest_digest(manifest: Json) -> str:
    """Digests all of a manifest that decides an answer."""
    operations = [[each.get(field) for field in RUNNING_FIELDS] for each in manifest["operations"]]
    return digest([operations, manifest["layers"], manifest.get("model"), manifest.get("digests")])
