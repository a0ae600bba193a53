"""Writes an export's files into a folder that may hold the user's own, or an earlier export."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cksweep.errors import BadInput
from cksweep.export.digests import FORMAT, MANIFEST, STAGING, Json, file_digest, manifest_digest, staged_name
from cksweep.export.header import header

HEADER = "kernels.h"
MAKER = "cksweep"

Piece = bytes | memoryview
Content = Piece | Iterable[Piece]  # a large file comes in pieces, so that it is never in memory whole
Files = Mapping[str, Content]


def write_export(target: Path, manifest: Json, files: Files) -> None:
    """Writes a folder that loads only with these very files, and only on the manifest's model of device."""
    write_folder(target, manifest, files, sealed=True)


def write_folder(target: Path, manifest: Json, files: Files, *, sealed: bool = False) -> list[str]:
    """Writes the files, the header and the manifest into a folder, and returns their names.

    It replaces or removes only what an earlier manifest lists. Every file is first written to the staging
    folder, where the loaders look too. The manifest and the header then take their places, while the earlier
    files are still whole. So wherever this is killed, each of the two finds all of its own files.
    """
    if target.exists() and not target.is_dir():
        raise BadInput(f"{target} is not a folder")
    names = [*files, HEADER, MANIFEST]
    earlier = _listed(target)
    if taken := [name for name in names if name not in earlier and (target / name).exists()]:
        raise BadInput(
            f"{target / taken[0]} exists, and no export wrote it or its {MANIFEST} is damaged; "
            "name another folder"
        )

    digests = {name: _stage(target, name, content) for name, content in files.items()}
    staged = {name: target / staged_name(name, digest) for name, digest in digests.items()}
    if sealed:
        manifest = manifest | {"digests": digests}
        manifest["digest"] = manifest_digest(manifest)

    def stage_text(name: str, text: str) -> Path:
        return target / staged_name(name, _stage(target, name, text.encode()))

    def write_manifest(listed: list[str]) -> None:
        whole = {"format": FORMAT, "made_by": MAKER, **manifest, "files": listed}
        stage_text(MANIFEST, json.dumps(whole, indent=1) + "\n").replace(target / MANIFEST)

    embedded = {name: staged[name].read_bytes() for name in manifest.get("embedded", ())}
    staged = {HEADER: stage_text(HEADER, header(manifest, embedded)), **staged}
    write_manifest(sorted({*names, *earlier}))  # so that an interrupted export can be repeated
    for name, path in staged.items():
        path.replace(target / name)
    for name in earlier - {*names}:
        (target / name).unlink()
    write_manifest(names)
    shutil.rmtree(target / STAGING)
    return names


def _stage(target: Path, name: str, content: Content) -> str:
    """Writes a file into the staging folder, and returns its digest, which is part of its name there."""
    partial = target / STAGING / f"{os.urandom(4).hex()}.partial"
    partial.parent.mkdir(parents=True, exist_ok=True)

    def written() -> Iterator[Piece]:
        with partial.open("wb") as file:
            for piece in [content] if isinstance(content, bytes | memoryview) else content:
                file.write(piece)
                yield piece

    try:
        digest = file_digest(name, written())
        partial.replace(target / staged_name(name, digest))
    finally:
        partial.unlink(missing_ok=True)
    return digest


def _listed(target: Path) -> set[str]:
    """Returns the names of the folder's files that an earlier export's manifest lists."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError, RecursionError):
        manifest = json.loads((target / MANIFEST).read_bytes())
        if manifest["made_by"] == MAKER:
            return {file.name for file in target.iterdir() if file.is_file()} & {*manifest["files"]}
    return set()
