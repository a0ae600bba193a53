"""ONNX's own node tests, for every operator and type that docs/models.md lists."""

import functools
import os
import re
import warnings

import numpy as np
import onnx
import pytest
from graphs import lowered, outputs_of
from schedules import at_random, device_of

from cksweep.files import DATA_ROOT
from cksweep.models.codegen.kernels import C_TYPES
from cksweep.models.decompositions import DECOMPOSITIONS
from cksweep.models.operators import OPERATORS
from cksweep.models.steps import Target

FOLDED = {"Constant", "Range", "Shape", "Size"}
PARTS = 2
SAMPLED = int(os.environ.get("CKSWEEP_TEST_EVERY_NODE", 40))  # where each kernel takes long to compile
# The cases that go past a limit which the docs give, with the words that refuse them.
LIMITS = {
    r"test_training_dropout|_training_mode": "training mode",
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "disagree",
    r"test_convtranspose_3d": "3D convolution",
}


def documented_operators():
    page = (DATA_ROOT / "docs" / "models.md").read_text().partition("## Operators")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| [^|]+ \| ([A-Z][^|]+) \|$", page, re.MULTILINE)
    return {name for row in rows for name in row.split(", ")}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@functools.cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        everything = collect_testcases(None)
    listed, found = documented_operators(), []
    for case in everything:
        graph = case.model.graph
        inputs, outputs = ([*map(as_array, side)] for side in case.data_sets[0])
        typed = all(
            isinstance(a, np.ndarray | np.generic) and a.dtype.name in C_TYPES for a in inputs + outputs
        )
        if (
            len(graph.node) == 1
            and graph.node[0].op_type in listed
            and "_expanded" not in case.name
            and typed
        ):
            found.append((case, dict(zip((each.name for each in graph.input), inputs, strict=True)), outputs))
    return found


def test_the_docs_list_the_operators():
    assert (
        documented_operators() == {name for name in OPERATORS if "." not in name} | {*DECOMPOSITIONS} | FOLDED
    )


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("driver", ["oclgrind", "gpu", "pocl", "intel", "agent"])
def test_onnxs_node_tests_pass(request, monkeypatch, driver, part):
    at_random(monkeypatch, part)
    device = device_of(request, driver)
    every = 1 if driver in ("oclgrind", "gpu") else SAMPLED
    runs, wanted = [], []
    for case, inputs, outputs in cases()[part :: PARTS * every]:
        steps, _ = lowered(case.model, inputs, Target(is_cpu=bool(part)))
        limit = next((words for pattern, words in LIMITS.items() if re.search(pattern, case.name)), None)
        if limit:
            assert limit in steps.reasons[0]
            continue
        assert not steps.reasons, case.name
        runs.append((steps, inputs))
        wanted.append((case, outputs))
    assert len(runs) > 350 // every
    wrong = []
    for found, (case, outputs) in zip(outputs_of(runs, device), wanted, strict=True):
        for info, expected in zip(case.model.graph.output, outputs, strict=True):
            array = found[info.name]
            alike = (array.dtype, array.shape) == (expected.dtype, expected.shape)
            limits = {"rtol": case.rtol, "atol": case.atol, "equal_nan": True}
            is_float = array.dtype.kind == "f"
            if not (
                alike and (np.allclose(array, expected, **limits) if is_float else (array == expected).all())
            ):
                wrong.append(f"{case.name}: {info.name}")
    assert not wrong
