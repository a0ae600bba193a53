"""The benchmark of Mesa's compiler for Adreno, and what it says of the suites' starts."""

import json
import os
import subprocess
import sys

import onnx
import pytest
from decoders import Type, tiny
from graphs import floats, parsed

from cksweep.files import DATA_ROOT

SHADER = """MESA: info: NIR (final form) for CL shader (null):
MESA: info: decl_function __wrapped_{name} () (entrypoint)
{code}
MESA: info: ; CL prog 1/1: 143 instr, 91 nops, 52 non-nops, 3 mov, 3 cov, 128 dwords
MESA: info: ; CL prog 1/1: 0 last-baryf, 0 last-helper, {half} half, {full} full, 8 constlen
MESA: info: ; CL prog 1/1: {waves} max_waves, 1 double_threadsize
"""


def test_a_kernel_gets_the_worst_figures_of_its_versions(monkeypatch):
    monkeypatch.syspath_prepend(DATA_ROOT / "benchmarks")
    spilling = "MESA: info: stp.u32 p[r1.x], r2.y, 1\nMESA: info: ldp.u32 r5.x, p[r4.w], 1"
    log = SHADER.format(name="scan", code=spilling, half=0, full=6, waves=16)
    log += SHADER.format(name="scan", code="", half=0, full=24, waves=8)
    log += SHADER.format(name="pack", code="", half=13, full=2, waves=12)
    assert __import__("mesa").read_statistics(log) == {"scan": (24, 8, 2, 143), "pack": (7, 12, 0, 143)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "programs"), [("phone", {"conv", "sgemm", "softmax"}), ("llm", {"qgemm", "attention", "norm"})]
)
def test_no_first_start_spills_or_runs_few_waves(loader, suite, programs):
    mesa = os.environ.get("CKSWEEP_TEST_MESA") or pytest.skip("CKSWEEP_TEST_MESA is not set")
    command = [sys.executable, DATA_ROOT / "benchmarks" / "adreno.py", mesa, suite, "--first", "--json"]
    starts = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["starts"]
    assert {start["program"] for start in starts} == programs
    assert [start for start in starts if start["private_accesses"] or start["waves"] < 4] == []


@pytest.mark.slow
def test_no_kernel_of_a_model_spills(loader):
    mesa = os.environ.get("CKSWEEP_TEST_MESA") or pytest.skip("CKSWEEP_TEST_MESA is not set")
    text = """a = Conv(x, w) \n pooled = GlobalAveragePool(a) \n gated = Mul(a, pooled)
        b = Conv(gated, w) \n c = Add(b, a)
        halved = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c) \n shortcut = Pad(halved, margins)
        d = Conv<strides = [2, 2]>(c, wider) \n y = Add(d, shortcut)"""
    weights = {"w": floats(240, 240, 1, 1), "wider": floats(256, 240, 1, 1)}
    model = parsed(text, {"x": floats(1, 240, 14, 14)}, margins=[0, 0, 0, 0, 0, 16, 0, 0], **weights)
    onnx.save(model, "net.onnx")
    files = "net.onnx", tiny(kind=Type.Q4_0)
    command = [sys.executable, DATA_ROOT / "benchmarks" / "adreno.py", mesa, *files, "--json"]
    kernels = json.loads(subprocess.run(command, capture_output=True, text=True).stdout)["starts"]
    assert {kernel["program"] for kernel in kernels} >= {"generated", "conv", "qgemm"}
    assert [kernel for kernel in kernels if kernel["private_accesses"]] == []
