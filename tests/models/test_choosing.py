"""Choosing among models: accuracy against a reference, the tails of the latency, and a sustained run."""

import csv
import itertools
from contextlib import closing
from pathlib import Path

import made_up
import numpy as np
import onnx
import onnxruntime
import pytest
from browser import CHROMIUM, Browser
from onnx import numpy_helper, parser

from cksweep.inference import sustaining
from cksweep.report.answer import answer
from cksweep.report.grid import Grid
from cksweep.report.model_tables import about, language_tests, unbeaten
from cksweep.store.schema import Accuracy, LanguageRun, LanguageTest, Stretch, Sustained
from cksweep.support.stats import tails

WEIGHTS = np.random.default_rng(0).uniform(-1, 1, 6).astype(np.float32)
SAMPLES = np.random.default_rng(1).standard_normal((20, 3, 6)).astype(np.float32)
GPU = made_up.device("gpu")


def saved(path, weights=WEIGHTS, graph="(float[N, 6] x) => (float[N, 6] y) { a = Tanh(x) \n y = Mul(a, w) }"):
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> net {graph}')
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path)
    return path


def rows():
    with Path("results/tables/models.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_several_models_get_one_table_whose_accuracy_agrees_with_onnxruntimes_own_runs(here):
    files = [saved("exact/net.onnx"), saved("rough/net.onnx", np.round(2 * WEIGHTS) / 2)]
    np.savez("samples.npz", x=SAMPLES)
    out = here.cksweep("infer", *files, "--reference", files[0], "--samples", "samples.npz").out
    assert "Cosine and top-1 are against net.onnx on 20 samples." in " ".join(out.split())
    assert "Where the time goes" not in out
    right, found = (
        [onnxruntime.InferenceSession(file).run(None, {"x": x})[0] for x in SAMPLES] for file in files
    )
    cosines = [
        np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in zip(right, found, strict=True)
    ]
    exact, rough = rows()
    assert [exact["model"], rough["model"]] == ["exact/net.onnx at 3x6", "rough/net.onnx at 3x6"]
    assert (float(exact["cosine"]), exact["top1"]) == (pytest.approx(1), "1.0")
    assert float(rough["cosine"]) == pytest.approx(np.mean(cosines), abs=1e-5) and np.mean(cosines) < 0.99
    assert float(rough["top1"]) == pytest.approx(np.mean(np.argmax(right, -1) == np.argmax(found, -1)))
    assert float(rough["error"]) < 1e-5  # against its own file
    assert float(rough["p90_s"]) <= float(rough["p99_s"]) < float(rough["first_result_s"])
    assert int(rough["file_bytes"]) == Path(files[1]).stat().st_size and int(rough["peak_bytes"]) > 0

    out = here.cksweep("infer", files[1], "--input-shape", "3x6", "--sustain", "0.6", "--layers").out
    assert " settles at " in out and "Where the time goes" in out
    (again,) = (row for row in rows() if row["steady_s"])
    assert again["cosine"] == rough["cosine"] and int(again["runs"]) > int(rough["runs"])


@pytest.mark.parametrize(
    "arrays, options, cause",
    [
        ({"x": SAMPLES, "z": SAMPLES[:2]}, [], "as many as the others"),
        ({"z": SAMPLES}, [], "--samples s.npz: "),
        ({"x": SAMPLES}, ["--input-shape", "2x6"], "is 2x6, and a sample is 3x6"),
        ({"x": SAMPLES}, ["--reference", "sums.onnx"], "is 3x6, and that of sums.onnx is 3"),
        ({"x": np.nan * SAMPLES}, [], "NaN on a sample"),
        ({"x": SAMPLES}, ["--sustain", "0"], "--sustain 0: "),
    ],
)
def test_what_cannot_be_compared_is_refused_before_anything_is_measured(here, arrays, options, cause):
    np.savez("s.npz", **arrays)
    saved("sums.onnx", graph="(float[N, 6] x) => (float[N] y) { y = MatMul(x, w) }")
    assert cause in here.refusal("infer", saved("net.onnx"), "--samples", "s.npz", *options)
    assert not Path("results/store").exists()


def test_the_tails_are_by_the_nearest_rank():
    assert tails(range(1, 201)) == {"p90_s": 180, "p99_s": 198, "runs": 200}
    assert tails([3, 1, 2]) == {"p90_s": 3, "p99_s": 3, "runs": 3}


def test_a_sustained_run_gives_the_speed_that_is_left_at_its_end(monkeypatch):
    clock = [0.0]

    def sample(count):
        seconds = 0.01 if clock[0] < 30 else 0.025  # a stand-in for a device that throttles
        clock[0] += count * seconds
        return [seconds] * count

    monkeypatch.setattr(sustaining, "readings", lambda _: (30 + clock[0] / 2, None))
    run, runs = sustaining.sustain(sample, GPU, 60, lambda: clock[0])
    assert (run.stretches[0].median_s, run.steady_s) == (0.01, 0.025)
    assert run.stretches[-1].end_s == pytest.approx(60, abs=0.2) == sum(runs)
    assert all(a.temperature_c < b.temperature_c for a, b in itertools.pairwise(run.stretches))


def choices():
    def choice(label, seconds, cosine, basis="one", **more):
        accuracy = Accuracy(reference="f32.onnx", basis=basis, samples=8, cosine=cosine, top1=0.875)
        return made_up.model(
            GPU, seconds, label=label, accuracy=accuracy, p90_s=seconds, p99_s=2 * seconds, runs=100, **more
        )

    stretches = [Stretch(end_s=at, median_s=1e-3 * min(at, 3), temperature_c=40 + at) for at in range(1, 9)]
    return [
        choice("f32.onnx", 4e-3, 1.0),
        choice("int8.onnx", 1e-3, 0.98, sustained=Sustained(stretches=stretches)),
        choice("q4.onnx", 2e-3, 0.9),
        choice("other.onnx", 1e-4, 1.0, basis="another"),
        choice("busy.onnx", 1e-4, 1.0).marked(busy=True),
    ]


def test_the_answer_names_the_choices_that_nothing_beats_on_the_same_samples():
    assert [record.task.problem.label for record in unbeaten(choices())] == ["int8.onnx", "f32.onnx"]
    choice, steady, *_ = answer(Grid(choices()))
    assert choice.claim == "int8.onnx on Gpu is the fastest choice: 1.00 ms, cosine 0.98000"
    assert choice.basis.startswith("Slower, and more accurate: f32.onnx on Gpu (4.00 ms, cosine 1.00000).")
    assert steady.claim == "int8.onnx settles at 3.00 ms on Gpu"
    assert steady.basis.endswith("3.00x slower than at the start.")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_marks_those_choices_and_charts_accuracy_and_a_sustained_run(here, tmp_path):
    made_up.sweep(Path("results"), choices()[:3])
    here.cksweep("report", "--no-recorded")
    assert [row["unbeaten"] for row in rows()] == ["True", "True", "False"]
    with closing(Browser(tmp_path / "profile")) as browser:
        browser.open("results/report.html")
        assert browser.texts("#latency tr:has(.good) td:first-child") == ["f32.onnx", "int8.onnx"]
        assert "0.98000 87.5%" in browser.texts("#latency tbody tr")[1]
        assert browser.texts("#models .legend button")[1:] == [
            "int8.onnx on Gpu (unbeaten)",
            "q4.onnx on Gpu",
        ]
        assert [label.partition(": ")[2] for label in browser.each("#models .chart svg", "e.ariaLabel")] == [
            "1 - cosine against median time",
            "runs a second against seconds",
            "temperature (°C) against seconds",
        ]
        assert browser.complaints == []


def test_a_language_models_tests_have_a_table_and_its_latency_is_a_tokens():
    tests = [
        LanguageTest(test="pp8", prompt=8, generated=0, depth=0, samples_s=[0.1], peer_samples_s=[0.2]),
        LanguageTest(test="tg4", prompt=0, generated=4, depth=0, samples_s=[0.2], power_w=10),
    ]
    run = LanguageRun(
        kind="llama", parameters=1, weight_bytes=1, context=12, chunk=8, batches={}, tests=tests
    )
    grid = Grid([made_up.model(GPU, 0.05, language=run)])
    prompt, decoding = ([*filter(None, row[2:])] for row in language_tests(grid).rows)
    assert prompt == ["pp8", "80.0", "80.0 to 80.0", "100 ms", "40.0", "2.00x faster (2.00 to 2.00)"]
    assert decoding == ["tg4", "20.0", "20.0 to 20.0", "500 mJ"]
    assert "one token" in about(grid) and "onnxruntime" not in about(grid)
