"""c = alpha a b + beta c, for a batch of row-major matrices."""

from dataclasses import replace

import numpy as np

from cksweep.api import Array, Arrays, Config, Device, Inputs, Schedule, Tensor, Variant, with_axes

from ..common.hard_data import hard_rows
from ..common.products import dense
from ..common.products.matrix import Product


def tensors(p: Inputs) -> dict[str, Tensor]:
    return {
        "a": Tensor((p.batch, p.k, p.m) if p.trans_a else (p.batch, p.m, p.k)),
        "b": Tensor((p.batch, p.n, p.k) if p.trans_b else (p.batch, p.k, p.n)),
        "c": Tensor((p.batch, p.m, p.n), "inout" if p.beta else "out", row=p.n),
    }


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    batch, rows, columns = with_axes(shapes, "a", 3)
    m, k = (columns, rows) if p.trans_a else (rows, columns)
    return {"batch": batch, "m": m, "k": k, "n": with_axes(shapes, "b", 3)[1 if p.trans_b else 2]}


def item_axes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    if len(shapes.get("b", ())) == 2 and not p.trans_a:  # one b serves all the rows of a
        return {"a": 1, "c": 1}
    return {"a": 2, "b": 2, "c": 2}


def _product(p: Inputs, a: Array, b: Array) -> Array:
    return (a.mT if p.trans_a else a) @ (b.mT if p.trans_b else b)


def reference(p: Inputs, data: Arrays) -> Arrays:
    c = p.alpha * _product(p, data["a"], data["b"])
    return {"c": c + p.beta * data["c"] if p.beta else c}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    c = abs(p.alpha) * _product(p, np.abs(data["a"]), np.abs(data["b"]))
    return {"c": c + np.abs(p.beta * data["c"]) if p.beta else c}


def hard_inputs(p: Inputs, variant: str, data: Arrays) -> Arrays:
    a = hard_rows(data["a"], (1 if p.trans_a else 2,))
    b = hard_rows(data["b"], (2 if p.trans_b else 1,))
    return {"a": a, "b": b}


def terms(p: Inputs) -> int:
    return int(p.k)


def flops(p: Inputs) -> int:
    return int(2 * p.batch * p.m * p.n * p.k)


def _as_product(p: Inputs) -> Product:
    product = dense.product((p.batch, p.m, p.n, p.k), ("a", "b", "c"), p.dtype, p.trans_a, p.trans_b)
    return replace(product, alpha=p.alpha, beta=p.beta)


def valid(p: Inputs, variant: Variant, config: Config, device: Device) -> bool:
    return dense.CORES[variant.family].valid(_as_product(p), config, device)


def defaults(p: Inputs, variant: Variant, device: Device) -> list[Config]:
    return dense.CORES[variant.family].defaults(_as_product(p), device)


def launches(p: Inputs, variant: Variant, config: Config, device: Device) -> Schedule:
    return dense.CORES[variant.family].schedule(_as_product(p), config, device)
