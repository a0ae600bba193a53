"""Kernels as other people write them: their types, their arguments, and their own ideas of a right answer."""

import json

import made_up
import numpy as np
import pytest
from helpers import edit, statuses, task_for

from cksweep.api import Tensor, evaluate
from cksweep.errors import BadInput
from cksweep.problems.tensors import seeded

# For each program, a parameter with a right value and a wrong one.
OUTCOMES = {
    "spmv": ("SUM", {"double": "ok", "float": "wrong"}),
    "reduce": ("WG", {4: "ok", 6: "wrong"}),
    "shade": ("STEP", {1: "ok", 2: "wrong"}),
}


@pytest.fixture
def one(demo):
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[4]")
    return demo


def message(here, *args):
    return here.run("demo", *args, status=1)["trials"][0]["message"]


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize("name", OUTCOMES)
def test_doubles_indices_local_memory_and_images(here, name):
    here.copy_program(name)
    parameter, expected = OUTCOMES[name]
    assert statuses(here.run(name), parameter) == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", OUTCOMES)
def test_they_replay_with_their_program_and_without(here, name):
    folder = here.copy_program(name)
    here.run(name)
    (record,) = here.folder.glob("results/store/*/*/*/*.json")
    for checked in ("in full", "at stored spots"):
        (replay,) = json.loads(here.cksweep("replay", record, "--json").out)["results"]
        assert (replay["output"], replay["checked"]) == ("identical", checked)
        (folder / "program.yaml").unlink(missing_ok=True)


def test_a_device_without_doubles_or_images_is_unsupported(here):
    here.copy_program("spmv")
    here.copy_program("shade")
    assert "lacks cl_khr_fp64" in task_for("spmv", made_up.device("gpu"))[1].refusal.reason
    blind = made_up.device("gpu").model_copy(update={"max_image_shape": (0, 0)})
    assert "has no images" in task_for("shade", blind)[1].refusal.reason


@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int64", "uint64", "float64"])
def test_seeded_data_fills_its_span_and_its_bits(dtype):
    low = 0 if dtype.startswith("u") else -3
    narrow = seeded("x", Tensor((999,), span=(low, 3)), dtype, 1)
    assert (round(narrow.min()), round(narrow.max())) == (low, 3)
    whole = seeded("x", Tensor((999,)), dtype, 1)
    assert not np.array_equal(
        whole, whole.astype(np.float32 if whole.itemsize > 2 else np.float16).astype(float)
    )


@pytest.mark.slow
def test_unsigned_outputs_are_exact_in_their_top_bit(here, one):
    append(one / "program.yaml", "dtypes: [uint32]\ninteger_data: true\n")
    edit(one / "kernel.cl", "float", "uint")
    edit(one / "kernel.cl", "2.0f", "2")
    assert here.run("demo")["best"]["error"] == 0
    edit(one / "kernel.cl", "2 * x[i]", "2 * x[i] & 0x7FFFFFFF")
    assert "wrong or unwritten" in message(here)


def test_a_wrong_answer_names_its_limit_and_what_sets_it(here, one):
    edit(one / "kernel.cl", "2.0f * x[i]", "(2.0f * x[i] + 100) - 100")
    said = message(here)
    assert "times its limit of" in said
    assert "`terms` and `magnitudes`" in said


@pytest.mark.slow
def test_rtol_and_atol_take_the_place_of_the_limits(here, one):
    edit(one / "kernel.cl", "2.0f * x[i]", "2.001f * x[i]")
    append(one / "program.yaml", "check: {rtol: 1e-3}\n")
    assert here.run("demo")["best"]["error"] == pytest.approx(5e-4, rel=0.01)
    assert "plain (rtol 0.001)" in here.cksweep("run", "demo").out
    edit(one / "program.yaml", "1e-3", "1e-4, atol: 1e-5")
    assert "`rtol` and `atol`" in message(here)


@pytest.mark.slow
def test_a_programs_own_function_judges(here, one):
    edit(one / "program.py", "def reference", "def unused")
    append(
        one / "program.py", "def signs(p, data, out): return (data['x'] * out['y'] >= 0).all() or 'a sign'\n"
    )
    append(one / "program.yaml", "check: {function: signs}\n")
    best = here.run("demo")["best"]
    assert (best["check"], best["error"]) == ("function signs", None)
    here.cksweep("report")
    edit(one / "kernel.cl", "2.0f", "-2.0f")
    assert message(here) == "signs() rejects the outputs: a sign"
    edit(one / "program.py", "out): return", "out):")
    assert "must return True, False or a reason" in here.refusal("run", "demo")


@pytest.mark.slow
def test_a_baseline_kernel_stands_for_the_reference(here, one):
    edit(one / "program.py", "def reference", "def unused")
    edit(one / "kernel.cl", "2.0f", "FACTOR")
    append(
        one / "program.yaml",
        "      FACTOR: [3]\n  fast: {source: kernel.cl, parameters: {WG: [8], FACTOR: [2, 3.0f]}}\n",
    )
    append(one / "program.yaml", "check: {baseline: plain}\n")
    result = here.run("demo")
    assert statuses(result, "FACTOR") == {3: "ok", 2: "wrong", "3.0f": "ok"}
    assert result["best"]["check"] == "baseline plain"
    edit(one / "kernel.cl", "i < n", "i < n - 1")
    assert "leaves elements of y unwritten" in here.run("demo", status=1)["message"]


@pytest.mark.parametrize(
    ("file", "old", "new", "said"),
    [
        (
            "kernel.cl",
            ", int n)",
            ", int n, int m)",
            "takes 4 arguments (x, y, n, m), and launches() gives it 3",
        ),
        (
            "kernel.cl",
            ", int n) {",
            ", image2d_t n_) { int n = 1;",
            "is an image, and launches() gives it a number",
        ),
        ("kernel.cl", "__global const float *x, ", "__local float *x, ", "give it Local(nbytes)"),
        ("kernel.cl", "int n)", "long n)", "pass numpy.int64(1000)"),
        ("kernel.cl", "int n)", "float n)", "`float n`, is given int32, which OpenCL does not convert"),
    ],
)
@pytest.mark.slow
def test_arguments_are_held_against_the_signature(here, one, file, old, new, said):
    edit(one / file, old, new)
    assert said in message(here)


@pytest.mark.slow
def test_a_buffer_for_an_image_is_named_and_crashes_nothing(here):
    edit(here.copy_program("shade") / "program.py", ", image=True, normalized=True", "")
    trial = here.run("shade", status=1)["trials"][0]
    assert trial["status"] == "launch_error"
    assert "`image2d_t photo`, is an image, and launches() gives it a buffer (photo)" in trial["message"]


@pytest.mark.slow
def test_words_are_searched_and_can_be_set(here, demo):
    append(demo / "program.yaml", "      T: [float, double, int]\n")
    edit(demo / "kernel.cl", "2.0f", "(T)2")
    assert len(here.run("demo", "--trials", 11)["trials"]) == 11
    assert here.run("demo", "--set", "t=DOUBLE", "--trials", 1)["best"]["config"]["T"] == "double"
    assert "T takes double, float, int" in here.refusal("run", "demo", "--set", "T=half")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("      T: [unsigned int]", "single words"),
        ("    restrictions: [WG < widht]", "did you mean width"),
        ("    restrictions: [WG <]", "is no expression"),
        ("    restrictions: [WG.real]", "may hold only"),
        ("    restrictions: \"open('made', 'w')\"", "unknown function 'open'"),
        ("    command: ./run.sh", "either a source or a command"),
        ("check: {baseline: other}", "unknown baseline kernel"),
        ("check: {function: absent}", "no function absent()"),
        ("solves: sgemm", "inputs comes from sgemm"),
    ],
)
def test_a_bad_description_is_refused(here, demo, text, said):
    append(demo / "program.yaml", text)
    assert said in here.refusal("run", "demo")


@pytest.mark.parametrize(
    "text", ["9 ** 9 ** 9", "1 << 10**9", "range(10**9)", "[0] * 10**9", "'%9999999999d' % 1"]
)
def test_an_expression_cannot_fill_the_memory(text):
    with pytest.raises(BadInput, match="cannot be computed"):
        evaluate(text, {})


def test_expressions_have_lists_and_functions():
    assert evaluate("[1] + [2**i for i in range(n, 4) if i != 2]", {"n": 1}) == [1, 2, 8]
    assert evaluate("T == 'half' and ceil(n / 2) << 1", {"T": "half", "n": 3}) == 4
