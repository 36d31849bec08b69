"""Reading a unified diff, and sorting its files into those to change, to skip and to refuse."""

from __future__ import annotations

import io
import re
from functools import lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple

from vllm_compat._declare.sources import Diff
from vllm_compat._errors import DeclarationError

if TYPE_CHECKING:
    import unidiff.patch

MAX_DIFF_BYTES = 16 * 2**20
_HOW = "Save it anew with 'git diff' or 'diff -u'"
# What a repository has beside its package, and no wheel installs.
_NOT_INSTALLED = {
    *("test", "tests", "doc", "docs", "examples", "benchmarks", "tools", "scripts"),
    *("docker", "requirements", ".buildkite", ".github"),
}
_PROSE = {".md", ".rst", ".pyi"}
_BUILT_FOLDERS = {"csrc", "cmake", "rust", "CMakeLists.txt"}
_BUILT_SUFFIXES = {".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".hip", ".inl", ".rs"}
_LEFT_OUT = re.compile(r"^Only in (.*): (.*\.py)$", re.MULTILINE)
_CHANGED_LINE = re.compile(r"\+|-(?!--? |--?$)")


class Hunk(NamedTuple):
    #: Each line's mark (a space, + or -) and its text.
    lines: tuple[tuple[str, str], ...]
    #: Where the diff says that it lies before and after the change, counted from 0.
    old_start: int
    new_start: int
    #: The text after the second @@: the class or function that it lies in.
    heading: str
    #: The line of the diff file on which it starts.
    line: int

    @property
    def old(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "+"]

    @property
    def new(self) -> list[str]:
        return [text for mark, text in self.lines if mark != "-"]


class FileDiff(NamedTuple):
    """The change to one Python file. Paths start at the package."""

    #: None for a file that the diff creates.
    source: str | None
    #: None for a file that the diff deletes.
    target: str | None
    hunks: tuple[Hunk, ...]
    line: int

    @property
    def path(self) -> str:
        return self.target or self.source or ""


class ParsedDiff(NamedTuple):
    #: In the diff's order. A series of commits may hold one file several times.
    files: tuple[FileDiff, ...]
    #: Tests, docs and whatever else is not installed.
    skipped: tuple[str, ...]
    #: What is installed, or built into what is, but cannot be changed in memory.
    refused: tuple[str, ...]


@lru_cache(maxsize=1024)
def read_diff(diff: Diff) -> ParsedDiff:
    """Parse a declared diff, once. Raises `DeclarationError` for a file that is no diff."""
    try:
        with diff.path.open("rb") as file:
            data = file.read(MAX_DIFF_BYTES + 1)
    except OSError as error:
        raise DeclarationError(f"{diff.path} cannot be read: {error.strerror}") from None
    return parse_diff(data, diff.path.name, diff.root)


def parse_diff(data: bytes, name: str, root: str = "vllm") -> ParsedDiff:
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    if len(data) > MAX_DIFF_BYTES:
        raise DeclarationError(f"{name} is larger than {MAX_DIFF_BYTES >> 20} MB. Split it")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
        patched_files = PatchSet(text)
    except UnicodeDecodeError:
        raise DeclarationError(f"{name} is not UTF-8. Save it as UTF-8") from None
    except UnidiffParseError as error:
        raise DeclarationError(f"{name} is damaged: {str(error).strip()}. {_HOW}") from None
    if not patched_files:
        raise DeclarationError(f"{name} holds no unified diff. {_HOW}")
    for folder, file in _LEFT_OUT.findall(text):
        if _inside(f"{folder}/{file}", root):
            raise DeclarationError(f"{name} names {file} without its text. Use 'diff -ruN'")

    lines = text.split("\n")
    files, skipped, refused = [], [], []
    for patched in patched_files:
        _refuse_stray_lines(patched, lines, name)
        path = _path_of(patched, root)
        if path and path.endswith(".py") and not (patched.is_binary_file or patched.is_symlink):
            files.append(_file_diff(patched, path, root))
        elif _is_harmless(path or patched.path, is_installed=path is not None):
            skipped.append(path or patched.path)
        else:
            refused.append(path or patched.path)
    return ParsedDiff(tuple(files), tuple(dict.fromkeys(skipped)), tuple(dict.fromkeys(refused)))


def _refuse_stray_lines(patched: unidiff.patch.PatchedFile, lines: list[str], name: str) -> None:
    """unidiff drops what follows the lines that a hunk's header counts, which would halve a fix."""
    for hunk in patched:
        after = max((line.diff_line_no or 0 for line in hunk), default=0)
        while after < len(lines) and lines[after].startswith((" ", "\\")):
            after += 1
        if after < len(lines) and _CHANGED_LINE.match(lines[after]):
            raise DeclarationError(
                f"{name} is damaged: line {after + 1} lies beyond what its hunk's header counts. "
                f"{_HOW}"
            )


def _path_of(patched: unidiff.patch.PatchedFile, root: str) -> str | None:
    """With ``diff -u``, either side may be a copy, such as ``x.py.orig``."""
    source, target = _inside(patched.source_file, root), _inside(patched.target_file, root)
    return target if target and target.endswith(".py") else source or target


def _inside(written: str, root: str) -> str | None:
    """The path from the package on, whatever folders the diff has before it."""
    parts = PurePosixPath(written.strip().strip('"')).parts
    if root not in parts[:-1] or ".." in parts[parts.index(root) :]:
        return None
    start = parts.index(root)
    if _NOT_INSTALLED.intersection(parts[:start][:2]):
        return None
    while parts[start + 1] == root and start + 2 < len(parts):  # A checkout of the same name.
        start += 1
    return "/".join(parts[start:])


def _is_harmless(written: str, *, is_installed: bool) -> bool:
    path = PurePosixPath(written)
    if is_installed:
        return path.suffix in _PROSE
    if _NOT_INSTALLED.intersection(path.parts[:2]) or path.suffix in _PROSE:
        return True
    if _BUILT_FOLDERS.intersection(path.parts) or path.suffix in _BUILT_SUFFIXES:
        return False
    return path.suffix != ".py" or path.name == "setup.py"


def _file_diff(patched: unidiff.patch.PatchedFile, path: str, root: str) -> FileDiff:
    source: str | None = path
    target: str | None = path
    if patched.is_added_file:
        source = None
    elif patched.is_removed_file:
        target = None
    elif "\nrename from " in str(patched.patch_info or ""):
        source = _inside(patched.source_file, root) or patched.source_file
        target = _inside(patched.target_file, root)
    return FileDiff(source, target, tuple(map(_hunk, patched)), patched.diff_line_no or 1)


def _hunk(hunk: unidiff.patch.Hunk) -> Hunk:
    lines = []
    for line in hunk:
        if line.is_context or line.is_added or line.is_removed:
            lines.append((line.line_type, line.value.removesuffix("\n")))
    header = (hunk[0].diff_line_no or 2) - 1 if hunk else 1
    heading = hunk.section_header.strip()
    return Hunk(tuple(lines), hunk.source_start - 1, hunk.target_start - 1, heading, header)
