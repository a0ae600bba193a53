"""`cksweep problems`, and the options of every command that reads a network's file."""

import json
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cksweep.catalog.loading import Catalog
from cksweep.cli.arguments import Commands, validate_options
from cksweep.errors import BadInput, warn
from cksweep.experiments.work import Work, merged, warn_of_sizes
from cksweep.formats.benchdnn.descriptors import START, descriptor, inexpressible
from cksweep.formats.entries import Entry, Listing
from cksweep.networks.file_formats import FILE_FORMATS
from cksweep.problems.network import DRIVERS, LAYOUTS, Reading
from cksweep.problems.variables import Variables, read_variables

JSON_FIELDS = "program name inputs dtype repeats flops counted fused unsupported note place".split()


def add_commands(commands: Commands) -> None:
    command = commands.add(problems, "json")
    command.add_argument("--descriptors", action="store_true", help="print them as a benchdnn batch file")
    about = "an ONNX, GGUF, Caffe, benchdnn or Boda file; or benchdnn's options and descriptors"
    add_reading(command, "FILE | DESCRIPTOR ...", about)


def add_reading(command: ArgumentParser, words: str = "", about: str = "", flag: str = "--format") -> None:
    """Adds the options for reading a network's file to a command.

    With `words`, the command also takes positional arguments of that name, which `about` describes.
    benchdnn's options then keep their places among them.
    """
    add = command.add_argument_group("reading a network's file").add_argument
    flags = dict.fromkeys([flag, "--network-format"])  # every command takes the name that export must use
    add(*flags, dest="format", type=str.lower, choices=FILE_FORMATS, help="default: told by the content")
    add("--batch", metavar="N", help="replace the batch size (default: the file's, or 1 if it is symbolic)")
    add(
        "--input-shape",
        action="append",
        metavar="[NAME=]NxCxHxW",
        help="the shape of the first input or of the tensor NAME, or a symbolic size of ONNX or GGUF, "
        "which may be a list such as tokens=32,64 (repeatable)",
    )
    add("--sample", metavar="F.npz", help="an ONNX model's inputs by name, where its sizes depend on them")
    add("--outputs", action="append", metavar="NAME,...", help="cut a model at these tensors")
    add(
        "--fuse",
        action=BooleanOptionalAction,
        help="run a layer together with the scales, sum and activation after it (default yes)",
    )
    add(
        "--layout",
        type=str.lower,
        choices=LAYOUTS,
        help="of a model's convolutions (default: the device's best)",
    )
    add("--phase", type=str.lower, choices=("test", "train"), help="of a Caffe net (default test)")
    add("--stage", action="append", metavar="NAME", help="switch on a stage of a Caffe net (repeatable)")
    add(
        "--driver",
        type=str.lower,
        choices=DRIVERS,
        help="of benchdnn's descriptors (default: told by their form)",
    )
    if words:
        command.add_argument("words", nargs="*", metavar=words, help=about)
        command.usage = f"%(prog)s [options] {words}"
        _keep_order(command)


def _keep_order(command: ArgumentParser) -> None:
    """Makes the command collect its positional arguments and benchdnn's options, in order, as `words`.

    By itself, argparse takes only one run of positional arguments, and none that starts with `-`.
    """
    parse = command.parse_known_args

    def parse_words(args: Sequence[str], namespace: Namespace | None) -> tuple[Namespace, list[str]]:
        from cksweep.formats.benchdnn.options import is_option

        # With a space in front, argparse takes one of benchdnn's options for a positional argument.
        disguised = [f" {arg}" if is_option(arg) else arg for arg in args]
        found, rest = parse(disguised, namespace)
        words = [*found.words, *(arg for arg in rest if not arg.startswith("-"))]
        found.words = [word[1:] if word.startswith(" --") else word for word in words]
        return found, [arg for arg in rest if arg.startswith("-")]

    command.parse_known_args = parse_words  # type: ignore[method-assign, assignment]


def reading_of(args: Namespace) -> Reading:
    """Validates and returns the options that `add_reading` declared."""
    return validate_options(Reading, {name: getattr(args, name) for name in Reading.model_fields})


def _listings(
    path: Path | None,
    words: Sequence[str],
    reading: Reading,
    catalog: Catalog,
    dtype: str | None = None,
    *,
    in_any_layout: bool = False,
) -> dict[str, Listing]:
    """Reads a file, or else the descriptors in `words`. Any of benchdnn's options apply to the file too."""
    from cksweep.networks.reading import read_by_size, read_descriptors

    tokens = []
    for word in words:
        tokens += [word] if word.startswith("--batch=") else word.split()
    if not path:
        return {"": Listing(read_descriptors(tokens, reading, catalog))}
    if extra := [token for token in tokens if not token.startswith("-")]:
        raise BadInput(f"give one file or descriptors, not both {path} and {extra[0]:.60}")
    return read_by_size(path, reading, catalog, dtype, tokens, in_any_layout=in_any_layout)


def listed_work(
    args: Namespace, words: list[str], name: str | None, catalog: Catalog, variables: Variables
) -> Work:
    """Returns the problems of `run --problems` or of the descriptors. With a `name`, only that program's."""
    from cksweep.networks.gathering import gather_by_size

    warn_of_sizes(variables, catalog)
    reading = reading_of(args).with_batch_of(variables)
    source = args.problems.name if args.problems else "the command line"
    by_size = _listings(args.problems, words, reading, catalog, variables.dtype, in_any_layout=True)
    found = gather_by_size(source, by_size, reading, catalog, variables, name)
    networks = [each.network for each in found]
    problems = merged(problem for each in found for problem in (*each.problems, *each.refused))
    programs = (entry.program for each in by_size.values() for entry in each.entries)
    others = Counter(program for program in programs if program not in ("", name))
    listing = ", ".join(f"{count} for {program}" for program, count in others.items())
    if not problems:
        raise BadInput(f"{source} has no problems for {name or 'any program'}; it has {listing or 'none'}")
    if name and others:
        warn(f"only the problems for {name} run; {source} also has {listing}")
    layers = (layer for network in networks for layer in network.layers)
    notes = Counter(
        note for layer in layers if layer.problem and layer.note for note in layer.note.split("; ")
    )
    for note, count in notes.items():
        warn(f"{count} of the problems: {note}")
    return Work(problems, networks if args.problems else [])


def _pop_file(words: list[str]) -> Path | None:
    """Removes the first word that names a file, and returns it."""
    for at, word in enumerate(words):
        if _is_file(word):
            return Path(words.pop(at))
    return None


def _is_file(word: str) -> bool:
    """Says whether a word is meant as a file, which need not exist, and not as an option or a descriptor."""
    with suppress(OSError):  # such as a descriptor too long for a file's name
        if Path(word).exists():
            return True
    sizes = word.partition("n")[0]  # a descriptor's name follows its n, and may hold any character
    return not word.startswith("-") and (not START.match(word) or "." in sizes or "/" in sizes)


def problems(args: Namespace) -> int:
    """List the problems in an ONNX, GGUF, Caffe, benchdnn or Boda file, or in benchdnn's descriptors."""
    from cksweep.networks.gathering import in_dtype
    from cksweep.networks.summary import summary

    words = list(args.words)
    if not words:
        raise BadInput("give a FILE, or descriptors such as mb1ic3ih224oc64kh7sh2ph3")
    path = _pop_file(words)
    catalog = Catalog()
    variables = read_variables(os.environ, catalog)
    reading = reading_of(args).with_batch_of(variables)
    by_size = {
        sizes: Listing([*in_dtype(entries, catalog, variables.dtype)], refusal)
        for sizes, (entries, refusal) in _listings(path, words, reading, catalog, variables.dtype).items()
    }
    listed = [
        (sizes, entry) for sizes, each in by_size.items() for entry in each.entries if not entry.is_light
    ]
    lines: list[str] = []
    if args.json:
        documents = (_as_json(entry, sizes, by_size[sizes].refusal) for sizes, entry in listed)
        lines = ["[", ",\n".join(documents), "]"]
    elif args.descriptors:
        lines = [_batch_line(entry) for _, entry in listed]
    else:
        for sizes, listing in by_size.items():
            if sizes:
                lines += ["", f"At {sizes}:"] if lines else [f"At {sizes}:"]
            lines += summary(listing, catalog, variables)
    if not args.json:
        lines = [line if line.isprintable() else repr(line)[1:-1] for line in lines]
    with suppress(BrokenPipeError):  # as under `| head`
        print("\n".join(lines), flush=True)
        return 0
    sys.stdout = None  # or Python complains when it flushes again
    return 0


def _as_json(entry: Entry, sizes: str, refusal: str | None) -> str:
    fields = {name: getattr(entry, name) for name in JSON_FIELDS}
    return json.dumps(fields | {"descriptor": descriptor(entry), "sizes": sizes, "runs_whole": refusal == ""})


def _batch_line(entry: Entry) -> str:
    if text := descriptor(entry):
        return f"--reset {text}"
    extras = " and ".join(inexpressible(entry))
    lack = f"benchdnn has no descriptor for {entry.program}"
    if extras and entry.program in ("conv", "ip"):
        lack = f"no descriptor reads back with {extras}; --no-fuse and --layout nchw avoid that"
    return f"# {entry.name or entry.place}: {entry.unsupported or lack}"
