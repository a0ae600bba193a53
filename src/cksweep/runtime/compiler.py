"""Builds programs in the caller's context, and keeps their binaries in the user's cache folder."""

import os
import re
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import pyopencl as cl
from platformdirs import user_cache_path

from cksweep.devices.client import Worker
from cksweep.devices.driver_settings import driver_variables
from cksweep.files import digest, replacing
from cksweep.tuning.running.builders import build

OUTSIDE_HEADER = re.compile(r"#\s*include")  # one that was not inlined may change unseen


class Compiler:
    """Builds for a queue's device. It stands in for the worker that `build` expects.

    Every kernel has been checked, so the compiler's warnings would only be noise in the caller's output.
    """

    def __init__(self, queue: Any) -> None:
        self._context, self._device = queue.context, queue.device

    def program(self, source: str, options: str) -> Any:
        """Builds a source as tuning did, with any edit of its PTX, unless an earlier run left its binary."""
        if OUTSIDE_HEADER.search(source):
            return build(cast(Worker, self), source, options)
        path = self._place_in_cache(source, options)
        with suppress(OSError, cl.Error):
            kept = path.read_bytes()
            if kept[4:] and kept[:4] == _crc(kept[4:]):  # a driver may crash on a damaged binary
                return self.load(kept[4:])
        program = build(cast(Worker, self), source, options)
        with suppress(OSError, cl.Error), replacing(path) as file:  # then the next run builds it again
            binary = self.binary(program)
            file.write(_crc(binary) + binary)
        return program

    def build(self, source: str, options: str) -> Any:
        return self._quietly(cl.Program(self._context, source), f"{options} -w")

    def binary(self, program: Any) -> bytes:
        return bytes(program.binaries[program.devices.index(self._device)])

    def load(self, binary: bytes) -> Any:
        return self._quietly(cl.Program(self._context, [self._device], [binary]), "")

    def release(self, program: Any) -> None:
        """Does nothing, since pyopencl releases its own programs."""

    def _quietly(self, program: Any, options: str) -> Any:
        """pyopencl warns of any text in the build's log, and some drivers always write some."""
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            return program.build(options, [self._device])

    def _place_in_cache(self, source: str, options: str) -> Path:
        device, platform = self._device, self._device.platform
        driver = [device.name, device.version, device.driver_version, platform.version]
        name = digest([source, options, driver, driver_variables(os.environ, platform.name)], 32)
        return user_cache_path("cksweep") / "programs" / f"{name}.bin"


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")
