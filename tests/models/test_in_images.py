"""A model's tensors stay in images from layer to layer, through generated kernels too."""

import json

import numpy as np
import onnx
import pytest
from graphs import agreeing, expected_of, floats, lowered, parsed

from cksweep.models.codegen import layouts
from cksweep.models.steps import Target
from cksweep.runtime import Kernels, open_queue

# MobileNetV3's block, with its gate and its residual, and then a pooling and a classifier.
BLOCK = """
    a = Conv<pads=[1, 1, 1, 1]>(x, first)
    b = Conv<pads=[1, 1, 1, 1], group=CHANNELS>(a, depthwise)
    mean = GlobalAveragePool(b)
    squeezed = Conv(mean, mix)
    gate = HardSigmoid(squeezed)
    gated = Mul(b, gate)
    c = Conv(gated, mix)
    sum = Add(c, a)
    d = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(sum)
    e = Conv(d, mix)
    f = Tanh(e)
    g = Conv(f, mix)
    flat = Flatten(g)
    y = MatMul(flat, classes)
"""


def block(channels=6):
    inputs = {"x": floats(2, 3, 6, 4)}
    weights = {"first": floats(channels, 3, 3, 3), "depthwise": floats(channels, 1, 3, 3)}
    weights |= {"mix": floats(channels, channels, 1, 1) / 2, "classes": floats(6 * channels, 5)}
    return parsed(BLOCK.replace("CHANNELS", str(channels)), inputs, **weights), inputs


def test_only_single_pixels_and_the_classifier_are_in_buffers():
    steps = lowered(block(8)[0], target=Target("images"))[0].steps
    assert [step.name for step in steps if step.result.is_image] == [
        "a",
        "a",
        "b",
        "gated",
        "c",
        "d",
        "e",
        "g",
    ]
    assert [step.name for step in steps if step.epilogue and step.result.is_image] == ["c", "e"]


@pytest.mark.parametrize("halves", [False, True])
def test_it_agrees(oclgrind, halves):
    agreeing([block(6), block(8)], oclgrind, Target("images", halves=halves))


def test_a_tensor_past_the_limit_lies_in_a_buffer(oclgrind, monkeypatch):
    monkeypatch.setattr(layouts, "IMAGE_SIDE", 12)  # rows, which the tensors have only after the pooling
    steps = lowered(block()[0], target=Target("images"))[0].steps
    storages = [step.entry.inputs.get("storage") for step in steps if step.kind == "conv"]
    assert storages == [None, None, None, "image", "image"]
    agreeing([block()], oclgrind, Target("images"))


@pytest.mark.slow
def test_its_export_agrees(here):
    model, inputs = block()
    onnx.save(model, "net.onnx")
    done = here.cksweep("infer", "net.onnx", "--layout", "images", "--trials", 2, "--json")
    assert json.loads(done.out)["results"][0]["layout"] == "images"
    here.cksweep("export", "--whole", "--network", "net.onnx", "--layout", "images", "out")
    found = Kernels(open_queue("pocl"), "out").model().run(inputs)
    assert np.allclose(found["y"], expected_of(model, inputs)["y"], atol=1e-3)
