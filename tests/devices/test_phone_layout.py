"""On the stand-in phone, a network's layers are tuned and exported in the layout that `infer` runs."""

import json
from pathlib import Path

import onnx
import pytest
from graphs import floats, parsed
from test_phones import attach, phone  # noqa: F401


@pytest.mark.slow
@pytest.mark.usefixtures("phone")
def test_a_run_of_the_layers_warms_infer_and_serves_an_export(here):
    text = "a = Conv(x, w) \n b = Add(a, x) \n y = Relu(b)"
    onnx.save(parsed(text, {"x": floats(1, 6, 3, 3)}, w=floats(6, 6, 1, 1)), "net.onnx")
    layer = here.run("--problems", "net.onnx", "--trials", 1)
    assert (layer["device"]["transport"], layer["inputs"]["layout"]) == ("adb", "nc4hw4")
    infer = "infer", "net.onnx", "--trials", 1, "--layout", "nc4hw4", "--json"  # else it tries images too
    (model,) = json.loads(here.cksweep(*infer).out)["results"]
    assert (model["status"], model["layout"], len(here.events("trial"))) == ("ok", "nc4hw4", 1)

    here.cksweep("export", "--network", "net.onnx")
    (operation,) = json.loads(Path("export/manifest.json").read_text())["operations"]
    assert operation["inputs"]["layout"] == "nc4hw4"
    assert {buffer["name"]: buffer["role"] for buffer in operation["buffers"]}["y"] == "inout"  # the residual
    assert "not been tuned" in here.refusal("export", "other", "--network", "net.onnx", "--layout", "nchw")
