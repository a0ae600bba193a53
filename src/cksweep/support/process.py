"""What every cksweep process does at its start: the command line's, and a sweep's jobs."""

import io
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from types import FrameType

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)  # people and schedulers send these
SAME_STOP_S = 2.0  # signals this close together are one request to stop
INTERRUPTED = 130


@contextmanager
def stopping_like_ctrl_c() -> Iterator[None]:
    """Makes a hang-up or a request to end raise KeyboardInterrupt, so that no kernel is blamed for it.

    One stop often comes as several signals, from the terminal and from a parent. Only the first is raised,
    since the next would cut short the clean-up that notes the stop in the journal.
    """
    quiet_until = 0.0

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal quiet_until
        if time.monotonic() >= quiet_until:
            quiet_until = time.monotonic() + SAME_STOP_S
            raise KeyboardInterrupt

    replaced = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            # A signal that is ignored, as under nohup, stays so.
            if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                replaced[number] = signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)


def escape_unencodable_output() -> None:
    """Lets standard output do what standard error does with a character, such as µ, that it lacks."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@cache
def versions() -> dict[str, str]:
    """Names the versions of cksweep and of what it runs on."""
    packages = {name: version(name) for name in ("cksweep", "pyopencl", "numpy")}
    system = f"{platform.system()} {platform.release()} {platform.machine()}"
    with suppress(OSError):
        system += f", {platform.freedesktop_os_release()['PRETTY_NAME']}"
    return packages | {"python": platform.python_version(), "os": system}
