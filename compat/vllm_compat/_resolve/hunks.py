"""Finding a diff's hunk in a file: as it was before the change, or as it is after."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from vllm_compat._resolve.diffs import Hunk


class Placement(NamedTuple):
    hunk: Hunk
    start: int
    #: Whether the file has the change there already.
    is_done: bool

    @property
    def end(self) -> int:
        return self.start + len(self.hunk.new if self.is_done else self.hunk.old)


def place_all(lines: list[str], hunks: Sequence[Hunk]) -> list[Placement | None]:
    """Each hunk's place, after that of the hunk before it. None where it is in neither form."""
    rows: dict[str, list[int]] = {}
    for row, line in enumerate(lines):
        rows.setdefault(line, []).append(row)
    file = _File(lines, rows)
    placements = []
    for hunk in hunks:
        placement = file.place(hunk) or file.place_loosely(hunk)
        placements.append(placement)
        if placement:
            stated = hunk.new_start if placement.is_done else hunk.old_start
            file.shift = placement.start - stated
            file.floor = placement.end
    return placements


def swapped(lines: list[str], placements: Sequence[Placement]) -> list[str]:
    """The file with each hunk in its other form: applied where it was not, undone where it was."""
    result, done = [], 0
    for placement in placements:
        result += lines[done : placement.start]
        result += placement.hunk.old if placement.is_done else placement.hunk.new
        done = placement.end
    return result + lines[done:]


class _File:
    def __init__(self, lines: list[str], rows: dict[str, list[int]]) -> None:
        self.lines, self.rows = lines, rows
        #: How far the last hunk lay from its stated line, and where it ended.
        self.shift = self.floor = 0

    def starts(self, block: list[str]) -> list[int]:
        if not block:
            return []
        rarest = min(range(len(block)), key=lambda at: len(self.rows.get(block[at], ())))
        found = []
        for row in self.rows.get(block[rarest], ()):
            start = row - rarest
            if start >= self.floor and self.lines[start : start + len(block)] == block:
                found.append(start)
        return found

    def place(self, hunk: Hunk) -> Placement | None:
        options = [Placement(hunk, start, False) for start in self.starts(hunk.old)]
        for start in self.starts(hunk.new):
            if self.shows_change(hunk, start):
                options.append(Placement(hunk, start, True))
        while options:
            best = min(options, key=self.remoteness)
            if not any(_encloses(other, best) for other in options):
                return best
            options.remove(best)  # At a file's edge, one form can be a part of the other.
        return None

    def shows_change(self, hunk: Hunk, start: int) -> bool:
        """Context on one side alone does not show that lines are gone, but at the file's edge."""
        marks = [mark for mark, _ in hunk.lines]
        if "+" in marks:
            return True
        closed_above = marks[0] == " " or start == 0
        closed_below = marks[-1] == " " or start + len(hunk.new) == len(self.lines)
        return closed_above and closed_below

    def remoteness(self, placement: Placement) -> tuple[bool, int]:
        """Among twins, the one under the hunk's heading wins, and then the nearest."""
        hunk = placement.hunk
        stated = hunk.new_start if placement.is_done else hunk.old_start
        distance = abs(placement.start - stated - self.shift)
        return not self.is_under(hunk.heading, placement.start), distance

    def is_under(self, heading: str, start: int) -> bool:
        for row in range(start - 1, -1, -1) if heading else ():
            line = self.lines[row]
            if line.lstrip().startswith(heading):
                return True
            if line[:1].isidentifier():
                break
        return False

    def place_loosely(self, hunk: Hunk) -> Placement | None:
        """A change that is there, although lines near it have changed since. Applies nothing."""
        changed = [at for at, (mark, _) in enumerate(hunk.lines) if mark != " "]
        if not changed or not any(mark == "+" and text.strip() for mark, text in hunk.lines):
            return None
        first, last = max(changed[0] - 1, 0), changed[-1] + 1
        while first > 0 and not hunk.lines[first][1].strip():
            first -= 1
        while last < len(hunk.lines) - 1 and not hunk.lines[last][1].strip():
            last += 1
        core = hunk._replace(lines=hunk.lines[first : last + 1], new_start=hunk.new_start + first)
        starts = self.starts(core.new)
        if len(starts) != 1 or self.starts(core.old):
            return None
        return Placement(core, starts[0], True)


def _encloses(outer: Placement, inner: Placement) -> bool:
    is_longer = outer.end - outer.start > inner.end - inner.start
    return is_longer and outer.start <= inner.start and inner.end <= outer.end
