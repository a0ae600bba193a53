"""Language models' records as llama-bench's JSON."""

import json
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from cksweep.errors import BadInput
from cksweep.export.digests import Json
from cksweep.files import write_text
from cksweep.store.schema import ModelRecord
from cksweep.store.scrubbing.results import Scrubber

KIND, ABOUT = "llama-bench", "language models' tests as llama-bench's JSON"


def export_tests(records: Sequence[ModelRecord], target: Path) -> Path:
    """Writes one file, with an entry for each test of each record."""
    rows = [row for record in map(Scrubber(records).record, records) for row in _rows(record)]
    if not rows:
        raise BadInput("nothing to export: no language model has been timed; run `cksweep infer MODEL.gguf`")
    write_text(target / f"{KIND}.json", json.dumps(rows, indent=1) + "\n")
    return target / f"{KIND}.json"


def _rows(record: ModelRecord) -> Iterator[Json]:
    if not (record.best and record.model and (language := record.model.language)):
        return
    device, problem = record.task.device, record.task.problem
    cache = "f16" if problem.dtype == "float16" else "f32"
    for test in language.tests:
        nanoseconds = [round(1e9 * seconds) for seconds in test.samples_s]
        rates = [test.tokens / seconds for seconds in test.samples_s]
        yield {
            "cpu_info": device.name if device.type == "cpu" else "",
            "gpu_info": "" if device.type == "cpu" else device.name,
            "backends": "cksweep OpenCL",
            "model_filename": Path(problem.source["file"]).name,
            "model_type": language.kind,
            "model_size": language.weight_bytes,
            "model_n_params": language.parameters,
            "n_ubatch": language.chunk,
            "type_k": cache,
            "type_v": cache,
            "n_prompt": test.prompt,
            "n_gen": test.generated,
            "n_depth": test.depth,
            "test_time": record.best.measured_at,
            "avg_ns": round(statistics.mean(nanoseconds)),
            "stddev_ns": round(statistics.stdev(nanoseconds)),
            "avg_ts": statistics.mean(rates),
            "stddev_ts": statistics.stdev(rates),
            "samples_ns": nanoseconds,
            "samples_ts": rates,
        }
