"""The data that candidates are checked on, with references cached on disk."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.files import digest, locked, replacing
from cksweep.plan import METHOD
from cksweep.problems.problem import Problem
from cksweep.problems.tensors import UNREADABLE, seeded_inputs
from cksweep.tuning.tolerance import Expected, expect

CACHE_BYTES = 2 << 30
LARGEST_FILE = 256 << 20


@dataclass(frozen=True)
class Case:
    inputs: Arrays
    expected: dict[str, Expected]


def make_cases(program: Program, problem: Problem, own: Arrays | None, cache: Path) -> list[Case]:
    """The seeded data, then the user's own if there is any. The last one is timed."""
    cases = [
        _case(program, problem.model_copy(update={"own_data": None}), seeded_inputs(program, problem), cache)
    ]
    return cases if own is None else [*cases, _case(program, problem, own, cache)]


def fresh_case(program: Program, problem: Problem, cache: Path) -> Case:
    """Data that played no part in the search."""
    other = problem.model_copy(update={"own_data": None, "seed": problem.seed + 1})
    return _case(program, other, seeded_inputs(program, other), cache)


def _case(program: Program, problem: Problem, inputs: Arrays, cache: Path) -> Case:
    path = cache / f"{digest([METHOD, program.python_digest, problem.identity()])}.npz"
    # Devices that reach a problem together wait for the first one's reference. A few locks serve all files.
    with locked(cache / f"{path.name[:2]}.lock"):
        with suppress(FileNotFoundError, KeyError, *UNREADABLE):
            return Case(inputs, _load(path))
        _store(path, expected := _compute(program, problem, inputs))
    return Case(inputs, expected)


def _compute(program: Program, problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    wide = {name: array.astype(np.float64) for name, array in inputs.items()}
    for array in wide.values():
        array.flags.writeable = False
    references = program.reference(problem.p, wide)
    magnitudes = program.magnitudes(problem.p, wide) or {}
    terms, seeded = program.terms(problem.p), problem.own_data is None
    dtypes = {name: tensor.dtype or problem.dtype for name, tensor in program.tensors(problem.p).items()}
    return {
        name: expect(reference, magnitudes.get(name), terms, dtypes[name], seeded=seeded)
        for name, reference in references.items()
    }


def _load(path: Path) -> dict[str, Expected]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as saved:
        names = [name.removesuffix(".limits") for name in saved.files if name.endswith(".limits")]
        return {
            n: Expected(saved[f"{n}.reference"], saved[f"{n}.limits"], *saved[f"{n}.norms"].tolist())
            for n in names
        }


def _store(path: Path, expected: dict[str, Expected]) -> None:
    """Keeps the cache under its limit by dropping the oldest files."""
    arrays: Arrays = {}
    for name, e in expected.items():
        arrays |= {f"{name}.reference": e.reference, f"{name}.limits": e.limits}
        arrays[f"{name}.norms"] = np.array([e.norm_limit, e.norm])
    room = CACHE_BYTES - sum(array.nbytes for array in arrays.values())
    if room < CACHE_BYTES - LARGEST_FILE:
        return
    with suppress(OSError):  # a cache that cannot be written, or that another job is pruning, stops nothing
        for file in sorted(path.parent.glob("*.npz"), key=lambda f: -f.stat().st_mtime):
            room -= file.stat().st_size
            if room < 0:
                file.unlink()
        with replacing(path) as target:
            np.savez(target, allow_pickle=False, **arrays)
