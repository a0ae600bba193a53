"""A language model on a worker: prompts in chunks, and one token after another."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.api import Array
from cksweep.inference.loaded import LoadedModel
from cksweep.models.graph.language import DECODE, LOGITS, NEXT, PROMPT
from cksweep.models.steps import Steps


class DecoderCall(NamedTuple):
    """One run of an entry point, on tokens from this position on."""

    entry_point: str
    start: int
    tokens: Sequence[int]


class LoadedDecoder:
    """All times are the worker's, and so leave out the link to it."""

    def __init__(self, loaded: LoadedModel, steps: Steps) -> None:
        self.loaded, self._steps = loaded, steps
        self.chunk = steps.inputs["tokens"].shape[0]
        self.choose_by(temperature=0, seed=0)

    def choose_by(self, temperature: float, seed: int) -> None:
        self.loaded.write(self._steps.inputs["temperature"], np.array([temperature], np.float32))
        self.loaded.write(self._steps.inputs["seed"], np.array([seed], np.uint32))

    def feed(self, call: DecoderCall) -> None:
        """Writes the inputs of a call. For decoding, they replace the token that the device has chosen."""
        if call.entry_point == DECODE:
            self.loaded.write(self._steps.outputs[NEXT], np.array([*call.tokens, call.start], np.int32))
            return
        padded = np.zeros(self.chunk, np.int32)
        padded[: len(call.tokens)] = call.tokens
        for name, values in (("tokens", padded), ("start", [call.start]), ("count", [len(call.tokens)])):
            self.loaded.write(self._steps.inputs[name], np.asarray(values, np.int32))

    def run(self, call: DecoderCall) -> float:
        self.feed(call)
        return self.loaded.sample(1, call.entry_point)[0]

    def warm_up(self) -> None:
        """Runs both entry points step by step, from which a phone's batches follow."""
        for entry_point in (PROMPT, DECODE):
            self.feed(DecoderCall(entry_point, 0, [0]))
            self.loaded.first_run(entry_point)

    def read_prompt(self, tokens: Sequence[int], start: int = 0) -> float:
        """Takes tokens into the cache, chooses the next one, and returns the seconds that this took."""
        firsts = range(0, len(tokens), self.chunk)
        return sum(self.run(DecoderCall(PROMPT, start + at, tokens[at : at + self.chunk])) for at in firsts)

    def decode(self, count: int) -> float:
        """Generates tokens with no word from the host, and returns the seconds that this took."""
        return sum(self.loaded.sample(count, DECODE))

    def generated(self, prompt: Sequence[int]) -> Iterator[tuple[int, float]]:
        """Yields each new token with its seconds. The caller stops at the end of the context."""
        seconds = self.read_prompt(prompt)
        while True:
            yield self.chosen()[0], seconds
            seconds = self.decode(1)

    def chosen(self) -> tuple[int, int]:
        """Returns the next token and its position."""
        token, position = self.loaded.read(self._steps.outputs[NEXT], (2,)).tolist()
        return token, position

    def logits(self) -> Array:
        return self.loaded.read(self._steps.outputs[LOGITS], (-1,))
