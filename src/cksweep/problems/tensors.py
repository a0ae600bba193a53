"""A problem's data: seeded, or the user's own from an .npz file."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cksweep.api import Array, Arrays, Inputs, Tensor
from cksweep.catalog.program import Program
from cksweep.errors import BadInput, located, unknown
from cksweep.files import replacing
from cksweep.problems.problem import Given, Problem, make_problem, parse_inputs, with_defaults

BEFORE = "_in"  # a tensor that is read and written is saved twice: `c_in` before, `c` after
UNREADABLE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def seeded(name: str, tensor: Tensor, dtype: str, seed: int) -> Array:
    """The same bytes everywhere: NumPy promises a fixed stream for PCG64, but not for its distributions."""
    bits = np.random.PCG64([seed, zlib.crc32(name.encode())]).random_raw((tensor.size + 1) // 2)
    values = (bits.view(np.uint32)[: tensor.size] >> 8).astype(np.float32)
    low, high = tensor.span
    values *= np.float32((high - low) / 2**24)
    values += np.float32(low)
    return values.astype(dtype, copy=False).reshape(tensor.shape)


def seeded_inputs(program: Program, problem: Problem) -> Arrays:
    tensors = program.tensors(problem.p).items()
    return {name: seeded(name, t, problem.dtype, problem.seed) for name, t in tensors if t.role != "out"}


def load_own(
    path: Path, program: Program, given: Sequence[Given], dtype: str | None, seed: int | None
) -> tuple[Problem, Arrays]:
    """The problem that the file's shapes describe, and its input tensors."""
    description = program.description
    stated = Inputs(**with_defaults(description, parse_inputs(description, given)))
    with located(path):
        arrays = _read(path)
        if not dtype and all(array.dtype == np.float16 for array in arrays.values()):
            dtype = "float16"
        sizes = program.sizes(stated, {name: array.shape for name, array in arrays.items()})
        values = parse_inputs(description, [*given, *(Given(n, f"its {n}", v) for n, v in sizes.items())])
        problem = make_problem(program, values, dtype, seed)
        tensors = program.tensors(problem.p)
        for name in arrays:
            if name.removesuffix(BEFORE) not in tensors and name not in tensors:
                raise unknown("array", name, tensors)
        data = {n: _fit(n, t, arrays, problem.dtype) for n, t in tensors.items() if t.role != "out"}
    content = hashlib.sha256()
    for array in data.values():
        content.update(array.data)
    return problem.model_copy(update={"own_data": content.hexdigest()[:32]}), data


def _read(path: Path) -> Arrays:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except (*UNREADABLE, MemoryError) as error:
        raise BadInput(f"not an .npz file of numeric arrays, as numpy.savez writes ({error})") from None
    for name, array in arrays.items():
        if array.dtype.kind not in "fiub":
            raise BadInput(f"{name} holds {array.dtype}, not real numbers")
    return arrays


def _fit(name: str, tensor: Tensor, arrays: Arrays, dtype: str) -> Array:
    array = arrays.get(name + BEFORE, arrays.get(name))
    if array is None:
        raise BadInput(f"no array named {name!r}")
    if (1,) * (len(tensor.shape) - array.ndim) + array.shape != tuple(tensor.shape):
        raise BadInput(f"{name} has the shape {array.shape}, but the other sizes need {tensor.shape}")
    with np.errstate(over="ignore"):
        converted = np.ascontiguousarray(array, dtype).reshape(tensor.shape)
    if np.isinf(converted).sum() > np.isinf(array).sum():
        raise BadInput(f"{name} holds values too large for {dtype}")
    return converted


def save(path: Path, inputs: Arrays, outputs: Arrays) -> None:
    before = {name + BEFORE if name in outputs else name: array for name, array in inputs.items()}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **before, **outputs)
