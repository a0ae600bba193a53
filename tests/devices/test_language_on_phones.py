"""A language model through the agent, on the stand-in phone."""

import json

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
