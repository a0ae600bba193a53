"""Holds a language model's logits against its reference's, and finds the first layer that departs."""

from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from cksweep.api import Array, Arrays
from cksweep.errors import BadInput
from cksweep.inference.checking.answers import error_of, in_words
from cksweep.inference.language.decoding import DecoderCall, LoadedDecoder
from cksweep.models.graph.language import DECODE, PROMPT, LanguageModel
from cksweep.models.steps import GraphStep
from cksweep.tuning.checking.rejection import Rejected

REFERENCE_FLOPS = 4e11  # for the prompts. A large model's therefore do not fill a chunk
LEAST_TOKENS, MOST_TOKENS = 8, 1100
DECODED = 3  # tokens after each stretch of prompts
# A trained model has never seen zeros in its cache, and after them magnifies any rounding up to this much.
MAGNIFIED = 100
LOOSEST = 0.25  # a limit above this would tell nothing


class Checked(NamedTuple):
    """A call, and what the reference makes of it."""

    call: DecoderCall
    logits: Array
    rows: slice  # its tokens, among those of all the calls
    follows_zeros: bool


class Departure(NamedTuple):
    """A step's error in one call."""

    step: GraphStep
    call: DecoderCall
    error: float


def calls_to_check(model: LanguageModel, seed: int) -> Iterator[DecoderCall]:
    """Yields calls on seeded tokens: across a chunk's end, across the window's, and up to the context's.

    Where the reference cannot afford all the tokens before one of those places, the calls jump there, and
    leave zeros in the cache.
    """
    assert model.chunk
    rng, position = np.random.default_rng(seed), 0
    affordable = min(max(LEAST_TOKENS, int(REFERENCE_FLOPS / (2 * model.parameters))), MOST_TOKENS)
    first = min(model.chunk, affordable)
    last_prompt_ends = {first + 3, model.window - 1, model.context - DECODED}
    for end in sorted(each for each in last_prompt_ends if 0 < each <= model.context - DECODED) or [1]:
        if end > max(affordable, first + 3):
            position = max(position, end - 2)
        while position < min(end + DECODED, model.context):
            count = max(1, min(end - position, first))
            tokens = rng.integers(model.vocabulary, size=count).tolist()
            yield DecoderCall(PROMPT if position < end else DECODE, position, tokens)
            position += count


class LogitsCheck:
    """Making one runs the reference, once for all the calls."""

    def __init__(self, model: LanguageModel, seed: int, limit: float) -> None:
        calls = [*calls_to_check(model, seed)]
        tokens = np.concatenate([call.tokens for call in calls])
        positions = np.concatenate([call.start + np.arange(len(call.tokens)) for call in calls])
        lasts = (np.cumsum([len(call.tokens) for call in calls]) - 1).tolist()
        self._limit = limit
        self._trace: Arrays = {}
        logits = model.reference.logits(tokens, positions, lasts, self._trace)
        if not np.isfinite(logits).all():
            raise BadInput(f"{model.path}: its logits are not finite on the host, so its weights are damaged")
        self._checked = [
            Checked(call, own, slice(last + 1 - len(call.tokens), last + 1), bool(positions[last] > last))
            for call, own, last in zip(calls, logits, lasts, strict=True)
        ]

    def error(
        self,
        decoder: LoadedDecoder,
        steps: Sequence[GraphStep],
        kernel_of: Callable[[GraphStep], str],
        when: str = "",
    ) -> float:
        """Returns the largest error of the logits, or raises `Rejected`.

        After zeros in the cache, it is the first block that is held to the limit.
        """
        decoder.loaded.clear_state()
        largest = 0.0
        for checked in self._checked:
            call, limit = checked.call, self._limit_of(checked)
            end = call.start + len(call.tokens)
            if checked.follows_zeros:
                errors = takewhile(_is_in_first_block, self._errors(decoder, steps, checked))
                if departure := next((each for each in errors if each.error > self._limit), None):
                    cause = _in_words(departure, kernel_of)
                    raise Rejected("wrong", f"{when}{cause}, and the limit is {self._limit:.2g}")
            decoder.run(call)
            logits = decoder.logits()
            error = error_of(logits, checked.logits)
            if error > limit and not (limit > LOOSEST and np.isfinite(logits).all()):
                found = f"{when}the output logits at position {end - 1:,} {in_words(error)}"
                cause = _in_words(self._first_departure(decoder, steps), kernel_of)
                raise Rejected("wrong", f"{found}, and the limit is {limit:.2g}; {cause}")
            if (chosen := decoder.chosen()) != (int(logits.argmax()), end):
                found = f"{when}it chose token {chosen[0]} at position {chosen[1]}"
                raise Rejected("wrong", f"{found}, and not token {logits.argmax()} at position {end}")
            largest = largest if checked.follows_zeros else max(largest, error)
        return largest

    def _limit_of(self, checked: Checked) -> float:
        return self._limit * (MAGNIFIED if checked.follows_zeros else 1)

    def _first_departure(self, decoder: LoadedDecoder, steps: Sequence[GraphStep]) -> Departure | None:
        """Makes all the calls again, since the fault may lie in what an earlier one cached."""
        decoder.loaded.clear_state()
        for checked in self._checked:
            for departure in self._errors(decoder, steps, checked):
                if departure.error > self._limit_of(checked):
                    return departure
        return None

    def _errors(
        self, decoder: LoadedDecoder, steps: Sequence[GraphStep], checked: Checked
    ) -> Iterator[Departure]:
        """Makes a call step by step, and yields the error of each result that the reference has too."""
        call, count = checked.call, len(checked.call.tokens)
        decoder.feed(call)
        for at, _ in decoder.loaded.step_by_step(call.entry_point):
            step = steps[at]
            for name, buffer in step.buffers.items():
                if (expected := self._trace.get(f"{_layer(step)}.{name}")) is not None:
                    first = call.start if buffer.is_state else 0
                    found = decoder.loaded.read(buffer, (buffer.shape[0], -1))[first : first + count]
                    yield Departure(step, call, error_of(found, expected[checked.rows].reshape(count, -1)))
        head = next(step for step in reversed(steps[:at]) if step.entry)
        yield Departure(head, call, error_of(decoder.logits(), checked.logits))


def _layer(step: GraphStep) -> str:
    """Returns a step's name without its entry point."""
    return step.name.partition("/")[2]


def _is_in_first_block(departure: Departure) -> bool:
    return _layer(departure.step).startswith(("token_embd", "blk.0."))


def _in_words(departure: Departure | None, kernel_of: Callable[[GraphStep], str]) -> str:
    if not departure:
        return "no layer departs when each is waited for"
    step, call, error = departure
    layer = f"{step.name} ({kernel_of(step)}) from position {call.start:,} on"
    return f"the first layer that departs is {layer}, which {in_words(error)}"
