"""How each architecture differs from Llama's. Biases and joined matrices are told by a file's tensors."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Architecture:
    """The particulars of one architecture. A number here is the default of a file's setting."""

    pairs_neighbours: bool = False  # the rotation turns elements 2i and 2i + 1, and not i and i + d / 2
    gate: Literal["silu", "gelu"] = "silu"
    has_head_norms: bool = False  # on each query and key, before the rotation
    has_post_norms: bool = False  # on what attention and the feed-forward part add to the stream
    scales_embeddings: bool = False  # by the root of the width
    window_period: int = 0  # the last block of so many sees everything, and the others have a window
    window: int = 0
    window_base: float = 0  # of the rotation in the blocks with a window, which is then not scaled
    score_cap: float = 0
    logit_cap: float = 0
    blocks_of_27b: int = 0  # a model with so many scales its scores by its width, and not by its heads' size


GEMMA = Architecture(gate="gelu", has_post_norms=True, scales_embeddings=True)
ARCHITECTURES = {
    "llama": Architecture(pairs_neighbours=True),
    "qwen2": Architecture(),
    "qwen3": Architecture(has_head_norms=True),
    "gemma2": replace(GEMMA, window_period=2, window=4096, score_cap=50, logit_cap=30, blocks_of_27b=46),
    "gemma3": replace(GEMMA, has_head_norms=True, window_period=6, window_base=10_000, blocks_of_27b=62),
    "phi3": Architecture(),
}
