"""The benchmarks' timing on a GPU, and the docs that are made from their raw files."""

from types import SimpleNamespace

import pytest

from cksweep.files import DATA_ROOT
from cksweep.tuning.timing.timer import Timer

MEASURED = sorted(map(str, (DATA_ROOT / "benchmarks" / "measured").glob("*.json")))


@pytest.fixture
def benchmark_module(monkeypatch):
    monkeypatch.syspath_prepend(DATA_ROOT / "benchmarks")
    return __import__


def test_the_docs_show_the_raw_files(benchmark_module):
    summary, chart = benchmark_module("summary"), benchmark_module("chart")
    runs = summary.read_runs(MEASURED)
    assert runs
    for lines in summary.lines_by_device(runs).values():
        assert summary.table(lines) in (DATA_ROOT / "docs" / "performance.md").read_text()
    assert chart.chart(runs) + "\n" == (DATA_ROOT / "docs" / "performance.svg").read_text()


@pytest.mark.parametrize("restores", [[], ["restore"]])
def test_a_time_back_to_back_counts_each_gap_and_no_restore(restores):
    nanoseconds, gap = {"hold": 900_000, "restore": 70_000, "first": 5_000, "second": 20_000}, 2_000

    def launch(calls, order):
        events, now = [], 0
        for index in order:
            events.append((now + gap, now + gap + nanoseconds[calls[index]]))
            now = events[-1][1]
        return SimpleNamespace(events=events)

    screen, worker = SimpleNamespace(hold=lambda launches: ["hold"]), SimpleNamespace(launch=launch)
    buffers = SimpleNamespace(restores=restores, checks=screen, worker=worker)
    assert Timer().back_to_back(buffers, ["first", "second"], 20) == pytest.approx(29e-6)
