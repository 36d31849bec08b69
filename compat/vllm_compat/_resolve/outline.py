"""Where a definition lies in a module's text.

Every process asks this at start-up for every edit, and parsing a module takes ten times as long.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

Span = tuple[int, int]
_NOT_CODE = re.compile(
    r"#[^\n]*"
    r'|"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
    r"|'''[^'\\]*(?:(?:\\.|'(?!''))[^'\\]*)*'''"
    r'|"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
    r"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'"
    r"|\\\n",
    re.DOTALL,
)
_HEADER = re.compile(r"\n([ \t]*)(?:@|(?:async +def|def|class) +(\w+))")


class Outline:
    def __init__(self, text: str) -> None:
        # Strings and comments are blanked, and a newline in front lets every line follow one.
        # So the newline before a line has the position that the line has in `text`.
        self._code = "\n" + _NOT_CODE.sub(_blank, text)

    def spans(self, path: Sequence[str]) -> list[Span]:
        """The text of each def or class of this dotted name, decorators included."""
        found = [(0, len(self._code) - 1)]
        bodies = found
        for name in path:
            blocks = [block for body in bodies for block in self._blocks(name, *body)]
            found = [(start, end) for start, _, end in blocks]
            bodies = [(header + 1, end) for _, header, end in blocks]
        return found

    def _blocks(self, name: str, at: int, limit: int) -> Iterator[tuple[int, int, int]]:
        """Where each definition of a name in one scope starts, has its header, and ends."""
        decorated = None
        while header := _HEADER.search(self._code, at, limit + 1):
            at = self._end(header, limit)
            start = header.start() if decorated is None else decorated
            decorated = start if header[2] is None else None
            if header[2] == name:
                yield start, header.start(), at

    def _end(self, header: re.Match[str], limit: int) -> int:
        """The first later line that is indented no further, and lies in no bracket."""
        outer_line = re.compile(rf"\n[ \t]{{0,{len(header[1])}}}[^\s]")
        at, depth = header.end(), 0
        for line in outer_line.finditer(self._code, at, limit + 1):
            passed = self._code[at : line.start()]
            depth += sum(map(passed.count, "([{")) - sum(map(passed.count, ")]}"))
            at = line.start()
            if depth <= 0:
                return at
        return limit


def _blank(match: re.Match[str]) -> str:
    filler = " " if match[0][0] in "#\\" else "_"
    return filler * len(match[0])
