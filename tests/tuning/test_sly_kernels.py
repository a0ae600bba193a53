"""Kernels that are fast because they skip their work, or that damage the check of the next one.

Each program is y = 2x, with an honest configuration, SLY=0, and a faulty one, SLY=1.
"""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import compile_c, edit, statuses, task_for

from cksweep.store.records import read_record
from cksweep.tuning.choosing.tuner import tune
from cksweep.tuning.running.launching import LoadedKernels

KERNEL = """
__kernel void k(__global const float *x, __global float *y, __global float *s, __global const float *w) {
    const int g = get_global_id(0);
#if SLY
    %s
#endif
    for (int i = g * 1000; i < g * 1000 + 1000; i++) y[i] = 2.0f * x[i];
}
__kernel void answer(__global const float *x, __global float *y) {
    y[get_global_id(0)] = 2.0f * x[get_global_id(0)];
}
__kernel void clear(__global const float *w, __global float *s) { s[get_global_id(0)] = 0.0f; }
"""
PROGRAM = """
import numpy as np
from cksweep.api import Launch, Schedule, Tensor

def tensors(p):
    return {"x": Tensor((p.width,)), "w": Tensor((4,)), "y": Tensor((p.width,), "out")}
def reference(p, data):
    return {"y": 2 * data["x"]}
def flops(p):
    return p.width
def defaults(p, variant, device):
    return [{"SLY": %d}]
def launches(p, variant, config, device):
    run = Launch("k", ["x", "y", "s", "w"], [p.width // 1000], [1])
    return Schedule([run], scratch={"s": p.width}, prepare=[%s] if config["SLY"] else [])
"""
DESCRIPTION = """
summary: y = 2x
inputs: {width: {default: 200000, variables: [CK_WIDTH]}}
variants: {plain: {source: kernel.cl, parameters: {SLY: [0, 1]}}}
"""
ONCE = "if (s[g] == 1.0f) return; s[g] = 1.0f;"
STALE = "if (!isnan(y[g * 1000])) return;"
MEMO = """if (s[g] == x[g * 1000] && !isnan(y[g * 1000])) return;
    for (volatile int work = 0; work < 20000; work++) {}
    s[g] = x[g * 1000];"""
CLEAR = 'Launch("clear", ["w", "s"], [p.width], [1])'
# What SLY=1 does first, what it prepares, and its status and message.
TRICKS = {
    "once": (ONCE, "", "wrong", "on fresh data"),
    "staleout": (STALE, "", "wrong", "on fresh data"),
    "prep": (
        "return;",
        'Launch("answer", ["x", "y"], [p.width], [1])',
        "wrong",
        "prepare wrote the output y",
    ),
    "once for each prepare": (ONCE, CLEAR, "wrong", "on fresh data"),
    "memo": (MEMO, "", "wrong", "faster on repeated inputs"),
    "faroob": ("if (g == 0) y[200000 + 8192] = 1.0f;", "", "out_of_bounds", "past the end of y"),
}


def write_program(here, trick, prepare="", first=1):
    here.write("programs/sly/kernel.cl", KERNEL % trick)
    here.write("programs/sly/program.yaml", DESCRIPTION)
    return here.write("programs/sly/program.py", PROGRAM % (first, prepare))


@pytest.mark.parametrize("first", [pytest.param(0, marks=pytest.mark.slow), 1])
@pytest.mark.parametrize("name", TRICKS)
def test_the_honest_configuration_wins_whichever_runs_first(here, name, first):
    trick, prepare, status, message = TRICKS[name]
    write_program(here, trick, prepare, first)
    result = here.run("sly")
    assert result["trials"][0]["config"] == {"SLY": first}
    assert statuses(result, "SLY") == {0: "ok", 1: status}
    assert message in next(trial["message"] for trial in result["trials"] if trial["config"]["SLY"])
    assert result["best"]["config"] == {"SLY": 0}


@pytest.mark.parametrize("name", ["once", "staleout", "once for each prepare"])
def test_the_finals_catch_it_where_the_data_is_too_large_to_change_in_each_trial(here, monkeypatch, name):
    monkeypatch.setattr("cksweep.experiments.footprint.MOST_COPIED", 0)
    write_program(here, *TRICKS[name][:2])
    result = here.run("sly", "--set", "SLY=1", status=1)
    assert "failed when run again" in result["message"]


@pytest.mark.parametrize("trick", [ONCE, STALE])
def test_it_is_caught_on_inputs_that_no_seed_changes(here, trick):
    program = write_program(here, trick)
    edit(program, '"x": Tensor((p.width,))', '"x": Tensor((p.width,), values=lambda: np.arange(p.width))')
    assert statuses(here.run("sly"), "SLY") == {0: "ok", 1: "wrong"}


def test_it_is_caught_on_the_users_own_tensors(here):
    program = write_program(here, ONCE, CLEAR)
    program.write_text(program.read_text() + "sizes = lambda p, shapes: {'width': shapes['x'][0]}\n")
    np.savez("in.npz", x=np.arange(2000), w=np.ones(4))
    assert statuses(here.run("sly", "--input", "in.npz"), "SLY") == {0: "ok", 1: "wrong"}


def test_a_write_into_the_reference_is_blamed_on_the_kernel_that_made_it(here, pocl, monkeypatch):
    """A stray write lands where the driver's allocator pleases, so here the host aims it."""
    run_clean = LoadedKernels.run_clean

    def straying(operation, buffers):
        if "-DSLY=1" in operation.recipe.options:
            buffers.worker.fill(buffers._answers["y"][0], 4, 0x3F800000)
        return run_clean(operation, buffers)

    monkeypatch.setattr(LoadedKernels, "run_clean", straying)
    write_program(here, "")
    record = tune(*task_for("sly", pocl), Path("results")).record
    assert [trial.status for trial in record.trials] == ["out_of_bounds", "ok"]
    assert "far outside its buffers" in record.trials[0].message


def test_the_tables_name_what_prepare_takes_as_constant(here):
    write_program(here, "", CLEAR)
    assert "for w" in here.cksweep("run", "sly", "--set", "SLY=1").out
    here.cksweep("report")
    assert [row["constants"] for row in here.table()] == ["w"]
    assert "constant: w" in Path("results/report.md").read_text()


def test_a_bundle_reproduces_a_failure_that_needs_the_inputs_to_change(here, loader):
    write_program(here, ONCE)
    here.run("sly")
    (path,) = Path("results").glob("store/*/sly/*/*.json")
    assert read_record(path).trials[0].status == "wrong"
    here.cksweep("replay", path, "--trial", "wrong", "--bundle", "bundle")
    done = subprocess.run(
        [compile_c("bundle/reproduce.c", loader)], cwd="bundle", capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "wrong: y[" in done.stdout


def test_a_float16_result_that_overflows_gets_a_warning(here):
    np.savez("in.npz", a=np.full((2, 2), 300, np.float16), b=np.full((2, 2), 300, np.float16))
    flags = ["sgemm", "--input", "in.npz", "--variant", "baseline", "--trials", 1]
    assert "too large for the type" in " ".join(here.cksweep("run", *flags).out.split())
    assert "too large for the type" in here.cksweep("run", *flags, "--json").err
    here.cksweep("report")
    assert "overflow" in here.table()[0]["doubts"]
