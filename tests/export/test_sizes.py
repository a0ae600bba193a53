"""One export serves several sizes of a model, with one copy of the weights."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from exports import in_c, in_python
from helpers import compile_c, edit

from cksweep.executable.executable import Allocation, Executable
from cksweep.executable.launches import Dispatch
from cksweep.export.sizes import ModelParts, joined
from cksweep.files import DATA_ROOT
from cksweep.tuning.running.builders import Build

SIZES = ("--input-shape", "tokens=12,25")
V, W = np.random.default_rng(0).standard_normal((2, 32, 32), np.float32)
NAMED = """
import numpy as np
from cksweep.runtime import Kernels, open_queue
model = Kernels(open_queue(), "both").model()
print(list(model.entry_points), model.run({"x": np.ones((12, 32), np.float32)}, "tokens=12")["y"].shape)
"""


@pytest.mark.slow
def test_python_and_c_run_each_size(here, loader):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 20]>
        net (float[tokens, 32] x) => (float[tokens, 32] y) {
            a = MatMul(x, v) b = Tanh(a) c = MatMul(b, w) y = Sin(c)
        }""")
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (V, W), "vw"))
    onnx.save(model, "net.onnx")
    here.cksweep("infer", "net.onnx", "--trials", 1, "--json", *SIZES)
    export = ("export", "--whole", "--network", "net.onnx")
    assert "tokens=3 has not run" in here.refusal(*export, "--input-shape", "tokens=12,3")
    here.cksweep(*export, *SIZES, "both")
    here.cksweep(*export, "--input-shape", "tokens=25", "one")
    assert Path("both/weights.bin").read_bytes() == Path("one/weights.bin").read_bytes()
    assert "{TUNED_REUSE" in Path("both/kernels.h").read_text()  # so the loaders below take that step too
    results = json.loads(Path("both/manifest.json").read_text())["model"]["results"]
    assert [each["problem"] for each in results] == ["net.onnx at tokens=25", "net.onnx at tokens=12"]

    example = Path(shutil.copy(DATA_ROOT / "examples/model.c", "."))
    for tokens in (25, 12):
        if tokens == 12:  # the example runs the largest size
            entry = 'tuned_find_entry_point("tokens=12")'
            edit(example, "TUNED_MODEL->buffers", f"{entry}->buffers")
            edit(example, "tuned_model_run(&model,", f"tuned_model_call(&model, {entry},")
        program = compile_c(example, loader, "-Iboth", "-Wpedantic")
        x = np.random.default_rng(tokens).standard_normal((tokens, 32), np.float32)
        right = np.sin(np.tanh(x @ V) @ W)
        np.testing.assert_allclose(in_python(x, "both")[0], right, atol=1e-4)
        np.testing.assert_allclose(in_c(program, "both", x), right.ravel(), atol=1e-4)
    assert in_python(np.ones((3, 32), np.float32), "both") == [
        "BadInput: the inputs are x (3, 32), and this export has only the sizes tokens=25, tokens=12"
    ]
    assert subprocess.check_output([sys.executable, "-c", NAMED]) == b"['tokens=25', 'tokens=12'] (12, 32)\n"


def at_size(size):
    """A model with a weight that every size has, which it packs, and one that depends on the size."""
    lengths = {"x": size, "raw": 4, "positions": size, "packed": 4, "passing": size, "fault": 1}
    roles = ["in", "weights", "weights", "scratch", "scratch", "state"]
    executable = Executable(
        buffers=[
            Allocation(name=name, role=role, dtype="int32", shape=(length,))
            for (name, length), role in zip(lengths.items(), roles, strict=True)
        ],
        prepare=[Dispatch("pack", ["raw", "packed"], [4])],
        launches=[Dispatch("use", ["x", "packed", "positions", "passing", "fault"], [size], program=1)],
        fault="fault",
    )
    weights = {"raw": lambda: np.int32([9, 8, 7, 6]), "positions": lambda: np.arange(size, dtype=np.int32)}
    return ModelParts(executable, [Build("common", ""), Build("own", f"-DN={size}")], weights)


def test_sizes_share_all_but_their_own_constants_and_what_they_prepare():
    executable, programs, weights = joined({"n=2": at_size(2), "n=3": at_size(3)})
    executable = Executable.model_validate(executable.as_json())
    large, small = executable.launches
    assert [a == b for a, b in zip(large.args, small.args, strict=True)] == [True, False, False, True, True]
    assert [programs[launch.program].options for launch in (large, small)] == ["-DN=3", "-DN=2"]
    assert [*weights] == executable.names("weights")
    assert [load().tolist() for load in weights.values()] == [[9, 8, 7, 6], [0, 1, 2], [0, 1]]
    assert executable.entry_points["n=2"].batches == [(1, 2)]
    assert executable.tensors("n=2")["x"].shape == (2,)
    assert executable.buffers[0].shape == (3,)
    assert executable.fault == small.args[-1]
