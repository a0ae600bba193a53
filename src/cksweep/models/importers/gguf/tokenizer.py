"""A GGUF file's tokenizer and chat template, run by tokenizers, SentencePiece and Jinja."""

import codecs
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from gguf import TokenType
from gguf.vocab import bytes_to_unicode
from jinja2.sandbox import ImmutableSandboxedEnvironment

from cksweep.errors import BadInput

CONTRACTIONS = r"'s|'t|'re|'ve|'m|'ll|'d"
GPT2 = CONTRACTIONS + r"| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)"
BEFORE_DIGITS = rf"(?i:{CONTRACTIONS})|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|"
AFTER_DIGITS = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
# A word, which ends where a capital follows a small letter. As in llama.cpp, only ASCII has cases.
CAPITAL, SMALL = r"[^\P{L}a-z]", r"[^\P{L}A-Z]"
CASED_WORD = rf"[^\r\n\p{{L}}\p{{N}}]?(?:{CAPITAL}*{SMALL}+|{CAPITAL}+{SMALL}*)"
AFTER_CASED = AFTER_DIGITS.replace(r"[\r\n]*", r"[\r\n/]*")
LLAMA3 = ("llama3", "llama-v3", "llama-bpe", "falcon3")
WHOLE_WORDS = (*LLAMA3, "tekken")  # these keep a known word whole, and add the first token
# The patterns that cut a text into words, one after another, by the names that llama.cpp has for them.
SPLITS = {
    **dict.fromkeys(("gpt-2", "olmo"), (GPT2,)),
    **dict.fromkeys(("smollm", "starcoder", "refact", "command-r"), (r"\p{N}", GPT2)),
    **dict.fromkeys(("qwen2", "deepseek-r1-qwen", "stablelm2"), (BEFORE_DIGITS + r"\p{N}" + AFTER_DIGITS,)),
    **dict.fromkeys((*LLAMA3, "dbrx", "smaug-bpe"), (BEFORE_DIGITS + r"\p{N}{1,3}" + AFTER_DIGITS,)),
    "gpt-4o": (rf"{CASED_WORD}(?i:{CONTRACTIONS})?|\p{{N}}{{1,3}}{AFTER_CASED}",),
    "tekken": (rf"{CASED_WORD}|\p{{N}}{AFTER_CASED}",),
}
# A file names only one token that ends a text, and its chat template may end a turn with another.
ENDINGS = (
    "<|eot_id|>",
    "<|eom_id|>",
    "<|im_end|>",
    "<|end|>",
    "<end_of_turn>",
    "<|endoftext|>",
    "<|end_of_text|>",
)
SPACE = "\u2581"  # in SentencePiece's tokens
SPECIAL = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
WAY_OUT = "give the prompt's ids with --tokens"


class Tokenizer:
    """Turns text into ids as llama.cpp does. A file without a tokenizer gives no text, and takes none."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._template = settings.get("tokenizer.chat_template")
        self._about = {name.removeprefix("tokenizer.ggml."): value for name, value in settings.items()}
        self._kind = self._about.get("model")
        self._tokens = self._list("tokens", str, []) if self._kind in ("llama", "gpt2") else []
        self._types = self._list("token_type", int, [TokenType.NORMAL] * len(self._tokens))
        self._adds_space = self._kind == "llama" and self._about.get("add_space_prefix", True)
        self._strips_after_special = settings.get("general.architecture") == "phi3" and self._kind == "llama"
        pairs = enumerate(zip(self._tokens, self._types, strict=False))
        self._special = {token: at for at, (token, kind) in pairs if kind in SPECIAL and token}

    def _list(self, name: str, kind: type, default: list[Any]) -> list[Any]:
        found = self._about.get(name, default)
        if not isinstance(found, list) or not all(isinstance(each, kind) for each in found[:1]):
            raise BadInput(f"its tokenizer's {name} are damaged")
        if default and len(found) != len(default):
            raise BadInput(f"its tokenizer has {len(default):,} tokens, but {len(found):,} of {name}")
        return found

    def _id(self, name: str) -> int | None:
        found = self._about.get(
            f"{name}_token_id", {"bos": 1, "eos": 2}.get(name) if self._kind == "llama" else None
        )
        return found if isinstance(found, int) else None

    @property
    def has_text(self) -> bool:
        return bool(self._tokens)

    @property
    def endings(self) -> set[int]:
        """Returns the tokens with which the model ends its answer."""
        found = [*map(self._id, ("eos", "eot", "eom")), *map(self._special.get, ENDINGS)]
        return {each for each in found if each is not None}

    def chat(self, message: str) -> str:
        """Returns the text that asks the model for its answer. Without a template, that is the message."""
        if not isinstance(self._template, str):
            return message
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = lambda value, **options: json.dumps(
            value, ensure_ascii=False, **options
        )
        marks = {f"{name}_token": self._token(self._id(name)) for name in ("bos", "eos")}
        try:
            return environment.from_string(self._template).render(
                messages=[{"role": "user", "content": message}],
                add_generation_prompt=True,
                raise_exception=_object,
                strftime_now=datetime.now().strftime,
                **marks,
            )
        except Exception as error:  # the template is the file's own code
            raise BadInput(f"its chat template failed: {error!s:.200}; --raw does without it") from None

    def encode(self, text: str) -> list[int]:
        """Returns a text's ids, with the token that begins a text where the model wants one."""
        if re.search(r"[\ud800-\udfff]", text):
            raise BadInput("the prompt is not valid UTF-8")
        words, ids = self._words, []
        longest_first = sorted((each for each in self._special if each in text), key=len, reverse=True)
        pieces = re.split(f"({'|'.join(map(re.escape, longest_first))})", text) if longest_first else [text]
        for at, piece in enumerate(pieces):
            if at % 2:
                ids.append(self._special[piece])
                continue
            if at and self._strips_after_special and pieces[at - 1] not in ("<unk>", "<s>", "<|endoftext|>"):
                piece = piece.lstrip()
            if piece:
                ids += words(f" {piece}" if self._adds_space else piece)
        first = self._id("bos")
        adds_first = self._about.get(
            "add_bos_token", self._kind == "llama" or self._about.get("pre") in WHOLE_WORDS
        )
        return [first, *ids] if adds_first and first is not None and ids[:1] != [first] else ids

    def decode(self, ids: Iterable[int]) -> Iterator[str]:
        """Yields the text that each token adds. A character may need several tokens."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        for each in ids:
            yield decoder.decode(self._bytes(each))
        yield decoder.decode(b"", final=True)

    def _token(self, at: int | None) -> str:
        return self._tokens[at] if at is not None and 0 <= at < len(self._tokens) else ""

    def _bytes(self, at: int) -> bytes:
        token = self._token(at)
        if not token or self._types[at] in (TokenType.CONTROL, TokenType.UNKNOWN, TokenType.UNUSED):
            return b""
        if self._types[at] == TokenType.USER_DEFINED:
            return token.encode()
        if self._kind == "gpt2":
            return b"".join(self._byte_of.get(letter) or letter.encode() for letter in token)
        if self._types[at] == TokenType.BYTE and re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        return token.replace(SPACE, " ").encode()

    @cached_property
    def _byte_of(self) -> dict[str, bytes]:
        return {letter: bytes([byte]) for byte, letter in bytes_to_unicode().items()}

    @cached_property
    def _words(self) -> Callable[[str], list[int]]:
        """Returns the function that encodes a text which has no special tokens."""
        if not self._tokens:
            raise BadInput(f"it has no tokenizer that cksweep knows; {WAY_OUT}")
        if self._kind == "gpt2" and str(self._about.get("pre")) not in SPLITS:
            raise BadInput(f"cksweep does not know the tokenizer {self._about.get('pre')!r:.40}; {WAY_OUT}")
        try:
            return self._byte_pairs() if self._kind == "gpt2" else self._sentence_pieces()
        except ModuleNotFoundError:
            raise BadInput("its tokenizer needs the gguf extra: pip install 'cksweep[gguf]'") from None
        except Exception as error:  # tokenizers raises nothing narrower
            raise BadInput(f"its tokenizer is damaged: {error!s:.200}; {WAY_OUT}") from None

    def _byte_pairs(self) -> Callable[[str], list[int]]:
        """Describes the tokenizer as a tokenizer.json does, which every version of the library reads."""
        import tokenizers

        rule = self._about["pre"]
        model = {
            "type": "BPE",
            "vocab": {token: at for at, token in enumerate(self._tokens)},
            "merges": [merge.split(" ", 1) for merge in self._list("merges", str, [])],
            "ignore_merges": rule in WHOLE_WORDS,
        }
        steps = [
            {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
            for pattern in SPLITS[rule]
        ]
        steps.append(
            {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        )
        described = {
            "version": "1.0",
            "model": model,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        }
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(described))
        if hasattr(tokenizer, "compile"):  # from version 1 on; transformers still asks for an earlier one
            tokenizer = tokenizer.compile()
        return lambda text: list(tokenizer.encode(text).ids)

    def _sentence_pieces(self) -> Callable[[str], list[int]]:
        """Gives SentencePiece only the ordinary tokens and the bytes, after one for the unknown."""
        from sentencepiece import SentencePieceProcessor
        from sentencepiece.sentencepiece_model_pb2 import ModelProto

        scores = self._list("scores", float, [0.0] * len(self._tokens))
        known = {token: at for at, token in enumerate(self._tokens) if token}
        unknown = self._id("unknown") or 0
        ordinary = {token: at for token, at in known.items() if self._types[at] == TokenType.NORMAL}
        as_bytes = {f"<0x{byte:02X}>": known.get(chr(byte), unknown) for byte in range(256)}
        model = ModelProto()
        model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
        model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
        model.pieces.add(piece="<no such token>", type=TokenType.UNKNOWN)
        ids = [unknown]
        for token, otherwise in as_bytes.items():
            model.pieces.add(piece=token, type=TokenType.BYTE)
            ids.append(known.get(token, otherwise))
        for token, at in ordinary.items():
            if token not in as_bytes:
                model.pieces.add(piece=token, score=scores[at])
                ids.append(at)
        processor = SentencePieceProcessor(model_proto=model.SerializeToString())
        return lambda text: [ids[at] for at in processor.encode(text)]


def _object(message: str) -> NoReturn:
    raise ValueError(message)
