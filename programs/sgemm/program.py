"""c = alpha a b + beta c, for a batch of row-major matrices."""

import numpy as np

from cksweep.api import Array, Arrays, Config, Device, Inputs, Schedule, Tensor, ceil_div, with_axes

from ..common import matrix_cpu, matrix_gpu, matrix_image
from ..common.geometry import cpu_vector_width, flat, group_limit, power_of_two
from ..common.matrix import Core, Product, in_parts

SKINNY_ROWS = 8
CORES: dict[str, Core] = {
    "tiled": matrix_gpu.PLAIN,
    "tf32_bf16": matrix_gpu.TF32_BF16,
    "tf32x3": matrix_gpu.TF32X3,
    "wgmma_f16": matrix_gpu.HOPPER_FLOAT16,
    "mma_f16": matrix_gpu.FLOAT16,
    "image": matrix_image.FLOAT,
    "image_half": matrix_image.HALF,
    "packed": matrix_cpu,
}


def tensors(p: Inputs) -> dict[str, Tensor]:
    return {
        "a": Tensor((p.batch, p.k, p.m) if p.trans_a else (p.batch, p.m, p.k)),
        "b": Tensor((p.batch, p.n, p.k) if p.trans_b else (p.batch, p.k, p.n)),
        "c": Tensor((p.batch, p.m, p.n), "inout" if p.beta else "out"),
    }


def sizes(p: Inputs, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
    batch, rows, columns = with_axes(shapes, "a", 3)
    m, k = (columns, rows) if p.trans_a else (rows, columns)
    return {"batch": batch, "m": m, "k": k, "n": with_axes(shapes, "b", 3)[1 if p.trans_b else 2]}


def _product(p: Inputs, a: Array, b: Array) -> Array:
    return (a.mT if p.trans_a else a) @ (b.mT if p.trans_b else b)


def reference(p: Inputs, data: Arrays) -> Arrays:
    c = p.alpha * _product(p, data["a"], data["b"])
    return {"c": c + p.beta * data["c"] if p.beta else c}


def magnitudes(p: Inputs, data: Arrays) -> Arrays:
    c = abs(p.alpha) * _product(p, np.abs(data["a"]), np.abs(data["b"]))
    return {"c": c + np.abs(p.beta * data["c"]) if p.beta else c}


def terms(p: Inputs) -> int:
    return int(p.k)


def flops(p: Inputs) -> int:
    return int(2 * p.batch * p.m * p.n * p.k)


def _as_product(p: Inputs) -> Product:
    layout = {"TRANS_A": p.trans_a, "TRANS_B": p.trans_b}
    return Product(
        *(p.batch, p.m, p.n, p.k, "a", "b", "c", layout),
        element_bytes=np.dtype(p.dtype).itemsize,
        k_run=p.k,
        b_image=(p.n, p.batch * ceil_div(p.k, 4)),
        alpha=p.alpha,
        beta=p.beta,
    )


def _skinny_columns(p: Inputs, config: Config) -> int:
    return config["COLUMNS"] * (1 if p.trans_b else config["VW"])


def valid(p: Inputs, variant: str, config: Config, device: Device) -> bool:
    if variant.endswith("mma_f16") and ((p.m if p.trans_a else p.k) % 8 or (p.k if p.trans_b else p.n) % 8):
        return False  # it copies aligned runs of 8
    if variant in CORES:
        return CORES[variant].valid(_as_product(p), config, device)
    if variant == "skinny":
        return bool(
            p.m <= SKINNY_ROWS
            and (p.k if p.trans_b else p.n) % config["VW"] == 0  # whole, aligned vectors
            and (config["SPLIT"] == 1 or config["SPLIT"] * config["LANES"] <= p.k)
            and config["LANES"] * config["COLUMNS"] <= min(1024, group_limit(device))
            and 4 * config["LANES"] * (p.m * _skinny_columns(p, config) + 1) <= device.local_bytes
        )
    return config["WG"] <= group_limit(device)


def defaults(p: Inputs, variant: str, device: Device) -> list[Config]:
    if variant == "packed":
        return [config | {"PACK": int(p.trans_a)} for config in matrix_cpu.defaults(_as_product(p), device)]
    if variant in CORES:
        return CORES[variant].defaults(_as_product(p), device)
    if variant == "skinny":
        widest = cpu_vector_width(device) if device.type == "cpu" else 4
        vw = next(w for w in (16, 8, 4, 1) if w <= widest and (p.k if p.trans_b else p.n) % w == 0)
        if device.type == "cpu":
            return [{"LANES": 1, "COLUMNS": 1, "VW": vw, "SPLIT": 1}]
        shapes = (
            [(32, 4, 1), (64, 2, 1), (128, 1, 1)] if p.trans_b else [(128, 4, 1), (128, 8, 1), (32, 16, 16)]
        )
        return [
            {"LANES": min(lanes, power_of_two(p.k), group_limit(device) // columns), "COLUMNS": columns}
            | {"VW": vw, "SPLIT": split}
            for lanes, columns, split in [*shapes, (16, 4, 1)]
        ]
    return [{"WG": min(64, group_limit(device))}]


def launches(p: Inputs, variant: str, config: Config, device: Device) -> Schedule:
    product = _as_product(p)
    if variant in CORES:
        return CORES[variant].schedule(product, config, device)
    if variant == "baseline":
        launch = flat(variant, ["a", *product.operands], p.batch * p.m * p.n, config["WG"])
        return Schedule([launch], product.all_defines)
    groups, group = p.batch * ceil_div(p.n, _skinny_columns(p, config)), config["LANES"] * config["COLUMNS"]
    passes, scratch = in_parts(product, device, config["SPLIT"], variant, "a", groups, group)
    return Schedule(passes, product.all_defines, scratch)
