"""Quantised models in each of their forms, and the check that follows their roundings."""

import json

import numpy as np
import onnx
import pytest
from graphs import agreeing, expected_of, floats, lowered, outputs_of, parsed
from onnxruntime import quantization
from random_graphs import Graph

from cksweep.inference.checking.levels import levels_error
from cksweep.models.operators.int8 import conversions
from cksweep.models.steps import Target

RNG = np.random.default_rng(0)
QDQ, QOPERATOR = quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator
INT8, UINT8 = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
FORMS = {
    "qdq": {"quant_format": QDQ, "per_channel": True},
    "qdq unsigned": {"quant_format": QDQ, "activation_type": UINT8, "weight_type": UINT8},
    "qoperator": {"quant_format": QOPERATOR, "activation_type": UINT8, "per_channel": True},
    "qoperator signed": {"quant_format": QOPERATOR},
    "dynamic": {"per_channel": True},
    "dynamic unsigned": {"weight_type": UINT8},
}


def levels(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def quantised(model, inputs, form):
    """Quantises a model with onnxruntime's tool, and saves it as net.onnx."""

    class Samples(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    onnx.save(model, "floats.onnx")
    if form.startswith("dynamic"):
        quantization.quantize_dynamic("floats.onnx", "net.onnx", **FORMS[form])
    else:
        quantization.quantize_static("floats.onnx", "net.onnx", Samples(), **FORMS[form])
    return onnx.load("net.onnx")


def small_resnet(form):
    text = """a = Conv<pads = [1, 1, 1, 1]>(x, first, bias)
        b = Relu(a)
        c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        d = Conv<pads = [1, 1, 1, 1]>(c, second, bias)
        e = Add(d, c)
        f = Relu(e)
        g = Conv<group = 16, pads = [1, 1, 1, 1]>(f, depthwise)
        h = GlobalAveragePool(g)
        i = Flatten(h)
        y = Gemm<transB = 1>(i, last, bias)"""
    weights = {"first": floats(16, 3, 3, 3), "second": floats(16, 16, 3, 3) / 9, "last": floats(16, 16)}
    inputs = {"x": floats(1, 3, 12, 12)}
    model = parsed(text, inputs, bias=floats(16), depthwise=floats(16, 1, 3, 3), **weights)
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, (1, 16)))
    return quantised(model, inputs, form)


def infer(here, *args, **keywords):
    out = here.cksweep("infer", "net.onnx", "--trials", 1, *args, "--json", **keywords).out
    return json.loads(out)["results"][0]


@pytest.mark.parametrize("form", ["qdq", "qoperator"])
def test_tensors_stay_in_bytes_between_layers_and_a_layer_in_floats_says_so(form):
    steps, _ = lowered(small_resnet(form))
    layers = [step for step in steps.steps if step.entry]
    assert [step.entry.dtype for step in layers] == ["int8", "int8", "float32", "int8"]
    assert "run dequantised" in layers[2].entry.note
    in_int8 = [step for step in layers if step.entry.dtype == "int8"]
    assert {step.buffers[name].dtype for step in in_int8 for name in "xy"} <= {"uint8"}
    assert layers[1].content.name.startswith(("e", "f"))  # the sum is in its epilogue


def test_integer_sums_are_exact_with_any_zero_points(oclgrind):
    cases = []
    for x_type, w_type, w_zero in (
        ("uint8", "int8", 0),
        ("int8", "int8", 0),
        ("uint8", "uint8", 128),
        ("uint8", "uint8", 77),
    ):
        constants = {"x_zero": levels(x_type), "w_zero": np.array(w_zero, w_type)}
        rows, image = {"x": levels(x_type, 2, 3, 20)}, {"x": levels(x_type, 2, 6, 5, 4)}
        text = "y = MatMulInteger(x, w, x_zero, w_zero)"
        cases.append((parsed(text, rows, w=levels(w_type, 20, 7), **constants), rows))
        text = "y = ConvInteger<pads = [1, 0, 2, 1], strides = [2, 1], group = 2>(x, w, x_zero, w_zero)"
        cases.append((parsed(text, image, w=levels(w_type, 8, 3, 3, 2), **constants), image))
    assert [lowered(model)[0].entries[0].dtype for model, _ in cases] == ["int8"] * 6 + ["float32"] * 2
    agreeing(cases, oclgrind, limit=0)


def test_sums_that_a_float_might_not_hold_are_refused_by_name():
    model = parsed("y = MatMulInteger(x, w)", {"x": levels("uint8", 1, 300)}, w=levels("int8", 300, 2))
    (reason,) = lowered(model)[0].reasons
    assert reason == "MatMulInteger (y): sums of more than 258 products must be cast to float32"


@pytest.mark.slow
def test_onnxruntimes_own_operators_on_levels_agree(oclgrind):
    image, rows, real = (
        {"x": levels("uint8", 1, 4, 6, 6)},
        {"x": levels("uint8", 5, 16)},
        {"x": floats(5, 16)},
    )
    constants = {
        "s": 0.021,
        "z": np.uint8(120),
        "t": 0.033,
        "u": np.uint8(100),
        "fine": 1 / 256,
        "zero": np.uint8(0),
    }
    constants |= {"w": levels("int8", 16, 16), "ws": np.abs(floats(16)) / 999, "wz": np.zeros(16, np.int8)}
    constants |= {
        "whole": levels("int8", 16).astype(np.int32) * 9,
        "bias": floats(16),
        "flags": floats(16) > 0,
    }
    nodes = [
        ("QLinearAdd(x, s, z, x, t, u, t, z)", image),
        ("QLinearMul(x, s, z, x, t, u, t, z)", image),
        ("QLinearSigmoid(x, s, z, fine, zero)", image),
        ("QLinearLeakyRelu<alpha = 0.2>(x, s, z, t, u)", image),
        ("QLinearSoftmax<axis = 1, opset = 11>(x, s, z, fine, zero)", image),
        ("QLinearSoftmax<axis = 1, opset = 13>(x, s, z, fine, zero)", image),
        ("QLinearAveragePool<kernel_shape = [3, 3], channels_last = 1>(x, s, z, t, u)", image),
        ("QLinearGlobalAveragePool(x, s, z, t, u)", image),
        ("QLinearConcat<axis = 1>(t, z, x, s, z, x, t, u)", image),
        ("QLinearWhere(flags, x, s, z, x, t, u, t, z)", rows),
        ("QGemm<transB = 1>(x, s, z, w, ws, wz, whole, t, u)", rows),
        ("QGemm<alpha = 0.5>(x, s, z, w, ws, wz, whole)", rows),
        ("MatMulIntegerToFloat(x, w, s, ws, z, wz, bias)", rows),
        ("DynamicQuantizeMatMul(x, w, ws, wz, bias)", real),
        ("QuantizeLinear(x, s, z)", real),
    ]
    cases = [(parsed(f"y = com.microsoft.{text}", inputs, **constants), inputs) for text, inputs in nodes]
    found = outputs_of([(lowered(model)[0], inputs) for model, inputs in cases], oclgrind)
    for (text, _), case, outputs in zip(nodes, cases, found, strict=True):
        expected = expected_of(*case)["y"]
        if expected.dtype.kind == "f":
            assert np.allclose(outputs["y"], expected, 1e-4, 1e-5), text
        else:
            assert not levels_error(outputs["y"], expected, after_hidden=False), text


def test_levels_may_differ_as_roundings_do_and_in_no_other_way():
    exact = RNG.normal(0, 40, 10_000)

    def error(values, after_hidden=False):
        found, expected = (np.clip(np.rint(each), 0, 255).astype(np.uint8) for each in (values, exact))
        return levels_error(found, expected, after_hidden=after_hidden)

    assert error(exact + 0.01) == 0
    assert error(exact + 1) > 0.9
    assert error(exact * 1.02) > 0.3
    exact[0], spoilt = 50, np.concatenate([[53], exact[1:]])
    assert (error(spoilt), error(spoilt, after_hidden=True)) == (3, 0)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_random_graphs_agree_in_each_form(here, form):
    graph = Graph([*FORMS].index(form))
    model = graph.model(6, first=[graph.layer, graph.layer, graph.along, graph.layer])
    quantised(model, graph.inputs, form)
    assert infer(here)["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "status"), [("flips", 0), ("zero point", 1), ("scale", 1)])
def test_the_check_allows_other_roundings_and_catches_a_wrong_zero_point_or_scale(
    here, monkeypatch, fault, status
):
    small_resnet("qdq")
    right = conversions._levels

    def faulty(x, scale, zero, dtype):
        if x.shape == (1, 16, 12, 12):  # after the first layer
            pattern = {"flips": "{0} + 0.05f * {1}", "zero point": "{0} + {1}", "scale": "{0} * 1.02f"}[fault]
            x = conversions.mapped(pattern, x, scale)
        return right(x, scale, zero, dtype)

    monkeypatch.setattr(conversions, "_levels", faulty)
    result = infer(here, status=status)
    if status:
        assert "the first layer that departs is b (conv, " in result["message"]
    else:
        assert result["error"] < 1e-6


@pytest.mark.slow
def test_a_bias_near_the_end_of_int32_does_not_wrap_around(here):
    constants = {
        "s": 0.02,
        "z": np.uint8(128),
        "w": levels("int8", 4, 16, 3, 3),
        "none": np.zeros(4, np.int8),
    }
    constants |= {
        "scales": np.float32([1e-8, 1e-8, 1e-3, 1e-3]),
        "bias": np.int32([2**31 - 9, 9 - 2**31, 7, 0]),
    }
    text = "y = QLinearConv(x, s, z, w, scales, none, s, z, bias)"
    onnx.save(parsed(text, {"x": levels("uint8", 1, 16, 8, 8)}, **constants), "net.onnx")
    assert infer(here, "--save", "out.npz")["status"] == "ok"
    assert np.unique(np.load("out.npz")["y"][0, :2]).tolist() == [128 - 21, 128 + 21]


def test_a_model_in_int8_has_its_convolutions_in_nhwc_on_any_device():
    steps, _ = lowered(small_resnet("qdq"), target=Target("nc4hw4", is_cpu=False))
    assert {entry.inputs["layout"] for entry in steps.entries if entry.program == "conv"} == {"nhwc"}


@pytest.mark.slow
@pytest.mark.parametrize("form", ["qdq", "dynamic"])
def test_a_model_agrees_on_a_gpu(here, gpu, monkeypatch, form):
    monkeypatch.setenv("OCL_ICD_VENDORS", gpu.library)
    small_resnet(form)
    assert infer(here, "--device", gpu.id)["status"] == "ok"
