"""How a user names a phone or a board."""

import re
from typing import Any, Literal
from urllib.parse import unquote

from pydantic import BaseModel, ConfigDict

from cksweep.errors import BadInput, located, unknown

NAME = r"\w[\w.@%+-]*"  # ssh may hand these to a shell, through ProxyCommand
ADB = re.compile(r"adb:(?P<name>[\w\[(][\w.:%+()\[\] -]*)", re.ASCII)
SSH = re.compile(
    rf"ssh://((?P<user>{NAME})@)?(?P<name>{NAME}|\[[0-9A-Fa-f:.]+(%\w+)?\])(:(?P<port>\d{{1,5}}))?/?",
    re.ASCII,
)
OPTIONS = ("library", "folder", "env")


class Remote(BaseModel):
    """The address of a phone or a board, with its options."""

    model_config = ConfigDict(frozen=True)

    transport: Literal["adb", "ssh"]
    name: str  # adb's serial, or the hostname for ssh
    user: str = ""
    port: int | None = None
    library: str = ""  # the OpenCL library there, in place of the usual ones
    folder: str = ""  # where the agent is kept there
    variables: tuple[tuple[str, str], ...] = ()  # for the agent's environment

    def __str__(self) -> str:
        if self.transport == "adb":
            return f"adb:{self.name}"
        user = f"{self.user}@" if self.user else ""
        name = f"[{self.name}]" if ":" in self.name else self.name
        port = f":{self.port}" if self.port else ""
        return f"ssh://{user}{name}{port}"


def parse_remote(text: str) -> Remote:
    """Reads `adb:SERIAL`, `adb:HOST:PORT` or `ssh://[USER@]HOST[:PORT]`, with any options after a `?`."""
    address, _, query = text.strip().partition("?")
    with located(f"remote {text!r}"):
        options = _options(query)
        if match := ADB.fullmatch(address):
            return Remote(transport="adb", name=match["name"], **options)
        match = SSH.fullmatch(address)
        if not match:
            raise BadInput("write adb:SERIAL, adb:HOST:PORT or ssh://[USER@]HOST[:PORT]")
        port = int(match["port"]) if match["port"] else None
        if port is not None and not 0 < port < 65536:
            raise BadInput("a port is from 1 to 65535")
        return Remote(
            transport="ssh", name=match["name"].strip("[]"), user=match["user"] or "", port=port, **options
        )


def _options(query: str) -> dict[str, Any]:
    options: dict[str, Any] = {}
    variables: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, _, value = map(unquote, pair.partition("="))
        if key not in OPTIONS:
            raise unknown("option", key, OPTIONS)
        if key == "env":
            match = re.fullmatch(r"([A-Za-z_]\w*)=(.*)", value, re.ASCII)
            if not match or match[1] in variables or not value.isprintable():
                raise BadInput("env sets one variable once, as in ?env=NAME=VALUE&env=OTHER=VALUE")
            variables[match[1]] = match[2]
        elif key in options or not value or not value.isprintable():
            raise BadInput(f"{key} needs one path, as in ?{key}=/some/path")
        else:
            options[key] = value
    return options | {"variables": tuple(sorted(variables.items()))}
