"""How well a language model predicts the user's text, and how near it comes to a reference model there."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from cksweep.api import Array
from cksweep.errors import BadInput, located, warn
from cksweep.inference.accuracy import agreement
from cksweep.inference.language.decoding import DecoderCall, LoadedDecoder
from cksweep.models.graph.language import DECODE, LanguageModel
from cksweep.models.importers.gguf.header import read_header
from cksweep.models.importers.gguf.tokenizer import Tokenizer
from cksweep.networks.reading import import_models
from cksweep.problems.network import Reading
from cksweep.store.schema import Accuracy

MOST_TOKENS = 512  # of a text, each of whose logits crosses the device's link


class TextAnswers:
    """The reference model's logits after each token of a text, as NumPy computes them from its file."""

    def __init__(self, model: LanguageModel, text: str) -> None:
        self._name, self._text, self._vocabulary = model.path.name, text, model.vocabulary
        self._all_tokens = _tokens_of(model, text)
        self._tokens = self._all_tokens[: min(MOST_TOKENS, model.context)]
        if len(self._tokens) < 2:
            raise BadInput("a perplexity needs a text of two tokens or more")
        if len(self._tokens) < len(self._all_tokens):
            warn(
                f"only the first {len(self._tokens)} of the text's {len(self._all_tokens):,} tokens are used"
            )
        positions = np.arange(len(self._tokens) - 1)
        self._logits = model.reference.logits(np.array(self._tokens[:-1]), positions, positions.tolist())
        if not np.isfinite(self._logits).all():
            raise BadInput(f"{model.path}: its logits are not finite on the host, so its weights are damaged")

    def require_comparable(self, model: LanguageModel) -> None:
        if model.vocabulary != self._vocabulary or _tokens_of(model, self._text) != self._all_tokens:
            raise BadInput(f"{model.path} has other tokens than {self._name}; give each its own command")
        if model.context < len(self._tokens):
            raise BadInput(
                f"the text has {len(self._tokens)} tokens, and {model.path} room for {model.context}"
            )

    def accuracy(self, decoder: LoadedDecoder) -> Accuracy:
        """Decodes the text token by token, since a prompt gives only its last token's logits."""
        cosines, top1s, surprises = [], [], []
        for position, right in enumerate(self._logits):
            decoder.run(DecoderCall(DECODE, position, self._tokens[position : position + 1]))
            found = decoder.logits()
            cosine, top1 = agreement(found, right)
            cosines.append(cosine)
            top1s.append(top1)
            surprises.append(_surprise(found, self._tokens[position + 1]))
        perplexity = float(np.exp(np.mean(surprises)))
        return Accuracy(
            reference=self._name,
            basis=hashlib.sha256(self._logits.tobytes()).hexdigest()[:16],
            samples=len(self._logits),
            cosine=float(np.mean(cosines)),
            top1=float(np.mean(top1s)),
            perplexity=perplexity if math.isfinite(perplexity) else None,
        )


def text_answers(reference: Path, paths: Sequence[Path], reading: Reading, text: str) -> TextAnswers:
    """Runs the reference, and refuses it unless each of these models can be held against it."""

    def imported(path: Path) -> Iterator[LanguageModel]:
        return (model for model in import_models(path, reading, 0) if isinstance(model, LanguageModel))

    answers = TextAnswers(next(imported(reference)), text)
    for model in (model for path in paths for model in imported(path)):
        answers.require_comparable(model)
    return answers


def _tokens_of(model: LanguageModel, text: str) -> list[int]:
    with located(model.path):
        tokenizer = Tokenizer(read_header(model.weights_files[0], with_tokenizer=True).settings)
        if not tokenizer.has_text:
            raise BadInput("it has no tokenizer, so it cannot read a text")
        return tokenizer.encode(text)


def _surprise(logits: Array, token: int) -> float:
    """Returns the negative logarithm of the token's probability."""
    shifted = logits.astype(np.float64) - logits.max()
    return float(np.log(np.exp(shifted).sum()) - shifted[token])
