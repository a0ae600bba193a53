"""Mesa's drivers, conda-forge's PoCL and the Khronos loader, and what is learnt about any driver."""

import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import INTEL, devices_of, task_for, variables

from cksweep.catalog.loading import Catalog
from cksweep.cli.doctor import paths, problems_to_try
from cksweep.experiments.plan import Restriction
from cksweep.experiments.task_space import TaskSpace
from cksweep.tuning.checking.tolerance import allowing_flushes, compare, complaint, expect, flushed
from cksweep.tuning.choosing.finals import check_in_full
from cksweep.tuning.running.session import Session
from cksweep.tuning.running.workers import Workers

LLVMPIPE = {"RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"}
SMALL = """
budget: {trials: 2}
problems:
  - {program: softmax, width: 4096, height: 8, dtype: [float32, float16]}
  - {program: sgemm, m: 33, n: 64, k: 50}
  - {program: conv, channels: 8, out_channels: 16, height: 9, width: 9}
"""


@pytest.fixture
def library(parts):
    def find(name):
        return next(parts.glob(f"*/**/{name}"), None) or pytest.skip(f"{name} was not unpacked")

    return find


@pytest.mark.slow
@pytest.mark.parametrize("name, clock", [("libRusticlOpenCL.so.1", "wall"), ("libpocl.so.2.15.0", "event")])
def test_a_sweep_has_right_answers_and_believable_times(here, library, name, clock):
    here.experiment(SMALL)
    here.sweep(OCL_ICD_VENDORS=library(name), **LLVMPIPE)
    assert [(row["status"], row["clock"]) for row in here.table()] == [("ok", clock)] * 4
    assert {row["status"] for row in here.table("trials")} == {"ok"}
    assert all(float(row["gbps"]) < 1000 for row in here.table())


@pytest.mark.slow
def test_a_fault_past_llvmpipes_loop_limit_is_seen_and_the_limit_is_named(here, demo, library):
    (demo / "kernel.cl").write_text(
        (demo / "kernel.cl").read_text().replace("2.0f", "(i == 4999999 ? 3 : 2.0f)")
    )
    driver = {"OCL_ICD_VENDORS": library("libRusticlOpenCL.so.1"), **LLVMPIPE}
    (trial,) = here.run("demo", "--set", "WG=64", status=1, CK_WIDTH=5_000_000, **driver)["trials"]
    assert trial["message"].startswith("1 of 5000000 elements")
    assert "65,535" in trial["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name, said", [("libRusticlOpenCL.so.1", "RUSTICL_ENABLE"), ("libMesaOpenCL.so.1", "1.1")]
)
def test_a_mesa_platform_that_cannot_be_used_says_why_once(here, library, name, said):
    warning, _ = here.cksweep("devices", status=1, OCL_ICD_VENDORS=library(name)).err.splitlines()
    assert said in warning


@pytest.mark.slow
def test_workers_load_their_driver_under_the_khronos_loader(here, demo, pocl, intel):
    loader = Path(INTEL).with_name("libOpenCL.so.1")  # Intel ships Khronos's
    with variables(LD_PRELOAD=loader, LD_LIBRARY_PATH=loader.parent, OCL_ICD_FILENAMES=INTEL):
        assert [device["id"] for device in json.loads(here.cksweep("devices", "--json").out)] == [
            intel.id,
            pocl.id,
        ]
        assert [result["status"] for result in here.run_all("demo", "--trials", 1)] == ["ok", "ok"]


def test_pocl_has_a_true_clock_and_no_quirks(pocl):
    with closing(Workers(pocl)) as workers:
        assert workers.quirks(["float32", "float16"]) == frozenset()
        assert workers.worker.clock == "event"


def objection(output, expected):
    return complaint("y", compare(output, expected, 1), expected, 1)


def test_flushes_are_allowed_only_where_they_can_happen():
    x = np.array([3e-5, 1e-4, 0.5, -2e-5], np.float16)
    usual = expect(100 * x.astype(float), None, 1, "float16", seeded=True)
    widened = allowing_flushes(usual, 100 * flushed(x).astype(float), "float16")
    assert objection(100 * flushed(x), usual)
    assert not objection(100 * flushed(x), widened)
    assert not objection(100 * x, widened)
    assert objection(100 * x * np.float16([1, 0, 1, 1]), widened)


def test_the_limits_follow_rounding_toward_zero():
    terms = np.random.default_rng(1).uniform(-1, 1, (4096, 200)).astype(np.float32)
    total = np.zeros(200, np.float32)
    for row in terms:
        exact = total.astype(float) + row
        total = exact.astype(np.float32)
        total = np.where(np.abs(total) > np.abs(exact), np.nextafter(total, np.float32(0)), total)
    about = terms.sum(0, float), np.abs(terms).sum(0, float), len(terms), "float32"
    truncating = expect(*about, seeded=True, quirks=["truncates float32"])
    assert objection(total, expect(*about, seeded=True))
    assert not objection(total, truncating)
    assert objection(total - terms[0], truncating)


@pytest.mark.parametrize("phone", [False, True])
def test_doctor_reaches_every_variant_that_a_sweep_may_try(pocl, phone):
    adreno = {"type": "gpu", "name": "Adreno", "extensions": ("cl_khr_fp16",), "vector_width": 1}
    device = pocl.model_copy(update=adreno if phone else {})
    catalog = Catalog()
    tried = {
        (t.problem.program, t.restriction.variant) for t in paths(catalog, problems_to_try(catalog), device)
    }
    never_valid = {("attention", "blocked"), ("qgemm", "staged")} if phone else set()  # they would spill
    assert tried | never_valid == {
        (program, name)
        for program, description in catalog.readable().items()
        for name, variant in description.variants.items()
        if variant.suits(device) and variant.runs_on(device)
    }


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["intel", "PoCL 7"])
@pytest.mark.parametrize(("name", "variant"), [("softmax", "medium"), ("norm", "teams")])
def test_teams_reduce_by_the_shuffles_of_sub_groups(request, here, driver, name, variant):
    if driver == "intel":
        device = request.getfixturevalue("intel")
    else:
        (device,) = devices_of(request.getfixturevalue("library")("libpocl.so.2.15.0"))
    program, task = task_for(name, device, restriction=Restriction(variant=variant), width=1024, height=5)
    space = TaskSpace(program, task)
    teams = {each.config["LANES"]: each for each in space.scan()}
    with closing(Session(program, task, here.folder)) as session:
        for lanes in (32, 256):
            operation, error, _ = check_in_full(session, session.buffer_sets(), teams[lanes])
            assert "SUB_GROUPS" in operation.recipe.options
            assert error < 2e-6
