"""Model files that are damaged, ask for too much, or keep their weights elsewhere."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import floats, parsed

from cksweep.models.importers.onnx.parsing import parse

INPUTS = {"x": floats(2, 32)}
LAYER = "h = MatMul(x, w) \n y = Tanh(h)"


def save(model, path="net.onnx"):
    Path(path).write_bytes(model.SerializeToString())
    return path


def with_external_weights(folder=".", text=LAYER):
    model, path = parsed(text, INPUTS, w=floats(32, 32), half=0.5), Path(folder, "net.onnx")
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=100)
    return onnx.load(path, load_external_data=False)


@pytest.mark.parametrize("command", ["infer", "problems"])
def test_a_graph_that_cannot_run_is_refused_with_the_cause(here, command):
    model = parsed(LAYER, INPUTS, w=floats(32, 32))
    model.graph.output[0].name = "ghost"
    assert "no node writes its output 'ghost'" in here.refusal(command, save(model))
    model = parsed("h = MatMul(y, w) \n y = Tanh(h)", INPUTS, w=floats(32, 32))
    assert "its nodes form a cycle: h -> y -> h" in here.refusal(command, save(model))
    assert "reads 'w', which nothing writes" in here.refusal(command, save(parsed(LAYER, INPUTS)))
    model = with_external_weights()
    model.graph.initializer[0].external_data[0].value = "wei\0ghts"
    assert "has a NUL in it" in here.refusal(command, save(model))


def test_nodes_may_come_in_any_order():
    model = parsed("y = Tanh(h) \n h = MatMul(x, w)", INPUTS, w=floats(32, 32))
    model.graph.output[0].name = "y"
    assert [node.op_type for node in parse(model.SerializeToString()).graph.node] == ["MatMul", "Tanh"]


@pytest.mark.slow
def test_weights_may_be_links_as_in_hugging_faces_cache_but_lead_nowhere_else(here):
    blobs, snapshot = Path("hub/blobs"), Path("hub/snapshots/main/onnx")
    blobs.mkdir(parents=True)
    snapshot.mkdir(parents=True)
    # onnxruntime has to run this one to find a shape.
    with_external_weights(blobs, "h = MatMul(x, w) \n y = com.microsoft.QuickGelu(h)")
    for name in ("net.onnx", "weights"):
        (blobs / name).rename(blobs / f"digest of {name}")
        (snapshot / name).symlink_to(f"../../../blobs/digest of {name}")
    out = here.cksweep("infer", snapshot / "net.onnx", "--trials", 1, "--json").out
    assert json.loads(out)["results"][0]["error"] < 1e-5

    (blobs / "digest of weights").rename("private")
    (snapshot / "weights").unlink()
    (snapshot / "weights").symlink_to(Path("private").absolute())
    assert "outside the model's folder" in here.refusal("infer", snapshot / "net.onnx")


ONE = {"x": floats(1, 1, 1, 1)}
DOUBLING = "\n".join(f"c{n + 1} = Concat<axis = 0>(c{n}, c{n})" for n in range(33))
GREEDY = {
    "a constant": parsed("c = ConstantOfShape(s) \n y = Add(x, c)", ONE, s=np.array([2**33])),
    "a range": parsed("c = Range(a, b, a) \n y = Add(x, c)", ONE, a=1.0, b=2.0**33),
    "a range within the limit": parsed("c = Range(a, b, a) \n y = Add(x, c)", ONE, a=1.0, b=2.0**30),
    "doubling": parsed(f"{DOUBLING} \n y = Add(x, c33)", ONE, c0=floats(1)),
    "a resize": parsed('y = Resize<mode = "cubic">(x, , , s)', ONE, s=np.array([1, 1, 1, 2**29])),
    "padding": parsed('y = Pad<mode = "edge">(x, s)', ONE, s=np.array([0] * 7 + [2**32])),
    "a shape to observe": parsed(
        "c = Expand(x, s) \n y = com.microsoft.QuickGelu(c)", ONE, s=np.array([2**33])
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", GREEDY.values(), ids=GREEDY)
def test_a_tiny_model_that_asks_for_gibibytes_is_refused_without_them(here, model):
    # A process inherits its parent's peak, so a small one stands between.
    script = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); "
    script += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", script, sys.executable, "-m", "cksweep", "infer", save(model), "--json"]
    out, _, peak_kib = (
        subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout.rstrip().rpartition("\n")
    )
    assert json.loads(out)["results"][0]["status"] in ("too_large", "unsupported")
    assert int(peak_kib) < 1 << 20
