"""Seeded random graphs agree with onnxruntime, fused and unfused, in each layout."""

import random

import numpy as np
import onnx
import pytest
from graphs import expected_of, lowered, outputs_of
from random_graphs import Graph
from schedules import at_random, device_of

from cksweep.inference.checking.answers import error_of
from cksweep.models.codegen.indices import flattened, unflattened, variable
from cksweep.models.steps import Target
from cksweep.runtime import Kernels, open_queue


def limit_of(graph, *, halves):
    if halves:
        return 2e-2
    if graph.has_halves:
        return 5e-3
    has_mild_mask = any(-1e4 in onnx.numpy_helper.to_array(each) for each in graph.weights)
    return 1e-3 if has_mild_mask else 1e-5  # a sum with -1e4 keeps three decimals of a score


def require_close(outputs, expected, limit, seed):
    for name, array in expected.items():
        is_rounding = np.abs(outputs[name] - array).max() < limit / 10  # where all of it cancels
        assert is_rounding or error_of(outputs[name], array) < limit, f"seed {seed}, output {name}"


def require_agreement(seeds, device, layouts=("nchw", "nhwc", "nc4hw4")):
    runs, wanted = [], []
    for seed in seeds:
        graph = Graph(seed)
        model, inputs = graph.model(8), graph.unseen_inputs()
        target = Target(layouts[seed % len(layouts)], is_cpu=seed % 2 == 0, halves=seed % 5 > 2)
        fused, unfused = (lowered(model, target=target, fuse=fuse)[0] for fuse in (True, False))
        assert not fused.reasons
        assert len(fused.steps) <= len(unfused.steps)
        runs += [(fused, inputs), (unfused, inputs)]
        wanted += [(expected_of(model, inputs), limit_of(graph, halves=target.halves), seed)] * 2
    for outputs, about in zip(outputs_of(runs, device), wanted, strict=True):
        require_close(outputs, *about)


def test_a_few_agree(oclgrind):
    require_agreement(range(2), oclgrind)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "seeds"),
    [
        ("oclgrind", range(2, 62)),
        ("pocl", range(62, 68)),
        ("intel", range(68, 72)),
        ("agent", range(73, 74)),
        ("gpu", range(24)),
    ],
)
def test_many_agree(request, monkeypatch, driver, seeds):
    at_random(monkeypatch, seeds.start)
    require_agreement(seeds, device_of(request, driver))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("driver", "seeds"), [("oclgrind", range(200, 216)), ("pocl", range(216, 218)), ("gpu", range(200, 208))]
)
def test_many_agree_in_images(request, monkeypatch, driver, seeds):
    at_random(monkeypatch, seeds.start)
    require_agreement(seeds, device_of(request, driver), ["images"])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["", "float16"])
@pytest.mark.parametrize("seed", range(100, 104))
def test_an_export_agrees_on_inputs_that_infer_never_saw(here, seed, dtype):
    graph = Graph(seed)
    model = graph.model(5, first=[graph.attention, graph.cast, graph.norm])
    onnx.save(model, "net.onnx")
    variables = {"CK_DTYPE": dtype} if dtype else {}
    here.cksweep("infer", "net.onnx", "--trials", 1, "--json", **variables)
    here.cksweep("export", "--whole", "--network", "net.onnx", "out", **variables)
    exported = Kernels(open_queue("pocl"), "out").model()
    for _ in range(3):
        inputs = graph.unseen_inputs()
        require_close(exported.run(inputs), expected_of(model, inputs), limit_of(graph, halves=dtype), seed)


@pytest.mark.parametrize("seed", range(5))
def test_an_index_keeps_its_value_through_reshapes_and_transposes(seed):
    rng = random.Random(seed)
    for _ in range(40):
        expected, flat = np.arange(360), variable("id", 360)
        for _ in range(3):
            shape = rng.choice([(2, 3, 4, 15), (6, 60), (8, 9, 5), (12, 1, 30)])
            order = rng.sample(range(len(shape)), len(shape))
            place = unflattened(flat, shape)
            flat = flattened([place[axis] for axis in order], [shape[axis] for axis in order])
            places = np.unravel_index(expected, shape)
            expected = np.ravel_multi_index([places[axis] for axis in order], [shape[axis] for axis in order])
        assert (eval(str(flat).replace("/", "//"), {"id": np.arange(360)}) == expected).all()
