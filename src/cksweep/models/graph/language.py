"""What an importer gives for a language model: a graph with two entry points, and its reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, Self

from cksweep.api import Array, Arrays
from cksweep.models.graph.graph import Graph
from cksweep.models.graph.model import Model

PROMPT, DECODE, LOGITS = "prompt", "decode", "logits"  # the entry points. The last only reads its output
NEXT = "next"  # the output of the other two: the token that was chosen, and its position


class Workload(NamedTuple):
    """One of llama-bench's tests: after `depth` tokens, a prompt is read or tokens are generated."""

    prompt: int
    generated: int
    depth: int

    @property
    def name(self) -> str:
        kind = f"pp{self.prompt}" if self.prompt else f"tg{self.generated}"
        return f"{kind} @ d{self.depth}" if self.depth else kind

    @property
    def tokens(self) -> int:
        return self.prompt + self.generated


class LanguageReference(Protocol):
    """The model on the host, whose answers are taken for right."""

    @property
    def library(self) -> str:
        """Names the package that computes it."""

    def logits(
        self, tokens: Array, positions: Array, rows: Sequence[int], trace: Arrays | None = None
    ) -> Array:
        """Returns the logits after some of these tokens. The cache holds zeros at all other positions.

        `trace` gets the tensors in between, by their names in the graph, with a row for each token.
        """


@dataclass(kw_only=True)
class LanguageModel(Model):
    """A decoder whose cache is state. Its graph reads one chunk of a prompt, and then decodes one token."""

    reference: LanguageReference  # type: ignore[assignment]
    graph_for: Callable[[int], Graph]  # takes the tokens in a chunk
    chunk: int | None  # None until the device has chosen it, unless the user has
    context: int  # the positions in its cache
    vocabulary: int
    window: int  # the positions that some layers look back; 0 if all see everything
    parameters: int
    weight_bytes: int
    token_bytes: int  # of the weights that decoding one token reads
    kind: str  # its architecture, and the type of most of its weights
    workloads: Sequence[Workload]
    digest: str  # of its files

    @property
    def sizes(self) -> dict[str, int | str]:
        """Returns what tells its problem from others of the same file."""
        tests = ", ".join(each.name for each in self.workloads)
        sizes: dict[str, int | str] = {"context": self.context, "tests": tests}
        return sizes | {"tokens": self.chunk} if self.chunk else sizes

    def with_chunk(self, tokens: int) -> Self:
        chunk = min(self.chunk or tokens, self.context)
        return replace(self, chunk=chunk, make_graph=partial(self.graph_for, chunk))
