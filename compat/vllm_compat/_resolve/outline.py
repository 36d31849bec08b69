"""Where a definition lies in a module's text.

Every process asks this at start-up for every edit, and parsing a module takes ten times as long.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
_BRACKET_OR_COLON = re.compile(r"[()\[\]{}:]")
_HEADER = re.compile(r"\n([ \t]*)(?:@|(async +def|def|class) +(\w+))")


class _Block(NamedTuple):
    name: str
    is_class: bool
    start: int
    body: int
    end: int


class Outline:
    def __init__(self, text: str) -> None:
        # Strings and comments are blanked, and a newline in front lets every line follow one.
        # So the newline before a line has the position that the line has in `text`.
        self._code = "\n" + _NOT_CODE.sub(_blank, text)
        self._module = _Block("", False, 0, 0, len(text))
        self._inside: dict[_Block, list[_Block]] = {}

    def spans(self, path: Sequence[str]) -> list[Span]:
        """The text of each def or class of this dotted name, decorators included."""
        found = [self._module]
        for name in path:
            found = [
                inner for outer in found for inner in self._blocks(outer) if inner.name == name
            ]
        return [(block.start, block.end) for block in found]

    def functions(self, within: Span) -> Iterator[tuple[tuple[str, ...], Span]]:
        """Each function and method that reaches into a span, but for those inside functions."""
        scopes: list[tuple[tuple[str, ...], _Block]] = [((), self._module)]
        for path, scope in scopes:
            for block in self._blocks(scope):
                if block.end <= within[0] or within[1] < block.start:
                    continue
                if block.is_class:
                    scopes.append(((*path, block.name), block))
                else:
                    yield (*path, block.name), (block.start, block.end)

    def without_bodies(self, text: str) -> str:
        """What an import runs of the text that this was made from: no function's body."""
        pieces, done = [], 0
        for _, (start, end) in sorted(self.functions((0, len(text))), key=lambda found: found[1]):
            pieces.append(text[done : self._colon(start, end)])
            done = end
        return "\n".join([*pieces, text[done:]])

    def _colon(self, start: int, end: int) -> int:
        """Where a function's decorators and signature end."""
        depth = 0
        for mark in _BRACKET_OR_COLON.finditer(self._code, start, end + 1):
            depth += (mark[0] in "([{") - (mark[0] in ")]}")
            if mark[0] == ":" and depth == 0:
                return mark.start()
        return end

    def _blocks(self, scope: _Block) -> list[_Block]:
        """The definitions in one scope, whatever ``if`` or ``try`` they lie under."""
        if scope in self._inside:
            return self._inside[scope]
        blocks, at, decorated = [], scope.body, None
        while header := _HEADER.search(self._code, at, scope.end + 1):
            at = self._end(header, scope.end)
            start = header.start() if decorated is None else decorated
            decorated = None if header[3] else start
            if header[3]:
                blocks.append(_Block(header[3], header[2] == "class", start, header.end(), at))
        return self._inside.setdefault(scope, blocks)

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
