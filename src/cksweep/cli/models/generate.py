"""`cksweep generate`."""

import json
import math
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cksweep.catalog.description import MAX_INT, parse_int
from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.cli.models.infer import BUDGET, plan_models
from cksweep.cli.run import add_budget
from cksweep.errors import BadInput, located, printable, warn
from cksweep.experiments.work import whole_models
from cksweep.formats.hub import fetched
from cksweep.inference.completing import complete
from cksweep.problems.network import Reading
from cksweep.problems.variables import read_variables
from cksweep.report import cells
from cksweep.report.output.progress import Watcher
from cksweep.store.folders import note_asked
from cksweep.store.records import any_outcome
from cksweep.store.reuse import reopen_all
from cksweep.store.schema import ModelRecord
from cksweep.tuning.choosing.tuner import device_by_device

if TYPE_CHECKING:
    from cksweep.inference.language.generating import Request
    from cksweep.models.importers.gguf.tokenizer import Tokenizer

NEW_TOKENS = 128
NO_SEARCH = BUDGET.model_copy(update={"trials": 1})  # whoever waits for text does not wait for a search


def add_commands(commands: Commands) -> None:
    command = commands.add(generate, "json", "device", "results")
    add = command.add_argument
    add("model", type=Path, metavar="MODEL.gguf")
    given = command.add_mutually_exclusive_group(required=True).add_argument
    given("--prompt", metavar="TEXT", help="a user's message, which goes into the file's chat template")
    given("--tokens", metavar="ID,...", help="the prompt's ids, for which the file needs no tokenizer")
    add("--raw", action="store_true", help="continue --prompt as it is, without the chat template")
    add("-n", dest="most", metavar="N", help=f"the most new tokens (default {NEW_TOKENS})")
    add("--ignore-eos", action="store_true", help="go on after the token that ends an answer")
    add("--temperature", type=float, default=0.0, metavar="T", help="draw each token (default 0: greedy)")
    add("--seed", default="0", metavar="N", help="of those draws (default 0)")
    add("--context", metavar="N", help="positions in the cache (default: enough, and at least 2048)")
    add("--chunk", metavar="N", help="tokens of a prompt in one run (default 512; 128 on CPUs and phones)")
    add_budget(
        command, NO_SEARCH, "for each layer; by default, `cksweep infer`'s winners serve if it has run"
    )


def generate(args: Namespace) -> int:
    """Stream a language model's answer from every selected device, once it has passed its check there."""
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    tokenizer, request, reading = _request(args)
    problems = whole_models(args.model, reading, variables)
    plan = plan_models(args, problems, catalog, variables)
    is_tuned = all(task.record_path(plan.results).exists() for task in plan.tunings if not task.refusal)
    if not (is_tuned or args.trials):
        plan = plan_models(args, problems, catalog, variables, NO_SEARCH)
    reopen_all(plan.runnable, plan.results, fresh=args.fresh, retry_failed=args.retry_failed)
    with Watcher(plan):
        device_by_device(
            catalog,
            plan.tasks,
            plan.results,
            lambda task, workers: complete(catalog, task, plan.results, workers),
        )
    note_asked(plan)
    records = [any_outcome(task, plan.results) for task in plan.models]
    results = []
    for record in records:
        assert isinstance(record, ModelRecord)
        result: dict[str, Any] = {"device": record.task.device.model_dump()}
        result |= record.model_dump(include={"status", "message"})
        result |= dict.fromkeys(("text", "tokens", "first_token_s", "tokens_per_s"))
        if record.best:
            try:
                result |= _answer(record, request, tokenizer, catalog, streams=not args.json)
            except BrokenPipeError:  # as under `| head`
                sys.stdout = None  # or Python complains when it flushes again
                return 0
        else:
            warn(f"{record.task.device.id}: {record.task.problem.label}: {record.status}: {record.message}")
        results.append(result)
    if args.json:
        print(json.dumps({"prompt_tokens": request.prompt, "results": results}, indent=1))
    has_failed = any(record.status in ("failed", "unsupported") for record in records)
    return int(has_failed or not any(record.best for record in records))


def _whole(text: str, option: str, least: int) -> int:
    with located(option):
        return parse_int(text, least, MAX_INT)


def _request(args: Namespace) -> tuple["Tokenizer", "Request", Reading]:
    """Reads the prompt, and refuses whatever could not be generated before anything is tuned."""
    try:  # the other commands need neither extra
        from cksweep.inference.language.generating import Request
        from cksweep.models.importers.gguf.decoder import Decoder
        from cksweep.models.importers.gguf.header import read_header
        from cksweep.models.importers.gguf.importer import context_for, usual_context
        from cksweep.models.importers.gguf.tokenizer import Tokenizer
    except ModuleNotFoundError:
        raise BadInput("generate needs the gguf extra: pip install 'cksweep[gguf]'") from None
    if not 0 <= args.temperature < math.inf:
        raise BadInput(f"--temperature must be 0 or more, not {args.temperature}")
    if args.raw and args.tokens is not None:
        raise BadInput("--raw goes with --prompt")
    asked, chunk, most = (
        None if text is None else _whole(text, option, 1)
        for text, option in ((args.context, "--context"), (args.chunk, "--chunk"), (args.most, "-n"))
    )
    header = read_header(fetched(args.model), with_tokenizer=True)
    with located(args.model):
        decoder, tokenizer = Decoder(header), Tokenizer(header.settings)
        if args.tokens is None:
            prompt = tokenizer.encode(args.prompt if args.raw else tokenizer.chat(args.prompt))
        else:
            prompt = [_whole(word, "--tokens", 0) for word in re.findall(r"[^\s,\[\]]+", args.tokens)]
        if not prompt:
            raise BadInput("the prompt has no tokens")
        if max(prompt) >= decoder.vocabulary:
            raise BadInput(f"it has {decoder.vocabulary:,} tokens, and so none with the id {max(prompt)}")
        room = (asked or decoder.trained_context) + 1 - len(prompt)  # the last new token is never cached
        most = most or max(1, min(NEW_TOKENS, room))
        context = context_for(len(prompt) + most - 1, asked, decoder.trained_context)
    sizes: dict[str, tuple[int, ...]] = {"prompt": (0,), "generate": (0,)}
    if chunk:
        sizes["tokens"] = (chunk,)
    if context != usual_context(1, decoder.trained_context):
        sizes["context"] = (context,)
    endings = () if args.ignore_eos else tokenizer.endings
    request = Request(prompt, most, endings, args.temperature, _whole(args.seed, "--seed", 0))
    return tokenizer, request, Reading(input_shape=sizes)


def _answer(
    record: ModelRecord, request: "Request", tokenizer: "Tokenizer", catalog: Catalog, *, streams: bool
) -> dict[str, Any]:
    from cksweep.inference.language.generating import generated
    from cksweep.inference.rerunning import as_recorded

    parts, executable = as_recorded(record, record.task, catalog)
    tokens: list[int] = []
    seconds: list[float] = []

    def noted() -> Iterator[int]:
        for token, taken in generated(record.task, parts.steps, executable, request):
            tokens.append(token)
            seconds.append(taken)
            yield token

    text = ""
    for piece in tokenizer.decode(noted()) if tokenizer.has_text else (f"{each} " for each in noted()):
        text += piece
        if streams:  # a model's text must not command the terminal
            print(re.sub(r"[^\n\t]+", lambda run: printable(run[0]), piece), end="", flush=True)
    rate = (len(seconds) - 1) / sum(seconds[1:]) if seconds[1:] else None
    if streams:
        print(flush=True)
        then = f", then {cells.figure(rate)} tokens a second" if rate else ""
        first = f"the first of {len(tokens)} tokens after {cells.duration(seconds[0])}"
        print(f"{record.task.device.id}: {first}{then}.", file=sys.stderr)
    found = {"text": text if tokenizer.has_text else None, "tokens": tokens}
    return found | {"first_token_s": seconds[0], "tokens_per_s": rate}
