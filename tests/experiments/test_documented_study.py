"""docs/studies.md, run small."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import INTEL, documented

from cksweep.api import BadInput
from cksweep.study import tune


@pytest.fixture
def matvec(here):
    for name, language in {"kernel.cl": "c", "program.yaml": "yaml", "program.py": "python"}.items():
        here.write(f"programs/matvec/{name}", documented("studies.md", language))


@pytest.mark.slow
def test_from_a_kernel_to_a_figure_and_a_repeat(here, matvec, pocl, intel, monkeypatch):
    monkeypatch.setenv("OCL_ICD_FILENAMES", INTEL)
    study = documented("studies.md", "yaml", 1).replace("trials: 4", "trials: 1")
    here.experiment(study.replace("1024, width: [256, 1024, 4096]", "64, width: [35, 64]"))
    assert "2 problems x 4 combinations x 3 repetitions x 2 devices: 48 tunings" in here.snakemake("all").err
    assert [(row["status"], row["repetitions"]) for row in here.table()] == [("ok", "3")] * 16
    assert {row["device"] for row in here.table()} == {pocl.id, intel.id}
    assert len(here.table("trials")) == 48
    libraries = here.table("libraries")
    assert [(row["library"], row["status"]) for row in libraries] == [("clblast", "ok"), ("numpy", "ok")] * 16
    assert all(row["version"] and float(row["speedup"]) > 0 for row in libraries)

    here.write("figure.py", documented("studies.md", "python", 1) + "assert len(axes.lines) == 8\n")
    subprocess.run([sys.executable, "figure.py"], check=True)
    assert (here.folder / "figure.png").read_bytes().startswith(b"\x89PNG")

    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    script = documented("studies.md", "sh")
    done = subprocess.run(
        ["sh", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert done.returncode == 0, done.stderr
    assert "Answers: 16 of 16 reproduce." in done.stdout
    assert len(here.table("trials", "../review/results")) == 48
    assert (here.folder / "../review/figure.py").is_file()


def test_the_call_from_a_notebook(here, matvec):
    names = {}
    exec(documented("studies.md", "python", 3), names)
    found = names["found"]
    assert [(row["input_width"], row["step"]) for row in found.trials] == [
        (100, 1),
        (100, 2),
        (200, 1),
        (200, 2),
    ]
    assert [row["status"] for row in found.libraries] == ["ok", "ok"]
    assert names["fastest"]["median_s"] > 0
    json.dumps(found)

    journals = here.journals()
    again = tune("matvec", {"height": np.int64(64), "width": np.array([100, 200])}, trials=2)
    assert again.trials == found.trials
    assert here.journals() == journals
    with pytest.raises(BadInput, match="repetitions"):
        tune("matvec", repetition=3)


@pytest.mark.slow
def test_the_library_and_the_strategy(here, demo):
    here.write("programs/demo/libraries.py", documented("studies.md", "python", 2))
    here.write("strategies/dice.py", documented("studies.md", "python", 4))
    result = here.run("demo", "--strategy", "dice", "--library", "numpy", "--trials", 3)
    assert [trial["status"] for trial in result["trials"]] == ["ok"] * 3
    assert result["libraries"][0]["status"] == "ok"
