"""Element-wise chains run inside the layer before them, in every variant of that layer."""

import graphs
import numpy as np
import pytest
from graphs import CATALOG, agreeing, floats, lowered, parsed
from helpers import edit

from cksweep.catalog.loading import Catalog
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Restriction, make_task
from cksweep.experiments.task_space import TaskSpace
from cksweep.models.steps import Target
from cksweep.problems.problem import make_problem
from cksweep.tuning.running.recipe import Recipe


def case(nodes, constants, **shapes):
    inputs = {name: floats(*shape, seed=at) for at, (name, shape) in enumerate(shapes.items())}
    constants = {
        name: floats(*value, seed=9) if isinstance(value, tuple) else value
        for name, value in constants.items()
    }
    return parsed(nodes, inputs, **constants), inputs


def convolution(channels, filters, kernel, size, groups=1):
    """A residual that is an input, an activation, and then a scale for each image and channel."""
    nodes = f"""a = Conv<group = {groups}, pads = {[kernel // 2] * 4}>(x, w, b)
        c = Add(a, r)
        d = Relu(c)
        e = Mul(d, s)
        f = LeakyRelu(e)
        y = Conv<group = {filters}>(f, last)"""
    constants = {
        "w": (filters, channels // groups, kernel, kernel),
        "b": (filters,),
        "last": (filters, 1, 1, 1),
    }
    return case(nodes, constants, x=(2, channels, *size), r=(2, filters, *size), s=(2, filters, 1, 1))


def gated(rows, columns=40):
    nodes = "a = MatMul(x, w) \n b = Add(a, bias) \n c = Relu(b) \n d = Mul(c, gate) \n y = Sub(d, first)"
    return case(
        nodes, {"w": (72, columns), "bias": (columns,)}, x=(rows, 72), gate=(rows, columns), first=(rows, 1)
    )


def heads_joined():
    nodes = (
        "a = MatMul(p, v) \n b = Transpose<perm = [0, 2, 1, 3]>(a) \n c = Reshape(b, flat) \n y = Add(c, r)"
    )
    return case(nodes, {"flat": np.array([2, 7, 48])}, p=(2, 3, 7, 64), v=(2, 3, 64, 16), r=(2, 7, 48))


def upsampled(kernel):
    nodes = "a = ConvTranspose<strides = [2, 2], output_padding = [1, 0]>(x, w, b) \n y = LeakyRelu(a)"
    return case(nodes, {"w": (4, 6, kernel, kernel), "b": (6,)}, x=(2, 4, 3, 5))


def first_layer():
    nodes = "a = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) \n y = PRelu(a, slopes)"
    return case(nodes, {"w": (8, 3, 3, 3), "slopes": (8, 1, 1)}, x=(2, 3, 9, 37))


def in_int8(filters):
    nodes = """f = DequantizeLinear(x, scale)
        w = DequantizeLinear<axis = 0>(levels, scales)
        a = Conv<pads = [1, 1, 1, 1]>(f, w)
        t = Transpose<perm = [0, 3, 1, 2]>(r)
        b = Add(a, t)
        c = Relu(b)
        y = Conv(c, last)"""
    levels = (127 * floats(filters, 16, 3, 3)).astype(np.int8)
    constants = {"scale": 0.01, "levels": levels, "scales": 0.02 + floats(filters) / 100}
    inputs = {"x": (255 * abs(floats(2, 16, 7, 9))).astype(np.uint8), "r": floats(2, 7, 9, filters)}
    return parsed(nodes, inputs, last=floats(4, filters, 1, 1), **constants), inputs


LAYERS = {
    "first": first_layer,
    "grouped": lambda: convolution(16, 32, 3, (5, 9), groups=4),
    "int8": lambda: in_int8(40),
    "odd int8": lambda: in_int8(38),
    "3x3": lambda: convolution(16, 16, 3, (3, 18)),
    "1x1": lambda: convolution(64, 24, 1, (3, 8)),
    "depthwise": lambda: convolution(8, 8, 3, (4, 20), groups=8),
    "few rows": lambda: gated(3),
    "many rows": lambda: gated(19),
    "odd columns": lambda: gated(17, 21),
    "heads": heads_joined,
    "transposed": lambda: upsampled(3),
}


def kinds(model, target=None, **keywords):
    return [step.kind for step in lowered(model[0], target=target, **keywords)[0].steps]


def test_a_chain_leaves_no_kernel_of_its_own():
    assert kinds(LAYERS["3x3"]()) == kinds(LAYERS["depthwise"]()) == ["conv", "conv"]
    assert kinds(LAYERS["3x3"](), Target("nhwc")) == ["copy", "conv", "conv", "copy"]
    assert kinds(gated(3), Target(halves=True)) == ["copy", "ip"]
    assert kinds(heads_joined()) == ["sgemm"]
    assert (kinds(upsampled(3)), kinds(upsampled(1))) == (["conv"], ["conv", "LeakyRelu"])
    assert kinds(gated(3), fuse=False) == ["ip", "Add", "Relu", "Mul", "Sub"]


def test_a_gate_takes_the_later_of_its_two_products():
    nodes = "g = MatMul(x, w) \n u = MatMul(z, w) \n s = Sigmoid(g) \n t = Mul(g, s) \n y = Mul(t, u)"
    up, gate = lowered(case(nodes, {"w": (8, 8)}, x=(1, 8), z=(1, 8))[0])[0].steps
    assert (gate.entry.inputs["activation"], up.epilogue) == ("silu", None)
    assert [*gate.epilogue.operands.values()] == [up.result]


@pytest.mark.parametrize(("added", "is_in_place"), [("y = Neg(d)", True), ("y = Max(d, r)", False)])
def test_a_residual_is_added_in_place_only_if_nothing_reads_it_later(added, is_in_place):
    nodes = f"r = MatMul(x, w) \n a = MatMul(z, w) \n c = Add(a, r) \n d = MatMul(c, w) \n {added}"
    first, adding, _ = lowered(case(nodes, {"w": (8, 8)}, x=(2, 8), z=(2, 8))[0])[0].steps
    assert adding.entry.inputs["sum"] == 1
    assert (adding.result is first.result, adding.epilogue is None) == (is_in_place, is_in_place)


UNFUSED = {
    "a fine transposition": "y = Transpose(a)",
    "a reversal": "y = Slice(a, minus_one, far, zero, minus_one)",
    "two places": "t = Transpose(a) \n y = Add(a, t)",
    "a repeated row": "b = Slice(a, zero, one) \n y = Mul(b, x)",
    "a second reader": "b = Tanh(a) \n c = MatMul(b, w) \n y = MatMul(c, a)",
}


@pytest.mark.slow
def test_what_reads_other_places_stays_a_kernel(oclgrind):
    numbers = {"zero": [0], "one": [1], "minus_one": [-1], "far": [-99]}
    models = [
        case(f"a = MatMul(x, w) \n {rest}", {"w": (16, 16)} | numbers, x=(16, 16))
        for rest in UNFUSED.values()
    ]
    for model, _ in models:
        assert not lowered(model)[0].steps[0].epilogue
    agreeing(models, oclgrind)


@pytest.mark.slow
def test_a_program_that_takes_no_epilogue_still_runs(here, pocl, monkeypatch):
    edit(here.copy_program("conv") / "program.py", "result = replace(", "row = 0\n    result = replace(")
    monkeypatch.setattr(graphs, "CATALOG", Catalog())
    model = LAYERS["1x1"]()
    assert kinds(model) == ["copy", "conv", "Mul+LeakyRelu", "conv"]
    agreeing([model], pocl)


@pytest.mark.slow
def test_the_baselines_compute_the_chain(oclgrind):
    agreeing([make() for make in LAYERS.values()], oclgrind)
    agreeing([LAYERS["1x1"]()], oclgrind, Target("nc4hw4", is_cpu=False))


def test_a_convolution_of_one_pixel_is_a_product_with_its_gate():
    nodes = "a = Conv(x, w) \n y = HardSigmoid(a)"
    assert kinds(case(nodes, {"w": (6, 5, 1, 1)}, x=(2, 5, 1, 1)), Target("nhwc")) == ["ip"]
    padded = case(
        nodes.replace("Conv", "Conv<pads = [1, 0, 0, 0], strides = [2, 1]>"),
        {"w": (6, 5, 1, 1)},
        x=(2, 5, 1, 1),
    )
    assert kinds(padded) == ["conv"]


def starts_of(entry, device):
    """The first start of each variant that suits the device, and one that splits the sums if it can."""
    program = CATALOG.program(entry.program)
    problem = make_problem(program, entry.inputs, entry.dtype)
    for variant, spec in program.description.variants.items():
        if spec.runs_on(device) and spec.suits(device) and variant != "baseline":
            task = make_task(program, problem, device, Budget(), Restriction(variant=variant, lossy=True))
            for start in TaskSpace(program, task).starts()[:1]:
                yield Recipe(program, task, start)
                split = start.model_copy(update={"config": start.config | {"SPLIT": 2}})
                if start.config.get("SPLIT") == 1 and program.valid(problem.p, variant, split.config, device):
                    yield Recipe(program, task, split)


CONVOLUTIONS, PRODUCTS = ("3x3", "1x1", "depthwise"), ("few rows", "many rows", "odd columns", "heads")
RUNS = [
    *(("pocl", layer, "nchw", False) for layer in ("3x3", "depthwise", "few rows", "heads")),
    ("pocl", "3x3", "nhwc", False),
    ("pocl", "first", "nchw", False),
    *((driver, "grouped", "nhwc", True) for driver in ("oclgrind", "gpu")),
    *(("gpu", layer, "nhwc", False) for layer in ("int8", "odd int8")),
    ("intel", "int8", "nhwc", False),
    *(("oclgrind", "depthwise", layout, True) for layout in ("nchw", "nhwc", "nc4hw4")),
    ("oclgrind", "3x3", "nc4hw4", False),
    ("oclgrind", "transposed", "nchw", False),
    ("gpu", "transposed", "nchw", False),
    ("oclgrind", "odd columns", "nchw", True),
    ("intel", "many rows", "nchw", True),
    *(("gpu", layer, "nchw", halves) for layer in (*PRODUCTS, "1x1") for halves in (False, True)),
    *(("gpu", layer, "nhwc", halves) for layer in CONVOLUTIONS for halves in (False, True)),
]


@pytest.mark.slow
@pytest.mark.parametrize(("driver", "layer", "layout", "halves"), RUNS)
def test_every_variant_computes_the_chain(request, monkeypatch, driver, layer, layout, halves):
    device, model = request.getfixturevalue(driver), LAYERS[layer]()
    target = Target(layout, device.type == "cpu", halves)
    fused = next(step for step in lowered(model[0], target=target)[0].steps if step.epilogue)
    recipes, plain = [*starts_of(fused.entry, device)], graphs.baseline
    assert recipes
    waiting = iter(recipes)
    monkeypatch.setattr(
        graphs,
        "baseline",
        lambda entry, device: next(waiting) if entry == fused.entry else plain(entry, device),
    )
    agreeing([model] * len(recipes), device, target)
    assert next(waiting, None) is None
