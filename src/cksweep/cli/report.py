"""`cksweep report`, `record` and `unpack`."""

from argparse import Namespace
from pathlib import Path

from cksweep.cli.arguments import Commands
from cksweep.devices.selection import select
from cksweep.errors import BadInput
from cksweep.files import locked, uncollected
from cksweep.report.grid import combine
from cksweep.report.tables import summary
from cksweep.report.terminal import console, show
from cksweep.store import copies
from cksweep.store.folders import Folder, has_results, read_folder
from cksweep.store.packed import RUN
from cksweep.store.recorded import find_recorded, record_run, recorded_runs

MAX_SHOWN_ROWS = 100  # a longer table is only in the files


def add_commands(commands: Commands) -> None:
    add = commands.add(report, "results").add_argument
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
    results = args.results
    _report(args.folders, results, join_recorded=not args.no_recorded)
    wrote = f"Wrote {results / 'report.md'}, {results / 'report.html'} and {results / 'tables' / 'all.csv'}"
    console().print(wrote, soft_wrap=True)
    return 0


@uncollected()
def _report(paths: list[Path], results: Path, *, join_recorded: bool) -> None:
    from cksweep.report.files import write_reports  # the other commands need no templates

    given = [_read(path) for path in _others(paths, results)]
    if not (given or has_results(results) or copies.merged_paths(results)):
        raise BadInput(f"{results} holds no results; run `snakemake all`, or name folders to merge")
    with locked(results / "sweep" / "lock", f"the folder {results}"):
        own = _read(results) if has_results(results) else Folder(results, [])
        fresh = {copy.path: copy for copy in (copies.merge(f, results) for f in given if not f.recorded)}
        merged = [fresh.get(path) or _read(path) for path in copies.merged_paths(results)]
        runs = [folder for folder in given if folder.recorded]
        runs += recorded_runs(results) if join_recorded and (own.records or merged) else []
        grid = combine(own, merged, list({run.path.resolve(): run for run in runs}.values()))
        write_reports(grid, results)
    show(*(table for table in summary(grid) if len(table.rows) <= MAX_SHOWN_ROWS))


def _others(paths: list[Path], results: Path) -> list[Path]:
    """With the merged folders or recorded runs in each, and without what is part of `results` already."""
    found = []
    for path in paths:
        inner = path if has_results(path) or not (path / "results").is_dir() else path / "results"
        parts = [*copies.merged_paths(inner), *(run.parent for run in sorted(inner.glob(f"*/{RUN}")))]
        found += [inner] * (has_results(inner) or not parts) + parts
    present = {path.resolve() for path in (results, *copies.merged_paths(results))}
    return [path for real, path in {path.resolve(): path for path in found}.items() if real not in present]


def _read(path: Path) -> Folder:
    folder = read_folder(path)
    copies.require_plain_names(folder)
    return folder


def record(args: Namespace) -> int:
    """Make a recorded run of a results folder: small, and without paths, host names or serials."""
    folder = read_folder(args.source)
    if _occupied(args.target) and not (args.target / RUN).is_file():
        raise BadInput(f"{args.target} holds other files; name a new folder, such as results/recorded/NAME")
    devices = select(list({r.task.device.id: r.task.device for r in folder.records}.values()), args.device)
    run = record_run(folder, devices, args.target, args.hardware or folder.hardware)
    size = sum(file.stat().st_size for file in args.target.iterdir())
    print(f"Wrote {args.target}: {len(run.records)} results, {size / 1024:,.0f} KiB")
    return 0


def unpack(args: Namespace) -> int:
    """Write a recorded run out as a results folder, whose records can be replayed and exported."""
    run, mark = find_recorded(args.run, args.results), args.target / "unpacked"
    if _occupied(args.target) and not (mark.is_file() and mark.read_text() == run.path.name):
        raise BadInput(f"{args.target} holds other files; name a new folder")
    copies.unpack(run, args.target)
    mark.write_text(run.path.name)
    print(f"Wrote {args.target}: {len(run.records)} results")
    return 0


def _occupied(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))
