"""`cksweep infer`, and what becomes of its results."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import lowered
from helpers import compile_c, documented, edit
from onnx import numpy_helper, parser

from cksweep.files import DATA_ROOT
from cksweep.models.operators import elementwise
from cksweep.models.steps import Target

BLOCK = """(float[N, 4, 6, 6] x) => (float[N, 4] y, int64[N] best) {
    [first] a = Conv<pads = [1, 1, 1, 1]>(x, w)
    b = Relu(a)
    [second] c = Conv<pads = [1, 1, 1, 1]>(b, w)
    d = Relu(c)
    [squash] e = Tanh(d)
    f = GlobalAveragePool(e)
    y = Flatten(f)
    best = ArgMax<axis = 1, keepdims = 0>(y)
}"""
LIGHT = "(float[N, 5] x) => (float[N, 5] y) { [squash] a = Tanh(x) \n y = Add(a, w) }"
ONE = ("--trials", 1)


def model_of(graph, **shapes):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20, "own" : 1]> net {graph}')
    for name, shape in shapes.items():
        weights = np.random.default_rng(len(name)).uniform(-0.5, 0.5, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, name))
    return model


def saved(graph=BLOCK, **shapes):
    onnx.save(model_of(graph, **(shapes or {"w": (4, 4, 3, 3)})), "net.onnx")
    return "net.onnx"


def infer(here, *args, **keywords):
    (result,) = json.loads(here.cksweep("infer", *args, "--json", **keywords).out)["results"]
    return result


def test_a_model_runs_on_the_users_inputs_and_is_stored(here):
    x = np.random.default_rng(0).standard_normal((2, 4, 6, 6))
    np.savez("in.npz", x=x)
    result = infer(here, saved(), *ONE, "--input", "in.npz", "--save", "out.npz")
    assert result["status"] == "ok"
    assert result["ci_low_s"] <= result["median_s"] <= result["ci_high_s"]
    assert result["error"] < 1e-6
    assert [layer["kind"] for layer in result["layers"]][:3] == ["conv", "conv", "Tanh+GlobalAveragePool"]
    assert [(each["library"], each["status"]) for each in result["libraries"]] == [("onnxruntime", "ok")]
    y, best = onnxruntime.InferenceSession("net.onnx").run(None, {"x": x.astype(np.float32)})
    with np.load("out.npz") as file:
        np.testing.assert_allclose(file["y"], y, rtol=1e-5)
        assert file["best"].tolist() == best.tolist()
    again = infer(here, "net.onnx", *ONE, "--input", "in.npz")
    assert (again["reused"], again["median_s"]) == (True, result["median_s"])


@pytest.mark.slow
def test_a_result_is_measured_again_when_the_weights_or_a_winner_change(here):
    infer(here, saved(), *ONE)
    model = onnx.load("net.onnx")
    model.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32) / 99, "w"))
    onnx.save(model, "net.onnx")
    trials = here.events("trial")
    assert not infer(here, "net.onnx", *ONE)["reused"]
    assert here.events("trial") == trials  # no layer is tuned again

    (layer,) = Path().glob("results/store/*/conv/*/*.json")
    record = json.loads(layer.read_text())
    for key in ("best", "best_plain"):
        record[key] |= {"variant": "baseline", "config": {"WG": 8}}
    layer.write_text(json.dumps(record))
    assert not infer(here, "net.onnx", *ONE)["reused"]
    assert infer(here, "net.onnx", *ONE)["reused"]


@pytest.mark.slow
def test_a_wrong_answer_names_the_first_layer_that_departs(here, monkeypatch):
    monkeypatch.setitem(elementwise.PATTERNS, "Tanh", "tanh({0}) * 1.01f")
    result = infer(here, saved(), *ONE, "--no-fuse", "--save", "out.npz", status=1)
    assert (result["status"], result["median_s"]) == ("failed", None)
    assert (
        "the first layer that departs is squash (a generated kernel for Tanh), which is off by 0.01"
        in result["message"]
    )
    assert not Path("out.npz").exists()
    assert "has no result" in here.refusal("export", "--whole", "--network", "net.onnx", "--no-fuse")
    (record,) = Path().glob("results/store/*/model/*/*.json")
    assert "Failure:  reproduces" in here.cksweep("replay", record).out


def test_every_missing_operator_is_named_before_anything_is_tuned(here):
    graph = "(float[1, 4, 6, 6] x) => (y) { a = Conv(x, w) \n [odd] b = own.Twist(a) \n y = Hardmax(b) }"
    result = infer(here, saved(graph), status=1)
    assert (result["status"], result["unsupported"]) == ("unsupported", ["own.Twist", "Hardmax"])
    assert "own.Twist (odd)" in result["message"]
    assert not here.journals()


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(float[4] x, int64[2] s) => (y) { y = Reshape(x, s) }", "--input"),
        ("(double[4] x) => (y) { y = Relu(x) }", "no kernels for float64"),
        ("(float[1, 1, 3, 3, 3] x) => (y) { y = ConvTranspose(x, x) }", "3D convolution"),
    ],
)
def test_an_operator_that_cannot_run_so_says_why(here, graph, reason):
    assert reason in infer(here, saved(graph), status=1)["message"]


def test_a_model_too_large_is_a_row_and_allocates_nothing(here):
    result = infer(here, saved(), "--batch", 100_000_000)
    assert result["status"] == "too_large"
    assert not here.journals()


def test_bad_files_are_refused(here):
    Path("cut.onnx").write_bytes(Path(saved()).read_bytes()[:300])
    assert "damaged or cut short" in here.refusal("infer", "cut.onnx")
    np.savez("in.npz", z=np.zeros(3))
    assert "unknown input 'z'" in here.refusal("infer", "net.onnx", "--input", "in.npz")
    assert "not in int8" in here.refusal("infer", "net.onnx", CK_DTYPE="int8")
    assert "describe a whole model" in here.refusal("infer", here.write("list.txt", "mb1ic4ih6oc4kh3"))

    Path("folder").mkdir()
    onnx.save(
        onnx.load("net.onnx"), "folder/net.onnx", save_as_external_data=True, location="w", size_threshold=0
    )
    Path("folder/w").write_bytes(b"short")
    assert "damaged" in here.refusal("infer", "folder/net.onnx")
    Path("folder/w").rename("w")
    assert "'w' are missing" in here.refusal("infer", "folder/net.onnx")
    model = onnx.load("folder/net.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../w"
    Path("folder/net.onnx").write_bytes(model.SerializeToString())
    assert "outside the model's folder" in here.refusal("infer", "folder/net.onnx")


@pytest.mark.slow
def test_external_weights_run_and_float16_reports_its_cost(here):
    model = model_of(LIGHT.replace("N, 5", "N, 5000"), w=(5000,))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights")
    assert infer(here, "net.onnx")["error"] < 1e-6
    assert 1e-5 < infer(here, "net.onnx", CK_DTYPE="float16")["error"] < 1e-3


@pytest.mark.slow
def test_a_sweep_a_comparison_and_a_replay_take_a_model(here):
    saved(LIGHT, w=(5,))
    here.experiment("problems: [{file: net.onnx, infer: true, batch: [1, 3]}]\nportability: true")
    here.snakemake("all", "--cores", "1")
    rows = here.table()
    assert [(row["program"], row["problem"], row["status"]) for row in rows] == [
        ("model", f"net.onnx at batch {batch}", "ok") for batch in (1, 3)
    ]
    assert {row["library"] for row in here.table("libraries")} == {"onnxruntime"}
    assert "net.onnx at batch 3" in Path("results/report.md").read_text()
    shutil.copytree("results", "old")
    assert "net.onnx at batch 3" in here.cksweep("compare", "old", "results", "--json").out
    record = Path("results", rows[0]["record"].removeprefix("results/"))
    assert "reproduces, bit for bit" in here.cksweep("replay", record).out
    here.cksweep("record", "results", "published", "--hardware", "a laptop")
    here.cksweep("unpack", "published", "opened")
    published = "".join(file.read_text() for file in Path("opened").rglob("*.json"))
    assert '"file": "net.onnx"' in published
    assert str(here.folder) not in published
    saved(LIGHT, w=(1,))
    assert "changed since" in here.refusal("replay", record)
    here.experiment("problems: [{file: net.onnx, infer: true}]\nfactors: {seed: [1, 2]}")
    assert "infer does not go with factors" in here.snakemake("all", "--cores", "1", status=2).err


@pytest.mark.slow
def test_the_documented_caffe_net_gives_the_same_answer_from_c_and_python(here, loader):
    shutil.copytree(DATA_ROOT / "examples", "examples")
    running, exporting = (
        line.partition("#")[0].split()[1:] for line in documented("models.md", "sh", 0).splitlines()
    )
    out = here.cksweep(*running, *ONE, "--layers", "--save", "run.npz").out
    assert "Where the time goes" in out
    assert out.splitlines()[-1].startswith("Open results/report.html")
    assert "**lenet.prototxt takes " in Path("results/report.md").read_text()
    here.cksweep(*exporting, "--binaries")
    with np.load("run.npz") as file:
        digit, classes = file["digit"], file["classes"]
    assert classes.sum() == pytest.approx(1)
    digit.tofile("digit")
    subprocess.run(
        [compile_c("examples/model.c", loader, "-Ilenet"), "lenet", "digit", "classes"], check=True
    )
    assert Path("classes").read_bytes() == classes.tobytes()

    script = documented("models.md", "python")
    script += "file = np.load('run.npz')\n"
    script += "assert (model.run({'digit': file['digit']})['classes'] == file['classes']).all()"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, stderr=subprocess.STDOUT)
    assert printed == "(1, 10)\n"

    edit(here.copy_program("conv") / "baseline.cl", "// One element", "// An element")
    assert "have changed since it ran" in here.refusal(*exporting)


def test_a_residual_block_is_two_launches_that_add_in_place():
    graph = """(float[1, 4, 6, 6] x) => (y) {
        r = Relu(x)
        a = Conv(r, w)
        b = BatchNormalization(a, c, c, c, v)
        gate = Sigmoid(b)
        d = Mul(gate, b)
        e = Conv(d, w)
        f = Add(r, e)
        g = Relu(f)
        h = Transpose<perm = [0, 2, 3, 1]>(g)
        y = Softmax(h)
    }"""
    model = model_of(graph, w=(4, 4, 1, 1), c=(4,))
    model.graph.initializer.append(numpy_helper.from_array(np.ones(4, np.float32), "v"))
    first, one, other, *rest = lowered(model, target=Target("nhwc"))[0].steps
    assert (first.kind, one.entry.inputs["activation"]) == ("Relu", "silu")
    assert other.entry.inputs["residual"]
    assert other.entry.inputs["relu"]
    assert [step.kind for step in rest] == ["softmax"]  # the transpose undoes the layout
    assert [step.kind for step in lowered(model)[0].steps[3:]] == ["copy", "softmax"]


def test_spelled_out_attention_reads_the_projections_where_they_are():
    graph = """(float[2, 5, 8] x, float[2, 1, 1, 5] mask) => (y)
    <int64[4] split = {2, 5, 2, 4}, int64[3] whole = {2, 5, 8}, float half = {0.5}> {
        p = MatMul(x, w)
        heads = Reshape(p, split)
        q = Transpose<perm = [0, 2, 1, 3]>(heads)
        k = Transpose<perm = [0, 2, 3, 1]>(heads)
        scaled = Mul(q, half)
        scores = MatMul(scaled, k)
        masked = Add(scores, mask)
        shares = Softmax(masked)
        mixed = MatMul(shares, q)
        joined = Transpose<perm = [0, 2, 1, 3]>(mixed)
        y = Reshape(joined, whole)
    }"""
    steps = lowered(model_of(graph, w=(8, 8)))[0].steps
    for_the_mask = ["part of Attention"] * 2  # they find the rows that see no key, and spread the mask
    assert [step.kind for step in steps] == ["ip", *for_the_mask, "attention"]
    assert (steps[3].entry.inputs["layout"], steps[3].entry.inputs["scale"]) == ("bshd", 0)
