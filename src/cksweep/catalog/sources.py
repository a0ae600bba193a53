"""Inlines `#include "x.h"` on the host, so that a device needs no files and a digest sees every line."""

import re
from collections.abc import Sequence
from pathlib import Path

from cksweep.errors import BadInput
from cksweep.files import read_source

MAX_CHARACTERS = 1 << 22
# Comments are matched only so that an include inside one is left alone.
INCLUDE = re.compile(r'//[^\n]*|/\*.*?\*/|^[ \t]*#[ \t]*include[ \t]*"(?P<name>[^"\n]+)"', re.M | re.S)
PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.M)


def inline(source: Path, common: Sequence[Path]) -> str:
    """A header is looked for beside the file that includes it, then in each of `common`."""
    once: set[Path] = set()
    total = 0

    def expand(path: Path, parents: tuple[Path, ...]) -> str:
        nonlocal total
        if path in once or path in parents:
            return ""
        total += path.stat().st_size
        if total > MAX_CHARACTERS:
            raise BadInput(f"{source}: with its headers it is over the limit of {MAX_CHARACTERS >> 20} MiB")
        text, marked = PRAGMA_ONCE.subn("", read_source(path))
        if marked:
            once.add(path)

        def replace(match: re.Match[str]) -> str:
            name = match["name"]
            if name is None:
                return match[0]
            header = next((f / name for f in (path.parent, *common) if (f / name).is_file()), None)
            if header is None:  # an error only if the compiler gets here: it may be inside an #if
                return f'#error "{name}" is neither beside {path.name} nor in programs/common'
            line = text.count("\n", 0, match.start()) + 1
            return f'{expand(header.resolve(), (*parents, path))}\n#line {line} "{path.name}"\n'

        return f'#line 1 "{path.name}"\n{INCLUDE.sub(replace, text)}'

    return expand(source.resolve(), ())
