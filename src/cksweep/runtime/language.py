"""An exported language model, which takes and gives token ids."""

import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from cksweep.errors import BadInput
from cksweep.executable.executable import Executable
from cksweep.runtime.manifest import ListedLanguage
from cksweep.runtime.model import ExportedModel


class ExportedLanguageModel(ExportedModel):
    """Its cache stays on the device. `position` counts the tokens in it."""

    def __init__(
        self,
        queue: Any,
        executable: Executable,
        programs: Sequence[Any],
        weights: BinaryIO,
        about: ListedLanguage,
    ) -> None:
        super().__init__(queue, executable, programs, weights)
        self.context, self.vocabulary, self.endings = about.context, about.vocabulary, about.endings
        self.position, self._chunk = 0, about.chunk

    def generate(
        self, prompt: Sequence[int], most: int, *, temperature: float = 0, seed: int = 0
    ) -> list[int]:
        """Answers a new prompt with up to `most` tokens. One of `endings` is the last of them."""
        if most < 1:
            raise BadInput(f"most must be at least 1, not {most}")
        self._require_room(len(prompt) + most - 1)
        tokens = [self.prompt(prompt, temperature=temperature, seed=seed)]
        while len(tokens) < most and tokens[-1] not in self.endings:
            tokens.append(self.decode())
        return tokens

    def prompt(self, tokens: Sequence[int], start: int = 0, *, temperature: float = 0, seed: int = 0) -> int:
        """Reads tokens from this position on, and returns the next one."""
        ids = np.asarray(tokens)
        if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
            raise BadInput("a prompt is a list of one or more token ids")
        if ids.min() < 0 or ids.max() >= self.vocabulary:
            raise BadInput(f"a token's id must be from 0 to {self.vocabulary - 1}")
        if not 0 <= start <= self.position:
            raise BadInput(f"the cache holds {self.position} tokens, so no prompt can start at {start}")
        if not (0 <= temperature < math.inf and 0 <= seed < 2**32):
            raise BadInput("the temperature must be 0 or more, and the seed from 0 to 2^32 - 1")
        self._require_room(start + len(ids))
        sampling = {"temperature": np.array([temperature], np.float32), "seed": np.array([seed], np.uint32)}
        for at in range(0, len(ids), self._chunk):
            own = ids[at : at + self._chunk].astype(np.int32)
            place = {"start": np.array([start + at], np.int32), "count": np.array([len(own)], np.int32)}
            inputs = {"tokens": np.pad(own, (0, self._chunk - len(own))), **place, **sampling}
            token, self.position = self.run(inputs, "prompt")["next"].tolist()
        return int(token)

    def decode(self) -> int:
        """Reads the token that was returned last, and returns the one after it."""
        if not self.position:
            raise BadInput("decoding comes after a prompt")
        self._require_room(self.position + 1)
        token, self.position = self.run({}, "decode")["next"].tolist()
        return int(token)

    def _require_room(self, positions: int) -> None:
        if positions > self.context:
            raise BadInput(f"this needs {positions:,} positions, past the context of {self.context:,}")
