"""A problem's data: seeded, or the user's own from an .npz file."""

import hashlib
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cksweep.api import Array, Arrays, Inputs, Tensor
from cksweep.catalog.program import Program, users_code
from cksweep.errors import BadInput, located, unknown
from cksweep.files import replacing
from cksweep.problems.problem import Given, Problem, make_problem, parse_inputs, with_defaults

BEFORE = "_in"  # a tensor that is read and written is saved twice: `c_in` before, `c` after
UNREADABLE = (ValueError, EOFError, zipfile.BadZipFile, zlib.error)


def seeded(name: str, tensor: Tensor, dtype: str, seed: int) -> Array:
    """The same bytes everywhere: NumPy promises a fixed stream for PCG64, but not for its distributions."""
    element = tensor.element(dtype)
    if tensor.values:
        return np.ascontiguousarray(tensor.values(), element).reshape(tensor.shape)
    stream = np.random.PCG64([seed, zlib.crc32(name.encode())])
    bits = stream.random_raw((tensor.size + 1) // 2).view(np.uint32)[: tensor.size]
    if element.kind == "f":
        low, high = tensor.span or (-1.0, 1.0)
        values: Array = (bits >> 8).astype(np.float32)
        values *= np.float32((high - low) / 2**24)
        values += np.float32(low)
    else:  # both ends are included
        low, high = map(int, tensor.span or (np.iinfo(element).min, np.iinfo(element).max))
        values = (bits * np.uint64(high - low + 1) >> np.uint64(32)).view(np.int64) + low
    return values.astype(element, copy=False).reshape(tensor.shape)


def seeded_inputs(program: Program, problem: Problem) -> Arrays:
    tensors = program.tensors(problem.p).items()
    with users_code(program.folder):
        return {name: seeded(name, t, problem.dtype, problem.seed) for name, t in tensors if t.role != "out"}


def load_own(
    path: Path, program: Program, given: Sequence[Given], dtype: str | None, seed: int | None
) -> tuple[Problem, Arrays]:
    """The problem that the file's shapes describe, and its input tensors."""
    description = program.description
    stated = Inputs(**with_defaults(description, parse_inputs(description, given)))
    with located(path):
        arrays = _read(path)
        if not dtype and (widest := np.result_type(bool, *arrays.values()).name) in description.dtypes:
            dtype = widest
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
    element = tensor.element(dtype)
    with np.errstate(over="ignore", invalid="ignore"):
        converted = np.ascontiguousarray(array, element).reshape(tensor.shape)
    if element.kind != "f" and (converted != array).any():
        low, high = np.iinfo(element).min, np.iinfo(element).max
        raise BadInput(f"{name} is {element}, so it must hold whole numbers from {low} to {high}")
    if np.isinf(converted).sum() > np.isinf(array).sum():
        raise BadInput(f"{name} holds values too large for {element}")
    return converted


def save(path: Path, inputs: Arrays, outputs: Arrays) -> None:
    before = {name + BEFORE if name in outputs else name: array for name, array in inputs.items()}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **before, **outputs)
