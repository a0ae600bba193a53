"""Where things live, and writing them so that a crash leaves no half file."""

import fcntl
import gc
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from cksweep.errors import warn

PACKAGE = Path(__file__).resolve().parent
# The Snakefile, workflow/ and programs/ sit inside an installed package, and above src/ in a checkout.
DATA_ROOT = PACKAGE if (PACKAGE / "programs").is_dir() else PACKAGE.parents[1]
SNAKEFILE = DATA_ROOT / "Snakefile"


def digest(value: object, length: int = 16) -> str:
    """A stable name for any JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def read_source(path: Path) -> str:
    """A source file's text, the same with or without a BOM or CRLF."""
    return path.read_text(encoding="utf-8-sig", errors="replace")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


@contextmanager
def locked(path: Path, what: str = "", *, shared: bool = False) -> Iterator[None]:
    """Holds a lock that the system frees if the process dies. A wait for a named one is announced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("w") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if what:
                warn(f"waiting for {what}, which another run is using")
            fcntl.flock(file, mode)
        yield


@contextmanager
def uncollected() -> Iterator[None]:
    """For reading very many objects without cycles: searching them for some takes longer than the reading."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
