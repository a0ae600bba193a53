"""What differs when the model that is checked and timed is a language model."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from datetime import UTC, datetime

from cksweep.api import Array
from cksweep.experiments.plan import ModelTask
from cksweep.inference.assembly import Assembly
from cksweep.inference.checking.answers import LIMITS
from cksweep.inference.language.checking import LogitsCheck
from cksweep.inference.language.decoding import DecoderCall, LoadedDecoder
from cksweep.inference.language.timing import timed
from cksweep.inference.loaded import LoadedModel
from cksweep.inference.tensors import Assessment
from cksweep.libraries import llama_cpp
from cksweep.models.graph.language import DECODE, LOGITS, PROMPT, LanguageModel, Workload
from cksweep.models.steps import GraphStep
from cksweep.networks.whole import Lowered
from cksweep.store.schema import LanguageRun, LanguageTest, LayerTime, LibraryRun, Measurement, ModelRun
from cksweep.support.stats import summarise
from cksweep.tuning.running.workers import Workers

LOSSY_LIMIT = 0.25  # activations of 8 bits cost a real model's logits a few hundredths, in llama.cpp too
BRIEF = Workload(prompt=0, generated=4, depth=0)  # gives the record its time if no test of decoding does
PEER_SLOWNESS = 100  # llama.cpp may take so many times as long as all the tests did here
PEER_START_S = 120


def limit_for(task: ModelTask) -> float:
    """Returns the limit on the error of any whole model's outputs, before its reference has had a say."""
    return LOSSY_LIMIT if task.problem.is_language and task.restriction.lossy else LIMITS[task.problem.dtype]


class LanguageMeasurer:
    """Computes the reference's logits on the `thread`, and holds any number of loaded models to them."""

    def __init__(
        self, task: ModelTask, parts: Lowered, model: LanguageModel, thread: Executor, workers: Workers
    ) -> None:
        self._task, self._parts, self._model, self._workers = task, parts, model, workers
        self._check = thread.submit(LogitsCheck, model, task.problem.seed, limit_for(task))

    def close(self) -> None:
        """Its reference holds no process."""

    def limit(self) -> float:
        return limit_for(self._task)

    def libraries_alone(self) -> list[LibraryRun]:
        """llama.cpp runs only the tests that have run here."""
        return []

    def measured(
        self,
        loaded: LoadedModel,
        executable: Assembly,
        described: ModelRun,
        kernel_of: Callable[[GraphStep], str],
        *,
        briefly: bool,
    ) -> Assessment:
        """Times the model, which must be right both before and after that."""
        task, model, steps = self._task, self._model, self._parts.steps
        decoder = LoadedDecoder(loaded, steps)
        decoder.warm_up()
        check = self._check.result()
        check.error(decoder, steps.steps, kernel_of)
        self._workers.wait_for_references()

        asked = [] if briefly else model.workloads
        brief = (
            [] if any(each.generated for each in asked) else [BRIEF._replace(generated=min(4, model.context))]
        )
        reads_power = bool(asked)
        tests = [*timed(decoder, [*brief, *asked], model.vocabulary, task.device, reads_power=reads_power)]
        decoding = next(test for test in tests if test.generated)
        layers = self._layer_times(decoder, executable, decoding.depth)
        error = check.error(decoder, steps.steps, kernel_of, "after the timed runs, ")

        tests, libraries = self._with_peer(tests[len(brief) :], decoding)
        language = LanguageRun(
            kind=model.kind,
            parameters=model.parameters,
            weight_bytes=model.weight_bytes,
            context=model.context,
            chunk=decoder.chunk,
            batches={name: loaded.batches_of(name) for name in (PROMPT, DECODE)},
            tests=tests,
        )
        found = {"build_s": loaded.build_s, "load_s": loaded.load_s, "errors": {LOGITS: error}}
        found |= {"layers": layers, "launches": sum(layer.launches for layer in layers), "language": language}
        found |= {"checked": ["seeded tokens"], "batches": language.batches[DECODE]}
        best = self._per_token(decoding, error, decoder.logits()).marked(
            busy=any(test.is_busy for test in tests)
        )
        return Assessment(described.model_copy(update=found), best, libraries)

    def _layer_times(self, decoder: LoadedDecoder, executable: Assembly, depth: int) -> list[LayerTime]:
        """Times each step of decoding."""
        decoder.feed(DecoderCall(DECODE, depth, [0]))
        seconds = decoder.loaded.step_times(3, DECODE)
        launches = Counter(each.step for each in executable.launches)
        steps = [*enumerate(self._parts.steps.steps)][-len(seconds) :]
        keys = self._parts.keys
        return [
            LayerTime(
                name=step.name, kind=step.kind, problem=keys.get(step, ""), launches=launches[at], seconds=own
            )
            for (at, step), own in zip(steps, seconds, strict=True)
        ]

    def _per_token(self, test: LanguageTest, error: float, logits: Array) -> Measurement:
        problem, samples = self._task.problem, [seconds / test.tokens for seconds in test.samples_s]
        median, low, high = summarise(samples)
        return Measurement(
            median_s=median,
            ci_low_s=low,
            ci_high_s=high,
            error=error,
            clock="wall",
            gflops=problem.flops / median / 1e9,
            gbps=problem.bytes_moved / median / 1e9,
            samples_s=samples,
            doubts=test.doubts,
            arithmetic="",
            tolerance=limit_for(self._task) / LIMITS[problem.dtype],
            measured_at=datetime.now(UTC).isoformat(),
            output_digests={LOGITS: hashlib.sha256(logits.tobytes()).hexdigest()[:16]},
        )

    def _with_peer(
        self, tests: Sequence[LanguageTest], decoding: LanguageTest
    ) -> tuple[list[LanguageTest], list[LibraryRun]]:
        """Has llama-bench run the same tests, right after ours."""
        if not (tests and self._task.libraries):
            return [*tests], []
        (library,) = self._task.libraries
        lists = {
            flag: sorted({getattr(test, name) for test in tests})
            for flag, name in (("-p", "prompt"), ("-n", "generated"), ("-d", "depth"))
        }
        limit_s = PEER_START_S + PEER_SLOWNESS * sum(sum(test.samples_s) for test in tests)
        try:
            build, samples = llama_cpp.bench(self._model.weights_files[0], lists, self._task.device, limit_s)
        except llama_cpp.Unavailable as reason:
            return [*tests], [LibraryRun(**library.model_dump(), status="unavailable", message=str(reason))]

        def theirs(test: LanguageTest) -> list[float]:
            return samples.get((test.prompt, test.generated, test.depth), [])

        run = LibraryRun(**library.model_dump(), status="ok", message=build)
        if theirs(decoding):
            ours, time = (
                summarise([each / decoding.tokens for each in own])
                for own in (decoding.samples_s, theirs(decoding))
            )
            run = run.model_copy(update={"time": time, "winner_s": ours.median, "speedup": time.over(ours)})
        raced = [test.model_copy(update={"peer_samples_s": theirs(test)}) for test in tests]
        return raced, [run.marked(busy=decoding.is_busy)]
