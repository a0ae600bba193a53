"""A model takes one road, whether it is listed, swept layer by layer, or run whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import CATALOG, floats, lowered, parsed
from random_graphs import Graph

from cksweep.files import DATA_ROOT
from cksweep.models.passes import optimised
from cksweep.models.steps import Target
from cksweep.networks import whole
from cksweep.networks.gathering import network_problems
from cksweep.problems.network import LAYOUTS, Reading
from cksweep.problems.variables import Variables

BLOCK = """a = Conv(x, w)
    b = Clip(a, zero, six)
    c = Conv(b, w)
    d = Add(c, b)
    e = Relu(d)
    f = Flatten(e)
    y = MatMul(f, m)"""


def block():
    return parsed(BLOCK, {"x": floats(1, 4, 3, 3)}, w=floats(4, 4, 1, 1), m=floats(36, 5), zero=0.0, six=6.0)


def require_same_problems(path, reading, dtype):
    variables = Variables({}, dtype=dtype)
    swept = network_problems(Path(path), CATALOG, reading, variables)
    (model,) = whole.model_problems(Path(path), reading, variables)
    run = whole.lowered(model, Target(reading.layout, halves=bool(dtype)), CATALOG)
    assert not swept.refused
    assert [(each.key, each.repeats) for each in swept.problems] == [
        (each.key, each.repeats) for each in run.layers.problems
    ]
    assert sum(each.repeats for each in swept.problems) == len(run.steps.entries)
    weights = [[layer.weight_bytes for layer in each.network.layers] for each in (swept, run.layers)]
    assert weights[0] == weights[1]  # which decide whether a layer is timed cold


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 60))]
)
def test_a_sweep_and_infer_tune_the_same_problems(seed):
    onnx.save(Graph(seed).model(8), "net.onnx")
    reading = Reading(layout=LAYOUTS[seed % 3], fuse=seed % 7 != 6)
    require_same_problems("net.onnx", reading, "float16" if seed % 2 else None)


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_so_they_do_for_a_caffe_net_whose_listing_has_no_weights(dtype):
    require_same_problems(DATA_ROOT / "examples" / "lenet.prototxt", Reading(layout="nhwc"), dtype)


@pytest.mark.slow
def test_a_sweep_of_the_layers_warms_infer(here):
    onnx.save(block(), "net.onnx")
    here.sweep("network=net.onnx", "trials=1", "seconds=20", "roofline=false", "portability=false")
    trials = len(here.events("trial"))
    assert trials == 3
    out = here.cksweep("infer", "net.onnx", "--trials", 1, "--json").out
    assert json.loads(out)["results"][0]["status"] == "ok"
    assert len(here.events("trial")) == trials


@pytest.mark.slow
def test_a_listing_says_whether_infer_can_run_the_model(here):
    model = block()
    onnx.save(model, "net.onnx")
    assert here.cksweep("problems", "net.onnx").out.endswith("`cksweep infer` can run it whole.\n")
    listed = here.problems("net.onnx")
    assert [each["fused"] for each in listed] == [["b"], ["d", "e"], []]
    assert all(each["runs_whole"] for each in listed)

    Path("apart").mkdir()
    onnx.save(block(), "apart/net.onnx", save_as_external_data=True, location="w", size_threshold=50)
    shutil.move("apart/net.onnx", "bare.onnx")
    assert [each["inputs"] for each in here.problems("bare.onnx")] == [each["inputs"] for each in listed]
    assert (
        "cannot run it: bare.onnx: its external weights 'w' are missing"
        in here.cksweep("problems", "bare.onnx").out
    )

    model.graph.node[4].op_type = "Hardmax"
    onnx.save(model, "net.onnx")
    assert "cannot run it: Hardmax (e): cksweep has no kernel" in here.cksweep("problems", "net.onnx").out
    assert [each["runs_whole"] for each in here.problems("net.onnx")] == [False] * 3


def test_a_layer_that_leads_to_no_output_is_listed_and_not_tuned(here):
    onnx.save(
        parsed("unread = MatMul(x, w) \n y = Softmax(x)", {"x": floats(2, 4)}, w=floats(4, 4)), "net.onnx"
    )
    assert "reaches no output" in here.problems("net.onnx")[0]["note"]
    require_same_problems("net.onnx", Reading(layout="nchw"), None)


def test_a_tensor_knows_its_layout_storage_quantisation_and_whether_it_is_state():
    text = """w = DequantizeLinear(levels, step)
        c = Conv(x, w)
        t = Tanh(c)
        s = Sin(t)
        u = Add(s, t)
        v = Conv(u, w)
        present = Concat<axis = 2>(past, v)"""
    inputs = {"x": floats(1, 4, 3, 3), "past": floats(1, 4, 5, 3)}
    _, model = lowered(parsed(text, inputs, levels=np.ones((4, 4, 1, 1), np.int8), step=0.5))
    graph = optimised(model, Target("nhwc"), CATALOG)
    tensors = {each.label: each for node in graph.nodes for each in (*node.reads, *node.results)}
    assert (tensors["t"].layout, tensors["w"].layout) == ("nhwc", "nchw")
    assert (tensors["u"].storage.is_for_program, tensors["s"].storage.is_for_program) == (True, False)
    assert tensors["w"].quantisation.levels.element == "int8"
    assert [name for name, each in tensors.items() if each.is_state] == ["past", "present"]


def test_a_layer_takes_in_what_follows_the_reshape_of_its_rows():
    text = """rows = Reshape(x, flat)
        g = Gemm(rows, w)
        whole = Reshape(g, shape)
        same = Cast<to = 1>(whole)
        s = Add(same, x)
        y = Relu(s)"""
    model = parsed(
        text, {"x": floats(2, 3, 4)}, flat=np.array([6, 4]), shape=np.array([2, 3, 4]), w=floats(4, 4)
    )
    (entry,) = lowered(model)[0].entries
    assert (entry.inputs["sum"], entry.inputs["relu"]) == (1, True)


@pytest.mark.slow
def test_by_default_a_layer_with_a_slight_share_of_the_time_gets_one_trial(here):
    text = "a = MatMul(x, large)\n b = MatMul(a, middling)\n y = MatMul(b, slight)"
    weights = {"large": floats(1024, 512), "middling": floats(512, 16), "slight": floats(16, 2)}
    onnx.save(parsed(text, {"x": floats(128, 1024)}, **weights), "net.onnx")
    here.cksweep("infer", "net.onnx")
    records = [json.loads(path.read_text()) for path in Path("results/store").glob("*/ip/*/*.json")]
    trials = {record["task"]["problem"]["inputs"]["channels"]: len(record["trials"]) for record in records}
    assert trials == {1024: 8, 512: 2, 16: 1}
