"""report.html in real browsers with no network. Most tests share one page, which `invent` describes."""

# ruff: noqa: RUF001

import csv
import io
import re
import shlex
import shutil
import subprocess
from contextlib import chdir, closing
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import made_up
import pytest
from browser import CHROMIUM, FIREFOX, Browser, Firefox, downloaded
from helpers import DATA, Workspace, edit, wait_until
from made_up import record, task

from cksweep.catalog.loading import Catalog
from cksweep.problems.network import Layer, Network
from cksweep.store import recorded
from cksweep.store.schema import LibraryRun, Transferred, Trial
from cksweep.support.stats import Summary

HOSTILE = "=</script><img src=x onerror=alert(1)><!--<script> {{ 7*7 }} \"'&amp;"
LOG = "\n".join([HOSTILE, *(f"line {at} " + "long " * 40 for at in range(30)), "the very end"])
POCL = made_up.device("pocl", name="pthread-Epyc", type="cpu", platform="Portable Computing Language")
INTEL = made_up.device("intel", name="Epyc", type="cpu", platform="Intel(R) OpenCL")
H200 = made_up.device("h200", platform="NVIDIA CUDA")
ODD = made_up.device("odd", name=HOSTILE, driver=HOSTILE)
NAMES = [
    "Epyc (PoCL)",
    "Epyc (PoCL, from lab)",
    "Epyc (Intel OpenCL)",
    f"{HOSTILE} (from lab)",
    "H200 (recorded)",
    "Epyc (Intel OpenCL, recorded)",
    "Epyc (PoCL, recorded)",
]
WIDTHS = range(101, 133)
VERDICT = "Epyc (PoCL) is your fastest device, 1.50x faster than Epyc (PoCL, from lab)."


def invent(here):
    """Two live devices share 32 softmaxes, and each has an sgemm. Five others have a few of these."""

    catalog = Catalog()

    def softmaxes(device, widths, seconds, **keys):
        return [record(task(device, width=width, catalog=catalog, **keys), seconds) for width in widths]

    own = [record(task(POCL, "sgemm", m=64), 2.0), record(task(INTEL, "sgemm", m=32), 1e-6)]
    own += softmaxes(POCL, WIDTHS, 2e-3, trials=12)
    own += softmaxes(INTEL, WIDTHS[:16], 16e-3, trials=12) + softmaxes(INTEL, WIDTHS[16:], 4e-3, trials=12)
    library = LibraryRun(
        name="numpy", version="2", status="ok", time=Summary(3, 3, 3), winner_s=1, speedup=Summary(3, 2, 4)
    )
    asked = own[2].task.model_copy(update={"libraries": [library.library]})
    own[2] = own[2].model_copy(update={"task": asked, "libraries": [library]})
    failed = [Trial(variant="plain", config={"WG": size}, status="wrong", message=LOG) for size in (16, 32)]
    own.append(record(task(INTEL, width=7), None).model_copy(update={"trials": failed}))
    probes = [
        record(task(POCL, "roofline", width=width, steps=steps), seconds)
        for width, steps, seconds in [(1, 0, 3e-3), (1 << 20, 0, 1e-3), (1 << 10, 4096, 1e-5)]
    ]
    visits = {}
    for at, slowdown in [(34, 1.0), (35, 1.25)]:  # of the first winners of PoCL, on Intel's
        best = own[at].best.model_copy(update={"config": {"WG": 64}})
        own[at] = own[at].model_copy(update={"best": best})
        ratio = Summary(slowdown, slowdown - 0.1, slowdown + 0.1)
        visits[own[at].task.key] = [
            Transferred(**own[at - 32].best.candidate.model_dump(), status="ok", slowdown=ratio)
        ]
    layers = [Layer(name=HOSTILE, kind="softmax", problem=own[2].task.problem.key, repeats=2)]
    layers += [Layer(name="pool1", kind="Pooling", left_out=HOSTILE)]
    made_up.sweep(
        Path("results"), own, probes=probes, networks=[Network(name="net", layers=layers)], visits=visits
    )
    made_up.sweep(Path("lab"), softmaxes(POCL, WIDTHS[-3:], 3e-3) + softmaxes(ODD, WIDTHS[-3:], 20e-3))
    old = (
        softmaxes(H200, WIDTHS[:5], 1e-4)
        + softmaxes(INTEL, WIDTHS[:5], 2e-3)
        + softmaxes(POCL, WIDTHS[:5], 5e-3)
    )
    here.cksweep("record", made_up.sweep(Path("old"), old), "results/recorded/old", "--hardware", "700 W")
    here.cksweep("report", "lab")


@pytest.fixture(scope="module", autouse=True)
def nothing_shipped():
    with mock.patch.object(recorded, "SHIPPED", Path("none")):
        yield


@pytest.fixture(scope="module")
def shared(tmp_path_factory, nothing_shipped):
    folder = tmp_path_factory.mktemp("shared")
    with chdir(folder):
        invent(Workspace(folder))
    return folder / "results" / "report.html"


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with closing(Browser(tmp_path_factory.mktemp("profile"))) as started:
        yield started


@pytest.fixture
def browser(chromium):
    """The page must not complain of anything."""
    yield chromium
    assert chromium.complaints == []


@pytest.fixture
def page(browser, shared):
    browser.open(shared)
    return browser


def column(browser, table, at):
    return browser.texts(f"{table} td:nth-child({at})")


def test_the_answer_leads_with_the_users_own_and_says_what_each_figure_rests_on(page):
    assert page.texts("h1") == ["The layers of net take 4.00 ms on Epyc (PoCL)"]
    devices, library, others, failures = page.texts(".answer li")
    assert devices.startswith(f"{VERDICT} Over the 3 problems that both completed")
    assert library.startswith("On Epyc (PoCL), the tuned kernels are 3.00x faster than numpy. Over the 1")
    assert others.startswith(
        "H200 (recorded) is the fastest device, 20.0x faster than Epyc (PoCL). Over the 5 problems"
    )
    assert "Recorded runs are earlier results" in others
    assert failures.startswith("1 of 35 problems has no result on some device")
    assert page.texts(".ranking .name") == page.texts("#heat th .name") == NAMES


def test_each_pair_is_compared_on_all_that_it_shares_and_those_rows_come_first(page):
    assert page.texts(".ranking .score")[:3] == ["baseline", "1.50x slower", "4.00x slower"]
    assert page.texts(".ranking .link")[:2] == ["Over 3 problems", "Over 32 problems"]
    first, other = page.texts("#heat .group")
    assert first == "Epyc (PoCL, from lab) is 1.50x slower than Epyc (PoCL) over these 3 problems"
    assert other == "Other problems"
    assert [text[-3:] for text in column(page, "#heat", 1)[:3]] == ["130", "131", "132"]
    page.click(".ranking li:nth-child(3) .link")
    assert page.texts("#heat .group")[0].endswith("4.00x slower than Epyc (PoCL) over these 32 problems")
    assert column(page, "#heat", 4)[0] == "8.00x slower 16.0 ms"

    answer = page.texts(".answer")
    page.choose("#baseline", "Epyc (Intel OpenCL)")
    assert page.texts(".ranking .score")[:3] == ["4.00x faster", "1.33x faster", "baseline"]
    assert page.texts(".answer") == answer


def test_leaving_out_what_differs_keeps_the_devices_that_were_measured_alike(page):
    page.click("#alike")
    verdict = "Epyc (PoCL) is your fastest device, 4.00x faster than Epyc (Intel OpenCL). Over the 32"
    assert page.texts(".answer li")[0].startswith(verdict)
    assert "No problem to compare" in page.texts(".ranking li")[2]


def test_every_mark_and_blank_has_a_key_above_it_and_a_row_without_a_baseline_is_not_grey(page):
    page.click("#heat .more button")
    (key,) = page.texts("#heat div:has(+ .scroll) .signs")
    for mark in ("≈ its 95% interval", "≠ its kernels", "– not run", "no result", "nothing to compare with"):
        assert mark in key
    assert "noisy" not in key
    assert page.texts("#heat td .apart") == ["1.00 µs " + page.texts("#heat td .apart small")[0]]
    looks = [
        "td .apart",
        "td .tile:not(.apart, .absent, .none, [style])",
        "td [style*=slow]",
        "td [style*=fast]",
    ]
    grounds = {page.each(f"#heat {look}", "getComputedStyle(e).backgroundColor")[0] for look in looks}
    assert len(grounds) == len(looks)


def test_menus_and_filters_match_what_is_shown_and_count_it(page):
    assert page.texts("#results .tally") == ["first 15 of 87 results"]
    page.type("#results input", "softmax NVIDIA CUDA")
    assert page.texts("#results .tally") == ["5 matching, of 87 results"]
    page.type("#results input", "pocl")
    page.choose("#results-device", "Epyc (PoCL)")
    assert page.texts("#results .tally") == ["first 15 of 33 matching, of 87 results"]
    page.choose("#results-program", "sgemm")
    assert page.texts("#results td .link") == ["2.00 s"]
    page.type("#lost input", "WG=32")
    assert page.texts("#lost .tally") == ["1 case"]
    page.type("#lost input", "WG=64")
    assert page.texts("#lost .more") == ["No case matches."]


def test_transfer_answers_in_words_and_only_the_device_cards_show_ids(page):
    sentences = page.texts("#transfer .findings li")
    assert (
        "On Epyc (Intel OpenCL), the winners of Epyc (PoCL) run 1.12x slower, and 1.25x slower at worst"
        in sentences[0]
    )
    assert sentences[-1].startswith("No other device has run the winners of Epyc (PoCL, from lab)")
    assert "Of the winners of Epyc (PoCL), Epyc (Intel OpenCL), the one" in page.texts("#transfer")[0]
    assert "all devices" not in page.texts("#transfer")[0]
    assert [text for text in page.texts("section:not(#devices)") if "abc123" in text] == []


def test_failures_name_every_configuration_with_its_whole_log_and_its_command(page):
    assert page.texts("#lost .trial") == ["plain WG=16", "plain WG=32"]
    page.click("#lost summary")
    assert " ".join(page.texts("#lost pre")) == " ".join(LOG.split())
    assert (
        page.each("#lost pre", "e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight")
        == [False] * 2
    )
    page.click("#lost .trial + .trial")
    replay, run = page.texts("#lost .command pre")
    assert replay.endswith("--trial 2")
    assert "--variant plain --set WG=32" in run
    assert "Run these in the workspace that has results/report.html" in page.texts("#lost")[0]


def test_advice_fits_its_case_and_a_share_over_the_limit_is_explained(page):
    assert page.texts("#tuning .card .note")[1].endswith("A larger budget will show it.")
    page.choose("#tuning-device", "H200 (recorded)")
    assert page.texts("#tuning .card .note")[1] == "H200 (recorded) did not run sgemm."
    page.choose("#tuning-program", "softmax")
    page.choose("#tuning-device", "Epyc (PoCL)")
    assert "WG plain 100%" in page.texts(".effect")[0]
    assert "150% from cache, or probe too low" in column(page, "#results", 6)
    assert "It passes 100% where" in page.texts("#winners > .note")[0]


def test_the_address_holds_the_view_and_back_closes_a_result(page, shared):
    def view():
        return page.texts("main, dialog[open]"), page.each("input, select", "[e.value, e.checked]")

    page.choose("#baseline", "Epyc (Intel OpenCL)")
    page.click("#alike")
    page.click("#sizes .legend button")
    page.choose("#results-program", "softmax")
    page.type("#results input", "x101")
    for first in ("100 µs", "16.0 ms"):
        page.click("#results th:nth-child(3) button")
        assert page.texts("#results td .link")[0] == first
    page.click("nav a:last-child")
    closed = view()
    page.click("#results td .link")
    sent, link = view(), page.js("location.hash")
    assert "16.0 ms" in page.texts("dialog[open]")[0]
    page.back()
    assert view() == closed

    page.open(shared, view=link)
    assert view() == sent
    page.click("dialog .button")
    assert view() == closed
    assert "open=" not in page.js("location.hash")
    page.open(shared, view="#nowhere?baseline=%&open=x&results-sort=-none&results-device=gone")
    assert page.texts("#results .tally") == ["first 15 of 87 results"]


def test_each_chart_saves_as_svg_with_its_legend_and_each_table_as_csv(page):
    assert all(
        page.each("main :is(.chart, .track)", "!!e.closest('.card').querySelector('[aria-label$=SVG]')")
    )
    assert all(page.each("main table", "!!e.closest('.card').querySelector('[aria-label$=CSV]')"))
    name, text = page.save("#sizes .card + .card .save")
    drawing = ElementTree.fromstring(text)
    words = "".join(drawing.itertext()).replace(" ", "")
    assert name == "softmax.svg"
    assert [name for name in [*NAMES, "median time"] if name.replace(" ", "") not in words] == []
    assert len({mark.get("fill") for mark in drawing.iterfind(".//*[@class='marks']")}) == len(NAMES)
    assert "var(" not in text and "color(" not in page.save("#heat [aria-label$=SVG]")[1]

    page.type("#results input", "softmax")
    rows = list(csv.DictReader(io.StringIO(page.save("#results .save")[1])))
    assert len(rows) == 85
    assert (rows[0]["Device"], rows[0]["Median (s)"], rows[0]["Median (s) low"]) == (
        NAMES[0],
        "0.002",
        "0.00196",
    )
    assert f"'{HOSTILE} (from lab)" in [row["Device"] for row in rows]


@pytest.mark.slow
def test_the_printed_page_holds_every_device_and_row_in_colour(page):
    if not shutil.which("pdftotext"):
        pytest.skip("poppler-utils is not installed")
    page.print("page.pdf")
    text = " ".join(subprocess.check_output(["pdftotext", "-raw", "page.pdf", "-"], text=True).split())
    heat = text.partition("Speed against the baseline")[2].partition("Select any result")[0]
    winners = text.partition("All results 87 results")[2].partition("A trial that fails")[0]
    for name in NAMES:
        assert name.replace(" ", "") in heat.replace(" ", "")
    assert heat.count("20.0x faster ≠") == 5  # the last of the fastest device's tiles
    assert [heat.count(f"x{width}") for width in WIDTHS] == [2] * 32  # once in each of its two parts
    assert len(re.findall(r"plain WG=\d+", winners)) == 87
    assert "the very end" in text
    picture = subprocess.check_output(["pdftoppm", "-r", "30", "-l", "1", "page.pdf"]).split(b"\n", 3)[3]
    assert sum(red > blue + 60 for red, blue in zip(picture[::3], picture[2::3], strict=True)) > 100
    assert page.texts("#results .tally") == ["first 15 of 87 results"]


def test_nothing_lies_off_a_phones_screen(browser, shared):
    browser.open(shared, 390, 844)
    browser.click("#lost td > .link")
    outside = "e.getBoundingClientRect().right > 390 && e.outerHTML.slice(0, 80)"
    clipped = "getComputedStyle(e).overflow === 'auto' && e.scrollWidth > e.clientWidth && e.tagName"
    assert [found for found in browser.each("body *", f"({outside}) || ({clipped})") if found] == []
    assert not any(browser.each(".legend", "e.scrollHeight > e.clientHeight + 1"))
    browser.open(shared, 720, 844)
    browser.js("new Promise(requestAnimationFrame)")
    assert "Scroll sideways" in browser.each("#results .scroll", "getComputedStyle(e, '::before').content")[0]


def test_every_section_is_drawn_and_hostile_names_stay_text(page):
    def marks(section):
        return page.each(f"#{section} .chart .marks", "e.getAttribute('d').split('M').length - 1")

    assert sum(marks("sizes")) == sum(marks("rooflines")) == 87
    assert all(page.each(".marks[d^=M]", "e.getBBox().width"))
    page.click("#sizes .legend button")
    assert sum(marks("sizes")) == 86
    page.click("#sizes .chart .marks[d^=M]")
    assert "1.00 µs" in page.texts("dialog[open]")[0]
    page.back()
    page.click("#heat td:nth-child(6) button")
    assert "cksweep unpack" in page.texts("dialog pre")[0]
    assert [text[:7] for text in page.texts(".total .score")][:2] == ["200 µs ", "4.00 ms"]
    assert "Covers 100% of the FLOPs." in page.texts(".total")[0]
    assert page.texts("#networks summary") == [f"1 Pooling: {HOSTILE}"]
    assert HOSTILE in page.texts("#devices h3")[3]
    assert page.js("[document.images.length, document.scripts.length]") == [0, 2]


@pytest.mark.slow
def test_the_page_works_in_firefox(shared, tmp_path):
    if not FIREFOX:
        pytest.skip("Firefox is not installed")
    with closing(Firefox(tmp_path)) as firefox:
        firefox.call("Navigate", url=f"{shared.as_uri()}#overview?baseline={INTEL.id}")
        assert firefox.texts(".answer li b")[0] == VERDICT
        assert firefox.texts(".ranking .score")[0] == "4.00x faster"
        assert firefox.texts("nav a")[-1] == "Devices"
        firefox.click("#heat td button")
        assert "95% interval" in firefox.texts("dialog[open]")[0]
        firefox.call("Back")
        wait_until(lambda: not firefox.texts("dialog[open]"))
        firefox.click("#results .save")
        assert len(downloaded(firefox.downloads)[1].splitlines()) == 88
        firefox.click("#sizes .save")
        drawing = ElementTree.fromstring(downloaded(firefox.downloads)[1])
        assert {"Epyc (PoCL)", "median time"} <= set(drawing.itertext())


def test_a_whole_model_leads_the_page_and_the_terminal_and_stays_out_of_the_ranking(here, browser):
    layers = [record(task(POCL), 1e-3), record(task(INTEL), 2e-3)]
    made_up.sweep(
        Path("results"), [*layers, made_up.model(POCL, 6e-3, HOSTILE), made_up.model(INTEL, 1e-3, HOSTILE)]
    )
    claim = "net.onnx takes 1.00 ms on Epyc (Intel OpenCL), its fastest device, "
    claim += "and is 3.00x faster than onnxruntime"
    assert f"{claim}." in " ".join(here.cksweep("report").out.split())
    browser.open("results/report.html")
    assert browser.texts("h1") == [claim]
    assert browser.texts(".answer tbody tr") == [
        "net.onnx Epyc (Intel OpenCL) 1.00 ms 980 µs to 1.03 ms 3.00 MiB 1.0e-7 "
        "3.00x faster (3.00 to 3.00), noisy which takes 3.00 ms",
        "net.onnx Epyc (PoCL) 6.00 ms 5.88 ms to 6.18 ms 3.00 MiB 1.0e-7 "
        "2.00x slower (2.00 to 2.00), noisy which takes 3.00 ms",
    ]
    assert browser.texts(".answer li")[0].startswith(
        "Epyc (PoCL) is fastest on single operations, 2.00x faster"
    )
    assert browser.texts("#models .heat tbody tr") == [
        f"{HOSTILE} conv 500 µs 50% 3.00 ms 50%",
        "between launches gaps 500 µs 50% 3.00 ms 50%",
    ]
    browser.click(".answer td .link")
    assert "Building 7.00 s Loading 250 ms Peak memory 3.00 MiB" in browser.texts("dialog[open]")[0]
    command = f"cksweep infer net.onnx --device {INTEL.id} --batch=2 --input-shape=2x8 --trials 4"
    assert browser.texts("dialog pre")[1].startswith(command)


def saved_rows(browser, table):
    return list(csv.DictReader(io.StringIO(browser.save(f"{table} [aria-label$=CSV]")[1])))


def test_a_heading_speaks_of_the_rows_that_a_filter_leaves_and_a_link_to_its_rows_clears_that(page):
    page.click(".ranking li:nth-child(3) .link")
    page.type("#heat input", "x13")
    heading = "Epyc (Intel OpenCL) is 2.00x slower than Epyc (PoCL) over these 3 problems"
    assert page.texts("#heat .group") == [heading]
    drawing = ElementTree.fromstring(page.save("#heat [aria-label$=SVG]")[1])
    assert heading in " ".join(drawing.itertext())
    page.choose("#heat-program", "sgemm")
    assert page.texts("#heat .more") == ["No problem matches."]
    page.click(".ranking li:nth-child(3) .link")
    assert page.texts("#heat .group")[0].endswith("4.00x slower than Epyc (PoCL) over these 32 problems")
    assert page.each("#heat :is(input, select)", "e.value") == ["", ""]
    assert "heat-" not in page.js("location.hash")


def test_a_link_made_after_any_control_opens_at_its_section(page, shared):
    for control, section in [("#rooflines .legend button", "rooflines"), ("#alike", "overview")]:
        page.click("nav a:last-child")
        page.click(control)
        page.open(shared, view=page.js("location.hash"))
        assert 0 <= page.each(f"#{section}", "e.getBoundingClientRect().top")[0] < 100


def test_saved_tables_hold_numbers(page):
    (library,) = saved_rows(page, "#table-libraries")
    assert [library[name] for name in ("its time (s)", "winner's time (s)", "the winner is speed")] == [
        "3",
        "1",
        "3",
    ]
    assert saved_rows(page, "#devices")[0]["global_bytes"] == str(1 << 33)
    for table in page.each(".card.table", "e.id"):
        for row in saved_rows(page, f"#{table}"):
            assert [text for text in row.values() if re.search(r"\d (s|ms|µs|MiB)\b|\dx\b", text)] == [], (
                table
            )


def test_one_live_device_gets_the_recorded_transfers_and_the_reason_for_having_none(here, browser):
    own, other = record(task(INTEL), 1e-3), record(task(H200), 1e-4, config={"WG": 64})
    visit = Transferred(**other.best.candidate.model_dump(), status="ok", slowdown=Summary(3, 2.9, 3.1))
    made_up.sweep(Path("old"), [own, other], visits={own.task.key: [visit]})
    here.cksweep("record", "old", "results/recorded/old")
    made_up.sweep(Path("results"), [record(task(POCL), 2e-3)])
    assert "H200 (recorded) is the fastest device, 20.0x faster than" in here.cksweep("report").out
    browser.open("results/report.html")
    trip, reason = browser.texts("#transfer .findings li")
    assert trip.startswith(
        "On Epyc (Intel OpenCL, recorded), the winners of H200 (recorded) run 3.00x slower"
    )
    assert reason.startswith("No other device has run the winners of Epyc (PoCL), since winners move only")
    assert "3.00x slower 2.90 to 3.10" in browser.texts("#slowdown td")
    here.cksweep("report", "--no-recorded")
    browser.open("results/report.html")
    assert browser.texts("#transfer .findings li") == [reason]


def test_the_terminal_ranks_the_devices_as_the_page_does_though_it_lists_no_layers(here):
    layers = [record(task(POCL, width=5), 1e-3), record(task(INTEL, width=5), 8e-3)]
    others = [record(task(POCL, width=6), 1e-3), record(task(INTEL, width=6), 2e-3)]
    models = [made_up.model(each.task.device, 1e-2, layers=[each]) for each in layers]
    made_up.sweep(Path("results"), [*layers, *others, *models])
    out = here.cksweep("report", "--no-recorded").out
    assert "1x256x5" not in out
    assert "4.00x slower" in out
    assert "4.00x faster" in " ".join(out.split())
    assert "4.00x faster" in Path("results/report.md").read_text()


def test_a_models_layers_are_found_by_its_name_and_a_phone_shows_the_fastest_device_at_once(here, browser):
    layers = [record(task(on, width=5), 1e-3) for on in (POCL, INTEL)]
    models = [made_up.model(each.task.device, 1e-3 * at, layers=[each]) for at, each in enumerate(layers, 1)]
    made_up.sweep(Path("results"), [*layers, record(task(POCL, width=6), 1), *models])
    out = here.cksweep("report").out
    assert "1x256x6" in out and "1x256x5" not in out and "Where the time goes" not in out
    out = here.cksweep("report", "--layers").out
    assert "1x256x5 [in" in out and "Where the time goes" in out
    browser.open("results/report.html", 390, 844)
    assert browser.texts("h1")[0].startswith("net.onnx takes 1.00 ms on Epyc (PoCL), its fastest device")
    assert browser.each(".answer .findings", "e.getBoundingClientRect().bottom")[0] < 844
    for table, count in [("#heat", 1), ("#results", 2)]:
        browser.type(f"{table} input", "net.onnx")
        assert column(browser, table, 1) == ["softmax 1x256x5 in net.onnx"] * count


def test_a_layers_name_that_looks_like_a_path_is_kept(here):
    asked = task(POCL)
    names = {"/encoder/layer.0/MatMul": True, f"{Path.home()}/secret": False}
    for name, is_kept in names.items():
        named = asked.model_copy(update={"problem": asked.problem.model_copy(update={"name": name})})
        made_up.sweep(Path("results"), [record(named, 1)])
        here.cksweep("report")
        assert (name in Path("results/report.html").read_text()) == is_kept


def test_a_command_names_a_results_folder_that_the_file_keeps_private(here, browser, tmp_path_factory):
    results = made_up.sweep(tmp_path_factory.mktemp("it's far"), [record(task(POCL), 1e-3)])
    here.cksweep("report", "--results", results)
    assert results.name not in (results / "report.html").read_text()
    browser.open(results / "report.html")
    browser.click("#heat td button")
    assert Path(shlex.split(browser.texts("dialog pre")[0])[2]).is_file()


def test_a_report_of_failures_alone_opens(here, browser):
    made_up.sweep(Path("results"), [record(task(POCL, width=width), None) for width in (1, 2)])
    here.cksweep("report")
    browser.open("results/report.html")
    assert browser.texts("h1") == ["No problem has a result"]
    assert column(browser, "#heat", 2) == ["failed"] * 2


@pytest.mark.slow
def test_the_commands_beside_a_real_result_and_a_real_failure_reproduce_them(here, demo, browser):
    def run_again(status):
        replay, run = map(shlex.split, browser.texts("dialog .command pre"))
        assert replay[:2] == ["cksweep", "replay"] and Path(replay[2]).is_file()
        start = run.index("cksweep")
        return here.run(*run[start + 2 :], status=status, **dict(word.split("=") for word in run[:start]))

    edit(demo / "kernel.cl", "2.0f", "(WG == 16 ? 3.0f : 2.0f)")
    best = here.run("demo", "--set", "WG=4", CK_WIDTH=77, CK_SEED=3)["best"]
    here.run("demo", "--set", "WG=16", status=1, CK_WIDTH=78)
    here.cksweep("report")
    browser.open("results/report.html")
    assert browser.texts("h1")[0].endswith("completed 1 of 2 problems")
    browser.click("#heat td .tile:not(.none)")
    again = run_again(0)
    assert (again["inputs"], again["seed"], again["best"]["config"]) == ({"width": 77}, 3, best["config"])
    browser.back()
    browser.click("#heat td .none")
    assert [(t["config"], t["status"]) for t in run_again(1)["trials"]] == [({"WG": 16}, "wrong")]


@pytest.mark.slow
def test_the_page_gives_a_failed_model_its_cause_and_its_replay(here, browser):
    shutil.copytree(DATA / "format1-models" / "results", "results")
    here.cksweep("report", "--no-recorded")
    browser.open("results/report.html")
    browser.click(".answer td .link .bad")
    (text,) = browser.texts("dialog[open]")
    assert "the first layer that departs is h" in text and "cksweep replay" in text
