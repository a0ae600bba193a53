"""Files on the Hugging Face hub, named hf://OWNER/REPO[@REVISION]/PATH."""

import re
from functools import cache
from pathlib import Path

from cksweep.errors import BadInput

SCHEME = "hf:"
_NAME = re.compile(r"hf://([^/]+/[^/@]+)(?:@([^/]+))?/(.+)")


def is_on_hub(path: Path) -> bool:
    return path.parts[:1] == (SCHEME,)


def full_name(path: Path) -> str:
    """Returns what names the file from any folder: its name on the hub, or else its absolute path."""
    return f"{SCHEME}//{'/'.join(path.parts[1:])}" if is_on_hub(path) else str(path.absolute())


def fetched(path: Path) -> Path:
    """Returns a file's path on this machine. One on the hub is downloaded into the hub's own cache."""
    return _downloaded(full_name(path)) if is_on_hub(path) else path


@cache
def _downloaded(name: str) -> Path:
    match = _NAME.fullmatch(name)
    if not match or ".." in name.split("/"):
        raise BadInput(f"{name:.200}: a file on the hub is named hf://OWNER/REPO/PATH")
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError:
        raise BadInput(f"{name}: a file on the hub needs the hub extra: pip install 'cksweep[hub]'") from None
    repository, revision, file = match.groups()
    try:
        return Path(hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # the library raises many kinds
        raise BadInput(f"{name:.200} cannot be downloaded: {' '.join(str(error).split()):.400}") from None
