"""Quantised models, as people put them on a phone, agree through the agent on the stand-in."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import floats, parsed
from test_phones import attach, phone  # noqa: F401


def infer(here, file):
    (result,) = json.loads(here.cksweep("infer", file, "--trials", 1, "--json").out)["results"]
    assert result["device"]["transport"] == "adb"
    return result


@pytest.mark.slow
@pytest.mark.usefixtures("phone")
def test_an_onnx_model_in_int8_agrees(here):
    text = """q = QuantizeLinear(x, s, z)
        c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, z, w, s, none, s, z)
        y = DequantizeLinear(c, s, z)"""
    constants = {"s": 0.01, "z": np.uint8(120), "w": (floats(8, 4, 3, 3) * 30).astype(np.int8)}
    onnx.save(parsed(text, {"x": floats(1, 4, 6, 6)}, none=np.int8(0), **constants), "net.onnx")
    assert infer(here, "net.onnx")["status"] == "ok"
    assert here.problems("net.onnx")[0]["dtype"] == "int8"


@pytest.mark.slow
@pytest.mark.usefixtures("phone")
def test_a_tflite_model_in_int8_agrees(here):
    lite = pytest.importorskip("lite")
    net = lite.small_mobilenet()
    Path("net.tflite").write_bytes(lite.in_int8(net.finished(), net.x))
    assert infer(here, "net.tflite")["status"] == "ok"
