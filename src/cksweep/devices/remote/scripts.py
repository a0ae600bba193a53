"""Runs a line of `sh` in a fresh copy of some files, here or on a remote, and fetches what it wrote."""

import io
import os
import re
import shlex
import tarfile
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import PurePosixPath
from typing import NamedTuple

from cksweep.devices.address import Remote
from cksweep.devices.link import Crashed, Link
from cksweep.devices.remote import shell

Files = Mapping[str, bytes]  # by their paths within the folder

MARK = re.compile(rb"cksweep ended (\d+) +(\d+)\n")
MAX_NOISE = 1 << 16
MAX_FETCHED = 8 << 30
# The watcher waits for the end of the input, which comes however the host goes away. It then ends whatever
# the line started: the script leads its process group under sshd, under adbd and here.
SCRIPT = """trap '' HUP PIPE
here={parent}/cksweep-run-$$; rm -rf "$here"; mkdir -p "$here" && cd "$here" && here=$PWD || exit 1
head -c {size} | tar xf - || exit 1
exec 3<&0; (read end <&3; rm -rf "$here"; kill -9 -$$) >/dev/null 2>&1 &
(trap - HUP PIPE; exec env {variables} sh -c {line}) </dev/null 3<&- >&2
status=$?; : >.ended; set -- .ended
for name in {wanted}; do test -e "$name" && set -- "$@" "$name"; done
tar cf .fetched "$@"; echo; echo "cksweep ended $status $(wc -c <.fetched)"; cat .fetched; wait"""


class Place(NamedTuple):
    """Where a line runs."""

    remote: Remote | None = None
    folder: str = ""  # on the remote, for the copy


class Ended(NamedTuple):
    """How a line ended."""

    status: int  # as a shell gives it: 128 plus the number for a signal
    log: str  # the start of what it printed
    files: dict[str, bytes]


class _ScriptLink(Link):
    def exchange(self, archive: bytes) -> tuple[int, bytes]:
        """Sends the files, and returns the line's exit status and the files that come back."""
        try:
            self._send(archive)
        except BrokenPipeError:
            raise Crashed(self._cause_of_death()) from None
        line = b""
        for _ in range(MAX_NOISE):  # a login may print anything first
            if not (byte := self._receive(1)):
                break
            line = byte if line.endswith(b"\n") else line + byte
            if mark := MARK.fullmatch(line):
                fetched = self._receive(min(int(mark[2]), MAX_FETCHED))
                if len(fetched) == int(mark[2]):
                    return int(mark[1]), fetched
        raise Crashed(self._cause_of_death())

    def _death(self, status: int) -> str:
        return f"its shell ended early (status {status})"


def run_in_copy(
    place: Place,
    files: Files,
    line: str,
    variables: Mapping[str, str],
    wanted: Sequence[str] | None,
    seconds: float,
    environment: Mapping[str, str] = os.environ,
) -> Ended:
    """Runs the line with these further variables, and fetches the `wanted` files that exist, or else all.

    `environment` is that of the process on this machine. Raises a `WorkerError` at the deadline, or if the
    link drops.
    """
    archive = _packed(files)
    with tempfile.TemporaryDirectory(prefix="cksweep-", ignore_cleanup_errors=True) as local:
        script = SCRIPT.format(
            parent=shlex.quote(place.folder or local),
            size=len(archive),
            variables=shlex.join(f"{name}={value}" for name, value in variables.items()),
            line=shlex.quote(line),
            wanted="./*" if wanted is None else shlex.join(f"./{name}" for name in wanted),
        )
        command = shell.command(place.remote, script) if place.remote else ["sh", "-c", script]
        with closing(_ScriptLink(command, environment)) as link:
            link.allow(seconds)
            status, fetched = link.exchange(archive)
            return Ended(status, link.take_log(), _unpacked(fetched))


def _packed(files: Files) -> bytes:
    stream = io.BytesIO()
    now = int(time.time()) - 86_400  # so that `make` sees nothing from the future on a remote
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.mtime = len(data), 0o755, now
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def _unpacked(data: bytes) -> dict[str, bytes]:
    try:
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            streams = {member.name: archive.extractfile(member) for member in archive if member.isfile()}
            return {str(PurePosixPath(name)): stream.read() for name, stream in streams.items() if stream}
    except tarfile.TarError as error:
        raise Crashed(f"its files came back damaged: {error}") from None
