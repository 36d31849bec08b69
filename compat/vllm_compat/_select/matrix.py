"""Read version_matrix.yaml: the pinned vLLM release and every tracked one.

The file is read as YAML nodes, not as values. Nodes know their line, and keep an unquoted 0.30 as
it was written.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from vllm_compat._declare.versions import MAX_LENGTH
from vllm_compat._errors import CompatError, shown

FILE_NAME = "version_matrix.yaml"
FORMAT = 1
#: Each tier includes those before it.
TIERS = ("static", "installed", "engine")
MAX_BYTES = 256 * 1024
_MAX_DEPTH = 8
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass(frozen=True)
class TrackedRelease:
    vllm: str
    tier: str
    #: What vLLM's own wheel asks for: a range of Python versions, and one torch.
    python: str | None = None
    torch: str | None = None
    #: The Ascend stack for this release. Its torch is usually older than the one vLLM pins.
    vllm_ascend: str | None = None
    ascend_python: str | None = None
    ascend_torch: str | None = None
    torch_npu: str | None = None
    cann: str | None = None
    #: For its test environment: the last day of uploads to use, further requirements, and
    #: dependencies to leave out.
    resolve_as_of: str | None = None
    requires: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    #: The first and last line of its entry, counted from 1.
    lines: tuple[int, int] = field(default=(0, 0), compare=False, repr=False)

    def reaches(self, tier: str) -> bool:
        return TIERS.index(self.tier) >= TIERS.index(tier)


@dataclass(frozen=True)
class Matrix:
    pinned: str
    #: Oldest first.
    releases: tuple[TrackedRelease, ...]
    #: For other distributions that patches target, the releases to check on, oldest first.
    companions: dict[str, tuple[str, ...]]
    #: From this release on, the newest patch release of every minor is tracked.
    track_from: str

    def find(self, version: str | Version) -> TrackedRelease | None:
        """The entry of exactly this version: 0.35 finds 0.35.0, and 0.35.0rc1 does not."""
        try:
            wanted = Version(str(version))
        except ValueError:
            return None
        return next((r for r in self.releases if Version(r.vllm) == wanted), None)


def default_path() -> Path:
    """In a checkout, its own file, so that an edit counts at once. Otherwise the wheel's copy."""
    package = Path(__file__).resolve().parents[1]
    shipped = package / FILE_NAME
    return shipped if shipped.is_file() else package.parents[1] / FILE_NAME


def load_matrix(path: str | os.PathLike[str] | None = None) -> Matrix:
    path = default_path() if path is None else Path(path)
    return parse_matrix(read_text(path)[0], str(path))


def read_text(path: Path) -> tuple[str, str]:
    """The file's text, with any byte order mark left in, and its encoding."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CompatError(f"Cannot read the matrix {path}: {error.strerror}.") from error
    if len(data) > MAX_BYTES:
        raise CompatError(f"{path} is over {MAX_BYTES // 1024} KiB. Is it the matrix file?")
    encoding = {b"\xff\xfe": "utf-16-le", b"\xfe\xff": "utf-16-be"}.get(data[:2], "utf-8")
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CompatError(f"{path}:{line}: this is not UTF-8. Save the file as UTF-8.") from None


def parse_matrix(text: str, name: str = FILE_NAME) -> Matrix:
    try:
        return _matrix(_compose(text.removeprefix("\ufeff")))
    except _Mistake as mistake:
        raise CompatError(f"{name}:{mistake.line + 1}: {mistake}") from None


class _Mistake(Exception):
    def __init__(self, where: Any, message: str) -> None:
        """`where` is a YAML node or event, or a line counted from 0."""
        super().__init__(message)
        self.line: int = where if isinstance(where, int) else where.start_mark.line


def _compose(text: str) -> yaml.Node:
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text):
        raise _Mistake(text.count("\n", 0, odd.start()), f"remove the character {odd[0]!r}.")
    try:
        depth = 0
        for event in yaml.parse(text, _LOADER):  # Composing recurses in C, so look first.
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > _MAX_DEPTH:
                raise _Mistake(event, "this is nested too deeply. Close the open brackets.")
            if isinstance(event, yaml.AliasEvent):
                raise _Mistake(event, "aliases are not supported. Write the value out.")
        node: yaml.Node | None = yaml.compose(text, _LOADER)
    except yaml.MarkedYAMLError as error:
        if odd := re.search(r"^ *(\t)|^[^#\n]*(\xa0)", text, re.MULTILINE):
            what = "tab" if odd[1] else "no-break space"
            raise _Mistake(text.count("\n", 0, odd.start()), f"use spaces, not a {what}.") from None
        start = error.context_mark
        context = f" ({error.context} that starts on line {start.line + 1})" if start else ""
        line = error.problem_mark.line if error.problem_mark else 0
        raise _Mistake(line, f"not valid YAML: {error.problem}{context}.") from None
    except (ValueError, OverflowError):  # From the loader in pure Python, which has no line.
        raise _Mistake(0, "not valid YAML: an escape in it is not a character.") from None
    if node is None:
        raise _Mistake(0, "the file is empty. It needs 'format', 'pinned' and 'releases'.")
    return node


def _is_blank(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _scalar(node: yaml.Node, expected: str, parse: Callable[[str], object]) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise _Mistake(node, f"expected {expected}, not a {node.id}.")  # type: ignore[attr-defined]
    text: str = node.value.strip()
    try:
        if 0 < len(text) <= MAX_LENGTH and text.isprintable() and parse(text):
            return text
    except (ValueError, RecursionError):
        pass
    raise _Mistake(node, f"expected {expected}, not {shown(text)}.")


def _items(node: yaml.Node, what: str) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode):
        raise _Mistake(node, f"expected a list of {what}.")
    return list(node.value)


def _fields(
    node: yaml.Node, required: Iterable[str] = (), known: Iterable[str] | None = None
) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, f"expected keys and values ({', '.join(required) or 'name: list'}).")
    found: dict[str, yaml.Node] = {}
    for key_node, value in node.value:
        key = _scalar(key_node, "a key", bool)
        if key in found:
            raise _Mistake(key_node, f"{shown(key)} is given twice. Keep one.")
        if known is not None and key not in known:
            near = get_close_matches(key.lower(), list(known), n=1)
            hint = f"Did you mean '{near[0]}'?" if near else f"The keys are {', '.join(known)}."
            raise _Mistake(key_node, f"unknown key {shown(key)}. {hint}")
        found[key] = value
    found = {key: value for key, value in found.items() if not _is_blank(value)}
    for key in required:
        if key not in found:
            raise _Mistake(node, f"'{key}' is missing.")
    return found


def _version(node: yaml.Node) -> str:
    return str(Version(_scalar(node, "a version such as 0.35.0", Version)))


def _python(node: yaml.Node) -> str:
    return _scalar(node, 'a quoted range such as ">=3.10,<3.14"', SpecifierSet)


def _day(text: str) -> object:
    return re.fullmatch(r"\d{4}-\d\d-\d\d", text) and date.fromisoformat(text)


_RELEASE_KEYS: dict[str, Callable[[yaml.Node], Any]] = {
    "vllm": _version,
    "tier": lambda node: _scalar(node, f"a tier ({', '.join(TIERS)})", TIERS.__contains__),
    "python": _python,
    "torch": _version,
    "vllm_ascend": _version,
    "ascend_python": _python,
    "ascend_torch": _version,
    "torch_npu": _version,
    "cann": lambda node: _scalar(
        node, "a CANN version such as 8.3.RC2", re.compile(r"\d+(\.\w+)+", re.ASCII).fullmatch
    ),
    "resolve_as_of": lambda node: _scalar(node, "a day such as 2026-01-31", _day),
    "requires": lambda node: tuple(
        _scalar(item, "a requirement such as numpy<2", Requirement)
        for item in _items(node, "requirements")
    ),
    "without": lambda node: tuple(
        _scalar(item, "a distribution's name", partial(canonicalize_name, validate=True))
        for item in _items(node, "names")
    ),
}


def _last_line(node: yaml.Node) -> int:
    """A block's own end mark lies at whatever follows it, past any comments."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.line) + bool(node.end_mark.column)


def _release(node: yaml.Node) -> TrackedRelease:
    fields = _fields(node, ("vllm", "tier"), _RELEASE_KEYS)
    values = {key: _RELEASE_KEYS[key](value) for key, value in fields.items()}
    return TrackedRelease(**values, lines=(node.start_mark.line + 1, _last_line(node)))


def _refuse_repeats(nodes: list[yaml.Node], versions: list[str]) -> None:
    seen: dict[Version, yaml.Node] = {}
    for node, version in zip(nodes, versions, strict=True):
        first = seen.setdefault(Version(version), node)
        if first is not node:
            line = first.start_mark.line + 1
            raise _Mistake(node, f"{version} is already on line {line}. Keep one.")


def _companions(node: yaml.Node) -> dict[str, tuple[str, ...]]:
    companions: dict[str, tuple[str, ...]] = {}
    for written, value in _fields(node).items():
        try:
            name = canonicalize_name(written, validate=True)
        except ValueError:
            raise _Mistake(value, f"{shown(written)} is not the name of a distribution.") from None
        if name in companions or name == "vllm":
            raise _Mistake(value, f"the releases of {name} are listed already. Keep one list.")
        nodes = _items(value, "versions")
        versions = [_version(item) for item in nodes]
        _refuse_repeats(nodes, versions)
        companions[name] = tuple(sorted(versions, key=Version))
    return companions


def _matrix(node: yaml.Node) -> Matrix:
    # The format comes first: a later one may have other keys.
    expected = f"format {FORMAT} (a later one needs a newer vllm-compat)"
    _scalar(_fields(node, ["format"])["format"], expected, str(FORMAT).__eq__)
    required = ("pinned", "releases")
    top = _fields(node, required, ("format", *required, "track_from", "companions"))
    nodes = _items(top["releases"], "releases")
    releases = [_release(item) for item in nodes]
    _refuse_repeats(nodes, [release.vllm for release in releases])
    releases.sort(key=lambda release: Version(release.vllm))
    written = _version(top["pinned"])
    pinned = next((r.vllm for r in releases if Version(r.vllm) == Version(written)), None)
    if pinned is None:
        raise _Mistake(top["pinned"], f"the pinned {written} is not under 'releases'. Add it.")
    return Matrix(
        pinned,
        tuple(releases),
        _companions(top["companions"]) if "companions" in top else {},
        _version(top["track_from"]) if "track_from" in top else pinned,
    )
