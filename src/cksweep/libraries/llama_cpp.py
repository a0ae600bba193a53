"""llama.cpp as a peer, through its own llama-bench."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cksweep.devices.device import Device
from cksweep.files import content_digest
from cksweep.libraries.lookup import Library

NAME, COMMAND = "llama.cpp", "llama-bench"
REPETITIONS = 6  # the fewest that give a 95% interval


class Unavailable(Exception):
    """llama.cpp gave no times for a device. The message says why."""


class Bench(NamedTuple):
    """What llama-bench measured."""

    build: str
    samples_s: dict[tuple[int, int, int], list[float]]  # by the prompt, the generated tokens and the depth


def on_path() -> list[Library]:
    """Returns llama.cpp if it is installed. Only a run tells its version, so its program's digest is that."""
    found = shutil.which(COMMAND)
    return [Library(name=NAME, version=content_digest(Path(found)))] if found else []


def bench(model: Path, lists: Mapping[str, list[int]], device: Device, limit_s: float) -> Bench:
    """Runs llama-bench with these lists for its -p, -n and -d."""
    if device.remote or device.is_simulator or not (device.type == "cpu" or device.is_nvidia):
        raise Unavailable("it is raced only on this machine's CPU and NVIDIA's GPUs")
    command = [COMMAND, "-m", str(model), "-o", "json", "-r", str(REPETITIONS)]
    command += ["-dev", "none", "-t", str(device.compute_units)] if device.type == "cpu" else ["-fa", "1"]
    for flag, values in lists.items():
        command += [flag, ",".join(map(str, values))]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=limit_s)
        if done.returncode:
            raise Unavailable(f"{COMMAND} failed: {done.stderr.strip()[-200:]}")
        rows = json.loads(done.stdout)
        if device.type != "cpu" and rows[0]["gpu_info"] != device.name:
            raise Unavailable(f"it ran on {rows[0]['gpu_info'] or 'the CPU'}, and not on this device alone")
        samples = {
            (row["n_prompt"], row["n_gen"], row["n_depth"]): [each / 1e9 for each in row["samples_ns"]]
            for row in rows
        }
        return Bench(f"build {rows[0]['build_number']}, {rows[0]['backends']}", samples)
    except (OSError, subprocess.TimeoutExpired, ValueError, LookupError) as error:
        raise Unavailable(f"{COMMAND} gave no times: {error!s:.200}") from None
