"""Finding a few lines of code at any indentation, and putting others in their place."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from vllm_compat._resolve.outline import Span

_SHOWN_LINES = 12


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class Occurrence(NamedTuple):
    start: int
    end: int
    #: How much further the source is indented than the snippet.
    shift: int


class Nearest(NamedTuple):
    """The lines that are most like a snippet that is not there."""

    first: int
    length: int
    likeness: float


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class Snippet:
    def __init__(self, text: str) -> None:
        lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text)]
        filled = [at for at, line in enumerate(lines) if line]
        self.lines = lines[filled[0] : filled[-1] + 1] if filled else []

    @property
    def margin(self) -> int:
        return min(_indent(line) for line in self.lines if line)

    def find(self, text: str, spans: Sequence[Span]) -> list[Occurrence]:
        """Each place that has these lines, indented alike. No name or number is cut in two."""
        found = []
        first = self.lines[0].lstrip()
        for start, limit in spans:
            at = text.find(first, start, limit)
            while at >= 0:
                occurrence = self._at(text, at)
                if occurrence and occurrence.end <= limit:
                    found.append(occurrence)
                at = text.find(first, at + 1, limit)
        return found

    def _at(self, text: str, start: int) -> Occurrence | None:
        line_start = text.rfind("\n", 0, start) + 1
        end = start + len(self.lines[0].lstrip())
        shifts = [_indent(text[line_start:end]) - _indent(self.lines[0])]
        for line in self.lines[1:]:
            newline = text.find("\n", end)
            if newline < 0 or text[end:newline].strip():
                return None
            end = newline + 1
            while line and text[end : end + 1] in (" ", "\t"):
                end += 1
            if not text.startswith(line.lstrip(), end):
                return None
            if line:
                shifts.append(end - newline - 1 - _indent(line))
            end += len(line.lstrip())
        if len(shifts) > 1 and not _indent(self.lines[0]):
            del shifts[0]  # The first line may have been copied from its first word on.
        if len(set(shifts)) > 1 or _cuts_a_word(text, start) or _cuts_a_word(text, end):
            return None
        return Occurrence(start, end, shifts[0])

    def in_place_of(self, old: Snippet, text: str, found: Occurrence) -> Splice:
        """This snippet where `old` was found, at that indentation."""
        start, end, shift = found
        line_start = text.rfind("\n", 0, start) + 1
        starts_line = not text[line_start:start].strip()
        if not self.lines:
            if starts_line and text[end : end + 1] == "\n":
                return Splice(line_start, end + 1, "")
            return Splice(start, end, "")
        first_is_level = _indent(self.lines[0]) == _indent(old.lines[0])
        if not first_is_level:
            shift += old.margin - self.margin
        lines = [line and " " * (_indent(line) + shift) + line.lstrip() for line in self.lines]
        if first_is_level or not starts_line:
            return Splice(start, end, "\n".join(lines).lstrip())
        return Splice(line_start, end, "\n".join(lines))


def _cuts_a_word(text: str, at: int) -> bool:
    return at > 0 and re.fullmatch(r"\w\w", text[at - 1 : at + 1]) is not None


def nearest(wanted: Sequence[str], lines: Sequence[str], rows: Sequence[int]) -> Nearest | None:
    """The run of lines, starting at one of these rows, that shares the most with `wanted`."""
    from difflib import SequenceMatcher

    words = [set(re.findall(r"\w+|\S", line)) for line in wanted[:_SHOWN_LINES]]
    have = [set(re.findall(r"\w+|\S", line)) for line in lines]

    def shared(row: int) -> float:
        pairs = zip(words, have[row : row + len(words)], strict=False)
        return sum(len(a & b) / len(a | b) for a, b in pairs if a and b)

    def likeness(row: int) -> float:
        found = " ".join(" ".join(lines[row : row + len(words)]).split())
        sought = " ".join(" ".join(wanted[: len(words)]).split())
        return SequenceMatcher(None, sought[:2000], found[:2000], autojunk=False).ratio()

    candidates = sorted(rows, key=shared, reverse=True)[:5]
    if not candidates:
        return None
    best = max(candidates, key=likeness)
    return Nearest(best, len(wanted), likeness(best))


def excerpt(lines: Sequence[str], first: int, count: int) -> str:
    """Lines with their numbers, for a message."""
    rows = range(first, min(first + min(count, _SHOWN_LINES), len(lines)))
    return "\n".join(f"{row + 1:>6} | {lines[row][:200]}".rstrip() for row in rows)
