"""Prints tables and sentences within the terminal's width, or within 100 columns in a file or pipe."""

import re
import sys
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from cksweep.errors import printable
from cksweep.report.tables import Table

WIDTH = 100
GAP = "  "
INDENT = "    "
NARROWEST = 16  # a column of text is not wrapped to less
LONGEST_WORD = 40  # a longer one is broken
MESSAGE_LINES = 12
UNIT = re.compile(r"(?<=\d) (?=[mµ]?[sJ]\b|G(B|FLOP)/s)")  # the space before one, where no line may end
GLUE = "\0"  # stands for that space; `printable` leaves none in any text


def console(*, stderr: bool = False) -> Console:
    """Returns a console that reads no text as markup."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(out: Console, text: str, style: str = "", first: str = "", rest: str = "") -> None:
    """Prints wrapped text. `first` goes before its first line, and `rest` before the others.

    No word is broken, since it may be a path.
    """
    for at, line in enumerate(_wrap(printable(text), out.width - len(rest), break_words=False)):
        out.print(Text((rest if at else first) + line, style=style), soft_wrap=True)


def tell(text: str, label: str = "") -> None:
    """Prints wrapped text on standard output, with all its lines to the right of the label."""
    say(console(), text, first=label, rest=" " * len(label))


def show(*tables: Table, said: str = "") -> None:
    """Prints each table that has any rows. A message is printed once, and not at all if it is in `said`."""
    out = console()
    for table in tables:
        if not table.rows:
            continue
        say(out, table.title, "bold")
        if table.ends_in_message:
            groups = _by_message(table.rows)
            layout = _Layout(table, table.header[:-1], [row for rows in groups.values() for row in rows])
        else:
            groups = {"": table.rows}
            layout = _Layout(table, table.header, table.rows)
        parts = list(layout.parts(out.width))
        for widths in parts:
            out.print(Text(layout.heading(widths, "-" if out.options.ascii_only else "─")), soft_wrap=True)
            for message, rows in groups.items():
                out.print(Text("\n".join(layout.lines(row, widths) for row in rows)), soft_wrap=True)
                if message and widths is parts[-1]:
                    say(out, "as above" if message in said else _shortened(message), "dim", INDENT, INDENT)
                    said += message
        if table.note:
            say(out, table.note, "dim")
        out.print()


def _wrap(text: str, width: int, *, break_words: bool = True) -> list[str]:
    wrapper = textwrap.TextWrapper(max(width, 1), break_long_words=break_words, break_on_hyphens=False)
    lines = []
    for line in UNIT.sub(GLUE, text).expandtabs().split("\n"):
        lines += wrapper.wrap(line) or [""]
    return [line.replace(GLUE, " ") for line in lines]


def _by_message(rows: Sequence[list[str]]) -> dict[str, list[list[str]]]:
    groups: dict[str, list[list[str]]] = {}
    for *row, message in sorted(rows, key=lambda row: bool(row[-1])):
        groups.setdefault(message.strip(), []).append(row)
    return groups


def _shortened(message: str) -> str:
    lines = textwrap.shorten(message, 1000).splitlines() if "\n" not in message else message.splitlines()
    if len(lines) > MESSAGE_LINES:
        lines[MESSAGE_LINES:] = [f"[{len(lines) - MESSAGE_LINES} more lines are in the report]"]
    return "\n".join(lines)


class _Layout:
    """Lays out a table's columns. Those that are empty are left out."""

    def __init__(self, table: Table, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        self._header, self._rows, self._numeric = header, rows, table.numeric
        self._natural: dict[int, int] = {}  # by column, like every width here
        self._least: dict[int, int] = {}
        for at, name in enumerate(header):
            column = [printable(row[at]) for row in rows]
            if not any(column):
                continue
            widest = max(cell_len(line) for text in column for line in text.expandtabs().split("\n"))
            words = UNIT.sub("_", " ".join([printable(name), *column])).split()
            longest_word = min(LONGEST_WORD, max(map(cell_len, words), default=1))
            self._natural[at] = max(widest, cell_len(printable(name)))
            self._least[at] = max(
                longest_word, min(widest, LONGEST_WORD if at in table.numeric else NARROWEST)
            )

    def parts(self, width: int) -> Iterator[dict[int, int]]:
        """Yields the widths of as many columns as fit side by side. Each part repeats the keys."""
        keys = self._keys(width)
        part = dict(keys)
        for at in list(self._least)[len(keys) :]:
            if part != keys and _span(part | {at: self._least[at]}) > width:
                yield self._widened(part, width)
                part = dict(keys)
            part[at] = self._least[at]
        yield self._widened(part, width)

    def _keys(self, width: int) -> dict[int, int]:
        """Returns the first columns: as many as tell the rows apart, if any other still fits beside them."""
        first, *others = self._least
        keys = {first: self._least[first]}
        for at in others:
            names = {tuple(row[key] for key in keys) for row in self._rows}
            if len(names) == len(self._rows) or at in self._numeric:
                break
            more = keys | {at: self._least[at]}
            if any(_span(more | {other: self._least[other]}) > width for other in others):
                break
            keys = more
        return keys

    def _widened(self, widths: dict[int, int], width: int) -> dict[int, int]:
        """Gives the spare room to the narrowest of the columns that can use it."""
        for _ in range(width - _span(widths)):
            if wanting := [at for at in widths if widths[at] < self._natural[at]]:
                widths[min(wanting, key=widths.__getitem__)] += 1
        return widths

    def heading(self, widths: dict[int, int], rule: str) -> str:
        return f"{self.lines(self._header, widths)}\n{rule * _span(widths)}"

    def lines(self, row: Sequence[str], widths: dict[int, int]) -> str:
        columns = [_wrap(printable(row[at]), width) for at, width in widths.items()]
        lines = []
        for texts in zip_longest(*columns, fillvalue=""):
            padded = []
            for (at, width), text in zip(widths.items(), texts, strict=True):
                padding = " " * (width - cell_len(text))
                padded.append(padding + text if at in self._numeric else text + padding)
            lines.append(GAP.join(padded).rstrip())
        return "\n".join(lines)


def _span(widths: dict[int, int]) -> int:
    return sum(widths.values()) + len(GAP) * (len(widths) - 1)
