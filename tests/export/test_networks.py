"""A network's file from end to end: swept, reported, exported, and run by a C program."""

import json
import re
import shlex
import shutil
import subprocess

import numpy as np
import pytest
from helpers import compile_c, documented

from cksweep.files import DATA_ROOT

TWINS = """input: "x" input_shape { dim: [1, 3, 6, 6] }
layer { name: "one" type: "Softmax" bottom: "x" top: "x" }
layer { name: "relu" type: "ReLU" bottom: "x" top: "x" }
layer { name: "two \\"*/ ??/" type: "Softmax" bottom: "x" top: "x" }
"""


def run_layer(program, folder, layer, **inputs):
    for name, array in inputs.items():
        array.tofile(name)
    done = subprocess.run([program, folder, layer], capture_output=True, text=True, check=True)
    assert "another device" not in done.stderr
    return np.fromfile("y", np.float32)


@pytest.mark.slow
def test_the_documented_lenet_goes_to_a_report_and_to_kernels_that_c_runs(here, loader):
    here.cksweep("init")
    shutil.copytree(DATA_ROOT / "examples", "examples")
    listing, sweep, export = (
        shlex.split(line, comments=True)[1:] for line in documented("models.md", "sh", 2).splitlines()
    )
    assert "Problems: 6." in here.cksweep(*listing).out
    here.snakemake(*sweep, "trials=1", "roofline=false")
    rows = here.table()
    assert [(row["name"], row["status"]) for row in rows] == [
        (name, "ok") for name in ("c1", "c3", "c5", "f6", "scores", "classes")
    ]
    assert re.search("lenet.prototxt.*Pooling", (here.folder / "results/report.md").read_text(), re.DOTALL)

    here.cksweep(*export, "--binaries")
    shutil.rmtree("results")
    folder = here.folder / "lenet-kernels"
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["total_s"] == pytest.approx(sum(float(row["median_s"]) for row in rows))
    assert [layer["name"] for layer in manifest["layers"] if layer["left_out"]] == ["s2", "s4"]
    assert manifest["layers"][0]["fused"] == ["c1_relu"]
    program = compile_c("examples/layer.c", loader, f"-I{folder}")

    rng = np.random.default_rng(1)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(6, 14, 14), (16, 6, 5, 5), 16])
    windows = np.lib.stride_tricks.sliding_window_view(x, (5, 5), (1, 2))
    right = (np.einsum("cyxij,ocij->oyx", windows, w) + bias[:, None, None]).ravel().clip(0)
    (folder / "c3.cl").unlink()  # so that the binary runs
    np.testing.assert_allclose(run_layer(program, folder, "c3", x=x, w=w, bias=bias), right, atol=1e-4)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [120, (84, 120), 84])
    (folder / "f6.bin").unlink()
    right = (w @ x + bias).clip(0)
    np.testing.assert_allclose(run_layer(program, folder, "f6", x=x, w=w, bias=bias), right, atol=1e-4)


@pytest.mark.slow
def test_equal_layers_are_tuned_once_and_an_export_spares_the_users_files(here, loader):
    net = here.write("net", TWINS)
    result = here.run("--problems", net, "--trials", 1)
    assert result["repeats"] == 2

    here.write("out/kernels.h", "mine")
    assert "no export wrote it" in here.refusal("export", "out")
    (here.folder / "out/kernels.h").rename("out/mine.h")
    for _ in range(2):
        manifest = json.loads(here.cksweep("export", "--network", net, "--json", "out").out)
    assert [layer["operation"] for layer in manifest["layers"]] == ["one", None, "one"]
    assert manifest["total_s"] == 2 * result["best"]["median_s"] and (here.folder / "out/mine.h").exists()
    program = compile_c(DATA_ROOT / "examples/layer.c", loader, "-Iout")
    y = run_layer(program, "out", manifest["layers"][2]["name"], x=np.zeros(108, np.float32))
    np.testing.assert_allclose(y, 1 / 3, rtol=1e-6)

    assert "has not been tuned" in here.refusal("export", "--network", net, "--batch", 3, "other")
    assert "--network FILE" in here.refusal("export", "--batch", 3, "other")


def test_an_experiment_takes_files_and_shows_what_cannot_run(here):
    here.write("nets/list", "3x5_n'soft' ic2id4oc3kd2_n'cube'")
    here.experiment("problems: [{file: nets/list, batch: 4}]\nbudget: {trials: 1}")
    here.sweep()
    rows = {row["name"]: row for row in here.table()}
    assert (rows["soft"]["status"], rows["soft"]["input_height"]) == ("ok", "4")
    assert rows["cube"]["status"] == "unsupported" and "3D" in rows["cube"]["message"]


@pytest.mark.slow
def test_an_export_names_the_heavy_layers_that_it_lacks_and_fails(here):
    cubes = " ".join(f"mb1ic2id4oc{outputs}kd2_n'cube{outputs}'" for outputs in range(1, 7))
    net = here.write("net", f"2x108:108x7_n'product' {cubes}")  # 3,024 FLOPs, and 864 for each output
    here.experiment("problems: [{file: net}]\nbudget: {trials: 1}")
    here.sweep()
    for flags in ([], ["--network", net]):
        done = here.cksweep("export", *flags, status=1)
        assert re.fullmatch(r".*no kernel for cube6, cube5, cube4, cube3 and 2 more: .*3D.*\n", done.err)
        assert "serve: 1 of 7" in done.out
        assert "covers 14.3% of the FLOPs" in done.out


@pytest.mark.slow
def test_the_documented_translation_of_an_ops_prof_command(here):
    echo, run = map(shlex.split, documented("formats.md", "sh", 1).splitlines())
    here.write(echo[-1], echo[1])
    command = run[2:]
    small, vector = here.run_all(*command)
    assert (small["tune"], small["best"]["variant"], vector["best"]["variant"]) == (
        "small",
        "tiled",
        "packed",
    )
    assert small["best"]["config"] == {"TM": 4, "TN": 4, "BM": 32, "BN": 32, "BK": 8, "SPLIT": 1}
    assert (vector["best"]["config"]["MR"], vector["best"]["config"]["VW"]) == (8, 8)
    assert "fastest" in here.cksweep("run", *command).out
    assert "`=` is missing" in here.refusal("run", *command[:3], "(a=(Kb=4),tag(use_be=ocl))")
