"""Exporting and loading hold little beside the weights, and a program is built only once."""

import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from exports import compiled, in_c, in_python

from cksweep.executable.executable import Allocation, Executable, LoadStep
from cksweep.executable.launches import Dispatch
from cksweep.export.folder import write_export
from cksweep.export.manifest import describe_device, describe_executable

WARNING = """
from cksweep.runtime import open_queue
from cksweep.runtime.compiler import Compiler
for _ in range(2):
    Compiler(open_queue()).program('#pragma message "hello"\\n#warning this\\n__kernel void k() {}', "")
"""


def test_weights_that_are_only_packed_take_turns_in_one_buffer():
    words = {"x": 1, "a": 2, "b": 3, "unused": 9, "A": 2, "B": 3}
    roles = ["in", "weights", "weights", "weights", "scratch", "scratch"]
    executable = Executable(
        buffers=[
            Allocation(name=name, role=role, dtype="int32", shape=(count,))
            for (name, count), role in zip(words.items(), roles, strict=True)
        ],
        prepare=[Dispatch("pack", ["a", "A"], [2]), Dispatch("pack", ["b", "B"], [3])],
        launches=[Dispatch("use", ["x", "A", "B"], [2])],
    )
    x, a, b, _, packed_a, packed_b = range(6)
    assert executable.loading() == [
        LoadStep("allocate", a, nbytes=12),
        LoadStep("allocate", packed_a, nbytes=8),
        LoadStep("prepare", 0),
        LoadStep("reuse", b, previous=a),
        LoadStep("allocate", packed_b, nbytes=12),
        LoadStep("prepare", 1),
        LoadStep("free", b, nbytes=12),
        LoadStep("allocate", x, nbytes=4),
    ]
    assert executable.peak_bytes() == 32
    assert executable.weight_offsets() == {"a": 0, "b": 8, "unused": 20}


def test_a_file_that_comes_in_pieces_is_never_held_whole(pocl):
    empty = Executable(buffers=[], prepare=[], launches=[])
    operation = {"name": "none", "options": "", **describe_executable(empty)}
    operation |= dict.fromkeys(("source", "binary", "ptx_target", "median_s"))
    manifest = {"device": describe_device(pocl), "layers": [], "operations": [operation]}
    write_export(Path("out"), manifest, {})  # compiles the templates
    tracemalloc.start()
    write_export(Path("out"), manifest, {"weights.bin": (bytes(1 << 20) for _ in range(16))})
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert Path("out/weights.bin").stat().st_size == 16 << 20
    assert peak < 4 << 20


@pytest.mark.slow
def test_both_runtimes_keep_their_programs_and_replace_damaged_ones(here, loader, cache):
    w = np.arange(300_001, dtype=np.float32)  # more than one of the loaders' pieces
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 20]>
        net (float[{w.size}] x) => (float[{w.size}] y) {{ y = Add(x, w) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    onnx.save(model, "net.onnx")
    here.cksweep("infer", "net.onnx", "--json")
    assert "as 1 launch," in " ".join(here.cksweep("export", "--whole", "--network", "net.onnx").out.split())
    program, kept, right = compiled("export", loader), cache / "cksweep/programs", (2 * w).tolist()
    for run in (lambda: in_python(w, "export")[0], lambda: in_c(program, "export", w)):
        shutil.rmtree(kept, ignore_errors=True)
        assert run() == right
        (binary,) = kept.iterdir()
        written = binary.stat()
        assert run() == right
        assert binary.stat().st_mtime_ns == written.st_mtime_ns
        binary.write_bytes(binary.read_bytes()[:100])
        assert run() == right
        assert binary.stat().st_size > 100

    shutil.rmtree(kept)
    assert in_c(compiled("export", loader, "-DTUNED_CACHE=NULL"), "export", w) == right
    assert in_c(compiled("export", loader, '-DTUNED_CACHE="my/own"'), "export", w) == right
    assert not kept.exists()
    assert len([*Path("my/own").iterdir()]) == 1


@pytest.mark.slow
def test_the_compilers_remarks_are_not_printed():
    done = subprocess.run([sys.executable, "-c", WARNING], capture_output=True, text=True, check=True)
    assert done.stderr == ""
