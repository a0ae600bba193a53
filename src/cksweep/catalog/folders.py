"""Finds and loads program folders: the built-in ones, and the user's under ./programs."""

import importlib
import itertools
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from cksweep.catalog.description import Description
from cksweep.catalog.program import Program, users_code
from cksweep.catalog.sources import inline
from cksweep.documents import load
from cksweep.errors import BadInput, unknown
from cksweep.files import DATA_ROOT, digest, read_source

PROGRAM_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_packages = itertools.count()


class Catalog:
    """A user's program takes the place of a built-in one of the same name."""

    def __init__(self, workspace: Path | None = None) -> None:
        self._roots = list(
            dict.fromkeys([(workspace or Path()).resolve() / "programs", DATA_ROOT / "programs"])
        )
        self.folders = {
            file.parent.name: file.parent
            for root in reversed(self._roots)
            for file in sorted(root.glob("*/program.yaml"))
            if PROGRAM_NAME.fullmatch(file.parent.name)
        }
        self._descriptions: dict[str, Description] = {}
        self._programs: dict[str, Program] = {}

    def canonical(self, name: str) -> str:
        matches = [known for known in self.folders if known.lower() == name.strip().lower()]
        if not matches:
            raise unknown("program", name, self.folders)
        return name if name in matches else matches[0]

    def description(self, name: str) -> Description:
        if name not in self._descriptions:
            self._descriptions[name] = load(Description, self.folders[name] / "program.yaml")
        return self._descriptions[name]

    def readable(self) -> dict[str, Description]:
        """The descriptions that load: one broken folder must not stop the other programs."""
        result = {}
        for name in self.folders:
            with suppress(BadInput):
                result[name] = self.description(name)
        return result

    def program(self, name: str) -> Program:
        name = self.canonical(name)
        if name not in self._programs:
            self._programs[name] = self._load(name)
        return self._programs[name]

    def _load(self, name: str) -> Program:
        folder, description = self.folders[name], self.description(name)
        for file in ("program.py", *(variant.source for variant in description.variants.values())):
            if not (folder / file).is_file():
                raise BadInput(f"{folder / file} is missing")
        common = [root / "common" for root in self._roots]
        sources = {v: inline(folder / spec.source, common) for v, spec in description.variants.items()}
        python = digest(_python_texts(folder, common))
        whole = digest([description.model_dump_json(), sources, python])
        return Program(name, folder, description, self._import(folder), sources, python, whole)

    def _import(self, folder: Path) -> ModuleType:
        """Imports program.py inside a new package, so that `from ..common import x` finds shared Python."""
        package = ModuleType(f"_cksweep_programs_{next(_packages)}")
        package.__path__ = [str(root) for root in dict.fromkeys([folder.parent, *self._roots])]
        sys.modules[package.__name__] = package
        importlib.invalidate_caches()
        # Cached bytecode would hide an edit made within the same second.
        previous, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            with users_code(folder):
                return importlib.import_module(f"{package.__name__}.{folder.name}.program")
        finally:
            sys.dont_write_bytecode = previous


def _python_texts(folder: Path, common: list[Path]) -> list[str]:
    """The folder's Python, and all shared Python if it uses any."""
    texts = [read_source(file) for file in sorted(folder.glob("*.py"))]
    if any("..common" in text for text in texts):
        shared = {file.name: file for root in reversed(common) for file in root.glob("*.py")}
        texts += [read_source(shared[name]) for name in sorted(shared)]
    return texts
