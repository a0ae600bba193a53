"""What `infer` checks a model on, what it lets pass, and what stays known of a failure."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import expected_of, floats, lowered, parsed

from cksweep.errors import BadInput
from cksweep.inference.checking.answers import LIMITS, error_of
from cksweep.inference.checking.decisions import decision_of
from cksweep.models.operators import elementwise
from cksweep.models.passes import simplified
from cksweep.models.samples import samples
from cksweep.runtime import Kernels, open_queue

HALF = {"CK_DTYPE": "float16"}


def infer(here, model, *args, **keywords):
    onnx.save(model, "net.onnx")
    out = here.cksweep("infer", "net.onnx", "--trials", 1, *args, "--json", **keywords).out
    (result,) = json.loads(out)["results"]
    return result


def exported(here, *args, **keywords):
    here.cksweep("export", "--whole", "--network", "net.onnx", "out", *args, **keywords)
    return Kernels(open_queue("pocl"), "out").model()


def test_the_samples_have_padding_real_ids_and_positions_and_larger_values():
    whole = np.ones((2, 8), np.int64)
    inputs = {"ids": whole[:, :3], "position_ids": whole[:, :3], "attention_mask": whole, "x": floats(9, 9)}
    text = (
        "flat = Identity(ids) \n a = Gather(words, flat) \n b = Gather(places, position_ids) \n y = Add(a, b)"
    )
    _, model = lowered(parsed(text, inputs, words=floats(1000, 4), places=floats(20, 4)))
    plain, right, left, larger, other = (sample.inputs for sample in samples(model, simplified(model), 0))
    assert plain["attention_mask"].all()
    assert plain["position_ids"].tolist() == [[5, 6, 7]] * 2
    assert len(np.unique(plain["ids"])) == 6
    assert right["attention_mask"].tolist() == [[1] * 5 + [0] * 3, [1] * 4 + [0] * 4]
    assert left["attention_mask"].tolist() == [[0] * 3 + [1] * 5, [0] * 4 + [1] * 4]
    assert np.abs(larger["x"]).max() > 8
    assert (other["ids"].min(), other["ids"].max(), other["position_ids"].max()) == (0, 999, 19)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("operator", "fault", "words"),
    [
        ("Where", "{1}", "with masks padded on the right"),
        ("Tanh", "fabs({0}) > 2 ? 0 : tanh({0})", "with larger"),
    ],
)
def test_a_kernel_that_is_right_only_on_mild_inputs_fails(here, monkeypatch, operator, fault, words):
    monkeypatch.setitem(elementwise.PATTERNS, operator, fault)
    inputs = {"x": floats(2, 8), "keep": np.ones((2, 8), bool)}
    model = parsed("t = Tanh(x) \n y = Where(keep, t, zero)", inputs, zero=0.0)
    assert words in infer(here, model, status=1)["message"]


def test_one_element_far_off_is_wrong_in_float16():
    logits = np.random.default_rng(0).standard_normal(32_000).astype(np.float32)
    dropped = logits.copy()
    dropped[logits.argmax()] = np.sort(logits)[-477]
    assert error_of(dropped, logits) > LIMITS["float16"]
    logits[:100] = dropped[:100] = np.finfo(np.float32).min
    assert error_of(dropped, logits) > LIMITS["float16"]
    assert error_of(logits.copy(), logits) == 0


@pytest.mark.slow
def test_a_reference_of_nan_proves_nothing(here):
    inputs = {"x": floats(2, 32)}
    weights = {"w": floats(32, 8) * 2e5, "w2": floats(8, 8) * 1e-5}
    model = parsed("l = Log(x) \n h = MatMul(l, w) \n y = MatMul(h, w2)", inputs, **weights)
    assert (
        infer(here, model, "--save", "run.npz", **HALF)["checked"][0] == "seeded inputs, with positive floats"
    )
    assert (np.load("run.npz")["x"] > 0).all()
    positive = {"x": floats(2, 32, seed=1) + 1.1}
    assert error_of(exported(here, **HALF).run(positive)["y"], expected_of(model, positive)["y"]) < 1e-3

    onnx.save(parsed("n = Sub(x, far) \n y = Sqrt(n)", inputs, far=100.0), "net.onnx")
    assert "all NaN, which proves nothing; give inputs" in here.refusal("infer", "net.onnx")


@pytest.mark.slow
@pytest.mark.parametrize(
    "decision",
    [
        "y = ArgMax<axis = 1>(l)",
        "a = ArgMin<axis = 1, keepdims = 0>(l) \n y = Cast<to = 6>(a)",
        "y = Greater(l, zero)",
        "y = Cast<to = 6>(l)",
    ],
)
def test_a_near_tie_may_fall_either_way(here, decision):
    model = parsed(
        f"l = Conv(x, w) \n {decision}", {"x": floats(1, 8, 64, 64)}, w=floats(21, 8, 1, 1), zero=0.0
    )
    assert infer(here, model, **HALF)["status"] == "ok"


def test_a_decision_that_is_no_near_tie_is_wrong():
    _, model = lowered(parsed("l = Neg(x) \n y = ArgMax<axis = 1>(l) ", {"x": floats(4, 3)}))
    reference = {"l": np.float32([[1, 0.999, 0.5]] * 4)}
    is_near = decision_of(simplified(model).output_tensors["y"]).is_near_tie(
        np.array([[0], [1], [2], [7]]), reference, 1e-2
    )
    assert is_near.ravel().tolist() == [True, True, False, False]


@pytest.mark.slow
def test_a_failure_on_the_users_input_outlives_a_seeded_pass(here):
    inputs = {"x": floats(2, 64)}
    text = "h = MatMul(x, w) \n y = LayerNormalization(h, g)"
    model = parsed(text, inputs, w=floats(64, 64) * 100, g=np.ones(64, np.float32))
    np.savez("large.npz", x=inputs["x"] * 300)
    np.savez("other.npz", x=inputs["x"])
    export = ("export", "--whole", "--network", "net.onnx", "out")
    assert infer(here, model, **HALF)["status"] == "ok"
    assert "has not run" in here.refusal(*export, "--sample", "other.npz", **HALF)
    assert infer(here, model, "--input", "large.npz", status=1, **HALF)["status"] == "failed"
    assert infer(here, model, **HALF)["status"] == "ok"
    here.cksweep("report", status=None)
    rows = {row["problem"]: row["status"] for row in here.table() if row["program"] == "model"}
    assert rows == {"net.onnx": "ok", "net.onnx, on large.npz": "failed"}
    assert "large.npz" in here.refusal(*export, "--sample", "large.npz", **HALF)
    assert "large.npz" in here.refusal(*export, **HALF)
    assert not Path("out").exists()


@pytest.mark.slow
def test_a_refused_model_stays_in_the_report(here):
    inputs = {"x": floats(2, 4)}
    onnx.save(parsed("y = Hardmax(x)", inputs), "refused.onnx")
    here.cksweep("infer", "refused.onnx", status=1)
    onnx.save(parsed("y = Relu(x)", inputs), "net.onnx")
    here.cksweep("infer", "net.onnx")
    assert {row["problem"]: row["status"] for row in here.table()} == {
        "refused.onnx": "unsupported",
        "net.onnx": "ok",
    }
    assert "Hardmax" in Path("results/report.md").read_text()


@pytest.mark.slow
def test_an_index_outside_its_table_is_an_error(here):
    table = floats(10, 4)
    model = parsed("y = Gather(table, ids)", {"ids": np.array([0, 1])}, table=table)
    infer(here, model)
    run = exported(here).run
    for index in (10, -11, 2**32 + 1):
        with pytest.raises(BadInput, match="outside its table"):
            run({"ids": np.array([0, index])})
        assert run({"ids": np.array([9, -10])})["y"].tolist() == table[[9, 0]].tolist()
    np.savez("in.npz", ids=[0, 10])
    assert "out of data bounds" in here.refusal("infer", "net.onnx", "--input", "in.npz")
    onnx.save(parsed("y = Gather(x, at)", {"x": table}, at=np.array(12)), "net.onnx")
    assert "the index 12 lies outside its table of 10" in here.refusal("infer", "net.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["#5", "#2", "allow_pickle", "file"])
def test_an_input_may_have_any_name(here, name):
    inputs = {name: floats(2, 32)}
    text = f'h = MatMul("{name}", w) \n t = Tanh(h) \n u = MatMul(t, w) \n y = Add(u, "{name}")'
    model = parsed(text, inputs, w=floats(32, 32))
    infer(here, model, "--save", "run.npz")
    assert set(np.load("run.npz")) == {name, "y"}
    assert error_of(exported(here).run(inputs)["y"], expected_of(model, inputs)["y"]) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize(("level", "is_lossy"), [(0, False), (4, True)])
def test_only_a_model_that_asks_for_it_gets_lossy_kernels(here, level, is_lossy):
    text = f"y = com.microsoft.MatMulNBits<K = 64, N = 8, block_size = 32, accuracy_level = {level}>(x, w, s)"
    weights = np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8)
    infer(here, parsed(text, {"x": floats(1, 64)}, w=weights, s=floats(8, 2)))
    (layer,) = Path().glob("results/store/*/qgemm/*/*.json")
    assert json.loads(layer.read_text())["task"]["restriction"]["lossy"] == is_lossy
