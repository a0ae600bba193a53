"""Files that are named hf://OWNER/REPO/PATH."""

import json
import sys
from pathlib import Path

import onnx
import pytest
from graphs import floats, parsed

from cksweep.formats import hub

huggingface_hub = pytest.importorskip("huggingface_hub")
NAME = "hf://owner/repo@v1/onnx/net.onnx"


@pytest.fixture(autouse=True)
def nothing_remembered():
    hub._downloaded.cache_clear()


@pytest.fixture
def asked(monkeypatch):
    """Stands in for the library's download, which gives one file at a time. Lists what it was asked for."""
    Path("hub").mkdir()
    model = parsed("y = MatMul(x, w)", {"x": floats(2, 8)}, w=floats(8, 4))
    onnx.save(model, "hub/net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    calls = []

    def download(repository, file, revision):
        calls.append((repository, revision, file))
        target = Path("snapshot", file).absolute()
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(Path("hub", target.name).read_bytes())
        return str(target)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return calls


def test_a_model_comes_with_its_external_weights(here, asked):
    assert "can run it whole" in here.cksweep("problems", NAME).out
    assert asked == [("owner/repo", "v1", "onnx/net.onnx"), ("owner/repo", "v1", "onnx/net.data")]


@pytest.mark.slow
def test_a_result_keeps_the_name_and_is_exported_by_it(here, asked):
    assert (
        json.loads(here.cksweep("infer", NAME, "--trials", 1, "--json").out)["results"][0]["status"] == "ok"
    )
    (record,) = Path("results/store").glob("*/model/*/*.json")
    assert json.loads(record.read_text())["task"]["problem"]["source"]["file"] == NAME
    here.cksweep("export", "--whole", "--network", NAME, "out")
    here.sweep(f"network={NAME}", "trials=1")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hf://owner/net.onnx", "is named hf://OWNER/REPO/PATH"),
        ("hf://owner/repo/../net.onnx", "is named hf://OWNER/REPO/PATH"),
        ("hf://owner/repo/other.onnx", "hf://owner/repo/other.onnx cannot be downloaded"),
    ],
)
def test_a_bad_name_is_refused(here, asked, name, words):
    assert words in here.refusal("problems", name)


def test_a_missing_extra_is_named(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "cksweep[hub]" in here.refusal("problems", NAME)


@pytest.mark.slow
def test_a_real_quantised_model_is_listed_in_int8(here):
    repository, file = "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"
    try:
        huggingface_hub.hf_hub_download(repository, file)
    except (huggingface_hub.errors.HfHubHTTPError, huggingface_hub.errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    layers = here.problems(f"hf://{repository}/{file}", "--input-shape", "sequence_length=16")
    assert [layer["dtype"] for layer in layers if layer["program"] == "ip"] == ["int8"] * 36
    assert layers[0]["runs_whole"]
