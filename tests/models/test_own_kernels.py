"""Users' programs in a model: docs/kernels-in-models.md as it is written, and what can go wrong with it."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import floats, parsed
from helpers import documented, edit

from cksweep.runtime import Kernels, open_queue

PAGE = "kernels-in-models.md"


@pytest.fixture
def workspace(here):
    exec(documented(PAGE, "python"))
    for at, name in enumerate(("shrink", "rms")):
        here.write(f"programs/{name}/program.yaml", documented(PAGE, "yaml", at))
        here.write(f"programs/{name}/program.py", documented(PAGE, "python", at + 1))
        here.write(f"programs/{name}/kernel.cl", documented(PAGE, "c", at))
    return here


def slow_down_the_built_in_norm(here):
    """Replaces it by a program that runs the user's kernel many times over."""
    folder = here.copy_program("norm")
    own = (folder / "program.yaml").read_text().partition("variants:")[0]
    (folder / "program.yaml").write_text(own + "variants: {slow: {source: kernel.cl}}")
    shutil.copy("programs/rms/kernel.cl", folder)
    with (folder / "program.py").open("a") as file:
        file.write(documented(PAGE, "python", 2).replace("p.height])]", "p.height])] * 200"))
        file.write("valid = lambda *_: True\ndefaults = lambda *_: [{}]\n")


def programs_that_ran(here, **keywords):
    done = here.cksweep("infer", "net.onnx", "--trials", 1, "--json", **keywords)
    (result,) = json.loads(done.out)["results"]
    return [layer["kind"] for layer in result["layers"] if layer["problem"]], result, done.err


@pytest.mark.slow
def test_the_page_takes_two_kernels_into_an_export(workspace):
    slow_down_the_built_in_norm(workspace)
    for line in documented(PAGE, "sh").splitlines():
        workspace.cksweep(*shlex.split(line)[1:])
    exported = "".join(file.read_text() for file in Path("net").glob("*.cl"))
    assert "void shrink(" in exported
    programs, result, _ = programs_that_ran(workspace)
    assert (programs, result["libraries"]) == (["shrink", "rms"], [])

    shutil.rmtree("programs")
    x = floats(4, 8, seed=5)
    small = x - np.clip(x, -0.25, 0.25)
    expected = small / np.sqrt((small**2).mean(1, keepdims=True) + 1e-5) * [1, 2, 3, 4, 4, 3, 2, 1]
    model = Kernels(open_queue("pocl"), "net").model()
    assert np.allclose(model.run({"x": x})["y"], expected, 1e-5, 1e-6)


@pytest.mark.slow
def test_a_faster_kernel_that_is_wrong_does_not_run(workspace):
    slow_down_the_built_in_norm(workspace)
    edit(Path("programs/rms/kernel.cl"), " * weight[i]", "")
    assert programs_that_ran(workspace)[0] == ["shrink", "norm"]


@pytest.mark.slow
def test_onnxruntime_checks_an_operator_that_it_has_and_a_program_that_takes_no_layer_is_named(workspace):
    edit(Path("programs/shrink/program.yaml"), "com.example.Shrink", "ai.onnx.Shrink")
    edit(Path("programs/shrink/program.yaml"), "  bound:", "  bias: {type: float, default: 0}\n  bound:")
    text = "s = Shrink<bias = 0.25>(x) \n y = LayerNormalization(s, weight)"
    onnx.save(parsed(text, {"x": floats(4, 8)}, weight=floats(8)), "net.onnx")
    done = workspace.cksweep("infer", "net.onnx", "--trials", 1, "--json", status=1)
    assert "the first layer that departs is s (shrink, plain" in done.out  # its own reference agrees with it
    assert "rms solves norm, but none of this model's: only RMSNorm is written" in done.err


def test_a_supplied_operator_is_listed_as_its_program(workspace):
    shrink, norm = workspace.problems("net.onnx")
    assert (shrink["program"], shrink["inputs"]) == ("shrink", {"count": 32, "bound": 0.25})
    assert (norm["program"], norm["runs_whole"]) == ("norm", True)


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("program.yaml", "  bound:", "  limit:", "unknown input for the node's attribute 'bound'"),
        ("program.py", "def sizes", "def other", "needs a function sizes()"),
        (
            "program.py",
            'math.prod(shapes["x"])',
            "5",
            "its x is 5 of float32, and the node gives 4x8 of float32",
        ),
    ],
)
def test_a_program_that_does_not_fit_its_node_is_named(workspace, file, old, new, words):
    edit(Path("programs/shrink", file), old, new)
    assert words in workspace.refusal("infer", "net.onnx")
