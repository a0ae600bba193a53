"""The commands and the CK_* variables, as a user meets them."""

import json
import resource
from pathlib import Path

import numpy as np
import pytest
from helpers import documented, edit, task_for

from cksweep.files import DATA_ROOT

FOUR = {"CK_WIDTH": 1000, "CK_HEIGHT": 32, "CK_BSIZE": 4, "CK_SEED": 5}


@pytest.mark.parametrize(
    ("program", "shapes"),
    [
        ("softmax", {"x": (4, 32, 1000), "y": (4, 32, 1000)}),
        ("sgemm", {"a": (4, 32, 1000), "b": (4, 1000, 1000), "c": (4, 32, 1000)}),
        ("conv", {"x": (4, 32, 32, 1000), "w": (32, 32, 3, 3), "bias": (32,), "y": (4, 32, 30, 998)}),
    ],
)
@pytest.mark.slow
def test_the_same_four_variables_drive_every_program(here, program, shapes):
    result = here.run(program, "--trials", 1, "--save", "out.npz", **FOUR)
    assert {name: array.shape for name, array in np.load("out.npz").items()} == shapes
    best = result["best"]
    assert (result["program"], result["seed"], result["reused"]) == (program, 5, False)
    assert 0 < best["ci_low_s"] <= best["median_s"] <= best["ci_high_s"] and best["error"] < 1e-6
    assert best["gflops"] == pytest.approx(result["flops"] / best["median_s"] / 1e9)
    assert (best["prepare_s"] is not None) == (program == "conv")


@pytest.mark.parametrize(
    ("program", "environment", "cause"),
    [
        *(
            ("softmax", {"CK_WIDTH": text}, "whole number")
            for text in ("abc", "10^12", "1e3", "1.5", "1,000")
        ),
        *(("sgemm", {"CK_WIDTH": text}, "at least 1") for text in ("0", "-1")),
        ("conv", {"CK_WIDTH": 10**12}, "the limit is 2147483647"),
        ("sgemm", {"CK_WIDTH": 8, "CK_GEMM_N": 9}, "disagree"),
        ("sgemm", {"CK_GEMM_ALPHA": "nan"}, "must be a number"),
        ("sgemm", {"CK_GEMM_TRANS_A": "maybe"}, "0 or 1"),
        ("softmax", {"CK_SEED": "-1"}, "at least 0"),
        ("softmax", {"CK_DTYPE": "float128"}, "float32, float16"),
    ],
)
def test_bad_variables_are_named(here, program, environment, cause):
    message = here.refusal("run", program, **environment)
    assert cause in message and all(name in message for name in environment)
    assert not Path("results").exists()


def test_impossible_convolutions_say_why(here):
    assert "larger than the padded input" in here.refusal(
        "run", "conv", CK_WIDTH=4, CK_CONV_KERNEL=7, CK_CONV_PAD=1
    )
    assert "must divide" in here.refusal("run", "conv", CK_CONV_GROUPS=5)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["run", "softmx"], "did you mean softmax"),
        (["describe", "nothing"], "unknown program"),
        (["run", "sgemm", "--variant", "tiles"], "did you mean tiled"),
        (["run", "sgemm", "--set", "MR"], "KEY=VALUE"),
        (["run", "sgemm", "--set", "MR=7"], "MR takes 2, 4"),
        (["run", "sgemm", "--set", "XYZ=1"], "unknown parameter"),
        (["run", "sgemm", "--set", "MR=4", "--set", "mr=6"], "another value"),
        (["run", "sgemm", "--trials", "0"], "--trials"),
        (["run", "sgemm", "--timeout", "nan"], "--timeout"),
        (["run", "sgemm", "--input", "absent.npz"], "absent.npz"),
        (["run", "sgemm", "--save", "."], "a folder"),
        (["run", "conv", "--variant", "depthwise"], "no configuration"),
        (["new", "../up"], "letters, digits"),
        (["new", "float4"], "OpenCL C"),
        (["new", "Softmax"], "in use"),
    ],
)
def test_bad_arguments_are_named(here, args, cause):
    assert cause in here.refusal(*args)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones((2, 3))}, "no array named 'b'"),
        ({"a": np.ones((2, 3)), "b": np.ones((4, 5))}, "b has the shape (4, 5)"),
        ({"a": np.ones((2, 2)), "b": np.ones((2, 2)), "d": np.ones(1)}, "unknown array 'd'"),
        ({"a": np.ones((0, 2)), "b": np.ones((2, 2))}, "at least 1"),
        ({"a": np.array([{}]), "b": np.ones(1)}, "not an .npz file of numeric arrays"),
        ({"a": np.ones(1) * 1j, "b": np.ones(1)}, "not real numbers"),
        ({"a": np.ones(1) * 1e300, "b": np.ones(1)}, "too large for float32"),
    ],
)
def test_bad_tensors_are_named(here, arrays, cause):
    np.savez("in.npz", **arrays)
    assert cause in here.refusal("run", "sgemm", "--input", "in.npz")


def test_own_tensors_must_agree_with_the_variables(here):
    np.savez("in.npz", x=np.ones((2, 3)))
    assert "CK_WIDTH=4" in here.refusal("run", "softmax", "--input", "in.npz", CK_WIDTH=4)


def test_a_misspelt_variable_gets_a_warning(here, demo):
    warnings = here.cksweep("run", "demo", "--trials", 1, CK_WIDHT=5, ck_seed=1, CK_REPOS="x").err
    assert "did you mean CK_WIDTH" in warnings and "did you mean CK_SEED" in warnings
    assert "CK_REPOS" not in warnings


def test_a_huge_problem_is_refused_before_allocation(here):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    result = here.run("softmax", CK_WIDTH=32769, CK_HEIGHT=65536)
    assert (result["status"], result["best"], result["trials"]) == ("too_large", None, [])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1.5 * before


def test_each_memory_limit_is_told_apart(pocl, monkeypatch):
    def reason(**limits):
        return task_for("softmax", pocl.model_copy(update=limits), height=1 << 12)[1].refusal.reason

    assert "largest buffer" in reason(max_buffer_bytes=1 << 20)
    assert "the device has" in reason(global_bytes=1 << 25)
    monkeypatch.setattr("cksweep.experiments.footprint.host_memory", lambda: 1 << 26)
    assert "on the host" in reason()


def test_listings(here, demo):
    assert [p["name"] for p in json.loads(here.cksweep("programs", "--json").out)][-1] == "demo"
    about = json.loads(here.cksweep("describe", "DEMO", "--json").out)
    assert about["variants"]["plain"]["parameters"] == {"WG": [1, 2, 4, 8, 16, 32, 64]}
    assert about["inputs"]["width"]["default"] == 1000
    assert "CK_CONV_DILATION_W" in here.cksweep("describe", "conv").out


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("program.yaml", "parameters", "parametres", "did you mean parameters"),
        ("program.yaml", "default: 1000", "default: 0", "input width: default 0"),
        ("program.yaml", "[1, 2,", "[1, two,", "parameters.WG"),
        ("program.yaml", "kernel.cl", "other.cl", "other.cl is missing"),
        ("program.yaml", "inputs:", "inputs: [", "not valid YAML"),
        ("program.py", "def flops", "def flop", "no function flops()"),
        ("program.py", "int(p.width)", "int(p.depth)", "program.py, line 18"),
        ("program.py", "import math", "import math as", "SyntaxError"),
        ("program.py", '["x", "y"', '["z", "y"', "'z' is no tensor"),
        ("program.py", '2 * data["x"]', '2 * data["x"][1:]', "right size"),
    ],
)
def test_mistakes_in_a_program_are_located(here, demo, file, old, new, cause):
    edit(demo / file, old, new)
    assert cause in here.refusal("run", "demo")
    assert "softmax" in here.cksweep("programs").out


def test_includes(here, demo):
    (demo / "a.h").write_text('#pragma once\n#include "b.h"\nfloat twice(float x) { return TWO * x; }\n')
    (demo / "b.h").write_text('#include "a.h"\n#define TWO 2.0f')
    includes = (
        '/*\n#include "a.h" */\n#if WG == 1\n#include "gone.h"\n#endif\n#include "a.h"\n # include "a.h"\n'
    )
    edit(demo / "kernel.cl", "__kernel", includes + '#include "element.h"\n__kernel')
    edit(demo / "kernel.cl", "2.0f * x[i]", "twice(LOAD(x, i))")
    assert here.run("demo", "--set", "WG=2")["best"]
    message = here.run("demo", "--set", "WG=1", status=1)["trials"][0]["message"]
    assert "kernel.cl:5" in message and "gone.h" in message


def test_init_overwrites_nothing(here):
    Path("experiment.yaml").write_text("seed: 1\n")
    here.cksweep("init")
    here.cksweep("init")
    assert (
        Path("experiment.yaml").read_text() == "seed: 1\n" and Path("profiles/default/config.yaml").exists()
    )
    Path("Snakefile").write_text("rule mine:\n")
    assert "already has a Snakefile" in here.refusal("init")


def test_the_walkthrough_in_the_docs_works(here):
    here.cksweep("new", "saxpy")
    for language, file in (("c", "kernel.cl"), ("yaml", "program.yaml"), ("python", "program.py")):
        Path("programs/saxpy", file).write_text(documented("programs.md", language))
    result = here.run("saxpy", "--trials", 2, CK_WIDTH=999983)
    assert [trial["status"] for trial in result["trials"]] == ["ok", "ok"]


def test_the_reference_page_is_current(here):
    page = (DATA_ROOT / "docs" / "reference.md").read_text()
    assert here.cksweep("programs", "--markdown").out == page, (
        "cksweep programs --markdown > docs/reference.md"
    )
