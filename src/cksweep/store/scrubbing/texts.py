"""What is private in a device, a path or a text, and what takes its place."""

import getpass
import os
import re
import socket
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from cksweep.devices.address import Remote
from cksweep.devices.device import Device
from cksweep.files import DATA_ROOT, digest

PATH_START = r"(?:(?<![\w/.)\]~])|(?<=-[IL]))"
ROOT = r"(?:/|~[\w.-]*/|(?:\.\./)+)"  # how a path that leaves the workspace begins
# The folders of such a path. Within quotes they may hold spaces.
FOLDERS = re.compile(rf"""(?<=["']){ROOT}\w[^"'\n:]*/(?=[^"'\n/]*["'])|{PATH_START}{ROOT}(?:[^\s/:"'*]+/)+""")
INCLUDED = re.compile(rf"""(?<!\S)-I ?(?!/usr/)(?:{ROOT}[^\s"']*|"{ROOT}[^"]*"|'{ROOT}[^']*')""")
HOMES = r"/(?:home|Users)/[\w.-]+"  # anybody's
ADDRESS = re.compile(r"""\b(ssh://|adb:)(?:\[[\w:.%]+\]|[^\s,"'\]}])*[\w\]]""")
HIDDEN = "hidden"
BOARD = "board"
# The words of a variable's value that say nothing of its owner: small numbers, switches and usual options.
PUBLIC_WORD = re.compile(
    rf"\d{{1,4}}([,.-]\d{{1,4}})*|(?i:true|false|on|off|yes|no)|-cl-[\w=.-]+|-[wg]|-O\d|(-I)?{HIDDEN}-\w{{4}}"
)
LEAST_LETTERS = 4  # of a variable's word that is looked for in messages


def _pseudonym(text: str) -> str:
    """Returns a name that tells this text from a few others, and is too short to confirm a guess of it."""
    return f"{HIDDEN}-{digest(text, 4)}"


def _public_folders(found: re.Match[str]) -> str:
    return found[0] if found[0].startswith("/usr/") else f"{_pseudonym(found[0])}/"


def _public_value(value: str) -> str:
    def public(word: str) -> str:
        if PUBLIC_WORD.fullmatch(word):
            return word
        return f"-I{_pseudonym(word)}" if word.startswith("-I") else _pseudonym(word)

    return " ".join(map(public, value.split()))


def _model_is_hostname(device: Device) -> bool:
    """Says whether the device is in a board that names no model, so that its hostname stands in."""
    model = device.host.model if device.host else BOARD
    return device.transport != "adb" and " " not in model and model != BOARD


def public_device(device: Device) -> Device:
    """Returns the device without what says whose it is, or how to reach it."""
    system = device.host
    if system:
        model = BOARD if _model_is_hostname(device) else system.model
        system = system.model_copy(update={"model": model, "serial": "", "machine": ""})
    environment = {name: _public_value(value) for name, value in device.environment.items()}
    cleared = {"uuid": "", "library": "", "node": "", "remote": None}
    return device.model_copy(update={**cleared, "environment": environment, "host": system})


def comparable_with(stored: Device, device: Device) -> Device:
    """Returns the device, scrubbed if the stored one is, so that scrubbing does not look like a change."""
    return public_device(device) if public_device(stored) == stored else device


def own_names() -> set[str]:
    """Returns the names of this user and this machine."""
    host = socket.gethostname()
    names = {host, host.partition(".")[0]}
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return names


def public_path(path: Path | str) -> Path:
    """Returns a file's path from the workspace on, or only its name if it lies elsewhere."""
    return within_workspace(path) or Path(Path(path).name)


def within_workspace(path: Path | str) -> Path | None:
    """Returns a path from the workspace on, or None if it leads elsewhere."""
    if not Path(path).is_absolute() and ".." not in Path(path).parts:
        return Path(path)
    real = Path(path).parent.resolve() / Path(path).name
    return real.relative_to(Path.cwd()) if real.is_relative_to(Path.cwd()) and real.name != ".." else None


def _workspace_paths() -> set[Path]:
    """Returns the workspace's real path, and the one by which the shell reached it through a link."""
    logical = Path(os.environ.get("PWD", ""))
    is_here = logical.is_absolute() and logical.resolve() == Path.cwd()
    return {Path.cwd(), logical} if is_here else {Path.cwd()}


def _any_of(texts: Iterable[str], before: str = r"(?<!\w)", after: str = r"(?!\w)") -> re.Pattern[str]:
    longest_first = sorted(filter(None, texts), key=len, reverse=True)
    return re.compile(f"{before}(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'}){after}")


def _identifiers(device: Device) -> list[str]:
    """Lists what names this very device, or leads to it."""
    serial = device.host.serial if device.host else ""
    return [device.uuid, serial, str(device.remote or "")]


def _private_words(device: Device) -> list[str]:
    words = [*_identifiers(device), device.node]
    values = list(device.environment.values())
    if device.remote:
        words += [device.remote.name, device.remote.user]
        values += [value for _, value in device.remote.variables]
    if device.host and _model_is_hostname(device):
        words.append(device.host.model)
    of_values = (word for value in values for word in value.split() if len(word) >= LEAST_LETTERS)
    return words + [word for word in of_values if not PUBLIC_WORD.fullmatch(word)]


class TextScrubber:
    """Scrubs texts that may name this machine, or some devices."""

    def __init__(self, devices: Sequence[Device], other_remotes: Sequence[Remote] = ()) -> None:
        words = own_names().union(*map(_private_words, devices), *((r.name, r.user) for r in other_remotes))
        own_folders = {str(folder) for folder in (Path.home(), *_workspace_paths(), DATA_ROOT, sys.prefix)}
        own_folders -= {"/", "/usr", "/usr/local", "/tmp"}
        self._words = _any_of(words)
        self._workspace = _any_of((f"{path}/" for path in _workspace_paths() if path.name), PATH_START, "")
        self._own_folders = _any_of(own_folders, PATH_START, r"(?![\w-])")  # these may hold spaces
        self._homes = re.compile(f"{self._own_folders.pattern}|{PATH_START}{HOMES}")
        identifiers = {name for device in devices for name in _identifiers(device)}
        self._identifiers = _any_of(identifiers)
        self._private_bytes = [os.fsencode(text) for text in (*own_folders, *identifiers) if text]
        self.message = cache(self._message)

    def _message(self, text: str) -> str:
        """Scrubs free text. Build logs name the driver's cache, and a remote's errors name the remote."""
        text = INCLUDED.sub(f"-I{HIDDEN}", self._homes.sub(f"/{HIDDEN}", self._workspace.sub("", text)))
        return self._words.sub("...", FOLDERS.sub("", ADDRESS.sub(rf"\1{HIDDEN}", text)))

    def name(self, text: str) -> str:
        """Scrubs only the user's own folders, since a layer's name may look like a path: /encoder/MatMul."""
        return self._homes.sub(lambda home: f"/{_pseudonym(home[0])}", self._workspace.sub("", text))

    def setting(self, text: str) -> str:
        """Scrubs the folders of a build option or an input, so that two that differ still do."""
        if "/" not in text:
            return text
        text = INCLUDED.sub(lambda option: f"-I{_pseudonym(option[0])}", self.name(text))
        return FOLDERS.sub(_public_folders, text)

    def leads_outside(self, setting: str) -> bool:
        """Says whether a setting names a folder that scrubbing hides, so that it would no longer work."""
        return self.setting(setting) != self._workspace.sub("", setting)

    def experiment(self, text: str) -> str:
        """Scrubs an experiment's file, which may name remotes, devices and files."""
        return self._identifiers.sub(HIDDEN, self.setting(ADDRESS.sub(rf"\1{HIDDEN}", text)))

    def find_private(self, data: bytes) -> str | None:
        """Returns a private folder, serial or address that a file holds. A name alone may be a credit."""
        if not any(each in data for each in self._private_bytes):  # far quicker on a model's weights
            return None
        text = data.decode(errors="replace")
        found = self._own_folders.search(text) or self._identifiers.search(text)
        return found[0] if found else None
