"""Each device has a network's convolutions in its own layout, whichever command asks for them."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path

import made_up
import numpy as np
import onnx
import pytest
from browser import CHROMIUM, Browser
from graphs import CATALOG, floats, parsed
from random_graphs import Graph

from cksweep.cli.problems import listed_work
from cksweep.experiments import planner
from cksweep.experiments.experiment import module_experiment
from cksweep.experiments.work import work_of
from cksweep.export.layers import of_device, of_network
from cksweep.networks.gathering import network_problems
from cksweep.problems.network import Reading
from cksweep.problems.variables import Variables
from cksweep.report import tables
from cksweep.report.grid import Grid, combine
from cksweep.report.networks import timed_networks
from cksweep.report.ranking import ranked
from cksweep.store.folders import Folder, read_folder

NVIDIA = made_up.device("nvidia", platform="NVIDIA CUDA", cache_bytes=50 << 20)
ADRENO = made_up.device("adreno")
CPU = made_up.device("cpu", type="cpu")
LAYOUTS = {NVIDIA.id: "nhwc", ADRENO.id: "nc4hw4", CPU.id: "nchw"}
SECONDS = {"nhwc": 1.0, "nc4hw4": 10.0, "nchw": 100.0}


@pytest.fixture(autouse=True)
def devices(monkeypatch):
    monkeypatch.setattr(planner, "usable_devices", lambda *_: [NVIDIA, ADRENO, CPU])


def planned(dtype=None, work=None, **config):
    experiment = module_experiment({"roofline": False, **config})
    variables = Variables({}, dtype=dtype)
    return planner.make_plan(experiment, work or work_of(experiment, CATALOG, variables), CATALOG, variables)


def stored_as(plan):
    return {(task.record_path(Path()), task.key, task.problem.repeats) for task in plan.tunings}


def require_same_tasks(dtype=None, **reading):
    """Returns the plan of a sweep, which must be that of `run --problems` and that of `infer`'s layers."""
    swept = planned(dtype, network="net.onnx", **reading)
    args = Namespace(problems=Path("net.onnx"), **dict.fromkeys(Reading.model_fields) | reading)
    listed = listed_work(args, [], None, CATALOG, Variables({}, dtype=dtype))
    assert stored_as(swept) == stored_as(planned(dtype, listed, network="net.onnx"))
    assert stored_as(swept) == stored_as(planned(dtype, network="net.onnx", infer=True, **reading))
    return swept


def save_block():
    text = "a = Conv(x, w) \n b = Conv(a, w) \n c = Conv(b, w) \n d = Add(c, a) \n y = Softmax(d)"
    onnx.save(parsed(text, {"x": floats(1, 6, 3, 3)}, w=floats(6, 6, 1, 1)), "net.onnx")


def layouts_of(plan):
    """A transposed convolution has only nchw."""
    forward = [t for t in plan.tasks if t.problem.program == "conv" and t.problem.p.direction == "forward"]
    return {(t.device.id, t.problem.inputs["layout"]) for t in forward}


def results_of(plan):
    return [made_up.record(task, SECONDS.get(task.problem.inputs.get("layout"), 0.5)) for task in plan.tasks]


def totals(grid):
    return [{total.device.id: total.time.median for total in each.totals} for each in timed_networks(grid)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 60))])
def test_a_sweep_and_infer_have_the_same_keys_on_every_device(seed):
    graph = Graph(seed)
    onnx.save(graph.model(6, first=[graph.layer, graph.layer]), "net.onnx")
    plan = require_same_tasks("float16" if seed % 2 else None, fuse=seed % 5 != 4)
    everywhere = set(LAYOUTS.items())
    on_gpus = everywhere - {(CPU.id, "nchw")}  # where an upsampling ConvTranspose is a 1x1 convolution
    assert layouts_of(plan) in (set(), everywhere, on_gpus)


def test_a_layout_that_is_given_holds_on_every_device():
    save_block()
    assert layouts_of(require_same_tasks(layout="nchw")) == {(id_, "nchw") for id_ in LAYOUTS}


def test_a_list_of_problems_keeps_its_layout(here):
    assert layouts_of(planned(network=str(here.write("list.txt", "mb1ic4ih3oc4kh1")))) == {
        (id_, "nchw") for id_ in LAYOUTS
    }


def test_both_time_large_weights_cold_where_the_cache_is_small():
    onnx.save(parsed("y = Conv(x, w)", {"x": floats(1, 514, 1, 1)}, w=floats(514, 514, 1, 1)), "net.onnx")
    caches = {task.device.id: task.caches for task in require_same_tasks().tasks}
    assert caches == {NVIDIA.id: "warm", ADRENO.id: "cold", CPU.id: "cold"}


@pytest.mark.parametrize(("levels", "is_lossy"), [((4, 4), True), ((4, 0), False), ((0, 0), False)])
def test_both_are_lossy_only_where_every_such_layer_allows_it(levels, is_lossy):
    product = "com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32, accuracy_level={}>".format
    text = f"a = {product(levels[0])}(x, w, s) \n y = {product(levels[1])}(a, w, s)"
    onnx.save(parsed(text, {"x": floats(1, 32)}, w=np.ones((32, 1, 16), np.uint8), s=floats(32)), "net.onnx")
    assert {task.restriction.lossy for task in require_same_tasks().tasks} == {is_lossy}


def test_the_report_has_one_row_for_each_layer_and_each_devices_own_total():
    save_block()
    plan = planned(network="net.onnx")
    folder = read_folder(made_up.sweep(Path("results"), results_of(plan), networks=plan.networks))
    grid = combine(folder, [], [])
    assert [len(row) for row in grid.rows] == [3, 3, 3]
    assert totals(grid) == [{NVIDIA.id: 3.5, ADRENO.id: 30.5, CPU.id: 300.5}]
    assert ranked(grid).match(NVIDIA, CPU).problems == 3
    comparison = tables.comparison(grid)
    assert [row[-1] for row in comparison.rows] == ["layout", "layout", ""]
    assert "layout=" not in comparison.rows[0][0] and comparison.rows[0][1].startswith("nhwc: 1.00 s")
    (network,) = tables.networks(grid)
    assert "layouts of the convolutions differ: nchw on Cpu" in network.note

    own = [record for record in folder.records if record.task.device == CPU]
    recorded = Folder(
        [each for each in folder.records if each not in own], path=Path("theirs"), recorded=True
    )
    joined = combine(Folder(own, path=Path("results"), networks=plan.networks), [], [recorded])
    assert sorted(totals(joined)[0].values()) == [3.5, 30.5, 300.5]


@pytest.mark.parametrize("layout", SECONDS)
def test_a_network_in_a_given_layout_keeps_its_own_totals_beside_one_that_follows_the_devices(layout):
    save_block()
    plan = planned(problems=[{"file": "net.onnx"}, {"file": "net.onnx", "layout": layout}])
    assert len(plan.tasks) == len(plan.runnable)
    assert totals(Grid(results_of(plan), networks=plan.networks)) == [
        {NVIDIA.id: 3.5, ADRENO.id: 30.5, CPU.id: 300.5},
        dict.fromkeys(LAYOUTS, 3 * SECONDS[layout] + 0.5),
    ]


def test_an_export_takes_the_devices_own_layout():
    save_block()
    plan = planned(network="net.onnx")
    folder = Folder(results_of(plan), path=Path("results"), networks=plan.networks)
    network, problems, _ = network_problems(Path("net.onnx"), CATALOG)
    for device in plan.devices:
        for chosen in (of_device(folder, device), of_network(folder, device, network, problems)):
            served = [chosen.records[layer.problem].task.problem for layer in chosen.layers if layer.problem]
            assert [each.inputs.get("layout") for each in served] == [*[LAYOUTS[device.id]] * 3, None]
            assert not chosen.untuned


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))])
def test_descriptors_read_back_as_the_same_problems_or_name_the_layer(here, seed):
    graph = Graph(seed)
    onnx.save(graph.model(4, first=[graph.layer] * 3), "net.onnx")
    options = "net.onnx", "--layout", [*SECONDS][seed % 3]
    lines = here.cksweep("problems", *options, "--descriptors").out.splitlines()
    for layer, line in zip(here.problems(*options), lines, strict=True):
        if layer["descriptor"]:
            (again,) = here.problems(here.write("batch.txt", line))
            assert (again["program"], again["inputs"]) == (layer["program"], layer["inputs"])
        else:
            assert line.startswith(f"# {layer['name']}: ")


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_the_page_says_that_the_layouts_differ(here, tmp_path):
    save_block()
    plan = planned(network="net.onnx")
    made_up.sweep(Path("results"), results_of(plan), networks=plan.networks)
    here.cksweep("report", "--no-recorded")
    with closing(Browser(tmp_path / "profile")) as browser:
        browser.open("results/report.html")
        (text,) = browser.texts("#networks")
    assert "nhwc on Nvidia, nc4hw4 on Adreno" in text and "30.5 s" in text
