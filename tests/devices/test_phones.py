"""The remote runner against stand-ins: a script for adb, and PoCL for an Adreno 650. The agent is real."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from helpers import DATA, edit, statuses, wait_until
from phone import Phone, script

from cksweep.catalog.loading import Catalog
from cksweep.devices.address import parse_remote
from cksweep.devices.client import Call, Stamps
from cksweep.devices.remote import connection, shell, wakefulness
from cksweep.devices.remote.conditions import QUESTIONS, Conditions, parse_conditions
from cksweep.devices.remote.host import target_of
from cksweep.devices.selection import usable_devices
from cksweep.errors import DeviceError
from cksweep.inference.loaded import LoadedModel
from cksweep.store.folders import read_folder
from cksweep.tuning.choosing import tuner
from cksweep.tuning.running import watchdog

pytestmark = pytest.mark.slow

ALL_OK = {1: "ok", 2: "ok", 4: "ok"}


@pytest.fixture
def attach(tmp_path, adreno, monkeypatch):
    adb = script(tmp_path / "adb", f'exec {shlex.join([sys.executable, "-S", str(DATA / "adb.py")])} "$@"')
    (tmp_path / "phones").mkdir()
    monkeypatch.setenv("CKSWEEP_ADB", str(adb))
    monkeypatch.setenv("PHONES", str(tmp_path / "phones"))
    monkeypatch.setattr(connection, "_strays", {})
    return lambda serial, **keywords: Phone(tmp_path / "phones" / serial, adreno, **keywords)


@pytest.fixture
def phone(attach, demo, monkeypatch):
    edit(demo / "program.yaml", "[1, 2, 4, 8, 16, 32, 64]", "[1, 2, 4]")
    monkeypatch.setenv("CK_DEVICE", "adreno")
    return attach("R58M")


def listed(here, **environment):
    done = here.cksweep("devices", "--json", **environment)
    return [device for device in json.loads(done.out) if device["transport"] != "local"], done.err


def test_a_phone_is_one_more_column(here, attach, pocl):
    phone = attach("R58M")
    here.experiment("problems: [{program: [softmax, sgemm, conv], width: 24, height: 9}]")
    here.sweep("trials=2")
    rows = [row for row in here.table() if row["device"] != pocl.id]
    assert {row["program"]: row["status"] for row in rows} == dict.fromkeys(
        ["conv", "sgemm", "softmax"], "ok"
    )
    assert {(r["transport"], r["temperature_c"], r["battery_percent"]) for r in rows} == {
        ("adb", "41.5", "80.0")
    }
    report = (here.folder / "results/report.md").read_text()
    assert re.search(r"\| problem \| .+ \(PoCL\) \| .+Phone &lt;8&gt;\) \|", report)
    assert "Phone &lt;8&gt;, kona" in report
    assert phone.notes("hints") == [0x40C3] and max(phone.notes("queued")) <= 16


def test_a_whole_model_runs_on_a_phone_within_its_limits(here, phone):
    layers = ['input: "x" input_shape { dim: [1, 6, 5, 5] }']
    layers += [
        f'layer {{ name: "c{at}" type: "Convolution" bottom: "x" top: "x" '
        "convolution_param { num_output: 6 kernel_size: 3 pad: 1 } }"
        for at in range(20)
    ]
    net = here.write("net.prototxt", "\n".join(layers))
    (result,) = json.loads(here.cksweep("infer", net, "--trials", 1, "--json").out)["results"]
    assert result["status"] == "ok"
    assert result["layout"] in ("nc4hw4", "images")
    assert result["launches"] > 20
    assert max(phone.notes("queued")) == 16

    (record,) = read_folder(here.folder / "results").models
    timed = [end - start for start, end in record.model.batches]
    assert phone.notes("queued")[-len(timed) :] == timed
    exported = json.loads(here.cksweep("export", "--whole", "--network", net, "--json").out)
    batches = exported["operations"][0]["entry_points"]["run"]["batches"]
    assert [*map(tuple, batches)] == record.model.batches


@pytest.mark.parametrize("slow_layout", ["nc4hw4", "images"])
def test_the_faster_of_buffers_and_images_is_kept(here, phone, monkeypatch, slow_layout):
    real = LoadedModel.sample

    def sample(model, count):
        is_in_images = any(step.takes_images for step in model._steps.steps)
        delay_s = is_in_images == (slow_layout == "images")
        return [seconds + delay_s for seconds in real(model, count)]

    monkeypatch.setattr(LoadedModel, "sample", sample)
    layer = 'name: "c" type: "Convolution" bottom: "x" top: "y" '
    layer += "convolution_param { num_output: 6 kernel_size: 3 }"
    here.write("net.prototxt", f'input: "x" input_shape {{ dim: [1, 6, 5, 5] }} layer {{ {layer} }}')
    (result,) = json.loads(here.cksweep("infer", "net.prototxt", "--trials", 1, "--json").out)["results"]
    assert {result["layout"], slow_layout} == {"nc4hw4", "images"}
    exported = json.loads(here.cksweep("export", "--whole", "--network", "net.prototxt", "--json").out)
    assert exported["operations"][0]["config"] == {"layout": result["layout"]}


@pytest.mark.parametrize(("cuts", "status"), [(1, "ok"), (2, "failed")])
def test_a_model_whose_link_is_cut_is_retried_once(here, phone, monkeypatch, cuts, status):
    real = LoadedModel.first_run

    def first_run(model):
        if len(phone.notes("hints")) <= cuts:  # each agent gives one hint
            phone.set(cut="no option", cutting="")
        real(model)

    monkeypatch.setattr(LoadedModel, "first_run", first_run)
    net = here.write(
        "net.prototxt",
        'input: "x" input_shape { dim: [1, 6] } layer { name: "t" type: "TanH" bottom: "x" top: "y" }',
    )
    (result,) = json.loads(here.cksweep("infer", net, "--json", status=cuts - 1).out)["results"]
    assert result["status"] == status
    assert ("the link dropped" in result["message"]) == (cuts == 2)
    assert len(phone.notes("hints")) == 2


def test_a_half_precision_texture_runs_on_a_phone(here, phone):
    sizes = {"CK_WIDTH": 24, "CK_HEIGHT": 9, "CK_DTYPE": "float16"}
    assert here.run("sgemm", "--variant", "image", "--trials", 1, **sizes)["best"]["schedule"]["images"]


@pytest.mark.parametrize(
    ("variant", "layer"),
    [
        ("texture_pointwise", {"CK_CONV_KERNEL": 1}),
        ("texture_depthwise", {"CK_CONV_GROUPS": 18}),
        ("texture_implicit", {"CK_CONV_STRIDE": 2}),
        ("texture_winograd", {}),
    ],
)
def test_a_layer_runs_from_image_to_image_on_a_phone(here, phone, variant, layer):
    sizes = {"CK_IN_SHAPE_C": 18, "CK_WIDTH": 7, "CK_HEIGHT": 9, "CK_DTYPE": "float16", **layer}
    images = {"CK_CONV_LAYOUT": "nc4hw4", "CK_CONV_STORAGE": "image"}
    result = here.run("conv", "--variant", variant, "--trials", 1, **sizes, **images)
    assert "weights" in result["best"]["schedule"]["images"]


def test_integer_tensors_cross_the_link_and_a_phones_binaries_come_back(here, phone):
    result = here.run("absdiff", "--trials", 1, CK_WIDTH=50, CK_HEIGHT=3, CK_ABSDIFF_B_TYPE="int16")
    assert result["best"]["error"] == 0
    (operation,) = json.loads(here.cksweep("export", "--binaries", "--json").out)["operations"]
    assert b"absdiff" in (here.folder / "export" / operation["binary"]).read_bytes()


def test_two_phones_of_one_name_are_told_apart(here, attach):
    attach("a b"), attach("twin"), attach("newer").set(version="OpenCL 3.0 Adreno(TM) 642L")
    attach("twin._adb-tls-connect._tcp").set(serial="twin")  # the same phone again, over Wi-Fi
    devices, warnings = listed(here)
    assert not warnings and {device["name"] for device in devices} == {"QUALCOMM Adreno(TM)"}
    assert [(d["host"]["serial"], d["generation"]) for d in devices] == [
        ("a b", "Adreno 650"),
        ("newer", "Adreno 642L"),
        ("twin", "Adreno 650"),
    ]
    assert len({device["id"] for device in devices}) == 3
    assert (devices[0]["compiler"], devices[0]["performance_hint"]) == ("E031.37.12.01", True)


def test_each_obstacle_gets_its_fix_and_the_rest_go_on(here, attach):
    attach("good"), attach("bare"), attach("locked", state="unauthorized"), attach("asleep", state="offline")
    attach("udev", state="no permissions (user in plugdev group; are your udev rules wrong?); see [link]")
    attach("flashing", state="sideload"), attach("full")
    named = "adb:bare?library=/no/such.so,adb:absent,adb:far:5555,adb:full?folder=/proc/none"
    devices, warnings = listed(here, CK_REMOTES=named)
    assert [device["host"]["serial"] for device in devices] == ["good"]
    for serial, fix in {
        "bare": "?library=PATH. Details: /no/such.so",
        "locked": "Allow USB debugging",
        "asleep": "adb reconnect",
        "udev": "plugdev",
        "flashing": "Boot it",
        "full": "?folder=PATH",
        "absent": "Check the cable",
        "far:5555": "wireless debugging",
    }.items():
        (line,) = (line for line in warnings.splitlines() if f"warning: adb:{serial}: " in line)
        assert fix in line


def test_missing_tools_are_named(here, attach, monkeypatch, tmp_path):
    attach("good")
    assert "apt install adb" in listed(here, CK_REMOTES="adb:good", CKSWEEP_ADB="no-such-adb")[1]
    assert listed(here, CKSWEEP_ADB="off") == ([], "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    assert "`remote` extra" in listed(here, XDG_CACHE_HOME=tmp_path / "empty")[1]


def test_the_agent_is_copied_only_when_it_changed(here, phone, monkeypatch):
    def copies():
        listed(here, CK_REMOTES=f"adb:R58M?folder={phone.folder}/it's $(touch oops) here")
        return {path: path.stat().st_ino for path in phone.folder.glob("it's $(touch oops) here/*")}

    first = copies()
    assert len(first) == 1 and copies() == first and not Path("oops").exists()
    monkeypatch.setattr("cksweep.devices.remote.build.FLAGS", ["-O1", "-s"])
    assert len(copies()) == 2


@pytest.mark.parametrize(
    "text",
    "board adb: adb:-d ssh://-oProxyCommand=x ssh://-l@h ssh://a;b ssh://$(x) ssh://h:0 ssh://h/path "
    "ssh://h?lib=x ssh://h?folder= ssh://h?folder=%0A ssh://h?env=A ssh://h?env=A;B=1 ssh://h?env=A=1&env=A=2".split(),
)
def test_a_bad_remote_is_bad_input(here, text):
    assert text in here.refusal("devices", CK_REMOTES=text)


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
def test_an_address_reaches_ssh_as_arguments():
    command = shell.command(parse_remote(" ssh://me@[::1]:2222 "), "echo 'a b'")
    assert command[-7:-1] == ["-l", "me", "-p", "2222", "--", "::1"]
    assert shlex.split(command[-1]) == ["exec", "sh", "-c", "echo 'a b'"]


def test_each_system_gets_its_own_agent():
    def target(cpu, linkers="", kernel="Linux"):
        return target_of({"cpu": cpu, "linkers": linkers, "kernel": kernel})

    assert target("aarch64", "/system/bin/linker64") == "android-arm64" and target("aarch64") == "linux-arm64"
    for other in [("aarch64", "/system/bin/linker"), ("armv7l",), ("x86_64", "", "Darwin")]:
        with pytest.raises(DeviceError, match="Use 64-bit Android"):
            target(*other)


def test_tensors_cross_once_despite_noise_and_a_kernels_group_limit(here, phone):
    phone.set(noise="", limit="-DWG=4 ")
    assert statuses(here.run("demo")) == {1: "ok", 2: "ok", 4: "skipped"}
    # x, the reference and its limits: once for all trials, and once more as the winner's fresh data
    assert phone.notes("written") == [16, *[4000] * 6]  # the first is the probe of its rounding


def test_a_compiler_crash_costs_one_trial(here, phone):
    phone.set(crash="-DWG=2 ")
    result = here.run("demo")
    assert statuses(result) == ALL_OK | {2: "crashed"} and result["best"]
    assert any("Segmentation fault" in trial["message"] for trial in result["trials"])


@pytest.mark.parametrize("during", ["-DWG=2 ", "-DRUN="])
def test_a_link_cut_mid_frame_costs_nothing(here, phone, during):
    phone.set(cut=during)
    assert statuses(here.run("demo")) == ALL_OK
    assert len(phone.notes("hints")) == 2


def test_a_link_cut_in_the_finals_keeps_the_winner(here, phone, monkeypatch):
    real = tuner.run_finals
    armings = [{"cut": "-DWG="}, {}]

    def finals(session, *rest):
        session.discard_worker()  # so that the finalists are built again, which sets off the cut
        phone.set(**armings.pop(0))
        return real(session, *rest)

    monkeypatch.setattr(tuner, "run_finals", finals)
    assert statuses(here.run("demo")) == ALL_OK and not armings


def test_a_trial_that_cuts_the_link_is_retried_once_then_recorded(here, phone):
    phone.set(cut="-DWG=1 ", always="")
    result = here.run("demo")
    assert statuses(result) == ALL_OK | {1: "crashed"} and len(phone.notes("hints")) == 3
    assert any("the link dropped" in trial["message"] for trial in result["trials"])


def test_a_trial_that_takes_the_phone_down_is_not_tried_for_ever(here, phone, monkeypatch):
    monkeypatch.setattr(connection, "RECONNECT_S", 0)
    phone.set(cut="-DWG=1 ", always="", for_good="")
    for _ in range(2):
        assert "out of reach" in here.run("demo", status=1)["message"]
        phone.set(state="device")
    assert statuses(here.run("demo")) == ALL_OK | {1: "crashed"}


def test_a_hung_agent_is_killed_on_the_device(here, phone):
    phone.set(hang="-DWG=2 ")
    assert statuses(here.run("demo", "--set", "WG=2", "--timeout", 1, status=1)) == {2: "timeout"}
    (pid,) = phone.notes("hung")
    wait_until(lambda: not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie")


def test_a_hot_phone_is_left_to_cool_but_not_for_ever(here, phone, monkeypatch):
    monkeypatch.setattr("cksweep.tuning.running.cooling.POLL_S", 0)
    phone.set(heat="3\n3\n2\n1\n")
    result = here.run("demo")
    assert statuses(result) == ALL_OK and {t["conditions"]["thermal_status"] for t in result["trials"]} == {1}
    assert result["best"]["conditions"]["battery_c"] == 31.2

    monkeypatch.setattr("cksweep.tuning.running.cooling.COOLING_S", 0.2)
    phone.set(heat="3\n")
    done = here.cksweep("run", "demo", "--fresh")
    assert "plain (throttled)" in done.out and done.err.count("to cool") == 1


def test_a_reading_that_is_blocked_is_unknown():
    blocked = dict.fromkeys(QUESTIONS, "Permission denied")
    assert parse_conditions(blocked) == Conditions()
    board = parse_conditions(blocked | {"thermal": "", "zone": "48250", "clock": "257000000"})
    assert board == Conditions(temperature_c=48.25, gpu_clock_hz=257000000)


class Modelled:
    """A GPU that runs 8 groups at once, each in `group_s`."""

    def __init__(self, group_s):
        self.group_s, self.times = group_s, []

    def launch(self, calls):
        (call,) = calls
        self.times.append(max(1, call.global_size[0] // 4 * call.global_size[1] / 8) * self.group_s)
        return Stamps(int(self.times[-1] * 1e9), [(0, int(self.times[-1] * 1e9))])


@pytest.mark.parametrize("whole_s", [0.01, 0.9, 1.1, 3, 200])
def test_no_launch_runs_past_the_watchdogs_limit(whole_s):
    gpu, calls = Modelled(whole_s / 1024), [Call(1, "k", [], [4 * 512, 16], [4, 1])]
    if whole_s > watchdog.LIMIT_S:
        with pytest.raises(watchdog.Overlong):
            watchdog.rehearse(gpu, calls)
    else:
        watchdog.rehearse(gpu, calls)
        assert gpu.times[-1] == pytest.approx(whole_s)
    assert max(gpu.times) <= watchdog.LIMIT_S


def test_an_overlong_trial_is_skipped_and_counted(here, phone, monkeypatch):
    monkeypatch.setattr(watchdog, "LIMIT_S", 0)
    result = here.run("demo", "--trials", 2)
    assert [trial["status"] for trial in result["trials"]] == ["skipped"] * 2
    assert result["status"] == "unsupported" and "watchdog" in result["message"]


def test_doctor_tests_a_phone_and_keeps_its_serial_private(here, phone):
    report = here.cksweep("doctor", "SCAL").out
    assert " ok: " in report and "E031.37.12.01" in report and "temperature_c=41.5" in report
    assert "R58M" not in report and not (here.folder / "results").exists()
    phone.set(crash="-DCK_FLOAT16=1")
    broken = here.cksweep("doctor", "scal", status=1).out
    assert broken.count("FAILED") == broken.count(" ok: ") == report.count(" ok: ") / 2


def test_every_path_is_right_despite_a_false_clock_flushed_halves_and_a_split_driver(
    here, phone, monkeypatch
):
    monkeypatch.setattr(watchdog, "LIMIT_S", 60)  # the stand-in's time depends on this machine's load
    phone.set(clock="ticks", flush="")
    report = here.cksweep("doctor", CK_REMOTES=f"adb:R58M?library={phone.split_driver()}").out
    unwrapped = re.sub(r"\n +", " ", report)
    lines = [line for line in unwrapped.splitlines() if " ok: " in line and not line.startswith("model")]
    assert re.findall(r"model +ok: ([\w.]+)", unwrapped) == ["doctor.prototxt", "tiny.gguf"]
    assert "cksweep record" in report
    assert {line.split()[0] for line in lines} == set(Catalog().folders) - {"demo"}
    assert "skipped" not in report
    assert any("float16, image" in line for line in lines)
    for line in lines:
        assert "scaled clock" in line or "wall clock" in line
        assert ("flushes float16" in line) == (" float16, " in line)


@pytest.mark.parametrize("fault, clock", [("ticks", "scaled"), ("constant", "wall")])
def test_a_false_clock_is_corrected_or_replaced(here, phone, fault, clock):
    true = here.run("demo", "--trials", 1, CK_WIDTH=1 << 22)["best"]
    phone.set(clock=fault)
    result = here.run("demo", "--trials", 1, "--fresh", CK_WIDTH=1 << 22)
    assert (true["clock"], result["best"]["clock"], result["trials"][0]["clock"]) == ("event", clock, clock)
    assert 1 / 8 < result["best"]["median_s"] / true["median_s"] < 8  # the stamps are off by 42 or more


def test_the_limits_follow_flushed_halves(here, phone):
    phone.set(flush="")
    softmax = ("softmax", "--trials", 1)
    best = here.run(*softmax, CK_DTYPE="float16", CK_WIDTH=4096, CK_HEIGHT=8)["best"]
    assert best["quirks"] == ["flushes float16"] and best["error"] > 1e-3
    here.cksweep("replay", *here.folder.glob("results/store/*/softmax/*/*.json"))
    wide = here.run(*softmax, CK_DTYPE="float16", CK_WIDTH=50257, CK_HEIGHT=1)
    assert "underflow" in wide["best"]["doubts"]


def test_a_remote_takes_variables_and_they_are_in_the_key(here, phone):
    (plain,), _ = listed(here)
    (device,), _ = listed(here, CK_REMOTES="adb:R58M?env=ADRENO_MODE=it's%2C $(touch oops)")
    assert device["environment"] == plain["environment"] | {"ADRENO_MODE": "it's, $(touch oops)"}
    assert not Path("oops").exists()
    assert "has no devices" in listed(here, CK_REMOTES="adb:R58M?env=POCL_DEVICES=none")[1]


def test_a_phone_is_kept_awake_and_left_as_it_was_found(here, phone):
    assert here.run("demo", "--trials", 1)["best"]["conditions"]["screen_on"] is True
    assert phone.settings() == ["Asleep", "30000"]

    phone.set(hang="-DWG=")
    with subprocess.Popen([sys.executable, "-m", "cksweep", "run", "demo", "--fresh"]) as run:
        wait_until(lambda: phone.notes("hung"))
        assert phone.settings() == ["Awake", "600000"]
        run.kill()
    psutil.Process(phone.notes("hung")[0]).kill()
    wait_until(lambda: phone.settings() == ["Asleep", "30000"])


def test_the_timeout_is_renewed_and_what_a_reboot_left_is_restored(phone, monkeypatch, capsys):
    monkeypatch.setattr(wakefulness, "RENEW_S", 0.01)
    for left in ("30000 0", "0 30000 0"):  # the second is that of 76142df
        (phone.folder / "cksweep-settings").write_text(left)
        (phone.folder / "screen_off_timeout").write_text("600000")
        phone.set(renewals="", noise="")
        with closing(wakefulness.Wakefulness(parse_remote("adb:R58M"))) as awake:
            awake.keep()
            wait_until(lambda: len(phone.notes("renewals")) > 2)
        assert phone.settings() == ["Asleep", "30000", *left.split()[:-2]]
        assert not (phone.folder / "cksweep-settings").exists()
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("fault", "said"),
    [("denies", "does not let adb raise"), ("locked", "is locked"), ("ignores_keys", "has its screen off")],
)
def test_a_phone_that_will_not_stay_awake_is_named(here, phone, fault, said):
    phone.set(**{fault: ""})
    warnings = here.cksweep("run", "demo", "--trials", 1).err
    assert warnings.count("warning: adb:R58M ") == warnings.count(said) == 1
    assert phone.settings() == ["Asleep", "30000"]


def test_only_the_phones_that_could_be_chosen_get_the_agent(attach, pocl):
    phones = attach("first"), attach("second")

    def touched(*patterns, platform_id=None):
        usable_devices([parse_remote("adb:second")], patterns, platform_id)
        agents = [phone.folder / "cksweep" for phone in phones if (phone.folder / "cksweep").exists()]
        for agent in agents:
            shutil.rmtree(agent)
        return [agent.parent.name for agent in agents]

    assert touched("pocl") == touched(" CPU", pocl.id) == touched("ssh://") == touched(platform_id=0) == []
    assert touched("pocl", "First") == touched("adb:first") == ["first"]
    assert touched() == touched("gpu") == touched("adreno") == ["first", "second"]


@pytest.mark.parametrize(
    ("name", "parameter", "expected"),
    [
        ("spmv", "SUM", {"double": "ok", "float": "wrong"}),
        ("reduce", "WG", {4: "ok", 6: "wrong"}),
        ("shade", "STEP", {1: "ok", 2: "wrong"}),
    ],
)
def test_doubles_local_memory_and_images_through_the_agent(here, phone, name, parameter, expected):
    here.copy_program(name)
    if name == "spmv":
        assert here.run(name)["status"] == "unsupported"
        phone.set(extensions="cl_khr_fp64")
    assert statuses(here.run(name), parameter) == expected


def test_the_agent_reports_a_kernels_signature(here, phone, demo):
    edit(demo / "kernel.cl", "int n)", "long n)")
    assert "`long n`, is given int32" in here.run("demo", status=1)["message"]


def test_doctor_names_no_unusable_remote(here, attach):
    attach("zq7serial", state="unauthorized")
    report = here.cksweep("doctor", "scal", status=1, CK_REMOTES="adb:zq7far:5555").out
    assert report.count("UNUSABLE") == 2 and "Allow USB debugging" in " ".join(report.split())
    assert "zq7" not in report
