"""Starts the agent on a remote, ends it there when it hangs, and waits for a remote that has dropped out."""

import os
import posixpath
import re
import shlex
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cksweep.devices.address import Remote
from cksweep.devices.client import Worker
from cksweep.devices.device import Device
from cksweep.devices.link import Crashed, Link, TimedOut, WorkerError
from cksweep.devices.protocol import Code, Field
from cksweep.devices.remote import shell
from cksweep.devices.remote.host import Site, prepare
from cksweep.errors import DeviceError, warn

GREETING = re.compile(rb"cksweep agent (\d+)\n")
MAX_NOISE = 1 << 16
RECONNECT_S = 120  # enough for a phone to reboot
FIRST_CONNECT_S = 10  # every later problem of a phone that is gone waits this long
RETRY_S = 1

# Agents that may still be running, because their link broke before they could be killed.
_strays: dict[Remote, int] = {}


class AgentLink(Link):
    """A link to an agent, wherever `command` runs it."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        super().__init__(command, environment)
        self.allow(shell.PATIENCE_S)
        try:
            self.agent_pid = self._greeting()
        except BaseException:
            self.close()
            raise

    def _greeting(self) -> int:
        """Reads past whatever the login prints, and returns the process id that the agent announces."""
        line = b""
        for _ in range(MAX_NOISE):
            if not (byte := self._receive(1)):
                raise Crashed(self._cause_of_death())
            line = byte if line.endswith(b"\n") else line + byte
            if match := GREETING.fullmatch(line):
                return int(match[1])
        raise Crashed("the login prints without end")


class RemoteLink(AgentLink):
    """A link to an agent over adb or ssh. It kills the agent there after a crash or a timeout."""

    def __init__(self, remote: Remote, script: str) -> None:
        self._remote = remote
        super().__init__(shell.command(remote, script), os.environ)

    def call(self, code: Code, fields: Iterable[Field | str] = ()) -> list[Any]:
        try:
            return super().call(code, fields)
        except (Crashed, TimedOut) as error:
            _strays[self._remote] = self.agent_pid
            try:
                _kill_stray(self._remote)
            except DeviceError:
                if isinstance(error, TimedOut):  # the link hung, which says nothing about the kernel
                    raise Crashed(f"the link dropped: {error}") from None
            raise

    def _death(self, status: int) -> str:
        if status in (0, 255):  # ssh gives 255 for both, and adb 0 for a lost link
            return "the link dropped" if status == 0 else "the link dropped, or the agent died"
        if 128 < status < 128 + signal.NSIG:  # how a shell reports a signal
            status = 128 - status
        return super()._death(status)


def start_agent(remote: Remote, site: Site, *, driver_cache: bool = True) -> Worker:
    """Starts the agent on a remote that `prepare` has made ready."""
    variables = dict(remote.variables) | ({} if driver_cache else {"POCL_KERNEL_CACHE": "0"})
    steps = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if folder := posixpath.dirname(remote.library):  # a driver may need the libraries beside it
        steps.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}"{shlex.quote(folder)}')
    # With exec, the agent is the process that adbd hangs up on.
    steps.append(f"exec {shlex.join(filter(None, [site.agent, remote.library]))}")
    return Worker(RemoteLink(remote, "; ".join(steps)))


def start_remote(device: Device, *, driver_cache: bool = True) -> Worker:
    """Starts a worker for a remote device, and waits a while for a remote that is out of reach.

    It refuses a remote that has become another system since the device was found.
    """
    remote = device.remote
    assert remote and device.host
    patience = RECONNECT_S if remote in _strays else FIRST_CONNECT_S
    deadline = time.monotonic() + patience
    warned = False
    while True:
        try:
            site = prepare(remote)
            if site.host.identity() != device.host.identity():
                break
            _kill_stray(remote)
            return start_agent(remote, site, driver_cache=driver_cache)
        except (DeviceError, WorkerError) as error:
            if time.monotonic() >= deadline:
                raise DeviceError(f"{remote} was out of reach for {patience} s: {error}") from None
            if not warned:
                warn(f"waiting up to {patience} s for {remote}: {error}")
            warned = True
            time.sleep(RETRY_S)
    raise DeviceError(f"{remote} is now another device, or has another system. Run the sweep again.")


def _kill_stray(remote: Remote) -> None:
    if pid := _strays.get(remote):
        # After a reboot that number belongs to some other process.
        shell.run(
            remote, f"case $(cat /proc/{pid}/comm) in cksweep-agent*) kill -9 {pid};; esac", patience=10
        )
        del _strays[remote]
