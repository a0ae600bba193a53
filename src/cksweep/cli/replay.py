"""`cksweep replay`."""

import json
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands, validate_options
from cksweep.cli.compare import in_words
from cksweep.devices.device import Device
from cksweep.errors import BadInput, located, warn
from cksweep.experiments.experiment import Budget
from cksweep.report import cells
from cksweep.report.output.terminal import tell
from cksweep.reproduce.comparison import Judgement
from cksweep.reproduce.replaying import (
    Recorded,
    Replay,
    choose,
    devices_for,
    holds_launches,
    load_record,
    replay_model,
    replay_result,
    restored,
)
from cksweep.reproduce.trust import code_files, code_in_operation, code_in_settings, require_trust
from cksweep.reproduce.unpacking import MANIFEST, RESULTS
from cksweep.store.operations import stored_operation
from cksweep.store.schema import ModelRecord, Result
from cksweep.support import layout


def add_commands(commands: Commands) -> None:
    command = commands.add(replay, "json", "device", "results")
    add = command.add_argument
    add_one = command.add_mutually_exclusive_group().add_argument
    add("record", type=Path, metavar="RECORD", help="a record's file, as a table or the report names it")
    add_one("--trial", metavar="WHICH", help="any trial: its number, or words such as WG=8 or crashed")
    add_one("--plain", action="store_true", help="the winner with plain arithmetic")
    add("--timeout", metavar="SECONDS", help="deadline of the build, and of a run (default: the record's)")
    add("--bundle", type=Path, metavar="DIR", help="run nothing, and write a stand-alone reproducer in C")
    add("--trust", action="store_true", help="run somebody else's code without asking")


def replay(args: Namespace) -> int:
    """Run a stored winner or trial again, and say whether its output and time reproduce."""
    path = next((p for p in (args.record, args.results / args.record) if p.exists()), args.record)
    record = load_record(path)
    timeout_s = validate_options(Budget, {"timeout": args.timeout}).timeout
    stored = None
    with located(path):
        if isinstance(record, ModelRecord):
            _require_options_for_model(args, record)
            was, run = Recorded.of_model(record), partial(replay_model, record)
        else:
            result = choose(record, args.trial, plain=args.plain)
            was, run = Recorded.of(result), partial(replay_result, record, result)
            if args.bundle or holds_launches(record, result):
                stored = stored_operation(record, result)
            if record.task.problem.own_data:
                warn(
                    "a record does not hold the tensors of --input, so this uses seeded ones of their shapes"
                )
    if not args.trust and Path(MANIFEST).exists():  # its programs would give the reference
        require_trust(code_files(), "the artifact in this folder")
    if args.bundle and stored:
        from cksweep.reproduce.bundle import write_bundle

        with restored(stored, record.task.device, timeout_s) as session:
            files = write_bundle(session, args.bundle)
        done = f"Wrote {args.bundle}; its README.md says how to build and run it."
        print(json.dumps({"folder": str(args.bundle), "files": files}, indent=1) if args.json else done)
        return 0
    devices = _devices(args, record.task.device)
    is_own = path.resolve().is_relative_to((RESULTS / layout.STORE).resolve())
    if not (args.trust or is_own):
        on_cpu = any(device.type == "cpu" for device in devices)
        code = (
            code_in_operation(stored, on_cpu=on_cpu) if stored else code_in_settings([record], was.candidate)
        )
        require_trust(code, path)
    replays = [run(device, timeout_s) for device in devices]
    if args.json:
        recorded = {"device": record.task.device.id, "status": was.status, **was.candidate.model_dump()}
        recorded |= {"message": was.message, "median_s": was.median_s}
        about = {
            "program": record.task.problem.program,
            "problem": record.task.problem.label,
            "recorded": recorded,
        }
        print(json.dumps(about | {"results": [each.model_dump() for each in replays]}, indent=1))
    else:
        for at, each in enumerate(replays):
            if at:
                print()
            for label, text in _account(record, was, each).items():
                tell(text, f"{label + ':':10}")
    return int(not all(each.reproduced for each in replays))


def _require_options_for_model(args: Namespace, record: ModelRecord) -> None:
    if args.bundle:
        raise BadInput("a reproducer holds one layer; for a whole model, use `cksweep export --whole`")
    if args.trial:
        raise BadInput("a whole model has no trials; leave out --trial")
    if args.plain and not record.best_plain:
        raise BadInput("the record has no time with plain arithmetic")


def _devices(args: Namespace, recorded: Device) -> list[Device]:
    """Returns the devices to replay on: those that the user names, or else the record's or one like it."""
    found, are_named = devices_for(args.device, [recorded])
    if are_named:
        return found
    if own := [device for device in found if device.id == recorded.id]:
        return own
    absent = f"the record's device, {recorded.id} ({recorded.name}), is not here"
    if recorded.transport != "local":
        absent += " (attach it, or name it in CK_REMOTES)"
    alike = [d for d in found if (d.name, d.platform) == (recorded.name, recorded.platform)]
    if not alike and len(found) > 1:
        raise BadInput(f"{absent}; choose another with --device: {', '.join(d.id for d in found)}")
    substitute = (alike or found)[0]
    warn(f"{absent}; using {substitute.id}")
    return [substitute]


def _lacking(record: Result, variant_name: str, device: Device) -> list[str]:
    """Lists the extensions that the installed program says the variant needs, and the device lacks."""
    with suppress(BadInput, KeyError):  # it may be gone, or half edited
        variants = Catalog().description(record.task.problem.program).variants
        if variant := variants.get(variant_name):
            return variant.unmet_needs(device)
    return []


def _time_verdict(time: Judgement, *, same_device: bool) -> str:
    if not same_device:
        return f"on another device, {in_words(time)}"
    if time.verdict == "same":
        return "reproduces"
    if time.verdict == "unknown":
        return in_words(time)
    return f"does not reproduce: {in_words(time)}"


def _account(record: Result, was: Recorded, now: Replay) -> dict[str, str]:
    """Words one replay for a reader, as texts by their labels."""
    has_failed = was.status != "ok"
    kind = f"the failed {was.kind}" if has_failed else f"the {was.kind}"
    lines = {"Replayed": f"{cells.title(record)}, {kind} {was.candidate.name}, on {now.device.id}"}
    outcome = f"{now.status}: {now.message}" if now.message else now.status
    if has_failed:
        verdict = "reproduces" if now.reproduced else "does not reproduce"
        lines |= {"Failure": verdict, "Recorded": f"{was.status}: {was.message}", "Now": outcome}
    elif now.output == "identical":
        lines["Output"] = "reproduces, bit for bit"
    elif now.checked == "unchecked":
        lines["Output"] = "unchecked, since the command writes none"
    elif now.output and was.kind == "trial":
        lines["Output"] = "is right again"
    elif now.output:
        lines["Output"] = "reproduces within the tolerance, not bit for bit"
    else:
        lines["Output"] = f"does not reproduce: {outcome}"
    if now.status != "ok" and (lacking := _lacking(record, was.candidate.variant, now.device)):
        lines["Note"] = (
            f"{was.candidate.variant} is for devices with {', '.join(lacking)}, which this one lacks"
        )
    if was.median_s and now.median_s:
        time_now = cells.marked(cells.duration(now.median_s), "busy" in now.doubts)
        times = f"{time_now} now, {cells.marked(cells.duration(was.median_s), was.is_busy)} recorded"
        lines["Time"] = (
            f"{_time_verdict(now.time, same_device=now.same_device)}; {times}" if now.time else times
        )
    if now.checked == "at stored spots" and now.output != "identical":
        lines["Checked"] = (
            f"only at the record's few reference values and in norm, because the installed "
            f"{record.task.problem.program} is missing or computes something else"
        )
    if now.changes:
        lines["Changed"] = "\n".join(f"{change.cause}: {change.detail}" for change in now.changes)
    return lines
