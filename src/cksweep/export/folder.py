"""Writes an export's files into a folder that may hold the user's own, or an earlier export."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cksweep.errors import BadInput
from cksweep.export.header import header
from cksweep.export.manifest import FORMAT, Json
from cksweep.files import replacing

MANIFEST = "manifest.json"
HEADER = "kernels.h"
MAKER = "cksweep"


def write_folder(target: Path, manifest: Json, files: Mapping[str, bytes | memoryview]) -> list[str]:
    """Writes the files, the header and the manifest into a folder, and returns their names.

    It replaces or removes only what an earlier manifest lists.
    """
    if target.exists() and not target.is_dir():
        raise BadInput(f"{target} is not a folder")
    names = [*files, HEADER, MANIFEST]
    earlier = _listed(target)
    if taken := [name for name in names if name not in earlier and (target / name).exists()]:
        raise BadInput(f"{target / taken[0]} exists, and no export wrote it; name another folder")

    def write(name: str, data: bytes | memoryview) -> None:
        with replacing(target / name) as file:
            file.write(data)

    def write_manifest(listed: list[str]) -> None:
        whole = {"format": FORMAT, "made_by": MAKER, **manifest, "files": listed}
        write(MANIFEST, (json.dumps(whole, indent=1) + "\n").encode())

    everything = {**files, HEADER: header(manifest, files).encode()}
    write_manifest(sorted({*names, *earlier}))  # first, so that an interrupted export can be repeated
    for name, data in everything.items():
        write(name, data)
    for name in earlier - {*names}:
        (target / name).unlink()
    write_manifest(names)
    return names


def _listed(target: Path) -> set[str]:
    """Returns the names of the folder's files that an earlier export's manifest lists."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        manifest = json.loads((target / MANIFEST).read_bytes())
        if manifest["made_by"] == MAKER:
            return {file.name for file in target.iterdir() if file.is_file()} & {*manifest["files"]}
    return set()
