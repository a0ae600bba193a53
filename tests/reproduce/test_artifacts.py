"""`cksweep pack` and `repeat`."""

import json
import os
import subprocess
import sys
import tarfile
import venv
import zipfile

import pytest
from helpers import edit

from cksweep.files import DATA_ROOT
from cksweep.reproduce.environment import write_environment
from cksweep.store.folders import read_folder

STUDY = "problems: [{program: demo}]\nbudget: {trials: 1}\n"


@pytest.fixture
def packed(here, demo, tmp_path):
    here.experiment(STUDY)
    here.sweep()
    here.cksweep("pack", tmp_path / "study.tar.gz")
    return tmp_path / "study.tar.gz"


@pytest.fixture
def review(tmp_path, monkeypatch):
    def enter():
        (tmp_path / "review").mkdir()
        monkeypatch.chdir(tmp_path / "review")
        return tmp_path / "review"

    return enter


def repeated(here, artifact, **keywords):
    return json.loads(here.cksweep("repeat", artifact, "--json", "--trust", **keywords).out)["results"]


def test_a_study_repeats_in_an_empty_folder(here, packed, review, pocl):
    assert "not empty" in here.refusal("repeat", packed)
    folder = review()
    (row,) = repeated(here, packed)
    assert (row["answer"], row["new_device"]) == ("identical", pocl.id)
    (old,), (new,) = (read_folder(folder / name).records for name in ("original", "results"))
    assert old.best.measured_at <= new.best.measured_at  # in whole seconds
    assert old.best.samples_s != new.best.samples_s and row["new_median_s"] == new.best.median_s
    for name in ("experiment.yaml", "programs/demo/kernel.cl", "original/report.html", "results/report.html"):
        assert (folder / name).is_file()
    assert set(json.loads((folder / "artifact.json").read_text())["versions"]) >= {"cksweep", "python", "os"}
    assert repeated(here, packed) == repeated(here, ".") == [row]

    edit(folder / "programs/demo/kernel.cl", "2.0f", "3.0f")
    assert "`cksweep repeat .` goes on" in here.refusal("repeat", packed)
    assert repeated(here, ".", status=1)[0]["answer"] == "newly failing"


def test_what_could_not_be_repeated_is_not_packed(here, packed, demo):
    before = packed.read_bytes()
    assert "no such file" in here.refusal("pack", packed, "--add", "figure.py")
    assert ".tar.gz" in here.refusal("pack", "study.zip")
    edit(demo / "kernel.cl", "2.0f", "2.00f")
    assert "has changed since; run the sweep again" in here.refusal("pack", packed)
    assert packed.read_bytes() == before


def test_a_file_that_is_no_artifact_is_refused(here, packed, review, tmp_path):
    cut = tmp_path / "cut.tar.gz"
    cut.write_bytes(packed.read_bytes()[:100_000])
    with tarfile.open(tmp_path / "other.tar.gz", "w:gz") as archive:
        archive.add("experiment.yaml")
    folder = review()
    for file in (cut, tmp_path / "other.tar.gz", here.folder / "experiment.yaml", here.folder):
        assert "is no artifact" in here.refusal("repeat", file)
    assert "gone.tar.gz" in here.refusal("repeat", "gone.tar.gz")
    assert not any(folder.iterdir())


@pytest.mark.slow
def test_merged_results_are_packed_and_repeated(here, demo, review, tmp_path):
    here.run("demo", "--trials", 1)
    here.run("softmax", "--trials", 1, "--results", tmp_path / "laptop", CK_WIDTH=10, CK_HEIGHT=2)
    here.cksweep("report", tmp_path / "laptop")
    here.cksweep("pack", tmp_path / "study.tgz")
    folder = review()
    rows = repeated(here, tmp_path / "study.tgz")
    assert [(row["problem"].split()[0], row["holds"]) for row in rows] == [("demo", True), ("softmax", True)]
    assert (folder / "programs/softmax/program.py").is_file()


@pytest.mark.slow
def test_the_readmes_commands_install_the_pinned_environment(here, packed, review):
    folder = review()
    subprocess.run(["tar", "xf", packed, "--strip-components=1"], check=True)
    _, install, repeat = (folder / "README.md").read_text().split("```sh\n")[1].split("\n")[:3]
    venv.create(".venv")  # with this environment's pip, since Debian's Python cannot install one
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", ".venv/bin/python", *install.split()[1:]], check=True
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OCL_ICD")}
    done = subprocess.run(repeat.split(), capture_output=True, text=True, env=environment)
    assert "Answers: 1 of 1 reproduce." in done.stdout, done.stderr
    assert "the original ran with" not in done.stderr


@pytest.mark.slow
def test_a_checkouts_other_programs_stay_out_of_the_wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(DATA_ROOT)
    write_environment(tmp_path, [], {"scal"})
    with zipfile.ZipFile(next(tmp_path.glob("environment/*.whl"))) as wheel:
        names = [name.split("/") for name in wheel.namelist()]
    assert {parts[2] for parts in names if parts[1] == "programs"} == {"scal", "common"}


@pytest.mark.slow
def test_a_file_that_a_library_reads_is_packed_and_its_path_is_not(here, tmp_path):
    folder = here.copy_program("softmax")
    outside = here.write(tmp_path / "outside.txt", "")
    reading = f"open({here.write('data.txt', '').name!r}).close(), open(os.environ['OUTSIDE']).close()"
    wrapper = f"""
import os
usual = with_numpy
def with_numpy(*arguments, **keywords):
    {reading}
    return usual(*arguments, **keywords)
"""
    (folder / "libraries.py").write_text((folder / "libraries.py").read_text() + wrapper)
    here.run("softmax", "--trials", 1, "--library", "numpy", CK_WIDTH=10, CK_HEIGHT=2, OUTSIDE=outside)
    done = here.cksweep("pack", "study.tar.gz")
    assert "data.txt" in done.out and "outside.txt is outside this folder" in done.err
    with tarfile.open("study.tar.gz") as archive:
        assert not any(
            b"outside.txt" in archive.extractfile(each).read() for each in archive if each.isfile()
        )
