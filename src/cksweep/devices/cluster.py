"""The devices of a cluster's compute nodes. Run as a module on a node, it prints that node's."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from cksweep.devices.address import Remote
from cksweep.devices.device import Device
from cksweep.devices.discovery import NO_DEVICE, Survey, discover
from cksweep.errors import BadInput, DeviceError, warn
from cksweep.files import digest

NODE = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)  # it goes into commands, and must not become an option
MOST_NODES = 256
PATIENCE_S = 1200
SURVEY = TypeAdapter(Survey)
# Resources of Snakemake's Slurm plugin, and the variables that say the same to srun and sinfo.
SLURM_VARIABLES = {
    "slurm_partition": ("SLURM_PARTITION", "SINFO_PARTITION"),
    "slurm_account": ("SLURM_ACCOUNT",),
    "qos": ("SLURM_QOS",),
}


@dataclass(frozen=True)
class Cluster:
    """Finds the devices of a cluster's nodes, by running a survey on each."""

    launcher: str  # followed by a node's name and a command, it runs that command there
    resources: Mapping[str, str]  # the workflow's default resources

    def devices(self, remotes: Sequence[Remote] = ()) -> list[Device]:
        """Returns every device that works, and names the rest on standard error."""
        if remotes:
            raise BadInput("a cluster's sweep takes no remotes; sweep them apart, then use `cksweep report`")
        nodes = self._nodes()
        print(f"Asking for the devices of {', '.join(nodes)}", file=sys.stderr)
        with ThreadPoolExecutor(max_workers=32) as pool:
            surveys = dict(zip(nodes, pool.map(self._ask, nodes), strict=True))
        for node, survey in surveys.items():
            for fault in survey.faults:
                warn(f"node {node}: {fault}")
            if not (survey.faults or survey.devices):
                warn(f"node {node}: {NO_DEVICE}")
        found = [on_node(device, node) for node, survey in surveys.items() for device in survey.devices]
        if not found:
            raise DeviceError("no node has a usable device")
        return found

    def _nodes(self) -> list[str]:
        named = os.environ.get("CKSWEEP_NODES", "").replace(",", " ").split()
        for name in named:
            if not NODE.fullmatch(name):
                raise BadInput(f"CKSWEEP_NODES: {name!r} is not a node's name; list each, with commas")
        if len(named) > MOST_NODES:
            raise BadInput(f"CKSWEEP_NODES names more than the limit of {MOST_NODES} nodes")
        return list(dict.fromkeys(named)) or self._one_of_each_kind()

    def _one_of_each_kind(self) -> list[str]:
        """Picks a working node of each kind: the first by name, so that the next sweep finds its results."""
        command = ["sinfo", "--Node", "--noheader", "--responding", "--format=%N %t %P %c %m %G %f"]
        try:
            rows = sorted(line.split() for line in self._run(command).splitlines())
        except DeviceError as error:
            raise DeviceError(f"{error}. Name the nodes in CKSWEEP_NODES.") from None
        kinds: dict[str, str] = {}
        for name, state, partition, *kind in rows:
            wanted = partition.endswith("*") or "slurm_partition" in self.resources
            if wanted and state.startswith(("idle", "mix", "alloc", "comp")):
                kinds.setdefault(" ".join(kind), name)
        if not kinds:
            raise DeviceError("sinfo lists no working node in the partition")
        return list(kinds.values())

    def _ask(self, node: str) -> Survey:
        try:
            printed = self._run([*shlex.split(self.launcher), node, sys.executable, "-P", "-m", __name__])
            return SURVEY.validate_json(printed.strip().rpartition("\n")[2])  # a prolog may print first
        except (DeviceError, ValidationError) as error:
            return Survey(faults=[str(error)])

    def _run(self, command: list[str]) -> str:
        slurm = {
            name: value for key, value in self.resources.items() for name in SLURM_VARIABLES.get(key, ())
        }
        try:
            done = subprocess.run(
                command,
                env=os.environ | slurm,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=PATIENCE_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise DeviceError(f"{command[0]} failed: {error}") from None
        if done.returncode:
            raise DeviceError(f"{command[0]} failed: {done.stderr.strip()[-500:]}")
        return done.stdout


def on_node(device: Device, node: str) -> Device:
    """Ties a device to its node. Equal nodes give their CPUs equal ids, so the node becomes part of each."""
    slug = device.id.rpartition("-")[0]
    return device.model_copy(update={"id": f"{slug}-{digest([device.id, node], 6)}", "node": node})


def survey_here() -> Survey:
    """Finds this node's own devices, with the search for phones turned off."""
    os.environ["CKSWEEP_ADB"] = "off"
    return discover()


def confirm(device: Device) -> None:
    """Raises `DeviceError` unless the device is still as it was found on this node.

    A job may start long after the survey, and a scheduler may show it other devices.
    """

    def facts(found: Device) -> dict[str, object]:
        return found.fingerprint() | found.model_dump(include={"library", "library_platform", "device_id"})

    present = (on_node(found, device.node) for found in survey_here().devices)
    same = next((found for found in present if found.id == device.id), None)
    changes = ["it is gone"]
    if same:
        before, now = facts(device), facts(same)
        changed = (name for name in before | now if before.get(name) != now.get(name))
        changes = [f"its {name} was {before.get(name)} and is {now.get(name)}" for name in changed]
    if changes:
        how = "; ".join(changes)
        raise DeviceError(
            f"{device.id} is no longer as it was found on {device.node} ({how}); run the sweep again"
        )


if __name__ == "__main__":
    if "SLURM_JOB_ID" in os.environ:  # srun binds its one task to one core, but a job will have them all
        os.sched_setaffinity(0, range(os.cpu_count() or 1))
    print(SURVEY.dump_json(survey_here()).decode())
