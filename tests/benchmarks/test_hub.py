"""The benchmark of real models, on those that need no PyTorch. It downloads them."""

import pytest

from cksweep.files import DATA_ROOT


@pytest.mark.slow
@pytest.mark.parametrize("model", ["minilm_int8", "minilm_session", "piper"])
def test_a_real_models_flops_are_those_that_onnxruntime_runs(monkeypatch, tmp_path, model):
    errors = pytest.importorskip("huggingface_hub.errors")
    monkeypatch.syspath_prepend(DATA_ROOT / "benchmarks")
    try:
        layers, _, expected = __import__("hub").measure(model, tmp_path)
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert sum(layer.flops * layer.repeats for layer in layers) == expected
    assert [layer.name for layer in layers if layer.unsupported] == []
