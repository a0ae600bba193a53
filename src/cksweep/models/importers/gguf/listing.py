"""The layers of a GGUF model. It has no graph, so they follow from its tensors' names and its settings."""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cksweep.api import ceil_div
from cksweep.errors import BadInput, located, unknown, warn
from cksweep.formats import entries
from cksweep.formats.entries import Entry, Listing
from cksweep.models.importers.gguf.decoder import FORMATS, Decoder
from cksweep.models.importers.gguf.header import GgufHeader, Stored, read_header
from cksweep.problems.network import Reading

# One step of decoding, and a prompt. The context counts the tokens in the cache and the new ones.
DEFAULT_SIZES = {"tokens": (1, 128), "context": (1024,)}
BLOCK = re.compile(r"blk\.(\d{1,9})\.")
PRODUCT = re.compile(
    r"output|attn_(q|k|v|qkv|output)|ffn_(gate|up|down)(_exps|_shexp)?|ffn_gate_inp(_shexp)?"
)
TABLES = ("token_embd", "position_embd", "token_types")  # of which a pass only looks up rows


@dataclass(frozen=True)
class _Pass:
    """One pass through a model, with some new tokens in each of a batch of sequences."""

    header: GgufHeader
    batch: int
    tokens: int
    context: int

    def _key(self, name: str) -> str:
        return f"{self.header.settings.get('general.architecture')}.{name}"

    def setting(self, name: str, default: int | None = None, block: int = 0) -> int:
        """Returns one of the architecture's whole numbers. Some models list one for each block."""
        value = self.header.settings.get(self._key(name), default)
        if isinstance(value, list) and block < len(value):
            value = value[block]
        if not isinstance(value, int) or value < (1 if default is None else 0):
            raise BadInput(f"its header lacks a positive number for {self._key(name):.80}")
        return value

    def _has_window(self, block: int) -> bool | None:
        """Says whether a block attends within a sliding window, or None if the file does not tell."""
        name = "attention.sliding_window_pattern"
        if isinstance(self.header.settings.get(self._key(name)), list):
            return bool(self.setting(name, 0, block))
        if period := self.setting(name, 0):  # the last block of each period sees everything
            return block % period < period - 1
        size = self.setting("attention.key_length_swa", 0, block)
        queries = self.header.tensors.get(f"blk.{block}.attn_q.weight")
        return queries.shape[0] == size * self._heads(block)[0] if size and queries else None

    def _head_length(self, name: str, default: int, block: int) -> int:
        """Returns the `key_length` or the `value_length`, which may be another in a block with a window."""
        length = self.setting(f"attention.{name}", default, block)
        return self.setting(f"attention.{name}_swa", length, block) if self._has_window(block) else length

    def head_size(self, block: int) -> int:
        width = self.setting("embedding_length") // self.setting("attention.head_count", block=block)
        return self._head_length("key_length", width, block)

    def layers(self) -> Iterator[Entry]:
        # The last blocks may only draft tokens, and are then no part of an ordinary pass.
        stored_blocks = self.setting("block_count")
        drafts = range(stored_blocks - self.setting("nextn_predict_layers", 0), stored_blocks)
        if drafts.start < 1:
            raise BadInput("all of its blocks only draft tokens")
        tensors = {
            name: stored
            for name, stored in self.header.tensors.items()
            if not drafts.start <= _block_of(name) < drafts.stop
        }
        is_decoder = self.setting("attention.causal", 1)
        if is_decoder and "token_embd.weight" in tensors:
            # A model with no output matrix uses its table of embeddings.
            tensors.setdefault("output.weight", tensors["token_embd.weight"])
        for name in sorted(tensors, key=_block_of):
            if name.endswith(".bias") and f"{name.removesuffix('.bias')}.weight" in tensors:
                continue  # it is part of that weight's layer
            stem = name.removesuffix(".weight")
            block, role, stored = _block_of(name), BLOCK.sub("", stem), tensors[name]
            found = []
            if role == "attn_output" and self._attends(int(block)):
                found = [(f"blk.{block}.attention", self._attention(int(block), bool(is_decoder)))]
            if PRODUCT.fullmatch(role) and len(stored.shape) > 1:
                found.append((stem, self._product(role, stored, f"{stem}.bias" in tensors)))
            elif role.endswith("norm"):
                found.append((stem, self._norm(role, stored, block)))
            elif len(stored.shape) > 1 and role not in TABLES:
                reason = "cksweep does not know what the model does with this tensor"
                found.append((stem, entries.uncounted("", reason, role)))
            for title, entry in found:
                entry.name = title
                yield entry
        for kind in ("embedding", "position encoding", "activation", "residual sum"):
            count = 1 if kind == "embedding" else drafts.start
            yield Entry("", name=kind, kind=kind, repeats=count)

    def _product(self, role: str, stored: Stored, has_bias: bool) -> Entry:
        *leading, n, k = stored.shape
        experts, repeats = math.prod(leading), 1
        # Only the last token's logits are needed.
        rows = self.batch * (1 if role == "output" else self.tokens)
        if experts > 1:
            rows *= self.setting("expert_used_count")
            repeats = min(experts, rows)
            rows = ceil_div(rows, repeats)
        if stored.kind == "f32":
            entry = entries.inner_product(rows, k, n, has_bias)
            entry.weights = repeats * n * k
        else:
            entry = entries.quantised_product(rows, n, k, stored.kind, has_bias)
            entry.weights = repeats * stored.nbytes // experts
            if stored.kind not in FORMATS:
                entry.refuse(f"qgemm has no kernels for blocks of the type {stored.kind}")
        entry.repeats = repeats
        if experts > 1:
            entry.remark("the tokens are taken as spread evenly over the experts")
        return entry

    def _norm(self, role: str, stored: Stored, block: float) -> Entry:
        rows, width = self.batch * self.tokens, stored.shape[-1]
        if role in ("attn_q_norm", "attn_k_norm") and width == self.head_size(int(block)):
            rows *= self._heads(int(block))[role == "attn_k_norm"]
        prefix = self._key("attention.layer_norm_")
        is_rms = prefix + "rms_epsilon" in self.header.settings
        epsilon = self.header.settings.get(prefix + ("rms_epsilon" if is_rms else "epsilon"), 1e-5)
        if not isinstance(epsilon, float):
            raise BadInput(f"its norms' epsilon is not a number, but {epsilon!r:.40}")
        return entries.norm((rows, width), 1, "rms" if is_rms else "layer", epsilon)

    def _attends(self, block: int) -> bool:
        """Says whether a block has attention. One with no heads has only the product that would follow it."""
        return all(self.setting(f"attention.{name}", 1, block) for name in ("head_count", "head_count_kv"))

    def _heads(self, block: int) -> tuple[int, int]:
        heads = self.setting("attention.head_count", block=block)
        return heads, self.setting("attention.head_count_kv", heads, block)

    def _attention(self, block: int, is_decoder: bool) -> Entry:
        (heads, kv_heads), size = self._heads(block), self.head_size(block)
        keys = self.context if is_decoder else self.tokens
        entry = entries.attention(
            (self.batch, heads, self.tokens, size), kv_heads, keys, causal=is_decoder, cache=is_decoder
        )
        if self._head_length("value_length", size, block) != size:
            entry.refuse("attention needs values of the size of its keys")
        if (
            0 < self.setting("attention.sliding_window", 0, block) < keys
            and self._has_window(block) is not False
        ):
            entry.remark("attention runs over the whole context, with no sliding window")
        return entry


def _block_of(name: str) -> float:
    """Returns the number of a tensor's block. The output's tensors count as last, and any others as first."""
    if match := BLOCK.match(name):
        return int(match[1])
    return math.inf if name.startswith("output") else -1


def _why_not_whole(header: GgufHeader) -> str:
    try:
        Decoder(header)
    except BadInput as error:
        return str(error)
    return header.shortfall


def read_by_size(path: Path, data: bytes, reading: Reading) -> dict[str, Listing]:
    """Reads a model's entries for each combination of the numbers of tokens and the contexts."""
    header = read_header(path)
    if header.shortfall:
        warn(f"{header.shortfall}; its header is whole, and only that is read")
    found, refusal = {}, _why_not_whole(header)
    with located(path):
        for name in reading.input_shape.keys() - DEFAULT_SIZES.keys():
            raise unknown("size of a GGUF model", name, DEFAULT_SIZES)
        sizes = DEFAULT_SIZES | reading.input_shape
        if "tokens" not in reading.input_shape:
            sizes["tokens"] = tuple(min(each, *sizes["context"]) or 1 for each in sizes["tokens"])
        if "context" not in reading.input_shape:
            sizes["context"] = (max(*sizes["context"], *sizes["tokens"]),)
        entries.within_size_limit(len(sizes["tokens"]) * len(sizes["context"]))
        for tokens, context in itertools.product(sizes["tokens"], sizes["context"]):
            if not 0 < tokens <= context:
                raise BadInput(f"tokens is {tokens}, but must be from 1 to the context, which is {context}")
            layers = [*_Pass(header, reading.batch or 1, tokens, context).layers()]
            for entry in layers:
                entry.place = f"{path}, tensor {entry.name!r:.80}"
                entry.tokens *= bool(refusal)  # its speed is bounded only where it cannot be measured
            found[f"tokens={tokens}, context={context}"] = Listing(layers, refusal)
    return found
