"""A whole model's label has its sizes, however they were given."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from cksweep.experiments.work import whole_models
from cksweep.problems.network import Reading
from cksweep.problems.variables import Variables


@pytest.mark.parametrize(
    ("stated", "given", "sizes"),
    [
        ("batch, tokens", (1, 12), " at tokens=12"),
        ("batch, tokens", (2, 12), " at batch=2, tokens=12"),
        ("1, ?", (1, 12), " at x=1x12"),
        ("1, 12", (1, 12), ""),
    ],
)
def test_the_sizes_that_the_inputs_settle_are_in_the_label(stated, given, sizes):
    graph = f"net (float[{stated}] x) => (float[{stated}] y) {{ y = Abs(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}'), "net.onnx")
    np.savez("in.npz", x=np.ones(given, np.float32))
    (problem,) = whole_models(Path("net.onnx"), Reading(sample="in.npz"), Variables({}))
    assert problem.label == f"net.onnx{sizes}, on in.npz"
