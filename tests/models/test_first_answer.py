"""`infer` answers from the starts before it searches, and keeps that answer if it is stopped."""

import json
import signal
import subprocess
import sys

import onnx
import pytest
from graphs import floats, parsed
from helpers import as_in_a_terminal

from cksweep.inference.measuring import ModelRunner

pytestmark = pytest.mark.slow


@pytest.fixture
def net(here):
    weights = {"first": floats(64, 48), "second": floats(48, 32)}
    model = parsed("a = MatMul(x, first)\n y = MatMul(a, second)", {"x": floats(16, 64)}, **weights)
    onnx.save(model, "net.onnx")
    return "net.onnx"


def test_ctrl_c_keeps_the_first_answer_which_exports_and_is_never_taken_for_the_result(here, net):
    command = [sys.executable, "-m", "cksweep", "infer", net, "--trials", "1000", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, **pipes, text=True, preexec_fn=as_in_a_terminal) as process:
        assert any("untuned" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate(timeout=60)
    assert process.returncode == 130 and "Traceback" not in err
    (result,) = json.loads(out)["results"]
    assert (result["status"], "untuned" in result["doubts"]) == ("ok", True)
    assert result["error"] < 1e-6
    here.cksweep("export", "--whole", "--network", net, "shipped")
    assert (here.folder / "shipped/manifest.json").exists()

    (again,) = json.loads(here.cksweep("infer", net, "--trials", 1000, "--seconds", 1, "--json").out)[
        "results"
    ]
    assert not again["reused"] and "untuned" not in again["doubts"]


def test_a_short_search_has_no_first_answer(here, net):
    assert "untuned" not in here.cksweep("infer", net, "--trials", 2).err


def test_a_wrong_first_answer_is_not_shown_and_the_search_goes_on(here, net, monkeypatch):
    first_answer = ModelRunner.first_answer

    def with_a_fault(runner, winners):
        with monkeypatch.context() as patch:
            patch.setattr(runner.measurer.expectations(), "errors", lambda *_: {"y": 1.0})
            return first_answer(runner, winners)

    monkeypatch.setattr(ModelRunner, "first_answer", with_a_fault)
    done = here.cksweep("infer", net, "--trials", 7, "--seconds", 1, "--json")
    assert "untuned" not in done.err
    assert json.loads(done.out)["results"][0]["status"] == "ok"
