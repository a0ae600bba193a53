"""Protobuf's text format, without a schema."""

import re
from typing import TypeVar

from cksweep.catalog.description import TRUTH
from cksweep.errors import BadInput
from cksweep.formats.entries import MAX_NESTING, whole

_TOKEN = re.compile(r"""[\w.+-]+|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|#.*|%\(|\S""")
_CLOSERS = {"{": "}", "<": ">"}
T = TypeVar("T", str, "Message")


class Misread(BadInput):
    def __init__(self, line: int, cause: object) -> None:
        super().__init__(str(cause))
        self.line = line


class Message:
    """Each key, in lower case, with its values in order."""

    __slots__ = ("fields", "line")

    def __init__(self, line: int = 0) -> None:
        self.line = line
        self.fields: dict[str, list[str | Message]] = {}

    def _all(self, key: str, kind: type[T]) -> list[T]:
        values = self.fields.get(key, ())
        found = [value for value in values if isinstance(value, kind)]
        if len(found) < len(values):
            raise BadInput(f"{key} must be {'a value, not a block' if kind is str else 'a block in braces'}")
        return found

    def _one(self, key: str, kind: type[T], default: T) -> T:
        if key not in self.fields:
            return default
        found = self._all(key, kind)
        if any(value != found[0] for value in found):
            raise BadInput(f"{key} is given twice")
        return found[0]

    def texts(self, key: str) -> list[str]:
        return self._all(key, str)

    def blocks(self, key: str) -> list["Message"]:
        return self._all(key, Message)

    def text(self, key: str, default: str = "") -> str:
        return self._one(key, str, default)

    def block(self, key: str) -> "Message":
        return self._one(key, Message, _EMPTY)

    def numbers(self, key: str, low: int = 0) -> list[int]:
        return [whole(text, key, low) for text in self.texts(key)] if key in self.fields else []

    def number(self, key: str, default: int | None = None, low: int = 0) -> int:
        if key in self.fields:
            return whole(self.text(key), key, low)
        if default is None:
            raise BadInput(f"{key} is missing")
        return default

    def flag(self, key: str, default: bool) -> bool:
        if key not in self.fields:
            return default
        text = self.text(key).lower()
        if (truth := TRUTH.get({"t": "1", "f": "0"}.get(text, text))) is None:
            raise BadInput(f"{key} must be true or false, not {text!r:.40}")
        return truth


_EMPTY = Message()


def _unexpected(line: int, token: str, wanted: str) -> Misread:
    if token in "\"'":
        return Misread(line, f"a string has no closing {token}")
    if token == "%(":
        return Misread(line, "%(...) is a template's placeholder; put a value in its place")
    return Misread(line, f"expected {wanted}, not {token!r:.40}")


def parse(text: str) -> Message:
    root = message = Message(1)
    outer: list[tuple[Message, str, str, bool]] = []  # each open block's parent, key, closer and list
    key, key_line, colon, listing, string = "", 0, False, False, None
    for number, line in enumerate(text.split("\n"), 1):
        for token in _TOKEN.findall(line):
            first = token[0]
            quoted = first in "\"'" and len(token) > 1
            if first == "#":
                break
            if not key:
                if first.isalpha() or first == "_":
                    key, key_line, colon = token.lower(), number, False
                elif outer and token == outer[-1][2]:
                    message, key, _, listing = outer.pop()
                    key, colon = key if listing else "", True
                elif quoted and string:  # neighbouring strings are one
                    string[-1] = f"{string[-1]}{token[1:-1]}"
                    continue
                elif token not in (",", ";"):
                    raise _unexpected(number, token, "a field's name")
                string = None
            elif token == ":" and not colon:
                colon = True
            elif colon and (quoted or first.isalnum() or first in "_.+-"):
                values = message.fields.setdefault(key, [])
                values.append(token[1:-1] if quoted else token)
                key, string = key if listing else "", values if quoted else None
            elif token in _CLOSERS:
                if len(outer) == MAX_NESTING:
                    raise Misread(number, f"blocks nest deeper than the limit of {MAX_NESTING}")
                outer.append((message, key, _CLOSERS[token], listing))
                message.fields.setdefault(key, []).append(message := Message(key_line))
                key, listing, string = "", False, None
            elif token == "[" and not listing:
                listing = colon = True
            elif listing and token in (",", "]"):
                key, listing, string = (key, True, None) if token == "," else ("", False, None)
            else:
                raise _unexpected(number, token, f"{'a value' if colon else '`:` or `{`'} after {key!r:.40}")
    if key:
        raise Misread(key_line, f"{key!r:.40} has no {'closing `]`' if listing else 'value'}")
    if outer:
        raise Misread(message.line, f"the block {outer[-1][1]!r:.40} has no closing `{outer[-1][2]}`")
    return root
