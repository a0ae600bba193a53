"""The shapes of the comparison with other libraries, and the target for each line of its table."""

from dataclasses import dataclass
from typing import Any

from cksweep.problems.experiment import load_suite

Shape = dict[str, Any]  # a problem, as an experiment file writes it


@dataclass(frozen=True)
class Workload:
    name: str
    device_type: str
    shapes: list[Shape]
    targets: dict[str, float]  # by peer: its time over ours
    total: bool = False  # compare the total time, counting repeats, instead of the geometric mean
    plain: bool = False  # only variants with plain arithmetic


def gemms(*sizes: tuple[int, int, int], **more: Any) -> list[Shape]:
    return [{"program": "sgemm", "m": m, "n": n, "k": k, **more} for m, n, k in sizes]


def cubes(*sides: int, **more: Any) -> list[Shape]:
    return gemms(*((side, side, side) for side in sides), **more)


def rows(elements: int, *widths: int) -> list[Shape]:
    return [{"program": "softmax", "width": width, "height": -(-elements // width)} for width in widths]


def convolutions(suite: str, batch: int, **more: Any) -> list[Shape]:
    """Without bias and ReLU, for each of which PyTorch would make a pass of its own."""
    layers = load_suite(suite).problems
    return [
        layer | {"batch": batch, "bias": False, "relu": False, **more}
        for layer in layers
        if layer["program"] == "conv"
    ]


def vectors(program: str, **lengths: int) -> list[Shape]:
    """One for each dtype."""
    return [{"program": program, "height": 1, "width": n, "dtype": dtype} for dtype, n in lengths.items()]


def matrices(*sizes: tuple[int, int], **more: Any) -> list[Shape]:
    return [
        {"program": "gemv", "height": h, "width": w, "trans": t, **more} for h, w in sizes for t in (0, 1)
    ]


SKINNY_AND_ODD = gemms(
    (1, 1000, 2048),
    (1, 4096, 4096),
    (1, 1000, 32768),
    (35, 700, 2048),
    (35, 8457, 2560),
    (35, 1500, 16384),
    (1000, 1001, 999),
    (1000, 35, 4096),
    (1000, 64, 32768),
    (4097, 4097, 4097),
    (4097, 128, 4097),
    (256, 256, 65536),
)
DEPTHWISE = [layer for layer in convolutions("mobilenet", 32) if "groups" in layer]

WORKLOADS = [
    Workload("sgemm", "gpu", cubes(2048, 4096, 8192), {"cuBLAS": 1.25, "CLBlast": 1.2}),
    Workload("sgemm-plain", "gpu", cubes(2048, 4096, 8192), {"cuBLAS": 0.9, "CLBlast": 1.2}, plain=True),
    Workload("sgemm-skinny", "gpu", SKINNY_AND_ODD, {"cuBLAS": 1.0, "CLBlast": 1.5}),
    Workload("gemm-float16", "gpu", cubes(4096, dtype="float16"), {"cuBLAS": 0.55}),
    Workload("softmax", "gpu", rows(1 << 26, 128, 1024, 4096, 32768, 131072), {"PyTorch": 1.3, "copy": 0.9}),
    Workload("resnet50-batch32", "gpu", convolutions("resnet50", 32), {"cuDNN": 1.1}, total=True),
    Workload("resnet50-batch1", "gpu", convolutions("resnet50", 1), {"cuDNN": 1.1}, total=True),
    Workload("depthwise", "gpu", DEPTHWISE, {"cuDNN": 1.2}),
    *(
        Workload(name, "gpu", convolutions("resnet50", 32, direction=name), {"cuDNN": 0.7}, total=True)
        for name in ("backward-data", "backward-weights")
    ),
    # The inputs of each come to 256 MiB, or twice that for dot.
    Workload("scal", "gpu", vectors("scal", float32=1 << 26, float16=1 << 27), {"copy": 0.85}),
    Workload("add", "gpu", vectors("add", float32=1 << 25, float16=1 << 26), {"copy": 0.85}),
    Workload("dot", "gpu", vectors("dot", float32=1 << 26, float16=1 << 27), {"copy": 0.85}),
    Workload(
        "gemv", "gpu", matrices((8192, 8192)) + matrices((8192, 16384), dtype="float16"), {"copy": 0.85}
    ),
    Workload("absdiff", "gpu", vectors("absdiff", uint8=1 << 27, int16=1 << 26), {"copy": 0.85}),
    Workload(
        "sgemm", "cpu", cubes(512, 1024, 1536, 2048) + gemms((1000, 1001, 999)), {"NumPy": 1, "CLBlast": 4}
    ),
    Workload("softmax", "cpu", rows(1 << 22, 128, 1024, 4096, 32768), {"PyTorch": 1.0}),
    Workload("resnet50-batch1", "cpu", convolutions("resnet50", 1), {"oneDNN": 0.9}, total=True),
    *(
        Workload(name, "cpu", vectors(name, float32=1 << 22) + vectors(name, float32=1 << 25), {"NumPy": 0.9})
        for name in ("scal", "add", "dot")
    ),
    Workload("gemv", "cpu", matrices((2048, 2048), (4096, 8192)), {"NumPy": 0.9}),
]
