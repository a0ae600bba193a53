"""Finds and loads program folders: the built-in ones, and the user's under ./programs."""

import importlib
import itertools
import re
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType

from cksweep.catalog.declared import count_declared
from cksweep.catalog.description import Description, Family, VariantSpec
from cksweep.catalog.families import load_families, with_families
from cksweep.catalog.portable import with_portable_switch
from cksweep.catalog.program import Program, users_code
from cksweep.catalog.reads import PRIVATE_PACKAGE, Reads
from cksweep.catalog.sources import folder_listing, headers_named_by_macros, include_folders, inline
from cksweep.errors import BadInput, located, unknown
from cksweep.files import DATA_ROOT, digest
from cksweep.support.documents import load

PROGRAM_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
# What `solves` takes from the other program's YAML, and from its Python.
PROBLEM_KEYS = ("inputs", "label", "tensors", "integer_data", "check")
PROBLEM_FUNCTIONS = (
    "tensors",
    "reference",
    "magnitudes",
    "terms",
    "flops",
    "bytes_moved",
    "sizes",
    "item_axes",
)
_packages = itertools.count()


class Catalog:
    """The programs that a workspace can use, each loaded when it is first asked for.

    A user's program takes the place of a built-in one of the same name.
    """

    def __init__(self, workspace: Path | None = None) -> None:
        self._workspace = (workspace or Path()).resolve()
        self._roots = list(dict.fromkeys([self._workspace / "programs", DATA_ROOT / "programs"]))
        self._common = [root / "common" for root in self._roots]
        self.folders = {
            file.parent.name: file.parent
            for root in reversed(self._roots)
            for file in sorted(root.glob("*/program.yaml"))
            if PROGRAM_NAME.fullmatch(file.parent.name)
        }
        self._descriptions: dict[str, Description] = {}
        self._programs: dict[str, Program] = {}

    def canonical(self, name: str) -> str:
        """Returns a program's name as its folder spells it, given the name in any letter case."""
        matches = [known for known in self.folders if known.lower() == name.strip().lower()]
        if not matches:
            raise unknown("program", name, self.folders)
        return name if name in matches else matches[0]

    def description(self, name: str) -> Description:
        """Returns a program's `program.yaml`, without running any of its Python."""
        if name not in self._descriptions:
            path = self.folders[name] / "program.yaml"
            description = load(Description, path)
            with located(path):
                if any(variant.family for variant in description.variants.values()):
                    description = with_families(description, self._families)
                if description.solves:
                    description = self._solving(name, description)
                description.require_sound_expressions()
            self._descriptions[name] = description
        return self._descriptions[name]

    @cached_property
    def own(self) -> dict[str, Description]:
        """Returns the descriptions that load of the user's own programs."""
        result = {}
        for name, folder in self.folders.items():
            if folder.parent == self._roots[0]:
                with suppress(BadInput):
                    result[name] = self.description(name)
        return result

    def readable(self) -> dict[str, Description]:
        """Returns the descriptions that load, since one broken folder must not stop the other programs."""
        result = {}
        for name in self.folders:
            with suppress(BadInput):
                result[name] = self.description(name)
        return result

    def program(self, name: str) -> Program:
        """Returns a program with its sources read and its `program.py` imported."""
        name = self.canonical(name)
        if name not in self._programs:
            self._programs[name] = self._load(name)
        return self._programs[name]

    @cached_property
    def _families(self) -> dict[str, Family]:
        return load_families(self._common)

    def _solving(self, name: str, description: Description) -> Description:
        """Fills in a description with the problem of the program that it solves."""
        with located("solves"):
            other = self.canonical(description.solves)
            if other == name or load(Description, self.folders[other] / "program.yaml").solves:
                raise BadInput(f"name the program that defines the problem; {other} does not")
            for key in sorted(description.model_fields_set.intersection(PROBLEM_KEYS)):
                raise BadInput(f"{key} comes from {other}, so leave it out")
            solved = self.description(other)
            if solved.check.baseline or solved.check.function:
                raise BadInput(f"{other} has no reference to share")
            for dtype in sorted(set(description.dtypes).difference(solved.dtypes)):
                raise unknown(f"{other} dtype", dtype, solved.dtypes)
        return description.model_copy(
            update={"solves": other} | {key: getattr(solved, key) for key in PROBLEM_KEYS}
        )

    def _load(self, name: str) -> Program:
        folder = self.folders[name]
        description = self.description(name)
        has_kernels = not all(variant.command for variant in description.variants.values())
        if has_kernels and not (folder / "program.py").is_file():
            raise BadInput(f"{folder / 'program.py'} is missing")
        sources = {}
        identities: dict[str, object] = {}
        for variant, spec in description.variants.items():
            searched = include_folders(spec.options, [self._workspace, folder])
            source = self._source(folder, spec, searched)
            sources[variant] = source if spec.command else with_portable_switch(source)
            identities[variant] = [
                variant,
                spec.identity(),
                source,
                headers_named_by_macros(source, searched),
            ]
        own_folders = [self.folders[each] for each in (name, description.solves) if each]
        reads = Reads(self._workspace, self._roots, own_folders)
        module = ModuleType(name)
        if (folder / "program.py").is_file():
            with users_code(folder), reads.recording():
                module = self.import_file(folder, "program")
        python_digest = digest(reads.take())
        count_declared(description, folder, reads)
        if description.solves:
            solved = self.program(description.solves)
            _take_problem(module, folder, solved)
            reads.add(solved.reads.files)
            python_digest = digest([python_digest, solved.python_digest])
        stated = [description.identity()] if description.identity() else []
        whole_digest = digest([[*identities.values(), *stated], python_digest])
        digests = {variant: digest(identity) for variant, identity in identities.items()}
        return Program(
            name, folder, description, module, sources, python_digest, whole_digest, reads, digests
        )

    def new_reads(self) -> Reads:
        """Returns an empty list of reads, for more Python of the programs' folders."""
        return Reads(self._workspace, self._roots)

    def _source(self, folder: Path, spec: VariantSpec, searched: list[Path]) -> str:
        """Returns a variant's source with its headers written in: its own, or else its family's."""
        if spec.command:
            return folder_listing(folder)
        if spec.source:
            if not (folder / spec.source).is_file():
                raise BadInput(f"{folder / spec.source} is missing")
            return inline(folder / spec.source, self._common, searched)
        name = self._families[spec.family].source
        places = [common / name for common in self._common]
        source = next(filter(Path.is_file, places), None)
        if source is None:
            raise BadInput(f"the family {spec.family}'s source {name} is in no programs/common folder")
        beside = [folder, *(place.parent for place in places)]
        return inline(source, [folder, *self._common], searched, beside)

    def import_file(self, folder: Path, stem: str) -> ModuleType:
        """Imports a program's file in a new package, in which `from ..common import x` works."""
        package = ModuleType(f"{PRIVATE_PACKAGE}{next(_packages)}")
        package.__path__ = [str(root) for root in dict.fromkeys([folder.parent, *self._roots])]
        sys.modules[package.__name__] = package
        importlib.invalidate_caches()
        return importlib.import_module(f"{package.__name__}.{folder.name}.{stem}")


def _take_problem(module: ModuleType, folder: Path, solved: Program) -> None:
    """Gives a program the functions that define the problem that it solves."""
    for function in PROBLEM_FUNCTIONS:
        if hasattr(module, function):
            raise BadInput(f"{folder / 'program.py'}: {function}() comes from {solved.name}, so leave it out")
        if hasattr(solved.module, function):
            setattr(module, function, getattr(solved.module, function))
