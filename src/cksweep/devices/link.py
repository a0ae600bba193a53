"""A worker process and the frames to and from it, under a deadline."""

import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from cksweep.devices.protocol import Code, Field, ProtocolError, decode, encode
from cksweep.support.process import STOP_SIGNALS

LOG_BYTES = 4000  # of what a worker prints, only this much is kept; a kernel's printf can be endless
PIPE_BYTES = 1 << 20
LONGEST_POLL_S = 3600


class WorkerError(Exception):
    """A request got no useful answer."""


class Refused(WorkerError):
    """The driver returned an error; `code` is OpenCL's, which is negative."""

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Crashed(WorkerError):
    """The worker died, or sent something that is not a frame."""


class TimedOut(WorkerError):
    """The deadline passed, and the worker was killed."""


class Link:
    """Starts a worker process, and exchanges frames with it under a deadline."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], inherited: Sequence[int] = ()
    ) -> None:
        # Its own session keeps Ctrl-C from looking like a crashed kernel.
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            pass_fds=inherited,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout and self.process.stderr
        self._requests, self._replies = self.process.stdin, self.process.stdout
        self._printed = self.process.stderr
        self._log = b""
        self._is_printing = True
        self.is_busy = False  # whether a request is unanswered, as after Ctrl-C
        os.set_blocking(self._requests.fileno(), False)
        os.set_blocking(self._printed.fileno(), False)
        with suppress(OSError, AttributeError):  # only Linux has wider pipes, and a ration of them
            for pipe in (self._requests, self._replies):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self.allow(60)

    @property
    def was_stopped(self) -> bool:
        """Says whether a person or a scheduler ended the worker, which is no fault of a kernel."""
        return -(self.process.poll() or 0) in STOP_SIGNALS

    def allow(self, seconds: float) -> None:
        """Sets the deadline for all requests from now on."""
        self._allowed = seconds
        self._deadline = time.monotonic() + seconds

    def call(self, code: Code, fields: Iterable[Field | str] = ()) -> list[Any]:
        """Sends one request and returns the reply's fields, or raises a `WorkerError`."""
        self.is_busy = True
        try:
            self._send(encode(code, fields))
            answer, reply = decode(self._receive)
        except (EOFError, BrokenPipeError):
            raise Crashed(self._cause_of_death()) from None
        except ProtocolError as error:
            self.kill()
            raise Crashed(f"the worker's reply is damaged: {error}") from None
        self.is_busy = False
        match answer, reply:
            case Code.DONE, _:
                return reply
            case Code.REFUSED, [int(number), bytes(message)]:
                raise Refused(-number, message.decode(errors="replace").strip())
        raise Crashed(f"the worker's reply has the unknown code {answer}")

    def take_log(self) -> str:
        """Returns the start of what the worker has printed since the last call."""
        self._drain()
        text = self._log.decode(errors="replace").strip()
        self._log = b""
        return text

    def close(self, *, wait: bool = True) -> None:
        self.kill(wait=wait)
        for file in (self._requests, self._replies, self._printed):
            file.close()

    def _send(self, frame: bytes) -> None:
        rest = memoryview(frame)
        while rest:
            self._wait(self._requests.fileno(), select.POLLOUT)
            written = self._requests.write(rest) or 0
            rest = rest[written:]

    def _receive(self, size: int) -> bytes:
        parts = []
        while size:
            self._wait(self._replies.fileno(), select.POLLIN)
            parts.append(self._replies.read(min(size, PIPE_BYTES)))
            if not parts[-1]:
                break
            size -= len(parts[-1])
        return b"".join(parts)

    def _wait(self, descriptor: int, event: int) -> None:
        """Waits until a pipe is ready, collecting the log meanwhile. Kills the worker at the deadline."""
        while True:
            poll = select.poll()
            poll.register(descriptor, event)
            if self._is_printing:
                poll.register(self._printed, select.POLLIN)
            left_s = max(0.0, self._deadline - time.monotonic())
            ready = dict(poll.poll(min(left_s, LONGEST_POLL_S) * 1000))
            if descriptor in ready:
                return
            if not left_s:
                self.kill()
                raise TimedOut(f"no answer within {self._allowed:.3g} s")
            self._drain()

    def _drain(self) -> None:
        text = self._printed.read(PIPE_BYTES)  # None if nothing is waiting, and empty at the end
        self._is_printing = text != b""
        self._log = (self._log + (text or b""))[:LOG_BYTES]

    def kill(self, *, wait: bool = True) -> None:
        """Kills the worker's whole process group."""
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # a process stuck in a GPU driver dies late
                self.process.wait(10 if wait else 0)

    def _cause_of_death(self) -> str:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.kill()
        return f"{self._death(self.process.returncode or 0)}\n{self.take_log()}".strip()

    def _death(self, status: int) -> str:
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the worker died ({cause})"
