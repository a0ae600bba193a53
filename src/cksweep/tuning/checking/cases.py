"""The data that candidates are checked on, with references cached on disk."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cksweep.api import Arrays
from cksweep.catalog.program import Program
from cksweep.experiments.plan import METHOD
from cksweep.files import digest, locked, unchanged
from cksweep.problems.problem import Problem
from cksweep.problems.tensors import seeded_inputs
from cksweep.store.references import read_reference, reference_path, write_reference
from cksweep.tuning.checking.tolerance import Expected, expect


@dataclass(frozen=True, eq=False)
class Case:
    """One set of inputs, with what each output must be for them."""

    inputs: Arrays
    expected: dict[str, Expected]


def make_cases(program: Program, problem: Problem, own: Arrays | None, cache: Path) -> list[Case]:
    """Returns the seeded case, and then the user's own if there is one. The last one is timed."""
    cases = [_case(program, problem.seeded(), seeded_inputs(program, problem), cache)]
    return cases if own is None else [*cases, _case(program, problem, own, cache)]


def fresh_case(program: Program, problem: Problem, cache: Path) -> Case:
    """Makes the data that takes the place of the inputs after timing."""
    other = problem.seeded(later=1)
    return _case(program, other, seeded_inputs(program, other), cache)


def hard_case(program: Program, problem: Problem, variant: str) -> Case | None:
    """Makes the data on which a shortcut in the variant's arithmetic would show, if the program has any."""
    inputs = seeded_inputs(program, problem.seeded())
    hard = program.hard_inputs(problem.p, variant, inputs)
    if not hard:
        return None
    inputs |= hard
    # Its terms are not random, so it gets the limits of a user's own data.
    return Case(inputs, _compute(program, problem.model_copy(update={"own_data": "hard"}), inputs))


def digests(arrays: Arrays) -> dict[str, str]:
    """Returns a short hash of each array's bytes."""
    return {name: hashlib.sha256(array.data).hexdigest()[:16] for name, array in arrays.items()}


def _case(program: Program, problem: Problem, inputs: Arrays, cache: Path) -> Case:
    """Pairs the inputs with their references, from the cache if nothing behind those has changed."""
    path = reference_path(problem, cache)
    tensors = program.tensors(problem.p)
    fixed = {name: inputs[name] for name, tensor in tensors.items() if tensor.values and name in inputs}
    origin = digest([METHOD, program.python_digest, digests(fixed)])
    # Devices that reach a problem together wait for the first one's reference. A few locks serve all files.
    with locked(cache / f"{path.name[:2]}.lock"):
        if cached := read_reference(path):
            about, arrays = cached
            if about["origin"] == origin and unchanged(about["reads"], program.reads.workspace):
                program.reads.add(about["reads"])
                return Case(inputs, _unpacked(arrays))
        expected = _compute(program, problem, inputs)
        write_reference(path, {"origin": origin, "reads": program.reads.files}, _packed(expected))
    return Case(inputs, expected)


def _compute(program: Program, problem: Problem, inputs: Arrays) -> dict[str, Expected]:
    wide = {name: array.astype(np.float64) for name, array in inputs.items()}
    for array in wide.values():
        array.flags.writeable = False
    references = program.reference(problem.p, wide)
    magnitudes = program.magnitudes(problem.p, wide) or {}
    terms = program.terms(problem.p)
    seeded = problem.own_data is None
    dtypes = {name: tensor.dtype or problem.dtype for name, tensor in program.tensors(problem.p).items()}
    return {
        name: expect(reference, magnitudes.get(name), terms, dtypes[name], seeded=seeded)
        for name, reference in references.items()
    }


def _packed(expected: dict[str, Expected]) -> Arrays:
    arrays: Arrays = {}
    for name, each in expected.items():
        arrays[f"{name}.reference"] = each.reference
        arrays[f"{name}.limits"] = each.limits
        arrays[f"{name}.scalars"] = np.array([each.norm_limit, each.norm, each.overflows])
    return arrays


def _unpacked(arrays: Arrays) -> dict[str, Expected]:
    expected = {}
    names = [key.removesuffix(".limits") for key in arrays if key.endswith(".limits")]
    for name in names:
        norm_limit, norm, overflows = arrays[f"{name}.scalars"].tolist()
        reference, limits = arrays[f"{name}.reference"], arrays[f"{name}.limits"]
        expected[name] = Expected(reference, limits, norm_limit, norm, bool(overflows))
    return expected
