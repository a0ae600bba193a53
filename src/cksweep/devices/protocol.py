"""The frames that host and worker exchange, and the loop that answers them; see docs/protocol.md.

A frame is `CKS1`, a 32-bit code and a 32-bit length, then that many bytes of fields. A field is
`i` and an unsigned 64-bit number, or `b`, a 64-bit length and that many bytes. All are little-endian.
"""

import os
import resource
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import BinaryIO, NoReturn

MAGIC = b"CKS1"
HEADER = struct.Struct("<4sII")
FIELD = struct.Struct("<cQ")
MAX_PAYLOAD = 1 << 25
CHUNK = 1 << 22  # tensors travel in pieces of this size; larger ones are copied into fresh pages each time
WINDOW = 1 << 24  # bytes of memory that a local worker shares with the host, for tensors to pass through
PLATFORM_NOT_FOUND = -1001  # how DESCRIBE is refused where there is no OpenCL

Field = int | bytes
Reply = list[Field | str]


class Code(IntEnum):
    """What a frame is: one of the two replies, or a request."""

    DONE = 0
    REFUSED = 1
    DESCRIBE = 2
    OPEN = 3
    ALLOCATE = 4
    VIEW = 5
    WRITE = 6
    READ = 7
    FILL = 8
    COPY = 9
    BUILD = 10
    INSPECT = 11
    LAUNCH = 12
    RELEASE = 13
    IMAGE = 14
    PAINT = 15
    BINARY = 16
    LOAD = 17
    PIXELS = 18
    RUN = 19
    BIND = 20
    PROFILE = 21
    UPLOAD = 22
    DOWNLOAD = 23


@dataclass(frozen=True)
class Local:
    """A kernel's `__local` argument, of this many bytes for each work-group."""

    nbytes: int


class ProtocolError(Exception):
    """The bytes received are not a frame."""


def encode(code: Code, fields: Iterable[Field | str]) -> bytes:
    """Makes one frame. Text is sent as UTF-8 bytes."""
    parts = []
    for value in fields:
        if isinstance(value, int):
            parts.append(FIELD.pack(b"i", value))
        else:
            blob = value.encode() if isinstance(value, str) else value
            parts += [FIELD.pack(b"b", len(blob)), blob]
    return b"".join([HEADER.pack(MAGIC, code, sum(map(len, parts))), *parts])


def decode(read: Callable[[int], bytes]) -> tuple[int, list[Field]]:
    """Reads one frame. `read(n)` returns fewer than n bytes only at the end of the stream."""
    header = read(HEADER.size)
    if len(header) < HEADER.size:
        raise EOFError
    magic, code, length = HEADER.unpack(header)
    if magic != MAGIC or length > MAX_PAYLOAD:
        raise ProtocolError(f"not a frame header: {header!r}")
    payload = read(length)
    if len(payload) < length:
        raise EOFError
    fields: list[Field] = []
    at = 0
    while at < length:
        if length - at < FIELD.size:
            raise ProtocolError("a field is cut short")
        tag, number = FIELD.unpack_from(payload, at)
        at += FIELD.size
        if tag == b"i":
            fields.append(number)
        elif tag == b"b" and number <= length - at:
            fields.append(payload[at : at + number])
            at += number
        else:
            raise ProtocolError("a field has a bad tag or length")
    return code, fields


def _exit_with_parent(parent: int) -> None:
    """Ends this process once its parent is gone, so that a hung kernel does not outlive a killed run."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def detach() -> BinaryIO:
    """Readies this process to crash or hang without harm, and returns the stream for its replies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a driver or kernel prints must stay out of the frames
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    return replies


def serve(server: object, replies: BinaryIO, refusal: Callable[[Exception], Reply | None]) -> NoReturn:
    """Answers each request with the server's method of its name, until the input closes.

    `refusal` gives the fields that answer an exception, or None if that is to end the process.
    """
    while True:
        try:
            code, fields = decode(sys.stdin.buffer.read)
        except EOFError:
            os._exit(0)  # drivers crash and hang in their exit handlers
        except ProtocolError as error:
            print(error, file=sys.stderr, flush=True)
            os._exit(3)
        try:
            method = getattr(server, Code(code).name.lower())
            frame = encode(Code.DONE, method(*fields) or [])
        except Exception as error:
            if not (reason := refusal(error)):
                raise
            frame = encode(Code.REFUSED, reason)
        replies.write(frame)
        replies.flush()
