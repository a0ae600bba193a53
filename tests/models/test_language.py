"""Language models from GGUF files: generated with, checked, timed and exported."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import gguf
import numpy as np
import pytest
from decoders import CONTEXT, SETTINGS, VOCABULARY, Type, tiny
from helpers import compile_c

from cksweep.catalog.loading import Catalog
from cksweep.cli.models import generate as generate_command
from cksweep.files import DATA_ROOT
from cksweep.inference.language.checking import calls_to_check
from cksweep.inference.rerunning import as_recorded
from cksweep.models.importers.gguf import building
from cksweep.models.importers.gguf.tokenizer import Tokenizer
from cksweep.models.lowering import lower
from cksweep.models.steps import Target
from cksweep.networks.gathering import network_problems
from cksweep.networks.reading import import_models
from cksweep.problems.network import Reading
from cksweep.store.folders import read_folder

PROMPT = [5, 17, 3, 99, 0, 130, 42, 7, 7, 64, 1]  # more than a chunk
QUICK = ("--trials", 1, "--chunk", 8)


def imported(path, **sizes):
    (model,) = import_models(path, Reading(input_shape=sizes) if sizes else Reading(), 0)
    return model


def greedy(path, prompt, count):
    """The reference's own tokens."""
    reference, tokens = imported(path).reference, [*prompt]
    for _ in range(count):
        logits = reference.logits(np.array(tokens), np.arange(len(tokens)), [len(tokens) - 1])
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


def generate(here, path, *options, prompt=PROMPT, **keywords):
    ids = ",".join(map(str, prompt))
    done = here.cksweep("generate", path, "--tokens", ids, *QUICK, "--json", *options, **keywords)
    (result,) = json.loads(done.out)["results"]
    return result


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [each for each in SETTINGS if each != "llama"])
def test_each_architecture_generates_the_references_tokens(here, architecture):
    path = tiny(architecture)
    result = generate(here, path, "-n", 20)
    assert result["tokens"] == greedy(path, PROMPT, 20)
    assert result["text"] is None
    assert result["first_token_s"] > 0 and result["tokens_per_s"] > 0


@pytest.mark.slow
def test_matrices_of_different_types_run_in_float16(here):
    kinds = {"attn_v": Type.Q8_0, "ffn_up": Type.Q5_1, "token_embd": Type.BF16}
    path = tiny(kind=Type.Q4_0, kinds=kinds, blocks=1, settings={"llama.context_length": 2048})
    assert generate(here, path, "-n", 4, CK_DTYPE="float16")["tokens"] == greedy(path, PROMPT, 4)


@pytest.mark.slow
def test_one_tuning_serves_every_length_every_part_and_the_export(here, loader):
    path = tiny()
    expected = greedy(path, PROMPT, 12)
    assert generate(here, path, "-n", 12)["tokens"] == expected
    stored = sorted(Path("results/store").rglob("*.json"))
    longest = generate(here, path, prompt=[9])["tokens"]
    assert (len(longest), longest[:9]) == (CONTEXT, greedy(path, [9], 9))
    assert sorted(Path("results/store").rglob("*.json")) == stored

    drawn = [
        generate(here, path, "-n", 12, "--temperature", 1, "--seed", seed)["tokens"] for seed in (1, 1, 2)
    ]
    assert expected != drawn[0] == drawn[1] != drawn[2]

    here.cksweep("export", "--whole", "--network", path)
    program = compile_c(DATA_ROOT / "examples/generate.c", loader, "-Iexport", "-Wpedantic")

    def in_c(*words):
        command, environment = [program, "export", *map(str, words)], os.environ | {"PYOPENCL_HOME": "."}
        return subprocess.run(command, capture_output=True, text=True, env=environment)

    assert [*map(int, in_c(12, *PROMPT).stdout.split())] == expected
    assert "-9005" in in_c(CONTEXT, *PROMPT).stderr
    assert "-9003" in in_c(1, VOCABULARY).stderr
    found = json.loads(subprocess.check_output([sys.executable, "-c", IN_PYTHON, json.dumps(PROMPT)]))
    assert found["greedy"] == expected
    assert found["continued"] == expected[0]
    shares = np.exp(np.array(found["logits"]) / 0.7)
    counts, means = (
        np.bincount(found["draws"], minlength=VOCABULARY),
        len(found["draws"]) * shares / shares.sum(),
    )
    assert (np.abs(counts - means) < 5 * np.sqrt(means) + 2).all()

    tiny(split_max_tensors=9)
    parts = sorted(Path().glob("tiny-*-of-*.gguf"))
    assert len(parts) == 3
    assert generate(here, parts[1], "-n", 12)["tokens"] == expected
    parts[2].unlink()
    assert f"{parts[2]} is not beside it" in here.refusal("infer", parts[0])


IN_PYTHON = """
import json, sys
from cksweep.runtime import Kernels, open_queue
model, prompt = Kernels(open_queue(), "export").model(), json.loads(sys.argv[1])
found = {"greedy": model.generate(prompt, 12), "continued": model.prompt(prompt[3:], 3)}
found["draws"] = [model.prompt([4], temperature=0.7, seed=seed) for seed in range(1500)]
found["logits"] = model.run({}, "logits")["logits"].ravel().tolist()
print(json.dumps(found))
"""


@pytest.mark.slow
def test_infer_times_llama_benchs_tests_and_keeps_them(here):
    options = (
        "infer",
        tiny(),
        "-p",
        "4,20",
        "-n",
        3,
        "-d",
        "0,9",
        "--input-shape",
        "tokens=8",
        "--trials",
        1,
    )
    (result,) = json.loads(here.cksweep(*options, "--json").out)["results"]
    names = ["pp4", "pp20", "tg3", "pp4 @ d9", "pp20 @ d9", "tg3 @ d9"]
    assert [test["test"] for test in result["tests"]] == names
    assert all(0 < test["ci_low"] <= test["tokens_per_s"] <= test["ci_high"] for test in result["tests"])
    assert result["tests"][2]["tokens_per_s"] == pytest.approx(1 / result["median_s"], rel=0.05)
    assert result["error"] < 1e-5
    assert [test["bandwidth_share"] is None for test in result["tests"][:3]] == [True, True, False]
    (again,) = json.loads(here.cksweep(*options, "--json").out)["results"]
    assert (again["reused"], again["tests"]) == (True, result["tests"])

    rows = json.loads(Path(here.cksweep("export", "--format", "llama-bench").out.strip()).read_text())
    assert [(row["n_prompt"], row["n_gen"], row["n_depth"]) for row in rows][2:4] == [(0, 3, 0), (4, 0, 9)]
    assert rows[0]["samples_ts"][0] == pytest.approx(4e9 / rows[0]["samples_ns"][0], rel=1e-3)

    (record,) = read_folder(Path("results")).models
    assert sum(layer.launches for layer in record.model.layers if "/blk.1." in layer.name) == 5
    _, executable = as_recorded(record, record.task, Catalog())
    assert sum(launch.kernel == "repack_scales" for launch in executable.prepare) == 2 * 4 + 1


def test_generate_searches_only_if_it_is_asked_to(here, monkeypatch):
    trials = []

    def note_and_stop(catalog, tasks, *_):
        trials.append(max(task.budget.trials for task in tasks))
        raise KeyboardInterrupt

    monkeypatch.setattr(generate_command, "device_by_device", note_and_stop)
    for options in ((), ("--trials", 5)):
        here.cksweep("generate", tiny(), "--tokens", 1, *options, status=130)
    assert trials == [1, 5]


@pytest.mark.slow
def test_a_sweep_reports_it_and_it_can_be_compared_packed_and_replayed(here):
    entry = f"{{file: {tiny()}, infer: true, input_shape: 'prompt=4,generate=3,tokens=8'}}"
    here.experiment(f"problems: [{entry}]\nbudget: {{trials: 1}}\nroofline: false\n")
    here.sweep()
    report = Path("results/report.md").read_text()
    assert "| pp4 " in report and "| tg3 " in report
    assert "at most" not in report
    assert "tiny.gguf" in here.cksweep("compare", "results", "results").out
    (record,) = Path().glob("results/store/*/model/*/*.json")
    here.cksweep("replay", record)
    here.cksweep("pack", "packed.tar.gz")
    with tarfile.open("packed.tar.gz") as packed:
        names = packed.getnames()
    assert any(name.endswith("tiny.gguf") for name in names)


@pytest.mark.slow
def test_two_files_are_compared_on_a_text(here):
    letters = [*"abcdefgh", *(f"<{at}>" for at in range(8, VOCABULARY))]
    about = {"model": "gpt2", "pre": "gpt-2", "tokens": letters, "merges": ["a b"]}
    about["tokens"][8] = "ab"
    settings = {f"tokenizer.ggml.{name}": value for name, value in about.items()}
    files = [tiny(path=f"{kind.name}.gguf", kind=kind, settings=settings) for kind in (Type.F32, Type.Q4_0)]
    Path("text.txt").write_text("hgfedcbacegfdb", encoding="utf-8-sig")
    options = ("--trials", 1, "-p", 0, "-n", 2, "--input-shape", "tokens=8", "--sustain", 0.2)
    assert "perplexity" in here.cksweep("infer", *files, "--samples", "text.txt", *options).out

    tokens = np.array([letters.index(letter) for letter in "hgfedcbacegfdb"])
    rows = {row["model"].partition(" ")[0].rstrip(","): row for row in here.table("models")}
    for file in files:
        logits = imported(file).reference.logits(tokens[:-1], np.arange(13), range(13))
        chances = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
        perplexity = chances[range(13), tokens[1:]].prod(dtype=float) ** (-1 / 13)
        assert float(rows[file.name]["perplexity"]) == pytest.approx(perplexity, rel=1e-3)
        assert float(rows[file.name]["steady_s"]) > 0
    assert float(rows["Q4_0.gguf"]["cosine"]) < 0.999 < float(rows["F32.gguf"]["cosine"])

    assert "no tokenizer" in here.refusal("infer", tiny(), "--samples", "text.txt")
    assert "needs a text" in here.refusal("infer", files[0], "--reference", files[1])


def test_a_listing_bounds_the_speed_only_of_a_file_that_cannot_run(here):
    for architecture, runs in (("llama", True), ("mamba", False)):
        path, reading = tiny(architecture), Reading(input_shape="tokens=2")
        assert {each["runs_whole"] for each in here.problems(path)} == {runs}
        assert network_problems(path, Catalog(), reading).network.tokens == (0 if runs else 2)


@pytest.mark.slow
def test_a_wrong_answer_names_the_first_layer_that_departs(here, monkeypatch):
    right = building._Builder._attention

    def with_a_window(builder, name, block, heads, used):
        is_spoilt = name == "blk.1.attention" and heads["y"].known_sizes[0] == 1
        return right(builder, name, block._replace(window=3 * is_spoilt), heads, used)

    monkeypatch.setattr(building._Builder, "_attention", with_a_window)
    result = generate(here, tiny(), status=1)
    assert (result["status"], result["tokens"]) == ("failed", None)
    assert "the first layer that departs is decode/blk.1.attention (attention, " in result["message"]
    assert "has no result" in here.refusal("export", "--whole", "--network", "tiny.gguf")


@pytest.mark.slow
def test_llama_cpp_is_raced_where_it_is_installed(here, parts, monkeypatch):
    if not (bench := shutil.which("llama-bench", path=parts / "llama.cpp/bin")):
        pytest.skip("llama.cpp is not installed")
    Path("llama-bench").symlink_to(bench)
    monkeypatch.setenv("PATH", f"{here.folder}:{os.environ['PATH']}")
    options = ("infer", tiny(), "-p", 4, "-n", 3, "--input-shape", "tokens=8", "--trials", 1, "--json")
    (result,) = json.loads(here.cksweep(*options).out)["results"]
    assert all(test["llama_cpp_tokens_per_s"] > 0 for test in result["tests"])
    assert [(each["library"], each["status"]) for each in result["libraries"]] == [("llama.cpp", "ok")]


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "phi3"])
def test_a_block_is_five_steps(architecture):
    steps = lower(imported(tiny(architecture)).with_chunk(8), Target(), Catalog()).steps.steps
    for entry_point in ("prompt", "decode"):
        kinds = [step.kind for step in steps if step.name.startswith(f"{entry_point}/blk.1.")]
        assert sorted(kinds) == ["attention", *["qgemm"] * 4]


@pytest.mark.parametrize(("window", "context", "tokens"), [(20, 64, 64), (1500, 2048, 24)])
def test_the_check_crosses_a_chunk_and_the_window_and_ends_at_the_context(window, context, tokens):
    path = tiny(
        "gemma3", settings={"gemma3.context_length": context, "gemma3.attention.sliding_window": window}
    )
    calls = [*calls_to_check(imported(path).with_chunk(8), 0)]
    assert sum(len(call.tokens) for call in calls) == tokens
    assert [(call.start, len(call.tokens)) for call in calls[:2]] == [(0, 8), (8, 3)]
    assert {window - 1, window, context - 1} <= {call.start for call in calls if call.entry_point == "decode"}


def with_type(path, name, number):
    data = path.read_bytes()
    at = data.index(name) + len(name) + 4 + 16
    path.write_bytes(data[:at] + number.to_bytes(4, "little") + data[at + 4 :])
    return path


def cut(path):
    path.write_bytes(path.read_bytes()[:-100])
    return path


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: tiny("mamba"), "its architecture is 'mamba', and cksweep runs only these: llama, qwen2"),
        (lambda: with_type(tiny(), b"blk.1.attn_q.weight", Type.MXFP4), "blocks of the type MXFP4"),
        (lambda: with_type(tiny(), b"blk.1.attn_q.weight", Type.Q4_K), "is not whole blocks of Q4_K"),
        (lambda: cut(tiny()), "the file is cut short"),
        (lambda: tiny(more={"blk.0.ffn_gate_inp": (4, 64)}), "does with the tensor 'blk.0.ffn_gate_inp"),
        (lambda: tiny(more={"blk.1.ffn_up": None}), "lacks the tensor blk.1.ffn_up.weight"),
        (lambda: tiny(more={"output": (7, 64)}), "output.weight is 7x64, but its header asks for 131x64"),
        (lambda: tiny(settings={"llama.attention.head_count_kv": 3}), "do not divide"),
        (lambda: tiny(settings={"llama.rope.scaling.type": "odd"}), "the scaling 'odd'"),
        (lambda: tiny(endianess=gguf.GGUFEndian.BIG), "big-endian"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_run_is_refused_before_anything_is_tuned(here, make, said):
    path = make()
    assert said in here.refusal("infer", path)
    assert said in here.refusal("generate", path, "--tokens", 1)
    assert not here.journals()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (("generate", "--tokens", ",".join(["1"] * 65)), "need 65 positions, past the context of 64"),
        (("generate", "--tokens", "1,2", "-n", 64), "need 65 positions"),
        (("generate", "--tokens", 131), "none with the id 131"),
        (("generate", "--tokens", "1,x"), "--tokens"),
        (("generate", "--tokens", ""), "no tokens"),
        (("generate", "--prompt", "Hi"), "give the prompt's ids with --tokens"),
        (("generate", "--tokens", 1, "--temperature", "nan"), "--temperature"),
        (("generate", "--tokens", 1, "--context", 65), "past the model's own"),
        (("infer", "-p", 60, "-d", 5), "need 65 positions"),
        (("infer", "--batch", 2), "one sequence"),
        (("infer", "--save", "out.npz"), "--save is not for a language model"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(here, words, said):
    assert said in here.refusal(words[0], tiny(), *words[1:])
    assert not here.journals()


def test_llama_benchs_lists_are_refused_for_any_other_model(here):
    assert "is no GGUF file" in here.refusal("infer", DATA_ROOT / "examples/lenet.prototxt", "-p", 3)


def test_choosing_among_many_tokens_is_not_left_to_one_work_item():
    path = tiny(blocks=1, more=dict.fromkeys(("token_embd", "output"), (32_000, 64)))
    steps = lower(imported(path).with_chunk(8), Target(is_cpu=False), Catalog()).steps.steps
    choosing = [step for step in steps if step.name == "decode/next"]
    assert [(step.result.shape, step.result.dtype) for step in choosing] == [
        ((1, 1), "int64"),
        ((2,), "int32"),
    ]


def test_a_cache_that_does_not_fit_is_too_large_before_any_allocation(here):
    path = tiny(settings={"llama.context_length": 2**30})
    done = here.cksweep("infer", path, "--input-shape", f"context={2**26}", "--json", status=None)
    assert json.loads(done.out)["results"][0]["status"] == "too_large"
    assert not here.journals()


def test_a_chat_template_asks_for_the_answer_and_begins_the_text_once():
    template = "{{ bos_token }}{% for m in messages %}<u>{{ m.content }}{% endfor %}"
    template += "{% if add_generation_prompt %}<a>{% endif %}"
    about = {
        "model": "gpt2",
        "pre": "llama-bpe",
        "tokens": ["<s>", "<u>", "<a>", "h", "i", "hi", "<|eot_id|>"],
    }
    about |= {"token_type": [3, 3, 3, 1, 1, 1, 3], "merges": ["h i"], "bos_token_id": 0}
    settings = {f"tokenizer.ggml.{name}": value for name, value in about.items()}
    tokenizer = Tokenizer(settings | {"tokenizer.chat_template": template})
    assert tokenizer.encode(tokenizer.chat("hi")) == [0, 1, 5, 2]
    assert tokenizer.encode("hi") == [0, 5]
    assert tokenizer.endings == {6}


@pytest.mark.slow
def test_smollm2_answers_with_the_references_tokens(here):
    pytest.importorskip("huggingface_hub")
    runpy.run_path(DATA_ROOT / "examples/smollm2.py")["write"]("smollm2.gguf")
    options = ("--prompt", "What is the capital of France?", "--trials", 1, "--chunk", 16, "--context", 64)
    found = json.loads(here.cksweep("generate", "smollm2.gguf", *options, "-n", 7, "--json").out)
    prompt, (result,) = found["prompt_tokens"], found["results"]
    assert result["text"] == "The capital of France is Paris."
    tokens = np.array(prompt + result["tokens"][:-1])
    rows = [*range(len(prompt) - 1, len(tokens))]
    logits = imported(Path("smollm2.gguf")).reference.logits(tokens, np.arange(len(tokens)), rows)
    assert logits.argmax(axis=1).tolist() == result["tokens"]
