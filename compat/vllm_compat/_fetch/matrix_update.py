"""Add newly published releases to the matrix file, leaving every other line as it is."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._select.matrix import Matrix, TrackedRelease, parse_matrix, read_text

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DASH = re.compile(r" *- +")


def untracked(matrix: Matrix, published: Iterable[Version]) -> list[str]:
    """The newest final release of each minor, where the matrix has nothing as new."""
    tracked = {Version(release.vllm) for release in matrix.releases}
    final = {v for v in published if not (v.is_prerelease or v.local)}
    newest = {(v.major, v.minor): v for v in sorted(tracked | final)}
    return [str(v) for v in newest.values() if v not in tracked and v >= Version(matrix.track_from)]


def release_from(source: Source) -> TrackedRelease:
    """A new entry, with what the wheel's metadata says. Nothing has run on it yet."""
    release = TrackedRelease(source.version or source.label, "static")
    info = next(source.root.glob("*.dist-info"), source.root)
    metadata = PathDistribution(info)
    if not (metadata.read_text("METADATA") or metadata.read_text("PKG-INFO")):
        return release
    python = "".join(metadata.metadata.get_all("Requires-Python", [])[:1]).replace(" ", "")
    python = ",".join(sorted(python.split(","), reverse=True))
    return replace(release, python=python or None, torch=_torch_pin(metadata.requires or ()))


def _torch_pin(requirements: Iterable[str]) -> str | None:
    pins = set()
    for line in requirements:
        try:
            needed = Requirement(line)
        except InvalidRequirement:
            continue
        for clause in needed.specifier:
            if needed.name == "torch" and clause.operator == "==" and "*" not in clause.version:
                pins.add(clause.version)
    return pins.pop() if len(pins) == 1 else None


def _entry(release: TrackedRelease) -> str:
    facts = {"python": release.python, "torch": release.torch}
    known = "".join(f", {key}: {json.dumps(value)}" for key, value in facts.items() if value)
    return f'{{vllm: "{release.vllm}", tier: {release.tier}{known}}}'


def _inserted(text: str, matrix: Matrix, release: TrackedRelease) -> str:
    """The entry goes below the release before it, indented like that one."""
    lines = _LINE.findall(text)
    older = [r for r in matrix.releases if Version(r.vllm) < Version(release.vllm)]
    first, last = (older[-1] if older else matrix.releases[0]).lines
    dash = _DASH.match(lines[first - 1])
    if not dash:
        raise ValueError
    newline = "\r\n" if "\r\n" in text else "\n"
    place = last if older else first - 1
    above = "".join(lines[:place])
    above += "" if above.endswith(("\n", "\r")) else newline
    return f"{above}{dash[0]}{_entry(release)}{newline}{''.join(lines[place:])}"


def add_releases(path: Path, releases: Sequence[TrackedRelease]) -> None:
    """Nothing is written unless the result reads back as the old matrix plus these."""
    text, encoding = read_text(path)
    matrix = parse_matrix(text, str(path))
    for release in releases:
        expected = {*matrix.releases, release}
        try:
            text = _inserted(text, matrix, release)
            matrix = parse_matrix(text)
            if set(matrix.releases) != expected:
                raise ValueError
        except (ValueError, IndexError, CompatError):
            raise CompatError(
                f"Cannot add {_entry(release)} to {path}, which is unchanged. Start each release "
                "there on a line of its own with '- ', or add this one by hand."
            ) from None
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".matrix-") as scratch:
        draft = Path(scratch, path.name)
        draft.write_bytes(text.encode(encoding))
        shutil.copymode(path, draft)
        os.replace(draft, path)
