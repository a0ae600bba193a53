"""Libraries as competitors: checked, timed in turns, stored with versions, and harmless if they fail."""

import re

import numpy as np
import pytest
from helpers import edit

from cksweep.libraries import lookup

ADAPTERS = """
import os, time
from cksweep.api import BadInput

def with_numpy(p, t, numpy):
    return lambda: numpy.multiply(t["x"], 2, out=t["y"])
def with_numpy_wrong(p, t, numpy):
    return lambda: 3 * t["x"]
def with_numpy_lazy(p, t, numpy):
    return lambda: None
def with_numpy_crash(p, t, numpy):
    return os.abort
def with_numpy_hang(p, t, numpy):
    return lambda: time.sleep(1000)
def with_numpy_error(p, t, numpy):
    return lambda: 1 / 0
def with_numpy_shy(p, t, numpy):
    raise BadInput("not this size")
def with_absent(p, t, absent):
    pass
"""


def outcomes(result):
    return {row["library"]: row["status"] for row in result["libraries"]}


def needs(library):
    if not lookup._version(library):
        pytest.skip(f"{library} is not installed")


@pytest.mark.slow
def test_a_library_is_timed_beside_the_winner_until_it_changes(here, demo, monkeypatch):
    file = here.write("programs/demo/libraries.py", ADAPTERS)
    here.experiment("problems: [{program: demo}]\nbudget: {trials: 1}\n")
    here.sweep()
    assert here.table("libraries") == []
    trials = here.events("trial")
    assert "Libraries" in here.sweep("libraries=numpy").out
    (row,) = here.table("libraries")
    assert (row["library"], row["version"], row["status"], row["error"]) == (
        "numpy",
        np.__version__,
        "ok",
        "0.0",
    )
    assert float(row["speedup_low"]) <= float(row["speedup"]) <= float(row["speedup_high"])
    here.sweep("libraries=numpy")
    assert len(here.events("library")) == 1

    edit(file, '"x"], 2', '"x"], 4')
    here.sweep("libraries=numpy")
    assert here.table("libraries")[0]["status"] == "wrong"
    monkeypatch.setattr(lookup, "_version", lambda package: "9.9")
    here.sweep("libraries=numpy")
    assert len(here.events("library")) == 3
    assert here.events("trial") == trials


@pytest.mark.slow
def test_a_race_that_was_timed_in_an_older_way_is_run_again(here, demo):
    here.write("programs/demo/libraries.py", ADAPTERS)
    asked = "demo", "--trials", 1, "--library", "numpy"
    here.run(*asked)
    trials = here.events("trial")
    for file in (here.folder / "results/store").rglob("*.json*"):
        file.write_text(re.sub(r',\s*"timing": ?\d+', "", file.read_text()))
    for _ in range(2):
        assert outcomes(here.run(*asked)) == {"numpy": "ok"}
        assert [event.get("timing") for event in here.events("library")] == [None, lookup.TIMING]
    assert here.events("trial") == trials


@pytest.mark.slow
def test_a_library_that_fails_costs_only_its_row(here, demo):
    here.write("programs/demo/libraries.py", ADAPTERS)
    expected = {
        "numpy_wrong": "wrong",
        "numpy_lazy": "wrong",
        "numpy_crash": "crashed",
        "numpy_hang": "timeout",
    }
    expected |= {"numpy_error": "launch_error", "numpy_shy": "unsupported", "absent": "unavailable"}
    expected |= {"clblast": "unsupported", "numpy": "ok"}
    result = here.run("demo", "--trials", 1, "--timeout", 6, "--library", ",".join(expected))
    assert outcomes(result) == expected
    assert [row["library"] for row in result["libraries"] if row["median_s"]] == ["numpy"]
    assert "`pip install absent` adds it" in result["libraries"][6]["message"]


SMALL = {"m": 5, "n": 7, "k": 9}
LAYER = {"channels": 4, "out_channels": 6, "height": 9, "width": 8}
GRADIENTS = ["backward_data", "backward_weights"]
BLAS = [
    {"program": "sgemm", **SMALL, "trans_a": True, "beta": 0.5, "alpha": -2},
    {"program": "gemv", "height": 5, "width": 7, "trans": 1, "beta": 2},
    {"program": ["dot", "scal"], "width": 33},
]
OTHERS = [
    {"program": "sgemm", **SMALL, "trans_b": True, "batch": [1, 2]},
    {"program": "add", "width": 9},
    {"program": "softmax", "width": 9, "height": 3, "log": [0, 1]},
    {"program": "ip", "batch": 3, "channels": 5, "out_channels": 7, "direction": ["forward", *GRADIENTS]},
]
CONVOLUTIONS = [
    {"program": "conv", **LAYER, "pad": 1, "groups": 2, "relu": 1, "layout": ["nchw", "nhwc"]},
    {"program": "conv", **LAYER, "stride": 2, "direction": GRADIENTS},
]
NBITS = [{"program": "qgemm", "m": 2, "n": 5, "k": 64, "format": "nbits", "zero_points": [0, 1]}]
TRANSFORMERS = [
    {"program": "attention", "heads": 4, "kv_heads": 2, "keys": 9, "queries": [1, 4, 9], "causal": [0, 1]},
    {"program": "attention", "heads": 4, "kv_heads": 2, "keys": 9, "mask": [0, 1], "layout": "bshd"},
    {"program": "norm", "width": 9, "height": 3, "kind": "rms"},
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "problems"),
    [
        ("numpy", BLAS + OTHERS),
        ("torch", BLAS + OTHERS + CONVOLUTIONS + NBITS + TRANSFORMERS),
        ("clblast", BLAS),
        ("onnxruntime", NBITS),
    ],
)
def test_the_built_in_programs_libraries_are_right(here, library, problems):
    needs(library)
    here.experiment(f"problems: {problems}\nconfigurations: [{{variant: baseline}}]\nlibraries: {library}\n")
    here.sweep()
    failures = {(row["problem"], row["message"]) for row in here.table("libraries") if row["status"] != "ok"}
    assert failures == set()


@pytest.mark.slow
def test_a_program_that_solves_a_built_in_shares_its_row_and_its_libraries(here):
    here.write("programs/mine/program.yaml", "summary: x\nsolves: ADD\nvariants: {own: {source: add.cl}}\n")
    here.write(
        "programs/mine/add.cl",
        "kernel void f(global float *x, global float *y, global float *z) {\n"
        "size_t i = get_global_id(0); z[i] = x[i] + y[i]; }",
    )
    python = "from cksweep.api import Launch\n"
    python += "launches = lambda p, *_: [Launch('f', ['x', 'y', 'z'], [p.width * p.height * p.batch])]\n"
    here.write("programs/mine/program.py", python)
    here.experiment(
        "problems: [{program: [mine, add], width: 50}]\nbudget: {trials: 1}\nlibraries: [numpy]\n"
    )
    here.sweep()
    report = (here.folder / "results/report.md").read_text()
    (row,) = [
        line
        for line in report.partition("## Comparison")[2].partition("##")[0].splitlines()
        if "GB/s" in line
    ]
    assert "add: " in row and "mine: " in row
    assert [row["status"] for row in here.table("libraries")] == ["ok", "ok"]
    here.write("programs/mine/program.py", python + "reference = None\n")
    assert "reference() comes from add" in here.refusal("run", "mine")
