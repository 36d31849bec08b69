"""Lines of source as a report quotes them: the plugin's own, and upstream's old and new."""

from __future__ import annotations

import os
from difflib import SequenceMatcher
from itertools import groupby
from pathlib import Path

from vllm_compat._audit.result import Audit
from vllm_compat._contacts.files import Place
from vllm_compat._rules._finding import Change
from vllm_compat._upstream.symbols import Excerpt

_WIDTH = 100
_MAX_LINE = 300
_MAX_COMPARED = 10_000


def clipped(text: str, limit: int = _MAX_LINE) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


class PluginLines:
    def __init__(self, audit: Audit) -> None:
        plugin = audit.plugin
        self._lines = {file.path: file.lines for file in plugin.files}
        self._lines |= {diff.path: diff.text.split("\n") for diff in plugin.diffs}
        # A wheel or a published release is read from the cache, whose path helps nobody.
        is_users_own = audit.command == "check" or os.path.isdir(audit.subject)
        self._locations = plugin.locations if is_users_own else {}

    def whole(self, place: Place) -> str:
        lines = self._lines.get(place.file, [])
        return lines[place.line - 1] if 0 < place.line <= len(lines) else ""

    def source(self, place: Place) -> str:
        return clipped(self.whole(place).strip().expandtabs(1))

    def path(self, place: Place, root: str = os.curdir) -> str:
        """From `root` if the file is under it, so that an editor or GitHub can open it."""
        location, folder = self._locations.get(place.file), Path(root).resolve()
        if location and location.resolve().is_relative_to(folder):
            return location.resolve().relative_to(folder).as_posix()
        return place.file

    def path_in_repository(self, place: Place) -> str:
        return self.path(place, os.environ.get("GITHUB_WORKSPACE") or os.curdir)

    def name(self, place: Place) -> str:
        return f"{self.path(place)}:{place.line}"


def as_it_is(line: Excerpt) -> list[str]:
    return [f"{line.file}:{line.line}", f"  {clipped(line.text)}"]


def old_and_new(change: Change) -> list[str]:
    old, new = change.old, change.new
    if old and new and old.text == new.text and old.file == new.file:
        return as_it_is(new)
    before, after = _without_common_parts(old.text if old else "", new.text if new else "")
    lines = []
    if old:
        where = new if new and new.file == old.file else old
        lines += [f"{where.file}:{where.line}", f"- {clipped(before)}"]
    if new and not (old and old.file == new.file):
        lines.append(f"{new.file}:{new.line}")
    if new:
        lines.append(f"+ {clipped(after)}")
    return lines


def _without_common_parts(old: str, new: str) -> tuple[str, str]:
    """Of two long parameter lists, the start, the end and what differs."""
    if max(len(old), len(new)) <= _WIDTH:
        return old, new
    olds, news = _parameters(old[:_MAX_COMPARED]), _parameters(new[:_MAX_COMPARED])
    before, after = [], []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, olds, news).get_opcodes():
        removed, added = olds[start:end], news[new_start:new_end]
        if tag == "equal":
            head = removed[:1] if start == 0 else []
            tail = removed[-1:] if end == len(olds) else []
            if len(removed) > len(head + tail) + 1:
                removed = added = [*head, "...", *tail]
        before += removed
        after += added
    return _joined(before), _joined(after)


def _parameters(line: str) -> list[str]:
    """Split at the commas that are not inside an annotation's brackets."""
    parts: list[str] = []
    for piece in line.split(", "):
        if parts and parts[-1].count("[") > parts[-1].count("]"):
            parts[-1] += f", {piece}"
        else:
            parts.append(piece)
    return parts


def _joined(parts: list[str]) -> str:
    return ", ".join(part for part, _ in groupby(parts))
