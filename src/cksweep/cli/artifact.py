"""`cksweep pack` and `repeat`."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.cli.compare import in_words
from cksweep.errors import BadInput, printable, warn
from cksweep.files import write_text
from cksweep.inference.completing import complete
from cksweep.report import cells
from cksweep.report.grid import Grid
from cksweep.report.output.progress import Watcher
from cksweep.report.output.terminal import show
from cksweep.report.tables import Table
from cksweep.reproduce.replaying import devices_for
from cksweep.store.folders import note_asked
from cksweep.store.repetitions import spread
from cksweep.store.reuse import reopen_all
from cksweep.support import layout
from cksweep.support.process import versions
from cksweep.tuning.choosing.tuner import device_by_device

if TYPE_CHECKING:
    from cksweep.reproduce.repeating import Repeated


def add_commands(commands: Commands) -> None:
    add = commands.add(pack, "results").add_argument
    add("target", type=Path, metavar="FILE", help="the file to write, such as study.tar.gz")
    add("--experiment", type=Path, metavar="FILE", help="the experiment, if it is not experiment.yaml")
    add("--add", type=Path, action="append", default=[], metavar="PATH", help="pack this too (repeatable)")
    add(
        "--as-is",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="pack this, even if it names your folders or devices (repeatable)",
    )

    add = commands.add(repeat, "json", "device").add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help="a file of `cksweep pack`, or its unpacked folder")
    add("--trust", action="store_true", help="run the artifact's own code without asking")


def pack(args: Namespace) -> int:
    """Pack a study for a reviewer: its experiment, programs, results and pinned environment."""
    from cksweep.reproduce import artifact  # the other commands need no templates

    if not args.target.name.endswith((".tar.gz", ".tgz")):
        raise BadInput(f"{args.target}: the name must end in .tar.gz")
    packed = artifact.pack(args.results, args.target, args.experiment, args.add, args.as_is)
    size = f"{args.target.stat().st_size / 1024:,.0f} KiB"
    print(f"Wrote {args.target}: {cells.counted(packed.results, 'result')}, {size}. It holds:")
    taken = [*packed.files, *(f"programs/{name}/ (built in)" for name in packed.built_in)]
    taken.append("original/ (the results and their report, without your folders, names and addresses)")
    taken.append("environment/ (cksweep, and the name and version of every installed Python package)")
    print(printable("\n".join(f"  {name}" for name in taken)))
    print(f"To repeat it, in an empty folder: cksweep repeat {args.target.resolve()}")
    return 0


def repeat(args: Namespace) -> int:
    """Measure a packed study again here, and say what reproduced."""
    from cksweep.report.publish import write_reports
    from cksweep.reproduce.artifact import folders_of, measured, measured_models
    from cksweep.reproduce.repeating import judged, plan_repeats
    from cksweep.reproduce.trust import code_files, code_in_settings, require_trust
    from cksweep.reproduce.unpacking import ORIGINAL, RESULTS, open_artifact

    with chdir(open_artifact(args.artifact)):
        folders = folders_of(ORIGINAL)
        originals = spread(
            record for folder in folders for record in (*measured(folder), *measured_models(folder))
        )
        if not originals:
            raise BadInput(f"{args.artifact} holds no result that can be repeated")
        if not args.trust:
            require_trust([*code_files(), *code_in_settings(originals)], "this artifact")
        devices, _ = devices_for(args.device, (record.task.device for record in originals))
        plan, repeats = plan_repeats(folders, devices, RESULTS)
        was = {pair for each in repeats for pair in each.original.versions.items()}
        for name, version in sorted(was - versions().items()):
            warn(f"the original ran with {name} {version}, and this is {versions().get(name)}")
        print(f"Repeating {len(repeats):,} results: {len(plan.tunings):,} tunings.", file=sys.stderr)
        write_text(plan.results / layout.PLAN, plan.model_dump_json())
        note_asked(plan)
        reopen_all(plan.runnable, plan.results, fresh=False, retry_failed=False)
        catalog = Catalog()
        with Watcher(plan):
            device_by_device(
                catalog,
                plan.tasks,
                plan.results,
                lambda task, workers: complete(catalog, task, plan.results, workers),
            )
        write_reports(Grid.of(plan), plan.results)
        rows = [judged(each, plan.results) for each in repeats]
    if args.json:
        print(json.dumps({"results": [row.model_dump() | {"holds": row.holds} for row in rows]}, indent=1))
    else:
        show(_table(rows))
        print(_summary(rows))
    return int(any(row.answer == "newly failing" for row in rows))


def _table(rows: Sequence["Repeated"]) -> Table:
    lines = []
    for row in rows:
        times = [cells.duration(time) if time else "" for time in (row.old_median_s, row.new_median_s)]
        verdict = in_words(row.time) if row.time else "on another device" if all(times) else ""
        devices = " -> ".join(dict.fromkeys([row.old_device, row.new_device]))
        differences = "; ".join(row.differences) or row.message[:300]
        lines.append([devices, row.problem, row.answer, *times, verdict, differences])
    header = ["device", "problem", "answer", "original", "now", "time", "what differs"]
    note = "The new tables and reports are in results/."
    return Table("The repeat against the original", header, lines, note, {3, 4})


def _summary(rows: Sequence["Repeated"]) -> str:
    verdicts = Counter(row.time.verdict for row in rows if row.time)
    compared = [row for row in rows if row.old_median_s and row.new_median_s]
    quiet = [row for row in compared if not row.busy]
    unjudged = (
        f"; {len(compared) - len(quiet)} more were timed on a busy machine" if quiet != compared else ""
    )
    times = [f"{verdicts['same']} the same", f"{verdicts['faster'] + verdicts['slower']} changed"]
    times += [
        f"{verdicts['unknown']} too noisy or busy to tell",
        f"{len(compared) - verdicts.total()} on another device",
    ]
    return (
        f"Answers: {sum(row.holds for row in rows)} of {len(rows)} reproduce.\n"
        f"Best variants and standings against libraries: {sum(not row.differences for row in quiet)} "
        f"of {len(quiet)} reproduce{unjudged}.\nTimes: {', '.join(times)}."
    )
