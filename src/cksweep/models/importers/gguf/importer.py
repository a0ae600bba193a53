"""Reads a GGUF file as a language model that can run whole."""

import hashlib
import math
import mmap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from cksweep.api import round_up
from cksweep.errors import BadInput, located, unknown
from cksweep.files import digest
from cksweep.models.graph.language import LanguageModel, Workload
from cksweep.models.importers.gguf.building import decoder_graph
from cksweep.models.importers.gguf.decoder import Decoder
from cksweep.models.importers.gguf.header import read_header
from cksweep.models.importers.gguf.reference import NumpyDecoder
from cksweep.problems.network import Reading

# The lists of llama-bench's -p, -n and -d, with its defaults. `tokens` is a chunk.
SIZES: dict[str, tuple[int, ...]] = {
    "prompt": (512,),
    "generate": (128,),
    "depth": (0,),
    "tokens": (),
    "context": (),
}
# Kernels are built for the context, so few contexts serve all lengths.
LEAST_CONTEXT, CONTEXT_STEP = 2048, 1024
MOST_WORKLOADS = 64
DIGESTED_AT_ONCE = 32 << 20


def import_models(path: Path, data: bytes, reading: Reading, seed: int | None) -> Iterator[LanguageModel]:
    header = read_header(path)
    if header.shortfall:
        raise BadInput(f"{header.shortfall}; download it again")
    with located(path):
        decoder = Decoder(header)
        if reading.batch not in (None, 1) or not reading.fuse:
            raise BadInput("a language model runs one sequence, and always fused")
        for name in reading.input_shape.keys() - SIZES.keys():
            raise unknown("size of a language model", name, SIZES)
        workloads = _workloads(reading.input_shape, decoder.trained_context)
        needed = max((each.depth + each.tokens for each in workloads), default=1)
        context = context_for(needed, _single(reading.input_shape, "context"), decoder.trained_context)
        chunk = _single(reading.input_shape, "tokens")
        for has_window in (False, True):  # bad settings are refused now
            decoder.rotation(np.zeros(1), context, has_window=has_window)
    by_kind: Counter[str] = Counter()
    for tensor in header.tensors.values():
        by_kind[tensor.kind] += math.prod(tensor.shape)
    weight_bytes = sum(tensor.nbytes for tensor in header.tensors.values())
    unread = 0 if decoder.output is decoder.embeddings else decoder.embeddings.stored.nbytes
    graph_for = partial(decoder_graph, path, decoder, context)
    yield LanguageModel(
        path=path,
        reading=reading,
        sizes_name=_sizes_name(reading.input_shape, workloads, context),
        make_graph=partial(graph_for, chunk or 1),
        reference=NumpyDecoder(decoder, context),
        weights_files=header.files,
        graph_for=graph_for,
        chunk=chunk,
        context=context,
        vocabulary=decoder.vocabulary,
        window=max(block.window for block in decoder.blocks),
        parameters=by_kind.total(),
        weight_bytes=weight_bytes,
        token_bytes=weight_bytes - unread,
        kind=f"{decoder.name} {by_kind.most_common(1)[0][0].upper()}",
        workloads=workloads,
        digest=digest([_file_digest(file.resolve(), file.stat().st_ctime_ns) for file in header.files]),
    )


def context_for(needed: int, asked: int | None, trained: int) -> int:
    """Returns the positions that the cache is to have, or refuses tokens that the context cannot hold."""
    if asked and asked > trained:
        raise BadInput(f"a context of {asked:,} tokens is past the model's own, which is {trained:,}")
    if needed > (asked or trained):
        raise BadInput(
            f"the prompt and the new tokens need {needed:,} positions, "
            f"past the context of {asked or trained:,}"
        )
    return asked or usual_context(needed, trained)


def usual_context(needed: int, trained: int) -> int:
    return min(trained, max(LEAST_CONTEXT, round_up(needed, CONTEXT_STEP)))


def _sizes_name(sizes: Mapping[str, tuple[int, ...]], workloads: Sequence[Workload], context: int) -> str:
    """Names the sizes that are not the defaults."""
    names = [f"{name}={sizes[name][0]}" for name in ("context", "tokens") if name in sizes]
    if any(sizes.get(name, SIZES[name]) != SIZES[name] for name in ("prompt", "generate", "depth")):
        names += [each.name for each in workloads]
    return ", ".join(names) or ("" if workloads else f"context={context}")


def _single(sizes: Mapping[str, tuple[int, ...]], name: str) -> int | None:
    if name in sizes and (len(sizes[name]) > 1 or not sizes[name][0]):
        raise BadInput(f"to run the model whole, {name} takes one positive number")
    return sizes[name][0] if name in sizes else None


def _workloads(sizes: Mapping[str, tuple[int, ...]], trained: int) -> list[Workload]:
    """Crosses the lists in llama-bench's order. A default gives way to a context that is shorter."""
    depths = sizes.get("depth", SIZES["depth"])
    room = max(1, (_single(sizes, "context") or trained) - max(depths))
    prompts, lengths = (sizes.get(name, (min(*SIZES[name], room),)) for name in ("prompt", "generate"))
    if len(depths) * (len(prompts) + len(lengths)) > MOST_WORKLOADS:
        raise BadInput(f"the lists make more than the limit of {MOST_WORKLOADS} tests")
    kinds = [*((count, 0) for count in prompts if count), *((0, count) for count in lengths if count)]
    return [*dict.fromkeys(Workload(*kind, depth) for depth in depths for kind in kinds)]


@lru_cache(maxsize=64)
def _file_digest(path: Path, version: int) -> str:
    """Digests a file of many gigabytes on all cores. `version` only renews the cached digest."""

    def of_part(start: int) -> str:
        length = min(DIGESTED_AT_ONCE, size - start)
        with mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start) as part:
            return hashlib.sha256(part).hexdigest()

    with path.open("rb") as file, ThreadPoolExecutor() as pool:
        size = path.stat().st_size
        return digest([*pool.map(of_part, range(0, size, DIGESTED_AT_ONCE))])
