"""The reference of each architecture, and each kind of tokenizer, against llama.cpp's own."""

import functools
import io
import itertools
import json
import subprocess
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
import pytest
from decoders import CONTEXT, SETTINGS, VOCABULARY, add_settings, finish, tiny

from cksweep.models.importers.gguf.header import read_header
from cksweep.models.importers.gguf.tokenizer import SPLITS, Tokenizer
from cksweep.networks.reading import import_models
from cksweep.problems.network import Reading

pytestmark = pytest.mark.slow

TEXTS = [
    "Hello, world! It's 12345.678, and THEY'LL say   so.\n/\n\tnewLine  x \r\n ",
    " déjà vu, naïve Ærø; e\u0301 Привет 你好",
    "🦙 a 👩‍👩‍👧 b ✅️",
    "<|im_start|>user\nHi<|im_end|> there <|im_end|>\n<tag>x<tag> <|im_",
    "   ",
]
CORPUS = [*TEXTS[:2], *Path(__file__).read_text().splitlines()]
MARKS = {
    "<|im_start|>": gguf.TokenType.CONTROL,
    "<|im_end|>": gguf.TokenType.CONTROL,
    "<tag>": gguf.TokenType.USER_DEFINED,
}


@pytest.fixture(scope="session")
def llama_cpp(parts):
    return (
        parts / "llama.cpp" if (parts / "llama.cpp").is_dir() else pytest.skip("llama.cpp is not installed")
    )


@pytest.fixture(scope="session")
def llama_logits(llama_cpp, tmp_path_factory):
    program, libraries = tmp_path_factory.mktemp("llama") / "llama_logits", llama_cpp / "lib"
    source = Path(__file__).parents[1] / "llama_logits.c"
    linking = [libraries / "libllama.so", f"-Wl,-rpath,{libraries},--allow-shlib-undefined"]
    subprocess.run(["gcc", source, f"-I{llama_cpp}/include", *linking, "-o", program], check=True)
    return program


@pytest.mark.parametrize("architecture", SETTINGS)
def test_the_reference_gives_llama_cpps_logits(llama_logits, architecture):
    path, tokens = tiny(architecture), np.random.default_rng(0).integers(VOCABULARY, size=CONTEXT - 9)
    done = subprocess.run([llama_logits, path, *map(str, tokens)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-1000:]
    theirs = np.frombuffer(done.stdout, np.float32).reshape(len(tokens), VOCABULARY)
    (model,) = import_models(path, Reading(), 0)
    ours = model.reference.logits(tokens, np.arange(len(tokens)), [*range(len(tokens))])
    # llama.cpp looks GELU up in a table of halves.
    assert np.abs(ours - theirs).max() < (5e-3 if architecture.startswith("gemma") else 1e-4)


def vocabulary_file(architecture, tokens, types, **about):
    writer = gguf.GGUFWriter("vocabulary.gguf", architecture)
    about |= {"tokens": [*tokens, *MARKS], "token_type": [*map(int, [*types, *MARKS.values()])]}
    add_settings(writer, {f"tokenizer.ggml.{name}": value for name, value in about.items()})
    writer.add_name(architecture)
    finish(writer)
    return Path("vocabulary.gguf")


def require_same_ids(llama_cpp, path):
    tokenizer = Tokenizer(read_header(path, with_tokenizer=True).settings)
    text = "".join(TEXTS)
    command = [
        llama_cpp / "bin/llama-tokenize",
        "-m",
        path,
        "--ids",
        "--stdin",
        "--no-escape",
        "--log-disable",
    ]
    theirs = json.loads(subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout)
    assert tokenizer.encode(text) == theirs
    for each in TEXTS[:3]:
        assert "".join(tokenizer.decode(tokenizer.encode(each))) in (each, f" {each}")


@functools.cache
def byte_pairs():
    """Learns merges on whole texts, so that some of them cross the places where a rule cuts."""
    letters, merges = gguf.vocab.bytes_to_unicode(), []
    texts = [[letters[byte] for byte in text.encode()] for text in TEXTS[:3]]
    for _ in range(70):
        pairs = Counter(pair for text in texts for pair in itertools.pairwise(text) if len("".join(pair)) < 5)
        (first, second), _ = pairs.most_common(1)[0]
        merges.append(f"{first} {second}")
        texts = [
            f" {'  '.join(text)} ".replace(f" {first}  {second} ", f" {first}{second} ").split()
            for text in texts
        ]
    whole_word = "".join(letters[byte] for byte in b" world")  # which no merge makes
    return [
        *dict.fromkeys([*letters.values(), *(merge.replace(" ", "") for merge in merges), whole_word])
    ], merges


@pytest.mark.parametrize("rule", SPLITS)
def test_byte_pairs_give_llama_cpps_ids(llama_cpp, rule):
    tokens, merges = byte_pairs()
    marks = {"bos_token_id": len(tokens), "eos_token_id": len(tokens) + 1}
    path = vocabulary_file("llama", tokens, [1] * len(tokens), model="gpt2", pre=rule, merges=merges, **marks)
    require_same_ids(llama_cpp, path)


@pytest.mark.parametrize(("architecture", "adds_space"), [("llama", True), ("gemma3", False), ("phi3", True)])
def test_sentence_pieces_give_llama_cpps_ids(llama_cpp, architecture, adds_space):
    from sentencepiece import SentencePieceTrainer
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    trained = io.BytesIO()
    options = {
        "model_type": "bpe",
        "vocab_size": 700,
        "byte_fallback": True,
        "remove_extra_whitespaces": False,
    }
    options |= {"allow_whitespace_only_pieces": True, "control_symbols": ["<|endoftext|>"], "minloglevel": 2}
    SentencePieceTrainer.train(sentence_iterator=iter(CORPUS), model_writer=trained, **options)
    pieces = ModelProto.FromString(trained.getvalue()).pieces
    tokens, types, scores = zip(*((each.piece, each.type, each.score) for each in pieces), strict=True)
    about = {"model": "llama", "scores": [*scores, *[0.0] * len(MARKS)], "add_space_prefix": adds_space}
    require_same_ids(llama_cpp, vocabulary_file(architecture, tokens, types, **about))
