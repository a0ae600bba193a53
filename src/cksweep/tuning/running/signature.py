"""Holds a launch's arguments against its kernel's signature, since a driver may crash on a mismatch."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from cksweep.api import Argument, Launch, Local
from cksweep.devices.client import Parameter
from cksweep.tuning.checking.rejection import Rejected

IMAGE = "image"
# The scalar types of OpenCL C. A driver reports a typedef by its own name, and then nothing is known of it.
TYPES = {
    **{"char": "int8", "short": "int16", "int": "int32", "long": "int64"},
    **{"uchar": "uint8", "ushort": "uint16", "uint": "uint32", "ulong": "uint64"},
    **{"half": "float16", "float": "float32", "double": "float64"},
}
REMEDIES = {
    "a buffer": "the name of a tensor or of scratch memory",
    "an image": "the name of a Tensor with image=True, or of one of the Schedule's images",
    "local memory": "Local(nbytes)",
    "a number": "a number",
}


def check_arguments(launch: Launch, parameters: Sequence[Parameter], memory: Mapping[str, str]) -> list[str]:
    """Rejects a launch that cannot work, and lists the mismatches that would only make its answer wrong.

    The scalars have their NumPy types. `memory` has each tensor's dtype, or `IMAGE` for an image.
    """
    if len(launch.args) != len(parameters):
        names = ", ".join(parameter.name for parameter in parameters if parameter.name)
        takes = f"{len(parameters)} arguments" + (f" ({names})" if names else "")
        raise Rejected(
            "launch_error", f"{launch.kernel} takes {takes}, and launches() gives it {len(launch.args)}"
        )
    hints = []
    for number, (arg, parameter) in enumerate(zip(launch.args, parameters, strict=True), 1):
        if not parameter.type:
            continue
        place = f"argument {number} of {launch.kernel}, `{parameter.type} {parameter.name}`,"
        if fault := _fault(arg, parameter, memory):
            raise Rejected("launch_error", f"{place} {fault}")
        wanted = _element(parameter)
        given = arg.dtype.name if isinstance(arg, np.generic) else memory.get(str(arg), IMAGE)
        if wanted and given != IMAGE and wanted.lstrip("u") != given.lstrip("u"):
            hints.append(f"{place} is given {given}, which OpenCL does not convert")
    return hints


def _element(parameter: Parameter) -> str | None:
    """Returns the dtype of a scalar parameter, or of what a pointer points to, if its type says so."""
    return TYPES.get(re.sub(r"\d*\*$", "", parameter.type.replace("unsigned ", "u").replace(" ", "")))


def _fault(arg: Argument, parameter: Parameter, memory: Mapping[str, str]) -> str | None:
    if parameter.type == "sampler_t":
        return "is a sampler, which cannot be passed; declare it as a constant in the source"
    if parameter.space == "private" and not parameter.type.startswith(IMAGE):
        wanted = "a number"
    elif parameter.space == "local":
        wanted = "local memory"
    else:
        wanted = "an image" if parameter.type.startswith(IMAGE) else "a buffer"
    if isinstance(arg, str):
        given = "an image" if memory.get(arg) == IMAGE else "a buffer"
    else:
        given = "local memory" if isinstance(arg, Local) else "a number"
    is_null = isinstance(arg, np.generic) and arg.tobytes() == bytes(8) and wanted == "a buffer"
    # A typedef may hide an image.
    is_unknown = given == "an image" and "*" not in parameter.type and not _element(parameter)
    if given != wanted and not (is_null or is_unknown):
        return f"is {wanted}, and launches() gives it {given} ({arg}); give it {REMEDIES[wanted]}"
    dtype = _element(parameter)
    if (
        wanted == "a number"
        and dtype
        and isinstance(arg, np.generic)
        and np.dtype(dtype).itemsize != arg.itemsize
    ):
        return f"is given {arg.dtype.name}, which has another size; pass numpy.{dtype}({arg})"
    return None
