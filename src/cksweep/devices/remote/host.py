"""Asks a remote what it is, and puts the right agent on it."""

import re
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from cksweep.devices.address import Remote
from cksweep.devices.device import LOCAL, RemoteSystem
from cksweep.devices.driver_settings import driver_variables
from cksweep.devices.remote import adb, shell
from cksweep.devices.remote.build import agent_binary, agent_name
from cksweep.errors import DeviceError

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
ANDROID_FOLDER = "/data/local/tmp"
PROPERTIES = """
    ro.product.manufacturer ro.product.model ro.soc.model ro.board.platform ro.hardware ro.serialno
    ro.build.version.release ro.build.fingerprint
""".split()
QUESTIONS = {
    "kernel": "uname -s",
    "release": "uname -r",
    "cpu": "uname -m",
    "hostname": "uname -n",
    "boot": f"cat {BOOT_ID}",
    "board": "cat /proc/device-tree/model",
    "linkers": "ls /system/bin/linker /system/bin/linker64",
    "folder": f"test -d {ANDROID_FOLDER} && echo {ANDROID_FOLDER} || echo ${{XDG_CACHE_HOME:-$HOME/.cache}}",
    "cores": "grep Cpus_allowed_list /proc/self/status | cut -f 2",
    "all cores": "cat /sys/devices/system/cpu/online",
    **{name: f"getprop {name}" for name in PROPERTIES},
    "variables": "env",
}


class Site(NamedTuple):
    """A remote that is ready to start its agent."""

    host: RemoteSystem
    agent: str  # its path there
    environment: dict[str, str]  # the variables there that some driver reads
    cores: str = ""  # those that a login may use, if that is not all
    target: str = ""  # the agent's build target


def prepare(remote: Remote) -> Site:
    """Identifies a remote, and installs the agent there if it is missing."""
    if remote.transport == "adb":
        adb.require_ready(remote.name)
    facts = ask(remote, QUESTIONS)
    target = target_of(facts)
    agent = _install(remote, remote.folder or f"{facts['folder']}/cksweep", target)
    variables = dict(re.findall(r"^(\w+)=(.*)", facts["variables"], re.MULTILINE))
    cores = "" if facts["cores"] == facts["all cores"] else facts["cores"]
    return Site(_remote_system(remote, facts), agent, driver_variables(variables), cores, target)


def ask(remote: Remote, questions: dict[str, str]) -> dict[str, str]:
    """Returns what each command prints, in one round trip; nothing for one that is missing or forbidden."""
    script = "; ".join(f"echo; echo @@; {{ {line}; }} 2>/dev/null" for line in questions.values())
    answers = re.split(r"^@@$", shell.run(remote, script).replace("\0", ""), flags=re.MULTILINE)[1:]
    return dict.fromkeys(questions, "") | dict(zip(questions, map(str.strip, answers), strict=False))


def target_of(facts: dict[str, str]) -> str:
    """Picks the agent's build target from the answers to `QUESTIONS`, or refuses the system."""
    android = bool(facts["linkers"])
    cpu = facts["cpu"]
    if android and cpu == "aarch64" and "linker64" in facts["linkers"]:
        return "android-arm64"
    if not android and facts["kernel"] == "Linux" and cpu in ("aarch64", "x86_64"):
        return "linux-arm64" if cpu == "aarch64" else "linux-x86_64"
    system = facts["kernel"]
    if android:
        system = "Android" if "linker64" in facts["linkers"] else "32-bit Android"
    raise DeviceError(f"it runs {system} on {cpu}. Use 64-bit Android on ARM, or Linux on arm64 or x86-64.")


def _install(remote: Remote, folder: str, target: str) -> str:
    """Copies the agent to the remote unless it is there, and returns its path.

    The agent's name holds its source's digest, and it gets that name only once all of it is there.
    """
    folder = folder if folder.startswith("/") else f"./{folder.removeprefix('~/')}"
    path = f"{folder}/{agent_name(target)}"
    if shell.run(remote, f"test -x {quote(path)} && echo present") == "present":
        return path
    binary = agent_binary(target).read_bytes()
    partial = f"{quote(path)}.$$"
    steps = [
        f"mkdir -p {quote(folder)}",
        f"cat > {partial}",
        f"test $(wc -c < {partial}) -eq {len(binary)}",
        f"chmod 755 {partial}",
        f"mv {partial} {quote(path)}",
        "echo copied",
    ]
    said = shell.run(remote, " && ".join(steps) + f" || rm -f {partial}", binary)
    if not said.endswith("copied"):
        raise DeviceError(f"the agent cannot be copied: {said}. Name a writable folder: {remote}?folder=PATH")
    return path


def _remote_system(remote: Remote, facts: dict[str, str]) -> RemoteSystem:
    phone = " ".join(filter(None, [facts["ro.product.manufacturer"], facts["ro.product.model"]]))
    android = facts["ro.build.version.release"]
    if remote.transport == "adb":
        serial = facts["ro.serialno"] or remote.name  # the same by cable and by Wi-Fi
        machine = f"phone {serial}"
    else:
        serial = str(remote.model_copy(update={"user": ""})).removeprefix("ssh://")
        machine = facts["boot"] or serial  # the same under every name that reaches it
        with suppress(OSError):
            if machine == BOOT_ID.read_text().strip():
                machine = LOCAL
    return RemoteSystem(
        model=phone or facts["board"] or facts["hostname"],
        soc=facts["ro.soc.model"] or facts["ro.board.platform"] or facts["ro.hardware"],
        system=f"Android {android}" if android else f"{facts['kernel']} {facts['release']}",
        build=facts["ro.build.fingerprint"],
        serial=serial,
        machine=machine,
    )
