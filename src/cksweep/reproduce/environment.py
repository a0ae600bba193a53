"""The pinned environment of an artifact: this very cksweep as a wheel, and the version of every package."""

import base64
import hashlib
import re
import zipfile
from collections.abc import Iterable
from importlib.metadata import distribution, distributions
from pathlib import Path

from cksweep.catalog.sources import folder_files
from cksweep.files import DATA_ROOT, PACKAGE, SNAKEFILE, write_text

FOLDER = "environment"
SHIPPED = ("workflow", "profiles", "programs", "env")  # a wheel has these inside the package
EXTRA = re.compile(r"(?P<package>[\w.-]+).*extra == .(?P<extra>[\w-]+)")
WHEEL = "Wheel-Version: 1.0\nGenerator: cksweep\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_environment(root: Path, packages: Iterable[str], programs: set[str]) -> None:
    """Writes what `pip install -r environment/requirements.txt` needs, with these packages beside cksweep."""
    installed = {_plain(each.name): each.version.partition("+")[0] for each in distributions() if each.name}
    del installed["cksweep"]
    pins = "".join(f"{name}=={version}\n" for name, version in sorted(installed.items()))
    write_text(root / FOLDER / "constraints.txt", pins)
    wheel = _write_wheel(root / FOLDER, programs)
    lines = [
        "-c constraints.txt",
        f"./{FOLDER}/{wheel}",
        *sorted(installed.keys() & {*map(_plain, packages)}),
    ]
    write_text(root / FOLDER / "requirements.txt", "".join(f"{line}\n" for line in lines))


def _plain(package: str) -> str:
    return package.lower().replace("_", "-")


def packages_for_models() -> list[str]:
    """Names the packages of every extra but those that reach devices."""
    extras = (EXTRA.match(line) for line in distribution("cksweep").requires or ())
    return [each["package"] for each in extras if each and each["extra"] not in ("remote", "slurm")]


def _write_wheel(folder: Path, programs: set[str]) -> str:
    """Packs the files that are running now, since no index has them, and returns the wheel's name.

    In a checkout, the user's other programs may lie among the built-in ones, so it takes only `programs`.
    """
    own = distribution("cksweep")
    stem = f"cksweep-{own.version}"
    paths = {path.relative_to(PACKAGE): path for path in folder_files(PACKAGE)}
    for name in SHIPPED:
        paths |= {path.relative_to(DATA_ROOT): path for path in folder_files(DATA_ROOT / name)}
    if Path.cwd() == DATA_ROOT:
        kept = {*programs, "common"}
        paths = {
            name: path for name, path in paths.items() if name.parts[0] != "programs" or name.parts[1] in kept
        }
    paths[Path(SNAKEFILE.name)] = SNAKEFILE
    files = {f"cksweep/{name}": path.read_bytes() for name, path in paths.items()}
    texts = {name: own.read_text(name) or "" for name in ("METADATA", "entry_points.txt")} | {"WHEEL": WHEEL}
    files |= {f"{stem}.dist-info/{name}": text.encode() for name, text in texts.items()}
    record = ""
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        record += f"{name},sha256={digest},{len(data)}\n"
    files[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return path.name
