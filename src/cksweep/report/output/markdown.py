"""Writes a table as Markdown. Names from drivers and users stay text."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache

from cksweep.errors import printable
from cksweep.report.answer import Finding
from cksweep.report.tables import Table

# An underscore inside a word is no markup.
MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])")


def markdown_answer(findings: Sequence[Finding]) -> str:
    return "".join(f"- **{_text(finding.claim)}.** {_text(finding.basis)}\n" for finding in findings)


def markdown_table(table: Table) -> str:
    rule = ["---:" if at in table.numeric else "---" for at in range(len(table.header))]
    lines = [[*map(_text, table.header)], rule]
    lines += [[*map(_text, row)] for row in table.rows]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    note = f"{_text(table.note)}\n\n" if table.note else ""
    return f"## {_text(table.title)}\n\n{note}{body}"


@lru_cache(maxsize=4096)
def _text(cell: str) -> str:
    one_line = printable(" ".join(cell.split()))
    return html.escape(MARKUP.sub(r"\\\g<0>", one_line), quote=False)
