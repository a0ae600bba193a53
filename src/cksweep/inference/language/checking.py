"""Holds a language model's logits against its reference's, and finds the first layer that departs."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.errors import BadInput
from cksweep.inference.answers import error_of, in_words
from cksweep.inference.language.decoding import Call, LoadedDecoder
from cksweep.models.graph.language import DECODE, PROMPT, LanguageModel
from cksweep.models.steps import GraphStep
from cksweep.tuning.checking.rejection import Rejected

REFERENCE_FLOPS = 4e11  # for the first chunk, which a larger model therefore does not fill
LEAST_TOKENS = 8


class Departure(NamedTuple):
    """The first step whose result is past the limit."""

    step: GraphStep
    call: Call
    error: float


def calls_to_check(model: LanguageModel, seed: int) -> Iterator[Call]:
    """Yields calls on seeded tokens: across a chunk's end, across the window's, and up to the context's.

    They jump to the last two, and leave zeros in the cache between, so that the reference has few tokens.
    """
    assert model.chunk
    rng, position = np.random.default_rng(seed), 0
    affordable = max(LEAST_TOKENS, int(REFERENCE_FLOPS / (2 * model.parameters)))
    first = max(1, min(model.chunk, affordable, model.context - LEAST_TOKENS))
    stretches = [
        (0, [first, 3]),
        *([(model.window - 3, [2])] if model.window else []),
        (model.context - 5, [2]),
    ]
    for start, prompts in stretches:
        position = max(position, start if start < model.context - 3 else 0)
        for entry_point, wanted in [*((PROMPT, count) for count in prompts), *[(DECODE, 1)] * 3]:
            if count := min(wanted, model.chunk, model.context - position):
                yield Call(entry_point, position, rng.integers(model.vocabulary, size=count).tolist())
                position += count


class LogitsCheck:
    """Making one runs the reference, once for all the calls."""

    def __init__(self, model: LanguageModel, seed: int, limit: float) -> None:
        self._model, self.limit = model, limit
        self.calls = [*calls_to_check(model, seed)]
        self._ends = np.cumsum([len(call.tokens) for call in self.calls])
        self._expected = self._reference(None)
        if not np.isfinite(self._expected).all():
            raise BadInput(f"{model.path}: its logits are not finite on the host, so its weights are damaged")

    def _reference(self, trace: Arrays | None) -> Array:
        tokens = np.concatenate([call.tokens for call in self.calls])
        positions = np.concatenate([call.start + np.arange(len(call.tokens)) for call in self.calls])
        return self._model.reference.logits(tokens, positions, (self._ends - 1).tolist(), trace)

    def error(
        self,
        decoder: LoadedDecoder,
        steps: Sequence[GraphStep],
        kernel_of: Callable[[GraphStep], str],
        when: str = "",
    ) -> float:
        """Returns the largest error of the logits, or raises `Rejected`."""
        decoder.loaded.clear_state()
        errors = []
        for call, expected in zip(self.calls, self._expected, strict=True):
            decoder.run(call)
            logits, end = decoder.logits(), call.start + len(call.tokens)
            errors.append(error_of(logits, expected))
            if errors[-1] > self.limit:
                found = f"{when}the output logits at position {end - 1:,} {in_words(errors[-1])}"
                cause = _in_words(self._first_departure(decoder, steps), kernel_of)
                raise Rejected("wrong", f"{found}, and the limit is {self.limit:.2g}; {cause}")
            if (chosen := decoder.chosen()) != (int(logits.argmax()), end):
                right = f"token {logits.argmax()} at position {end}"
                raise Rejected(
                    "wrong", f"{when}it chose token {chosen[0]} at position {chosen[1]}, and not {right}"
                )
        return max(errors)

    def _first_departure(self, decoder: LoadedDecoder, steps: Sequence[GraphStep]) -> Departure | None:
        """Makes all the calls again, step by step, since the fault may lie in what an earlier one cached."""
        trace: Arrays = {}
        self._reference(trace)
        decoder.loaded.clear_state()
        for call, end, logits in zip(self.calls, self._ends, self._expected, strict=True):
            decoder.feed(call)
            count = len(call.tokens)
            for at, _ in decoder.loaded.step_by_step(call.entry_point):
                step, errors = steps[at], [0.0]
                layer = step.name.partition("/")[2]
                for name, buffer in step.buffers.items():
                    if (expected := trace.get(f"{layer}.{name}")) is not None:
                        first = call.start if buffer.is_state else 0
                        found = decoder.loaded.read(buffer, (buffer.shape[0], -1))[first : first + count]
                        errors.append(error_of(found, expected[end - count : end].reshape(count, -1)))
                if step.result.is_state and step.result.shape == (1, len(logits)):
                    step = next(each for each in reversed(steps[:at]) if each.entry)
                    errors.append(error_of(decoder.logits(), logits))
                if max(errors) > self.limit:
                    return Departure(step, call, max(errors))
        return None


def _in_words(departure: Departure | None, kernel_of: Callable[[GraphStep], str]) -> str:
    if not departure:
        return "no layer departs when each is waited for"
    step, call, error = departure
    layer = f"{step.name} ({kernel_of(step)}) from position {call.start:,} on"
    return f"the first layer that departs is {layer}, which {in_words(error)}"
