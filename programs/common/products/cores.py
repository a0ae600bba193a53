"""The host side of each matrix core, under the name of its family in families.yaml."""

from ..cpu import int8_cpu, packed, rows
from ..gpu import int8_teams, skinny, tiled
from ..hopper import hopper
from ..nvidia import mma, mma_int8
from ..phone import image
from .matrix import Core

CORES: dict[str, Core] = {
    "packed": packed,
    "rows": rows,
    "int8_cpu": int8_cpu.OnCpu(),
    "tiled": tiled.PLAIN,
    "skinny": skinny.Skinny(),
    "int8_teams": int8_teams.InTeams(),
    "int8_dot": int8_teams.InTeams(),
    "image": image.FLOAT,
    "image_half": image.HALF,
    "tf32_bf16": mma.TF32_BF16,
    "tf32x3": mma.TF32X3,
    "mma_f16": mma.FLOAT16,
    "mma_int8": mma_int8,
    "hopper_f16": hopper.FLOAT16,
    "hopper_int8": hopper.INT8,
    "f16x3": hopper.F16X3,
}
