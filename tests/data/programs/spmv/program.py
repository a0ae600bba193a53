import numpy as np

from cksweep.api import Launch, Tensor, round_up


def starts(p):
    return np.cumsum([0, *(1 + np.arange(p.rows) % 9)])


def tensors(p):
    entries = int(starts(p)[-1])
    return {
        "starts": Tensor((p.rows + 1,), dtype="uint64", values=lambda: starts(p)),
        "columns": Tensor((entries,), span=(0, p.rows - 1), dtype="uint32"),
        "values": Tensor((entries,)),
        "x": Tensor((p.rows,)),
        "y": Tensor((p.rows,), "out"),
    }


def reference(p, data):
    products = data["values"] * data["x"][data["columns"]]
    return {"y": p.alpha * np.add.reduceat(products, data["starts"][:-1].astype(int))}


def magnitudes(p, data):
    return reference(p, {name: abs(array) for name, array in data.items()})


def terms(p):
    return 9


def flops(p):
    return 2 * int(starts(p)[-1])


def launches(p, variant, config, device):
    args = ["starts", "columns", "values", "x", "y", np.uint32(p.rows), p.alpha]
    return [Launch("spmv", args, [round_up(p.rows, config["WG"])], [config["WG"]])]
