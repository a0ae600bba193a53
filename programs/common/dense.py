"""The host side of dense.h: products of plain row-major matrices, on any core or a `baseline` kernel."""

import numpy as np

from cksweep.api import Config, Device, Schedule, ceil_div

from . import matrix_cpu, matrix_gpu, matrix_hopper, matrix_image, matrix_int8, matrix_rows, matrix_skinny
from .geometry import flat, group_limit
from .matrix import Core, Product, Runs

CORES: dict[str, Core] = {
    "skinny": matrix_skinny,
    "rows": matrix_rows,
    "tiled": matrix_gpu.PLAIN,
    "f16x3": matrix_hopper.F16X3,
    "tf32_bf16": matrix_gpu.TF32_BF16,
    "tf32x3": matrix_gpu.TF32X3,
    "hopper_f16": matrix_hopper.FLOAT16,
    "hopper_int8": matrix_hopper.INT8,
    "wgmma_f16": matrix_hopper.FLOAT16,
    "mma_f16": matrix_gpu.FLOAT16,
    "int8_teams": matrix_int8.IN_TEAMS,
    "int8_cpu": matrix_int8.ON_CPU,
    "image": matrix_image.FLOAT,
    "image_half": matrix_image.HALF,
    "packed": matrix_cpu,
}


def product(
    sizes: tuple[int, int, int, int], names: tuple[str, str, str], dtype: str, trans_a: bool, trans_b: bool
) -> Product:
    """`sizes` are the batch, m, n and k; `names` are those of a, b and c."""
    batch, m, n, k = sizes
    layout: Config = {"TRANS_A": trans_a, "TRANS_B": trans_b}
    image = (n, batch * ceil_div(k, 4))
    return Product(
        *sizes,
        *names,
        layout,
        np.dtype(dtype).itemsize,
        k_run=k,
        b_image=image,
        a_runs=Runs(not trans_a, m if trans_a else k, plain=True),
        b_runs=Runs(trans_b, k if trans_b else n, plain=True),
        c_run=n,
        c_plain=True,
    )


def valid(product: Product, variant: str, config: Config, device: Device) -> bool:
    if variant == "baseline":
        return config["WG"] <= group_limit(device)
    if variant == "mma_f16" and (product.a_runs.length % 8 or product.b_runs.length % 8):
        return False  # it copies aligned runs of 8 halves
    return CORES[variant].valid(product, config, device)


def defaults(product: Product, variant: str, device: Device) -> list[Config]:
    if variant == "baseline":
        return [{"WG": min(64, group_limit(device))}]
    rereads_halves = product.element_bytes == 2 and product.n >= 256  # packing converts each only once
    pack = {"PACK": int(product.defines["TRANS_A"] or rereads_halves)} if variant == "packed" else {}
    return [config | pack for config in CORES[variant].defaults(product, device)]


def schedule(product: Product, variant: str, config: Config, device: Device) -> Schedule:
    if variant != "baseline":
        return CORES[variant].schedule(product, config, device)
    items = product.matrices * product.m * product.n
    return Schedule([flat(variant, [product.a, *product.operands], items, config["WG"])], product.all_defines)
