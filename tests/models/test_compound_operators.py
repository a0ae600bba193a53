"""The operators that are rewritten or unrolled, on what ONNX's node tests lack, and cutting a model."""

import json

import numpy as np
import onnx
import pytest
from graphs import agreeing, floats, lowered, parsed

from cksweep.inference.checking.decisions import decision_of
from cksweep.models.passes import simplified

RNG = np.random.default_rng(0)


def case(text, inputs, **constants):
    return parsed(text, inputs, **constants), inputs


@pytest.mark.slow
def test_onnxruntimes_fused_operators_agree(oclgrind):
    image, rows = {"x": floats(1, 3, 5, 5)}, {"x": floats(2, 3, 4, 4)}
    conv = {"w": floats(3, 3, 1, 1), "b": floats(3)}
    ids = {"ids": np.int32([[3, 1, 4], [1, 5, 0]]), "mask": np.int32([[1, 1, 0], [1, 0, 0]])}
    tables = {"words": floats(6, 8), "places": floats(5, 8, seed=1), "kinds": floats(2, 8), "g": floats(8)}
    cases = [
        case('y = com.microsoft.FusedConv<activation = "Relu">(x, w, b, x)', image, **conv),
        case(
            'y = com.microsoft.FusedConv<activation = "Clip", activation_params = [0.1, 0.5]>(x, w)',
            image,
            **conv,
        ),
        case(
            'y = com.microsoft.FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w)',
            image,
            **conv,
        ),
        case(
            'y = com.microsoft.FusedGemm<activation = "Elu", activation_alpha = 0.3, transB = 1>(x, x)',
            {"x": floats(3, 4)},
        ),
        case("y = com.microsoft.FusedMatMul<alpha = 0.5, transA = 1>(x, x)", rows),
        case("y = com.microsoft.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, x)", rows),
        case(
            "y, n, s = com.microsoft.EmbedLayerNormalization(ids, mask, words, places, kinds, g, g, mask)",
            ids,
            **tables,
        ),
        case(
            "y, n = com.microsoft.QEmbedLayerNormalization"
            "(ids, mask, words, places, kinds, g, g, mask, s, s, t, s, t, z, u, z, u, z)",
            ids,
            **{name: (128 + 100 * table).astype(np.uint8) for name, table in tables.items()},
            **{"s": 0.01, "t": 0.02, "z": np.uint8(128), "u": np.uint8(99)},
        ),
    ]
    agreeing(cases, oclgrind, limit=1e-5)


@pytest.mark.slow
def test_onnxruntimes_attention_agrees(oclgrind):
    x, weights = {"x": floats(2, 3, 16)}, {"w": floats(16, 48) / 2, "b": floats(48)}
    marks, scores = np.int32([[1, 1, 0], [0, 1, 1]]), floats(1, 2, 3, 3)
    three = x | {"k": floats(2, 5, 16, seed=1), "v": floats(2, 5, 16, seed=2)}
    split = x | {"k": floats(2, 2, 5, 8, seed=1), "v": floats(2, 2, 5, 8, seed=2)}
    own, multi = "com.microsoft.Attention<num_heads = 2", "com.microsoft.MultiHeadAttention<num_heads = 2"
    in_bytes = {"w": RNG.integers(-60, 60, (16, 48), np.int8), "b": floats(48), "s": 0.01, "z": np.uint8(120)}
    cases = [
        case(f"y = {own}>(x, w, b, mask)", x | {"mask": np.int32([2, 3])}, **weights),
        case(
            f'y = {own}, scale = 0.2>(x, w, b, mask, "", scores)',
            x | {"mask": marks},
            scores=scores,
            **weights,
        ),
        case(f"y = {own}, qkv_hidden_sizes = [20, 20, 8]>(x, w, b)", x, **weights),
        case(
            f'y, all = {own}, unidirectional = 1>(x, w, b, "", past)',
            x | {"past": floats(2, 2, 2, 4, 8)},
            **weights,
        ),
        case(
            f"y = {multi}>(x, k, v, b, mask)",
            three | {"mask": np.int32([[1] * 5, [1, 0, 1, 1, 0]])},
            **weights,
        ),
        case(f"y = {multi}>(x, k, v)", split),
        case(f'y, keys, values = {multi}, unidirectional = 1>(x, x, x, "", "", "", k, v)', split),
        case(
            "y = com.microsoft.QAttention<num_heads = 2>(x, w, b, s, s, mask, z)",
            {"x": RNG.integers(0, 256, (2, 3, 16), np.uint8), "mask": marks},
            **in_bytes,
        ),
    ]
    agreeing(cases, oclgrind, limit=1e-5)


@pytest.mark.slow
def test_einsum_volumes_and_indexing_agree(oclgrind):
    a, volume = {"a": floats(2, 3, 4)}, {"x": floats(2, 4, 5, 4, 6)}
    places = np.array([[1, -1], [0, 2]])
    cases = [
        case('y = Einsum<equation = "bij,hjk,bik->hb">(a, w, a)', a, w=floats(5, 4, 4)),
        case('y = Einsum<equation = "...j,jjk">(a, w)', a, w=floats(4, 4, 2)),
        case('y = Einsum<equation = "bij,bk->kjb">(a, w)', a, w=floats(1, 5)),
        case(
            "y = Conv<group = 2, strides = [2, 1, 2], dilations = [2, 1, 1],"
            "pads = [2, 0, 1, 1, 1, 0]>(x, w, b)",
            volume,
            w=floats(6, 2, 3, 2, 2),
            b=floats(6),
        ),
        case('y = Conv<auto_pad = "SAME_LOWER", strides = [2, 2, 2]>(x, w)', volume, w=floats(3, 4, 2, 3, 1)),
        case("y = ScatterND(a, places, u)", a, places=places, u=floats(2, 4, seed=1)),
        case("y = ScatterND(a, places, u)", a | {"places": places}, u=floats(2, 4, seed=1)),
        case(
            "y = ScatterElements<axis = 2>(a, places, u)", a, places=places[None], u=floats(1, 2, 2, seed=1)
        ),
        case("y, at = TopK<axis = 0>(x, k)", {"x": np.round(floats(1100, 1), 1)}, k=np.array([70])),
    ]
    agreeing(cases, oclgrind, limit=1e-5)


def recurrent(operator, gates, attributes="", steps=4):
    inputs = {"x": floats(steps, 3, 5), "lengths": np.int32([steps, 1, 2]), "h": floats(2, 3, 4)}
    outputs = "y, last, cell" if operator == "LSTM" else "y, last"
    attributes = f'hidden_size = 4, direction = "bidirectional" {attributes}'
    text = f"{outputs} = {operator}<{attributes}>(x, w, r, b, lengths, h)"
    return case(text, inputs, w=floats(2, gates * 4, 5), r=floats(2, gates * 4, 4), b=floats(2, gates * 8))


@pytest.mark.slow
def test_recurrent_layers_agree_in_both_directions_with_lengths(oclgrind):
    cases = [
        recurrent("LSTM", 4),
        recurrent("LSTM", 4, ", input_forget = 1"),
        recurrent("GRU", 3),
        recurrent("GRU", 3, ", linear_before_reset = 1"),
        recurrent("RNN", 1, ', activations = ["Relu", "Tanh"], clip = 0.7'),
    ]
    agreeing(cases, oclgrind, limit=1e-5)


def test_more_steps_of_a_recurrent_layer_need_no_more_kernels():
    def sources(steps):
        made = lowered(recurrent("LSTM", 4, steps=steps)[0])[0].steps
        return {code.source for step in made if (code := step.kernel or step.epilogue)}

    assert len(sources(20)) == len(sources(5))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "y = com.microsoft.Attention<num_heads = 2, do_rotary = 1>(x, w, b)",
            "does not implement do_rotary=1",
        ),
        ("y = com.microsoft.Attention<num_heads = 2>(x, w, b, ends)", "does not implement a mask of 2"),
    ],
)
def test_a_use_that_cannot_be_rewritten_is_refused_by_name(text, words):
    model, _ = case(text, {"x": floats(1, 3, 16)}, w=floats(16, 48), b=floats(48), ends=np.int32([3, 0]))
    (reason,) = lowered(model)[0].reasons
    assert words in reason


def test_topk_may_order_a_near_tie_either_way():
    scores = {"s": np.float32([0.1, 0.9, 0.90001, 0.5])}
    _, model = lowered(parsed("s = Sin(x) \n y, at = TopK(s, k)", {"x": floats(4)}, k=np.array([3])))
    decision = decision_of(simplified(model).output_tensors["at"])
    assert decision.is_near_tie(np.array([1, 2, 0]), scores, 1e-3).tolist() == [True, True, False]


def detector():
    text = "boxes = MatMul(x, w) \n scores = Sigmoid(s) \n kept = NonMaxSuppression(boxes, scores, most)"
    inputs = {"x": floats(1, 6, 8), "s": floats(1, 2, 6)}
    onnx.save(parsed(text, inputs, w=floats(8, 4), most=np.array([3])), "net.onnx")


def test_outputs_cuts_a_model_before_what_cannot_run(here):
    detector()
    assert "cannot run it: NonMaxSuppression" in here.cksweep("problems", "net.onnx").out
    assert "can run it whole" in here.cksweep("problems", "net.onnx", "--outputs", "boxes,scores").out
    assert "unknown tensor 'box'" in here.refusal("problems", "net.onnx", "--outputs", "box")


@pytest.mark.slow
def test_a_model_that_is_cut_runs_and_is_exported(here):
    detector()
    cut = ["--outputs", "boxes", "--outputs", "scores"]
    (result,) = json.loads(here.cksweep("infer", "net.onnx", *cut, "--trials", 1, "--json").out)["results"]
    assert (result["model"], [*result["errors"]]) == ("net.onnx up to boxes and scores", ["boxes", "scores"])
    here.cksweep("export", "--whole", "--network", "net.onnx", *cut, "out")


def test_a_model_of_light_layers_is_listed(here):
    onnx.save(parsed("y = Relu(x)", {"x": floats(2, 3)}), "net.onnx")
    out = here.cksweep("problems", "net.onnx").out
    assert "Light layers, which are not timed: 1 Relu.\n`cksweep infer` can run it whole." in out
    assert here.problems("net.onnx") == []


def test_an_opset_that_onnxruntime_refuses_is_named_before_anything_is_tuned(here):
    inputs, newest = {"x": floats(2, 2)}, onnx.defs.onnx_opset_version()
    onnx.save(parsed("y = MatMul(x, x)", inputs, opset=newest), "net.onnx")  # an older opset says the same
    assert "can run it whole" in here.cksweep("problems", "net.onnx").out
    onnx.save(parsed("y = MatMul(x, x)", inputs, opset=999), "net.onnx")
    assert "refuses opset 999" in here.cksweep("problems", "net.onnx").out
    assert "refuses opset 999" in here.refusal("infer", "net.onnx")
    assert not here.journals()
