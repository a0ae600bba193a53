"""What a network's total covers, and which of its layers are timed with cold caches."""

import made_up
import pytest
from made_up import task

from cksweep.catalog.loading import Catalog
from cksweep.experiments.experiment import Budget
from cksweep.experiments.plan import Treatment, make_task
from cksweep.problems.network import Coverage, Layer, Network, cold_problems
from cksweep.report.grid import Grid
from cksweep.report.networks import timed_networks


def layer(flops, problem=None, **more):
    return Layer(name="layer", kind="conv", flops=flops, problem=problem, **more)


@pytest.mark.parametrize(
    ("layers", "text"),
    [
        ([layer(10, "timed"), layer(0)], "100% of the FLOPs"),
        ([layer(10, "timed", repeats=3), layer(50, "failed"), layer(20)], "30% of the FLOPs"),
        ([layer(10**9, "timed"), layer(1)], "99.9% of the FLOPs"),
        (
            [layer(10, "timed"), layer(0, counted=False)],
            "100% of the known FLOPs; layers with unknown FLOPs: 1",
        ),
    ],
)
def test_coverage_counts_repeats_and_hides_no_gap(layers, text):
    assert str(Coverage.of(layers, {"timed"})) == text


def test_layers_that_mostly_read_weights_are_cold_once_all_the_weights_outgrow_the_cache():
    device = made_up.device("cpu")
    heavy, light = (task(device, width=width).problem for width in (100_000, 200_000))
    layers = [layer(1, heavy.key, weight_bytes=heavy.bytes_moved)] * 30 + [
        layer(1, light.key, weight_bytes=8)
    ]
    network = Network(name="decoder", layers=layers)
    weights = 30 * heavy.bytes_moved + 8

    def cold(cache_bytes):
        return cold_problems(
            [network], [heavy, light], device.model_copy(update={"cache_bytes": cache_bytes})
        )

    assert cold(weights) == set()
    assert cold(weights - 1) == {heavy.key}


def test_each_combination_of_a_study_has_a_total_of_its_own():
    device = made_up.device("cpu")
    program = Catalog().program("softmax")
    layers = [layer(10, task(device, width=width).problem.key, repeats=2) for width in (8, 16)]
    records = []
    for seed, width, seconds in [(1, 8, 1.0), (1, 16, 2.0), (2, 8, 10.0), (2, 16, None)]:
        problem = task(device, width=width, seed=seed).problem
        studied = make_task(program, problem, device, Budget(), treatment=Treatment(factors={"seed": seed}))
        records.append(made_up.record(studied, seconds))
    timed = timed_networks(Grid(records, networks=[Network(name="net", layers=layers)]))
    totals = {each.name: (total.time.median, total.coverage.share) for each in timed for total in each.totals}
    assert totals == {"net (seed=1)": (6.0, 1.0), "net (seed=2)": (20.0, 0.5)}


def test_the_terminal_gives_the_share_beside_the_total(here):
    listing = here.write("list", "4x8:8x2_n'product' mb1ic1id2oc12kd2_n'cube'")
    shown = here.cksweep("run", "--problems", listing, "--trials", 1).out
    assert "40% of the FLOPs" in shown
