"""Each winner on the other devices and shapes. The devices are PoCL's twins, given different tastes."""

import pytest
from helpers import edit, twins

# Twin 0 is at home with WG=1 and twin 1 with WG=2, but WG=1 is far worse there than WG=2 is on twin 0.
DELAYS = "{(0, 1): 1, (0, 2): 10, (1, 1): 100, (1, 2): 1}[device.device_id, group]"


def with_delays(demo, delays):
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[1, 2]")
    edit(demo / "kernel.cl", "int n)", "int n, int delay)")
    edit(
        demo / "kernel.cl",
        "if (i < n)",
        "for (volatile int t = 0; !i && t < 100000 * delay; t++) {} if (i < n)",
    )
    edit(demo / "program.py", '"y", p.width]', f'"y", p.width, {delays}]')


@pytest.mark.slow
def test_winners_visit_the_other_device_once_and_the_best_traveller_is_named(here, demo, pocl):
    with_delays(demo, DELAYS)
    here.experiment("problems: [{program: demo}]\nportability: true\n")
    here.sweep(POCL_DEVICES=twins(pocl))
    rows = here.table("transfer")
    slowdowns = {(r["config"], r["run_on"] == pocl.id): float(r["slowdown"]) for r in rows}
    assert slowdowns["WG=1", True] == slowdowns["WG=2", False] == 1
    assert 1 < slowdowns["WG=2", True] < slowdowns["WG=1", False]
    report = (here.folder / "results/report.md").read_text()
    assert "## Transfer" in report and "| plain | WG=2 |" in report.partition("for several devices")[2]

    journals = here.journals()
    next(here.folder.glob(f"results/store/{pocl.id}/transfers-*.json")).write_text("{")
    here.sweep(POCL_DEVICES=twins(pocl))
    assert here.journals() == journals and here.table("transfer") == rows


@pytest.mark.slow
def test_a_visitor_is_checked_and_a_failed_device_blocks_nobody(here, demo, pocl):
    with_delays(demo, "{(0, 1): 1, (0, 2): 10, (1, 1): 0, (1, 2): 1}[device.device_id, group]")
    edit(demo / "kernel.cl", "2.0f", "(delay ? 2.0f : 3.0f)")
    here.experiment("problems: [{program: demo}]\nportability: true\n")
    done = here.snakemake("all", status=1, POCL_DEVICES=f"{twins(pocl)} {twins(pocl).split()[0]}")
    assert "KeyError" in done.err
    visits = {(r["config"], r["run_on"] == pocl.id): r["status"] for r in here.table("transfer")}
    assert visits == {
        ("WG=1", True): "ok",
        ("WG=2", True): "ok",
        ("WG=1", False): "wrong",
        ("WG=2", False): "ok",
    }


def test_one_configuration_is_named_for_all_of_a_programs_shapes(here, demo):
    with_delays(demo, DELAYS.replace("device.device_id", "p.width - 100"))
    here.experiment("problems: [{program: demo, width: [100, 101]}]\nportability: true\n")
    here.sweep()
    report = (here.folder / "results/report.md").read_text()
    assert "| demo float32, 2 shapes | plain | WG=2 |" in report
    assert not (here.folder / "results/tables/transfer.csv").exists()
