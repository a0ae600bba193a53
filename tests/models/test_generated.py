"""Every kind of generated kernel is right in any schedule: vectors, tiles, teams, and folds in parts."""

import json
import math
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import agreeing, floats, lowered, outputs_of, parsed
from schedules import at_random, device_of

from cksweep.files import DATA_ROOT
from cksweep.inference import generated
from cksweep.models.codegen.schedules import KernelSchedule, default_schedule, geometry_of
from cksweep.models.codegen.writing import written_for
from cksweep.models.steps import Target
from cksweep.store.folders import read_folder
from cksweep.tuning.running.workers import Workers
from cksweep.tuning.timing.race import Race, RaceResult

GPU, CPU = Target(is_cpu=False), Target(is_cpu=True)
TO_NCHW, TO_NHWC = "Transpose<perm = [0, 3, 1, 2]>", "Transpose<perm = [0, 2, 3, 1]>"
GROUP_NORM = (  # as PyTorch exports it, on a tensor whose channels are last
    f"t = {TO_NCHW}(x) g = Reshape(t, groups) i = InstanceNormalization(g, ones, ones) s = Shape(t) "
    f"r = Reshape(i, s) e = Sigmoid(r) m = Mul(r, e) y = {TO_NHWC}(m)"
)
CONSTANTS = {"groups": [0, 2, -1], "ones": np.ones(2, np.float32), "first": [0], "last": [-1]}
CONSTANTS |= {"twice": np.float32([1, 1, 2, 2]), "thrice": np.float32([1, 1, 3, 3])}
CONSTANTS |= {"margins": [0, 0, 0, 4, 0, 0, 0, 8]}
CASES = {
    "chain": ("s = ReduceMax(x, first) a = Mul(x, s) y = Tanh(a)", (3, 50, 16)),
    "odd chain": ("a = Erf(x) y = Add(a, x)", (3, 263)),
    "concat": ("a = Exp(x) y = Concat<axis = 1>(x, a)", (48, 24)),
    "ragged concat": ("a = Exp(x) y = Concat<axis = 1>(x, a)", (96, 6)),
    "transpose": ("t = Transpose<perm = [0, 2, 1]>(x) y = Add(t, x)", (2, 48, 48)),
    "odd transpose": (f"y = {TO_NHWC}(x)", (1, 37, 7, 4)),
    "image": (f"y = {TO_NHWC}(x)", (2, 3, 16, 24)),
    "window": ("y = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)", (1, 4, 8, 16)),
    "rows": ("y = ReduceSum(x, last)", (5, 328)),
    "odd rows": ("y = ReduceMax(x, last)", (3, 77)),
    "columns": ("y = ReduceMean(x, first)", (45, 24)),
    "pool in parts": (f"t = {TO_NCHW}(x) y = GlobalAveragePool(t)", (1, 47, 45, 16)),
    "row in uneven parts": ("y = ReduceMin(x, last)", (1, 32771)),
    "places": ("y = ArgMax<axis = 1>(x)", (3, 40, 8)),
    "norm": ("y = InstanceNormalization(x, ones, ones)", (2, 2, 200)),
    "norm with channels last": (GROUP_NORM, (3, 5, 3, 24)),
    "norm in stages": (GROUP_NORM, (1, 20, 16, 12)),
    "centring": ("m = ReduceMean(x, last) y = Sub(x, m)", (7, 44)),
    "strided window": (
        "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(x)",
        (1, 2, 6, 40),
    ),
    "planes": (f"y = {TO_NCHW}(x)", (2, 5, 21, 3)),
    "doubling": ('y = Resize<mode = "linear">(x, , twice)', (1, 2, 3, 21)),
    "tripling": ("y = Resize(x, , thrice)", (1, 2, 3, 16)),
    "padded by quads": (f"t = {TO_NHWC}(x) y = Pad(t, margins)", (1, 12, 3, 5)),
    "one window": ("y = AveragePool<kernel_shape = [9, 20]>(x)", (2, 3, 9, 20)),
}


def case(name, dtype="float32"):
    nodes, shape = CASES[name]
    inputs = {"x": floats(*shape).astype(dtype)}
    constants = CONSTANTS | {"ones": CONSTANTS["ones"].astype(dtype)}
    return parsed(nodes, inputs, **{key: constants[key] for key in constants if key in nodes}), inputs


def kernels_of(nodes, shape, target=GPU):
    constants = {key: value for key, value in CONSTANTS.items() if key in nodes}
    model = parsed(nodes, {"x": np.broadcast_to(np.float32(0), shape)}, **constants)
    return [step.kernel for step in lowered(model, target=target)[0].steps]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "target", "seed"),
    [
        ("oclgrind", GPU, 0),
        ("oclgrind", CPU, 1),
        ("intel", CPU, None),
        ("pocl", CPU, None),
        ("intel", GPU, 2),
        ("agent", GPU, 3),
    ]
    + [("gpu", GPU, seed) for seed in (None, 0, 1, 2)],
)
def test_each_kind_agrees_with_onnxruntime(request, monkeypatch, driver, target, seed):
    if seed is not None:
        at_random(monkeypatch, seed)
    device = device_of(request, driver)
    agreeing([case(name) for name in CASES], device, target, limit=1e-5)
    halves = CASES.keys() - {"places"} if driver in ("oclgrind", "gpu") else {"chain", "transpose", "columns"}
    agreeing([case(name, "float16") for name in sorted(halves)], device, target, limit=4e-3)


@pytest.mark.slow
def test_a_cpus_own_exp_erf_and_tanh_are_within_a_few_ulp(pocl):
    edges = [np.nan, np.inf, -np.inf, 0, 88.7, 88.8, -87.3, -200, 1e30, -1e30]
    x = np.concatenate(
        [np.linspace(-10, 10, 4001), np.linspace(-87, 88, 999), np.logspace(-30, 0, 99), edges]
    )
    x = x.astype(np.float32)
    functions = {"Exp": np.exp, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}
    runs = [(lowered(parsed(f"y = {name}(x)", {"x": x}))[0], {"x": x}) for name in functions]
    for found, function in zip(outputs_of(runs, pocl), functions.values(), strict=True):
        with np.errstate(all="ignore"):
            expected = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(found["y"], expected, rtol=6 * 2.0**-24, atol=0)


def test_a_maximum_passes_nan_on_only_within_its_window(oclgrind):
    x = floats(1, 1, 5, 5)
    x[0, 0, 0, 0] = np.nan
    model = parsed(CASES["window"][0], {"x": x})
    (found,) = outputs_of([(lowered(model, target=GPU)[0], {"x": x})], oclgrind)
    assert np.argwhere(np.isnan(found["y"][0, 0])).tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_a_norm_keeps_a_small_variance_beside_a_large_mean(oclgrind):
    x = floats(1, 20, 16, 4) + 1000
    model = parsed(GROUP_NORM, {"x": x}, groups=CONSTANTS["groups"], ones=CONSTANTS["ones"])
    (found,) = outputs_of([(lowered(model, target=GPU)[0], {"x": x})], oclgrind)
    groups = x.astype(np.float64).reshape(-1, 2, 2)
    normal = (groups - groups.mean((0, 2), keepdims=True)) / groups.std((0, 2), keepdims=True) + 1
    assert np.abs(found["y"].ravel() - (normal / (1 + np.exp(-normal))).ravel()).max() < 2e-3


def test_a_norm_reads_its_tensor_in_two_kernels_and_in_memorys_order():
    kernels = kernels_of(GROUP_NORM, (2, 64, 64, 20))
    assert [max(math.prod(each.shape) for each in kernel.reads) > 1e5 for kernel in kernels] == [
        True,
        False,
        True,
    ]
    assert not any(geometry_of(kernel).is_transposed for kernel in kernels)


def test_a_norm_of_rows_is_one_kernel():
    (kernel,) = kernels_of("y = InstanceNormalization(x, ones, ones)", (32, 2, 65536))
    assert kernel.spread


def test_a_norm_reads_a_sum_that_was_made_in_place(oclgrind):
    nodes = (
        "a = Conv(x, w) b = Conv(a, w) c = Conv(b, w) s = Add(c, a) y = InstanceNormalization(s, ones, ones)"
    )
    inputs = {"x": floats(1, 2, 4, 8)}
    model = parsed(nodes, inputs, w=floats(2, 2, 1, 1), ones=CONSTANTS["ones"])
    assert lowered(model, target=GPU)[0].steps[-1].kernel.spread
    agreeing([(model, inputs)], oclgrind, GPU)


def test_totals_that_are_read_across_their_rows_are_stored():
    nodes = "m = ReduceMean(x, last) t = Transpose(m) y = Sub(x, t)"
    assert len(kernels_of(nodes, (64, 64))) == 2


def test_few_long_rows_are_split_and_many_are_not():
    assert len(kernels_of("y = ReduceSum(x, last)", (2, 65536))) == 2
    assert len(kernels_of("y = ReduceSum(x, last)", (512, 65536))) == 1


def test_a_large_transposition_goes_by_tiles(oclgrind):
    (kernel,) = kernels_of(f"y = {TO_NHWC}(x)", (8, 96, 14, 14))
    schedule = default_schedule(kernel, geometry_of(kernel), oclgrind)
    assert (schedule.lanes, schedule.rows) == (4, 4)


def test_a_team_stays_within_the_devices_limits(oclgrind):
    (kernel,) = kernels_of("y = ReduceSum(x, last)", (1, 4096))
    assert written_for(kernel, oclgrind.model_copy(update={"max_group_size": 24})).group == 16
    assert written_for(kernel, oclgrind.model_copy(update={"local_bytes": 256})).local_bytes == 128


def with_race_won_by_second(monkeypatch):
    monkeypatch.setattr(Race, "decide", lambda race, count: RaceResult(1, [race._turn(1)], []))


@pytest.mark.slow
def test_a_costly_kernels_winner_is_stored_and_exported(here, monkeypatch):
    with_race_won_by_second(monkeypatch)
    monkeypatch.setattr(generated, "LEAST_BYTES", 1 << 16)
    model = parsed("y = Abs(x)", {"x": floats(256, 512)})
    onnx.save(model, "net.onnx")
    here.cksweep("infer", "net.onnx", "--trials", 2, "--json")
    here.cksweep("export", "--whole", "--network", "net.onnx", "out")
    (record,) = read_folder(Path("results")).models
    (kernel,) = (step.kernel for step in lowered(model)[0].steps)
    tuned, default = (
        written_for(kernel, record.task.device, each) for each in (record.model.winners[kernel.key], None)
    )
    assert tuned != default
    assert any(tuned.source in file.read_text() for file in Path("out").rglob("*.cl"))


def test_a_faster_schedule_with_another_result_does_not_win(oclgrind, monkeypatch):
    with_race_won_by_second(monkeypatch)
    steps = lowered(case("columns")[0], target=GPU)[0].steps
    with closing(Workers(oclgrind)) as workers:
        assert generated.tune_steps(steps, workers, 2, 60)
        source = generated.program_source
        monkeypatch.setattr(
            generated, "program_source", lambda *args: " / 44".join(source(*args).rsplit(" / 45", 1))
        )
        assert not generated.tune_steps(steps, workers, 2, 60)


def test_a_stored_schedule_that_a_device_cannot_take_gives_way_to_the_default(oclgrind):
    (kernel,) = kernels_of("y = ReduceSum(x, last)", (1, 4096))
    for schedule in (
        KernelSchedule(team=1024, group=1024),
        KernelSchedule(team=3, group=4),
        KernelSchedule(lanes=0),
    ):
        assert written_for(kernel, oclgrind, schedule.candidate) == written_for(kernel, oclgrind)


@pytest.mark.slow
def test_the_benchmark_times_and_checks_a_case():
    arguments = ["sum of rows", "--device", "cpu", "--mib", "1", "--dtype", "float32", "--trials", "2"]
    command = [sys.executable, DATA_ROOT / "benchmarks" / "generated.py", *arguments]
    figures, verdict = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert json.loads(figures).keys() == {"case", "dtype", "us", "copy_us", "of_copy"}
    assert verdict.startswith("All agree with onnxruntime")


def test_growing_by_a_whole_factor_needs_no_table_of_taps():
    (kernel,) = kernels_of(*CASES["doubling"], CPU)
    assert {buffer.dtype for buffer in kernel.reads} == {"float32"}
    assert geometry_of(kernel).streams == 2


def test_a_window_over_a_whole_plane_is_a_fold_that_a_team_can_share():
    (kernel,) = kernels_of(*CASES["one window"])
    assert geometry_of(kernel).fold.length == 9 * 20


@pytest.mark.parametrize(("target", "kinds"), [(CPU, ["MaxPool", "conv"]), (GPU, ["conv"])])
def test_a_cpus_epilogue_gathers_no_residual(target, kinds):
    nodes = """p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
        c = Conv<strides = [2, 2]>(x, w)
        y = Add(c, p)"""
    steps, _ = lowered(parsed(nodes, {"x": floats(1, 8, 64, 64)}, w=floats(8, 8, 2, 2)), target=target)
    assert [step.kind for step in steps.steps] == kinds
