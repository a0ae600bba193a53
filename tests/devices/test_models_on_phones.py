"""A language model and TFLite files through the agent, on the stand-in phone."""

import json
from pathlib import Path

import numpy as np
import pytest
from decoders import Type, tiny
from test_phones import attach  # noqa: F401

from cksweep.networks.reading import import_models
from cksweep.problems.network import Reading


@pytest.mark.slow
def test_a_phone_decodes_in_batches_that_it_can_bear(here, attach):  # noqa: F811
    phone, path, prompt = attach("R58M"), tiny(blocks=4, kind=Type.Q4_0), [5, 17, 3]
    options = ("--tokens", "5,17,3", "-n", 6, "--chunk", 4, "--trials", 1, "--device", "adreno", "--json")
    (result,) = json.loads(here.cksweep("generate", path, *options).out)["results"]
    (model,) = import_models(path, Reading(), 0)
    tokens = np.array(prompt + result["tokens"][:-1])
    logits = model.reference.logits(tokens, np.arange(8), [*range(2, 8)])
    assert logits.argmax(axis=1).tolist() == result["tokens"]
    assert max(phone.notes("queued")) == 16


@pytest.mark.slow
@pytest.mark.parametrize("is_quantised", [False, True])
def test_a_tflite_file_agrees_on_a_phone(here, attach, is_quantised):  # noqa: F811
    pytest.importorskip("ai_edge_litert")
    from lite import in_int8, small_mobilenet

    attach("R58M")
    net = small_mobilenet()
    Path("net.tflite").write_bytes(in_int8(net.finished(), net.x) if is_quantised else net.finished())
    options = ("--trials", 1, "--device", "adreno", "--json")
    (result,) = json.loads(here.cksweep("infer", "net.tflite", *options).out)["results"]
    assert (result["status"], result["device"]["transport"]) == ("ok", "adb")
