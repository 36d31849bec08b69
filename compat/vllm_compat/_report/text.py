"""For a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator

from vllm_compat._audit.result import Audit
from vllm_compat._report import escaping, wording
from vllm_compat._report.groups import ChangeGroup, Section, sections

#: Of what was already broken on the base, without ``--detail``.
_IN_BRIEF = 10
_STYLES = {"error": "1;31", "warning": "1;33", "note": "1", "- ": "31", "+ ": "32"}


def render(audit: Audit, detail: bool) -> str:
    found = sections(audit)
    grids = [escaping.grid(*grid) for grid in wording.grids(audit, found)]
    listed = []
    for section in found:
        blocks = list(_section(section, detail))
        listed += blocks[1:] if audit.command == "check" else blocks  # Its verdicts say enough.
    closing = wording.closing(audit, found)
    if not detail and not all(section.fails for section in found):
        closing.insert(0, "--detail also lists what does not fail, and --html FILE adds filters.")
    if audit.command == "check":
        blocks = [*grids, *listed, _lines(map(wording.note_text, audit.notes))]
    else:
        blocks = [_lines([wording.heading(audit)]), *listed, *grids]
    return "\n\n".join(filter(None, [*blocks, _lines(closing)]))


def _section(section: Section, detail: bool) -> Iterator[str]:
    heading = _styled(f"{section.heading}:", "note")
    if detail or section.fails:
        yield heading
        yield from (_block(group, diffs=detail) for group in section.groups)
    elif section.key == "on-base":
        lines = []
        for group in section.groups[:_IN_BRIEF]:
            more = f" (and {group.size - 1} more)" if group.size > 1 else ""
            lines.append(f"  {group.lines.name(group.findings[0].place)}{more}: {group.title}")
        if section.groups[_IN_BRIEF:]:
            lines.append(f"  and {len(section.groups) - _IN_BRIEF} more")
        yield f"{heading}\n{_lines(lines)}"


def _block(group: ChangeGroup, *, diffs: bool) -> str:
    lines = [_styled(group.headline, group.level)]
    lines += (f"  {_styled(line, line[:2])}".rstrip() for line in body(group, diffs=diffs))
    return "\n".join(lines)


def body(group: ChangeGroup, *, diffs: bool) -> Iterator[str]:
    """The lines under a headline, not yet escaped."""
    yield from group.upstream
    for number, effect in enumerate(group.effects()):
        if effect.reason and number:
            yield ""
        if effect.reason:
            yield effect.reason
        yield from effect.code.splitlines()
        yield from (f"--> {place}" for place in effect.places)
        if effect.source:
            yield f"  | {effect.source}"
        if effect.next_step:
            yield f"help: {effect.next_step}"
    for diff in group.diffs if diffs else ():
        yield from diff.split("\n")


def _lines(lines: Iterable[str]) -> str:
    return "\n".join(map(escaping.one_line, lines))


def _styled(line: str, style: str) -> str:
    has_colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    if has_colour and style in _STYLES and os.environ.get("TERM") != "dumb":
        return f"\x1b[{_STYLES[style]}m{escaping.one_line(line)}\x1b[0m"
    return escaping.one_line(line)
