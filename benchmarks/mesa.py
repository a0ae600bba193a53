"""Mesa's compiler for an Adreno 630, run with no GPU. It compiles kernels, and can execute none."""

import os
import platform
import re
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

from cksweep.devices.client import Worker
from cksweep.devices.device import Device
from cksweep.devices.discovery import Survey, add_platforms
from cksweep.devices.drivers import Driver
from cksweep.devices.remote.build import agent_binary
from cksweep.devices.remote.connection import AgentLink
from cksweep.errors import BadInput

VARIABLES = {
    "FD_GPU_ID": "630",
    "RUSTICL_ENABLE": "freedreno",
    "IR3_SHADER_DEBUG": "cs,nocache",  # prints each kernel's code and statistics
    "MESA_SHADER_CACHE_DISABLE": "true",
}
PATIENCE_S = 600


class Statistics(NamedTuple):
    """What the compiler says of one kernel."""

    registers: int  # of four floats. Two registers of halves share one
    waves: int  # that a compute unit can hold
    private_accesses: int  # instructions that load or store private memory, for spills or for arrays
    instructions: int


def worst(several: list[Statistics]) -> Statistics:
    registers, waves, private_accesses, instructions = zip(*several, strict=True)
    return Statistics(max(registers), min(waves), max(private_accesses), max(instructions))


def read_statistics(log: str) -> dict[str, Statistics]:
    """Reads the compiler's log. Of the versions that it makes of one kernel, each figure is the worst."""
    found: dict[str, Statistics] = {}
    for shader in log.split("NIR (final form)")[1:]:
        name = re.search(r"decl_function (?:__wrapped_)?(\w+) .*entrypoint", shader)
        figures = re.search(r"(\d+) instr,.*?(\d+) half, (\d+) full.*?(\d+) max_waves", shader, re.DOTALL)
        if not (name and figures):
            raise BadInput("this version of Mesa prints its statistics in an unknown form")
        instructions, half, full, waves = map(int, figures.groups())
        own = Statistics(
            max(full, (half + 1) // 2), waves, len(re.findall(r"\b(stp|ldp)\.", shader)), instructions
        )
        found[name[1]] = worst([own, found.get(name[1], own)])
    return found


class Compiler:
    """The agent on the driver that `unpack_mesa` left in a folder, which becomes its root."""

    def __init__(self, root: Path) -> None:
        shim = next(root.glob("usr/lib/*/libfreedreno_noop_drm_shim.so"), None)
        if not shim:
            raise BadInput(f"{root} has no Mesa; run `benchmarks/unpack_mesa {root}`")
        agent = agent_binary("linux-arm64" if platform.machine() == "aarch64" else "linux-x86_64")
        if not (root / agent.name).exists():
            shutil.copy(agent, root)
        loader = next(shim.parent.glob("ld-linux*"))
        inside = [f"/{loader.relative_to(root)}", "--preload", f"/{shim.relative_to(root)}", f"/{agent.name}"]
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        logging = ["sh", "-c", 'exec "$@" 2>>"$0"', self._log.name]
        command = [*logging, "unshare", "--map-root-user", "--root", str(root), *inside]
        self._worker = Worker(AgentLink(command, {"PATH": os.environ["PATH"], **VARIABLES}))
        survey = Survey()
        add_platforms(survey, Driver("", str(root)), self._worker.describe())
        self.device: Device = survey.devices[0].model_copy(update={"transport": "adb"})
        self._worker.open(0, 0)

    def compile(self, source: str, options: str, kernels: list[str]) -> list[Statistics]:
        """Returns the statistics of these kernels of the source."""
        self._worker.link.allow(PATIENCE_S)
        program = self._worker.build(source, options)
        for kernel in kernels:
            self._worker.inspect(program, kernel)  # the driver puts off some kernels until they are asked for
        self._worker.release(program)
        found = read_statistics(self._log.read())
        return [found[kernel] for kernel in kernels]

    def close(self) -> None:
        self._worker.close()
        self._log.close()
