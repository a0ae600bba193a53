"""The data and the right answer. Without this file the command still runs, and is labelled unchecked."""

import numpy as np

from cksweep.api import Arrays, Inputs, Tensor


def tensors(p: Inputs) -> dict[str, Tensor]:
    return {"x": Tensor((p.width,)), "counts": Tensor((256,), "out", dtype="uint32")}


def reference(p: Inputs, data: Arrays) -> Arrays:
    return {"counts": np.bincount(data["x"].astype(int), minlength=256)}
