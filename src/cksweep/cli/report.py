"""`cksweep report`, `record` and `unpack`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from cksweep.cli.arguments import Commands
from cksweep.devices.selection import select
from cksweep.errors import BadInput
from cksweep.files import locked, uncollected
from cksweep.report.grid import Grid, combine
from cksweep.report.output.ending import end_report
from cksweep.store import merging
from cksweep.store.folders import read_folder
from cksweep.store.packed import RUN
from cksweep.store.recorded import find_recorded, record_run
from cksweep.support import layout


def add_commands(commands: Commands) -> None:
    add = commands.add(report, "results", "layers").add_argument
    add("folders", nargs="*", type=Path, metavar="DIR", help="another machine's results folder, to merge")
    add("--no-recorded", action="store_true", help="leave out the recorded runs that are not named")

    add = commands.add(record, "device").add_argument
    add("source", type=Path, metavar="DIR", help="a results folder")
    add("target", type=Path, metavar="RUN", help="the folder to write, such as results/recorded/NAME")
    add("--hardware", default="", metavar="TEXT", help="what the driver does not say of the machine")

    add = commands.add(unpack, "results").add_argument
    add("run", metavar="RUN", help="a recorded run's name or folder")
    add("target", type=Path, metavar="DIR", help="a new folder")


def report(args: Namespace) -> int:
    """Merge other results folders into this one, and write the report and tables of all that it holds."""
    with uncollected():
        grid = publish(args.results, args.folders, join_recorded=not args.no_recorded)
        end_report(grid, args.results, layers=args.layers)
    return 0


def publish(results: Path, folders: Sequence[Path] = (), *, join_recorded: bool = True) -> Grid:
    """Merges these folders into the results folder, writes its reports, and returns what they show."""
    from cksweep.report.publish import write_reports  # the other commands need no templates

    given = merging.read_given(folders, results)
    with locked(results / layout.LOCK, f"the folder {results}"):
        grid = combine(*merging.merge_all(given, results, join_recorded=join_recorded))
        write_reports(grid, results)
    return grid


def record(args: Namespace) -> int:
    """Make a recorded run of a results folder: small, and without paths, host names or serials."""
    folder = read_folder(args.source)
    if _occupied(args.target) and not (args.target / RUN).is_file():
        raise BadInput(f"{args.target} holds other files; name a new folder, such as results/recorded/NAME")
    stored = {each.task.device.id: each.task.device for each in folder.results}
    devices = select(list(stored.values()), args.device)
    run = record_run(folder, devices, args.target, args.hardware or folder.hardware)
    size = sum(file.stat().st_size for file in args.target.iterdir())
    print(f"Wrote {args.target}: {len(run.records)} results, {size / 1024:,.0f} KiB")
    return 0


def unpack(args: Namespace) -> int:
    """Write a recorded run out as a results folder, whose records can be replayed and exported."""
    run = find_recorded(args.run, args.results)
    mark = args.target / "unpacked"  # names the run, so that the same one may be unpacked here again
    if _occupied(args.target) and not (mark.is_file() and mark.read_text() == run.path.name):
        raise BadInput(f"{args.target} holds other files; name a new folder")
    merging.unpack(run, args.target)
    mark.write_text(run.path.name)
    print(f"Wrote {args.target}: {len(run.results)} results")
    return 0


def _occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))
