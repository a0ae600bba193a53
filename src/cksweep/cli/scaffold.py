"""`cksweep init` and `cksweep new`. Neither overwrites a file."""

import re
from argparse import Namespace
from pathlib import Path
from string import Template

from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands
from cksweep.errors import BadInput, located, warn
from cksweep.files import DATA_ROOT, PACKAGE, read_source, replacing, write_text

TEMPLATES = PACKAGE / "templates"
# Names that a kernel cannot have: OpenCL C's keywords and types, and built-in functions likely to be chosen.
TAKEN = re.compile(
    r"auto|break|case|const|constant|continue|default|do|else|enum|extern|for|global|goto|if|inline|kernel|local"
    r"|main|private|register|restrict|return|signed|sizeof|static|struct|switch|typedef|union|unsigned|void"
    r"|volatile|while|true|false|pipe|generic|WG|(bool|u?char|u?short|u?int|u?long|half|float|double)\d*"
    r"|abs|all|any|clamp|cross|distance|dot|erf|exp|fma|length|log|mad|max|min|mix|normalize|pow|rotate|round"
    r"|select|shuffle|sign|sin|cos|tan|sqrt|step|tanh"
)


def add_commands(commands: Commands) -> None:
    commands.add(init)
    add = commands.add(new).add_argument
    add("name", metavar="NAME")
    add(
        "--t1", type=Path, metavar="FILE", help="make it from this T1 file, as Kernel Tuner and KTT read them"
    )


def init(args: Namespace) -> int:
    """Make this folder a workspace in which `snakemake all` works."""
    snakefile = Path("Snakefile")
    if snakefile.exists() and "cksweep" not in read_source(snakefile):
        raise BadInput("this folder already has a Snakefile of its own; run `cksweep init` in another one")
    originals = {path.name.removesuffix(".in"): path for path in sorted((TEMPLATES / "workspace").iterdir())}
    originals |= {str(path.relative_to(DATA_ROOT)): path for path in sorted(DATA_ROOT.glob("profiles/*/*"))}
    for name, original in originals.items():
        if Path(name).exists():
            print(f"kept {name}")
        else:
            write_text(Path(name), original.read_text())
            print(f"wrote {name}")
    print("Next: snakemake all")
    return 0


def new(args: Namespace) -> int:
    """Write a small working program to ./programs/NAME, to be edited into your own."""
    name = args.name
    folder = Path("programs", name)
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", name):
        raise BadInput(
            f"{name!r} also names the kernel, so use up to 64 letters, digits and _, from a letter on"
        )
    if TAKEN.fullmatch(name) and not args.t1:
        raise BadInput(f"{name!r} is taken in OpenCL C, so it cannot name a kernel; try my_{name}")
    if folder.exists() or name.lower() in ("common", *map(str.lower, Catalog().folders)):
        raise BadInput(f"the name {name!r} is in use; choose another")
    if args.t1:
        from cksweep.formats.t1.importing import T1Import

        with located(args.t1):
            imported = T1Import(args.t1, name)
        for note in imported.notes:
            warn(f"{args.t1}: {note}")
        files = imported.files
    else:
        originals = sorted((TEMPLATES / "program").glob("*.in"))
        files = {each.stem: Template(each.read_text()).substitute(name=name).encode() for each in originals}
    for file, data in files.items():
        with replacing(folder / file) as stream:
            stream.write(data)
        print(f"wrote {folder / file}")
    print(f"Next: cksweep run {name}")
    return 0
