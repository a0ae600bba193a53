"""A whole model's result is packed and repeated like any other."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from cksweep.formats import hub


def save(name, nodes):
    graph = f"net (float[2, 16] x) => (float[2, 16] y) {{ {nodes} }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> {graph}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype=np.float32), "w"))
    onnx.save(model, name, save_as_external_data="MatMul" in nodes, location="net.data", size_threshold=0)


def repeated(here, artifact, monkeypatch):
    review = here.folder.with_name("review")
    review.mkdir()
    monkeypatch.chdir(review)
    rows = json.loads(here.cksweep("repeat", artifact, "--json").out)["results"]
    return {row["problem"]: row["answer"] for row in rows}


@pytest.mark.slow
def test_a_model_is_packed_with_its_files_unless_they_have_changed(here, monkeypatch):
    save("net.onnx", "h = MatMul(x, w) y = Sin(h)")
    save("edited.onnx", "y = Abs(x)")
    for name in ("net.onnx", "edited.onnx"):
        here.cksweep("infer", name, "--trials", 1, "--json")
    save("edited.onnx", "y = Neg(x)")
    artifact = here.folder / "study.tar.gz"
    assert "have changed since" in here.cksweep("pack", artifact).err
    answers = repeated(here, artifact, monkeypatch)
    assert answers.pop("net.onnx") == "identical"
    assert [*answers.values()] == ["identical"]  # its one layer
    assert "\nonnxruntime\n" in Path("environment/requirements.txt").read_text()
    assert Path("net.data").is_file()
    assert not Path("edited.onnx").exists()


@pytest.mark.slow
def test_a_model_on_the_hub_is_packed_by_its_name_and_digest(here, tmp_path, monkeypatch):
    downloaded = tmp_path / "net.onnx"  # a stand-in for the hub
    save(downloaded, "y = Abs(x)")
    monkeypatch.setattr(hub, "_downloaded", {"hf://owner/repo/net.onnx": downloaded}.__getitem__)
    here.cksweep("infer", "hf://owner/repo/net.onnx", "--json")
    artifact = here.folder / "study.tar.gz"
    here.cksweep("pack", artifact)
    with tarfile.open(artifact) as archive:
        assert not [name for name in archive.getnames() if name.endswith(".onnx")]
    assert [*repeated(here, artifact, monkeypatch).values()] == ["identical"]
    shutil.rmtree("results")
    save(downloaded, "y = Neg(x)")
    assert "have changed since" in here.refusal("repeat", ".")
