"""report.html in a real browser with no network."""

# ruff: noqa: RUF001

import shlex
from pathlib import Path

import made_up
import pytest
from browser import CHROMIUM, Browser
from made_up import record, task

from cksweep.problems.network import Layer, Network
from cksweep.store import recorded
from cksweep.store.models import Transferred
from cksweep.support.stats import Summary

HOSTILE = "</script><img src=x onerror=alert(1)><!--<script> {{ 7*7 }} \"'&amp;"
CPU, GPU, OLD = (
    made_up.device("cpu"),
    made_up.device("gpu", name=HOSTILE, driver=HOSTILE),
    made_up.device("old"),
)
TIMES = {CPU.id: {30: 8e-3, 200: 900e-6, 1000: 2.0}, GPU.id: {30: 1e-3, 200: 1.8e-3, 1000: None}}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    started = Browser(tmp_path_factory.mktemp("profile"))
    yield started
    started.close()


@pytest.fixture
def page(browser, here, monkeypatch):
    """Gives a function that reports and opens. The page must not complain of anything."""

    def opened(*size):
        here.cksweep("report")
        browser.open("results/report.html", *size)
        return browser

    monkeypatch.setattr(recorded, "SHIPPED", Path("none"))
    yield opened
    assert browser.complaints == []


@pytest.fixture
def results(here):
    """Two live devices with limits, transfers, a network and a failure, and a recorded one."""
    records = [
        record(task(d, width=width, trials=12), seconds, config={"WG": 1 + (d is GPU)})
        for d in (CPU, GPU)
        for width, seconds in TIMES[d.id].items()
    ]
    records[-1].trials[0] = records[-1].trials[0].model_copy(update={"message": HOSTILE})
    probes = [
        record(task(d, "roofline", width=width, steps=steps), 1e-3)
        for d in (CPU, GPU)
        for width, steps in [(1, 0), (1 << 20, 0), (1 << 10, 4096)]
    ]
    transferred = Transferred(variant="plain", config={"WG": 1}, status="ok", slowdown=Summary(3, 2.9, 3.1))
    layers = [Layer(name=HOSTILE, kind="softmax", problem=records[0].task.problem.key, repeats=2)]
    layers += [Layer(name="pool1", kind="Pooling", left_out=HOSTILE)]
    network, visits = Network(name=HOSTILE, layers=layers), {records[3].task.key: [transferred]}
    made_up.sweep(Path("results"), records, probes=probes, networks=[network], visits=visits)
    made_up.sweep(Path("old"), [record(task(OLD, width=30, seed=1, trials=12), 1e-4)])
    here.cksweep("record", "old", "results/recorded/old", "--hardware", HOSTILE)


def column(browser, table, at):
    return browser.texts(f"{table} td:nth-child({at})")


def test_the_baseline_changes_the_verdict_the_ranking_and_the_heat_map(results, page):
    browser = page()
    assert browser.texts("h1") == [f"{HOSTILE} is fastest: 2.00× the speed of Cpu"]
    assert browser.texts(".ranking .score") == ["2.00×", "1.00×", "80.0×"]
    assert "has only 1 of the 2" in browser.texts(".ranking li")[2]
    assert "recorded 2020-01-01" in browser.texts("#overview th")[3]
    assert column(browser, "#overview", 3) == ["8.00× 1.00 ms", "0.50× 1.80 ms", "failed"]
    colours = browser.each("#overview td:nth-child(3) .tile", "getComputedStyle(e).backgroundColor")
    assert len(set(colours)) == 3

    browser.choose("#baseline", 1)
    assert browser.texts(".ranking .score") == ["1.00×", "0.50×", "10.0×"]
    assert column(browser, "#overview", 2)[:2] == ["0.13× 8.00 ms", "2.00× 900 µs"]
    browser.click("#alike")
    assert browser.texts("h1") == [f"Cpu is fastest: 2.00× the speed of {HOSTILE}"]


def test_tables_sort_by_value_and_filter(results, page):
    browser = page()
    medians = ["100 µs", "900 µs", "1.00 ms", "1.80 ms", "8.00 ms", "2.00 s"]
    for order in (medians, medians[::-1]):
        browser.click("#winners th:nth-child(3) button")
        assert browser.texts("#winners td .link") == order
    browser.type("#winners input", "CPU x200")
    assert browser.texts("#winners td .link") == ["900 µs"]
    for order in (["8.00×", "0.50×", "failed"], ["0.50×", "8.00×", "failed"]):
        browser.click("#overview th:nth-child(3) button")
        assert [text.split()[0] for text in column(browser, "#overview", 3)] == order
    browser.type("#overview [type=search]", "nothing")
    assert browser.texts("#overview .more") == ["No problem matches."]


def test_every_section_is_drawn_and_hostile_names_stay_text(results, page):
    browser = page()

    def marks(section):
        return browser.each(f"#{section} .chart .marks", "e.getAttribute('d').split('M').length - 1")

    assert marks("sizes") == marks("rooflines") == [3, 2, 1]
    assert marks("tuning") == [1, 1, 1] and "WG plain 100%" in browser.texts(".effect")[0]
    assert all(browser.each(".marks", "e.getBBox().width"))
    browser.click("#sizes .legend button")
    assert marks("sizes") == [2, 1]
    browser.click("#sizes .chart .marks:last-of-type")
    assert "100 µs" in browser.texts("dialog[open]")[0] and "cksweep unpack" in browser.texts("dialog pre")[0]
    browser.click("dialog .button")

    assert [text[:7] for text in browser.texts(".total .score")] == ["200 µs ", "2.00 ms", "16.0 ms"]
    assert "Covers 100% of the FLOPs." in browser.texts(".total")[0]
    assert browser.texts("#networks summary") == [f"1 Pooling: {HOSTILE}"]
    assert column(browser, "#transfer .heat", 3)[0] == "3.00× 2.90 to 3.10"
    browser.click("#failures summary")
    assert browser.texts("#failures details[open] > pre") == [HOSTILE]
    assert HOSTILE in browser.texts("#devices h3")[1] and HOSTILE in browser.texts("#devices dl")[2]
    assert browser.js("[document.images.length, document.scripts.length]") == [0, 2]


def test_a_phone_needs_no_sideways_scrolling(results, page):
    browser = page(360, 740)
    assert browser.js("document.documentElement.scrollWidth") == 360
    assert browser.each("#overview .scroll", "e.scrollWidth - e.clientWidth") == [0]


def test_a_long_table_comes_in_pages_and_a_report_of_failures_alone_opens(page):
    made_up.sweep(Path("results"), [record(task(CPU, width=width), None) for width in range(1, 36)])
    browser = page()
    assert browser.texts("h1") == ["No problem has a result"] and len(column(browser, "#overview", 2)) == 30
    browser.click("#overview .more button")
    assert column(browser, "#overview", 2) == ["failed"] * 35


def test_the_commands_beside_a_real_result_reproduce_it(here, demo, page):
    best = here.run("demo", "--trials", 1, CK_WIDTH=77, CK_SEED=3)["best"]
    browser = page()
    assert browser.texts("h1")[0].endswith("completed 1 of 1 problem")
    browser.click("#overview .tile")
    assert "95% interval" in browser.texts("dialog .score")[0]
    replay, run = map(shlex.split, browser.texts("dialog .command pre"))
    start = run.index("cksweep")
    again = here.run(*run[start + 2 :], **dict(word.split("=") for word in run[:start]))
    assert (again["inputs"], again["seed"], again["best"]["config"]) == ({"width": 77}, 3, best["config"])
    assert replay[:2] == ["cksweep", "replay"] and Path(replay[2]).is_file()
