"""Awkward spaces, signals, and files that are damaged or made to do harm."""

import csv
import io
import json
import os
import random
import signal
import subprocess
import sys
import tracemalloc
import zipfile
from contextlib import closing
from pathlib import Path

import made_up
import numpy as np
import psutil
import pytest
from helpers import as_in_a_terminal, edit, statuses, wait_until

from cksweep.devices.link import LOG_BYTES, Link, TimedOut
from cksweep.devices.protocol import Code
from cksweep.support.process import stopping_like_ctrl_c

GROUPS = "[1, 2, 4, 8, 16, 32, 64]"
COMMAND = [sys.executable, "-m", "cksweep"]


def with_space(demo, digits, valid):
    """Gives the program 10 ** digits configurations. `valid` judges the number that their digits make."""
    axes = "".join(f"\n      D{at}: {[*range(10)]}" for at in range(digits))
    edit(demo / "program.yaml", GROUPS, f"[8]{axes}")
    number = " + ".join(f"config['D{at}'] * {10**at}" for at in range(digits))
    with (demo / "program.py").open("a") as file:
        file.write(f"def valid(p, variant, config, device):\n    n = {number}\n    return {valid}\n")


def test_a_space_with_one_valid_point_in_100_000_is_searched(here, demo):
    with_space(demo, 7, "n % 100_000 == 98_765")
    assert [trial["status"] for trial in here.run("demo", "--trials", 1)["trials"]] == ["ok"]


@pytest.mark.parametrize("strategy", ["exhaustive", "model"])
def test_looking_for_a_valid_point_ends_with_the_seconds(here, demo, strategy):
    with_space(demo, 14, "n == 55_555_555_555_555")
    result = here.run("demo", "--strategy", strategy, "--seconds", 0.1)
    assert (result["status"], result["ended_by"], len(result["trials"])) == ("ok", "seconds", 1)


def test_a_space_too_large_to_call_empty_is_a_failure(here, demo, monkeypatch):
    monkeypatch.setattr("cksweep.experiments.task_space.QUICKLY_S", 0)
    monkeypatch.setattr("cksweep.tuning.choosing.tuner.FIRST_LOOKING_S", 0)
    with_space(demo, 14, "False")
    assert "name one that it admits" in here.run("demo", "--seconds", 0.1, status=1)["message"]


@pytest.mark.parametrize("function", ["launches", "valid"])
def test_an_exception_for_one_configuration_fails_only_that_one(here, demo, function):
    edit(demo / "program.yaml", GROUPS, "[4, 8]")
    if function == "launches":
        edit(demo / "program.py", 'config["WG"]', '16 // (8 - config["WG"])')
    else:
        edit(demo / "program.py", "def flops", 'valid = lambda p, v, c, d: 1 / (8 - c["WG"])\ndef flops')
    result = here.run("demo", "--trials", 1)
    assert statuses(result) == {8: "launch_error", 4: "ok"}
    assert "ZeroDivisionError" in result["trials"][0]["message"]


def test_endless_printing_is_not_kept_and_ends_at_the_deadline():
    with closing(Link(["sh", "-c", "yes >&2"], os.environ)) as link:
        link.allow(0.3)
        with pytest.raises(TimedOut):
            link.call(Code.DESCRIBE)
        assert 0 < len(link.take_log()) <= LOG_BYTES


def test_a_kernel_may_print_far_more_than_a_pipe_holds(here, demo):
    edit(demo / "kernel.cl", "if (i < n)", 'printf("%d of a great many lines\\n", i); if (i < n)')
    assert statuses(here.run("demo", "--set", "WG=8", CK_WIDTH=8000)) == {8: "ok"}


@pytest.mark.parametrize(
    ("number", "target"), [(signal.SIGHUP, "cksweep"), (signal.SIGTERM, "cksweep"), (signal.SIGHUP, "worker")]
)
@pytest.mark.slow
def test_two_signals_do_not_make_a_good_kernel_a_crash(here, demo, number, target):
    edit(demo / "program.py", '"y", p.width]', '"y", -1 if "HANG" in __import__("os").environ else p.width]')
    edit(demo / "kernel.cl", "if (i < n)", "for (volatile int wait = n; wait < 0;) {} if (i < n)")
    for starts in (1, 2):
        hanging = dict(os.environ, HANG="1")
        with subprocess.Popen(
            [*COMMAND, "run", "demo"], env=hanging, stderr=subprocess.PIPE, preexec_fn=as_in_a_terminal
        ) as run:
            wait_until(lambda count=starts: len(here.events("start")) == count)
            if target == "worker":
                wait_until(
                    lambda: sum(sum(c.cpu_times()[:2]) for c in psutil.Process(run.pid).children()) > 2
                )
                psutil.Process(run.pid).children()[0].send_signal(number)
            else:
                run.send_signal(number)
            assert b"Traceback" not in run.communicate(timeout=30)[1]
    assert statuses(here.run("demo", "--trials", 1)) == {8: "ok"}


BOMB = "[&a0 [x, x, x, x], " + ", ".join(f"&a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12)) + "]"


@pytest.mark.parametrize(
    ("default", "cause"), [(BOMB, "aliases"), ("&a [*a]", "aliases"), ("[" * 500 + "]" * 500, "nested")]
)
def test_yaml_that_would_never_end_is_refused_and_stops_no_other_program(here, demo, default, cause):
    edit(demo / "program.yaml", "default: 1000", f"default: {default}")
    assert cause in here.refusal("describe", "demo")
    assert "softmax" in here.cksweep("programs").out


def test_yaml_may_use_aliases(here, demo):
    edit(demo / "program.yaml", f"WG: {GROUPS}", "WG: &sizes [4, 8]\n      RUN: *sizes")
    about = json.loads(here.cksweep("describe", "demo", "--json").out)
    assert about["variants"]["plain"]["parameters"]["RUN"] == [4, 8]


def npz_of_headers(**shapes):
    """An archive whose arrays have headers and no data: reading one would be another error."""
    with zipfile.ZipFile("in.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, shape in shapes.items():
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(
                header, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )
            archive.writestr(f"{name}.npy", header.getvalue())


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"a": (35_000, 35_000), "b": (35_000, 1)}, "the limit for one tensor"),
        ({"a": (1, 1), "b": (30_000, 30_000)}, "b has the shape"),
        ({"a": (1, 1), "b": (1, 1), "other": (30_000, 30_000)}, "unknown array"),
    ],
)
def test_an_npz_is_judged_before_it_is_inflated(here, shapes, cause):
    npz_of_headers(**shapes)
    tracemalloc.start()
    message = here.refusal("run", "sgemm", "--input", "in.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert cause in message
    assert peak < 100e6


def test_a_damaged_npz_gets_a_message(here, demo):
    np.savez_compressed("in.npz", x=np.arange(100))
    whole = Path("in.npz").read_bytes()
    directory = whole.rindex(b"PK\x01\x02")
    for offset, value in ((directory + 8, 1), (directory + 10, 9), (directory + 10, 14), (60, 0)):
        Path("in.npz").write_bytes(whole[:offset] + bytes([value]) + whole[offset + 1 :])
        assert "not an .npz file" in here.refusal("run", "demo", "--input", "in.npz")
    with zipfile.ZipFile("in.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01\x00\x08\x00{'descr(")
    assert "not an .npz file" in here.refusal("run", "demo", "--input", "in.npz")


def test_sizes_gets_the_dtype_and_any_timeout_works(here, demo):
    edit(demo / "program.py", 'math.prod(shapes["x"])', 'shapes["x"][0] * (p.dtype == "float32")')
    np.savez("in.npz", x=np.arange(100))
    assert here.run("demo", "--input", "in.npz", "--trials", 1, "--timeout", 1_000_000)["best"]


def test_an_output_encoding_may_lack_the_micro_sign(demo):
    narrow = dict(os.environ, PYTHONIOENCODING="ascii")
    done = subprocess.run([*COMMAND, "run", "demo", "--trials", "1"], env=narrow, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"Winner" in done.stdout


def leaves(document, path=()):
    if isinstance(document, dict | list):
        for key, value in document.items() if isinstance(document, dict) else enumerate(document[:1]):
            yield from leaves(value, (*path, key))
    else:
        yield path


@pytest.mark.slow
def test_a_record_with_an_impossible_value_is_read_or_left_out(here):
    good, bad = (made_up.record(made_up.task(made_up.device("gpu"), width=width), 1.0) for width in (8, 9))
    file = bad.task.record_path(made_up.store(Path("results"), good, bad))
    made_up.store(Path("old"), good, bad)
    text, rng = file.read_text(), random.Random(0)
    cases = [(("best", "median_s"), 0), (("best", "measured_at"), "yesterday"), (("best", "ci_low_s"), -1)]
    cases.append((("best", "measured_at"), "2020-01-01"))
    places = [path for path in leaves(json.loads(text)) if path != ("format",)]
    cases += [(path, rng.choice([0, -1, 1e300, "", None])) for path in rng.sample(places, 25)]
    for number, (path, value) in enumerate(cases):
        document = inner = json.loads(text)
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = value
        file.write_text(json.dumps(document))
        assert "is damaged" in here.cksweep("report", "--no-recorded").err or number > 3
        here.cksweep("compare", "old", "results", status=None)


def test_merging_copies_no_local_file_through_a_link(here):
    secret = here.write("secret", "a local secret")
    good, bait = (made_up.record(made_up.task(made_up.device("gpu"), width=width), 1.0) for width in (8, 9))
    named = bait.task.record_path(made_up.store(Path("stranger"), good, bait))
    named.rename(named.with_name("0.json"))
    named.symlink_to(secret)
    assert "belongs under another name" in here.cksweep("report", "stranger").err
    assert not any(b"secret" in file.read_bytes() for file in Path("results").rglob("*") if file.is_file())
    assert len(here.table()) == 1


def test_control_characters_in_names_stay_text(here):
    task = made_up.task(made_up.device("gpu", name="x\x1b]0;title\x07"), width=8)
    named = task.problem.model_copy(update={"name": "a\r=1+1\x1b[2J\0"})
    made_up.store(Path("results"), made_up.record(task.model_copy(update={"problem": named}), 1.0))
    done = here.cksweep("report")
    table = Path("results/tables/all.csv").read_bytes().decode()
    for text in (done.out, done.err, table, Path("results/report.md").read_bytes().decode()):
        assert not set(text) & set("\r\x1b\x07\0")
    assert [row["name"] for row in csv.DictReader(io.StringIO(table))] == [r"a\r=1+1\x1b[2J\x00"]
    assert "\x1b" not in here.refusal("report", "\x1b[2J")


@pytest.mark.slow
def test_fresh_waits_for_a_run_of_the_same_problem(here, demo):
    cold = dict(os.environ, POCL_KERNEL_CACHE="0")  # slow trials, to be caught in the middle of
    with subprocess.Popen([*COMMAND, "run", "demo", "--trials", "3"], env=cold) as first:
        wait_until(lambda: here.events("trial"))
        assert not here.run("demo", "--trials", 1, "--fresh")["reused"]
    assert first.returncode == 0
    assert len(here.events("trial")) == 4


def test_a_second_signal_does_not_cut_the_clean_up_short():
    with stopping_like_ctrl_c():
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        try:
            signal.raise_signal(signal.SIGTERM)
        except KeyboardInterrupt:
            pytest.fail("the second signal was raised too")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
