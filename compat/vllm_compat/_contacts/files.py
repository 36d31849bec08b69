"""The plugin's Python files, stubs and diffs: which there are, and their syntax trees."""

from __future__ import annotations

import ast
import os
import platform
import re
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from importlib.util import decode_source
from itertools import islice, product
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from vllm_compat._contacts.modules import ImportRoots, module_name
from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._fetch.tree import DIFFS, walk

MAX_FILES = 50_000
MAX_FILE_BYTES = 5_000_000
#: Parsing takes up to 500 bytes of memory for each.
MAX_FILE_TOKENS = 500_000
_TOKEN = re.compile(r"\w+|\S")
_EXCLUDE_IT = "If it is only data, leave it out with --exclude"
_TEST_FOLDERS = {"test", "tests"}
_UNREADABLE = (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError)


class Place(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Gap(NamedTuple):
    """Code that the scan could not read, and so cannot vouch for."""

    place: Place
    message: str


@dataclass(eq=False)
class PluginFile:
    #: What reports call it. `Plugin.locations` says where it is.
    path: str
    module: str
    is_package: bool
    lines: list[str] = field(repr=False)
    tree: ast.Module = field(repr=False)

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def evaluates_annotations(self) -> bool:
        imports = (node for node in self.tree.body if getattr(node, "module", "") == "__future__")
        return not any("annotations" in self.text_of(node) for node in imports)

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def statements_at(self, line: int) -> list[ast.stmt | ast.ExceptHandler]:
        """The statements and except clauses that hold this line, outermost first."""
        found: list[ast.stmt | ast.ExceptHandler] = []
        while inner := _statement_at(found[-1] if found else self.tree, line):
            found.append(inner)
        return found


def _statement_at(outer: ast.AST, line: int) -> ast.stmt | ast.ExceptHandler | None:
    blocks = [getattr(outer, name, ()) for name in ("body", "handlers", "orelse", "finalbody")]
    for block in (*blocks, *(case.body for case in getattr(outer, "cases", ()))):
        at = bisect_left(block, line, key=attrgetter("end_lineno"))
        if at < len(block) and block[at].lineno <= line:
            return block[at]  # type: ignore[no-any-return]
    return None


class DiffFile(NamedTuple):
    """A ``.patch`` or ``.diff`` file."""

    path: str
    text: str


@dataclass
class Plugin:
    files: list[PluginFile] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    #: How many Python files were left out, as tests or by an exclude pattern.
    excluded: int = 0
    stubs: list[PluginFile] = field(default_factory=list)
    diffs: list[DiffFile] = field(default_factory=list)
    #: The folders that the files' module names start from, the one with most files first.
    import_roots: list[Path] = field(default_factory=list)
    #: Where each file is on disk, by its `path`.
    locations: dict[str, Path] = field(default_factory=dict)


def read_plugin(source: Source, exclude: Sequence[str] = (), *, tests: bool = False) -> Plugin:
    plugin = Plugin()
    for location in _find(source, plugin.gaps):
        path = _reported_path(source, location)
        spellings = {path, location.relative_to(source.folder).as_posix()}
        if (not tests and _is_test(path)) or _is_excluded(spellings, exclude):
            plugin.excluded += path.endswith(".py")
        else:
            plugin.locations[path] = location
    for path in sorted(plugin.locations):
        try:
            _read(plugin, path)
        except _UNREADABLE as error:
            if not path.endswith(
                ".pyi"
            ):  # A stub never runs, and generated ones are often invalid.
                line = getattr(error, "lineno", None) or 1
                plugin.gaps.append(Gap(Place(path, line), _explain(error)))
    _require_code(source, plugin)
    _name_modules(source, plugin)
    return plugin


def _find(source: Source, gaps: list[Gap]) -> list[Path]:
    def unlisted(error: OSError) -> None:
        gaps.append(Gap(Place(_reported_path(source, Path(error.filename)), 1), _explain(error)))

    found = list(islice(walk(source.tops, unlisted, skip_link="vllm"), MAX_FILES + 1))
    if len(found) > MAX_FILES:
        raise CompatError(
            f"{source.label} holds over {MAX_FILES:,} Python files. "
            "Give the folder of the plugin itself."
        )
    return found


def _reported_path(source: Source, location: Path) -> str:
    """From the import root, which is how baselines store it; beside ``src``, from the project."""
    if location.is_relative_to(source.root):
        return location.relative_to(source.root).as_posix()
    path = location.relative_to(source.folder).as_posix()
    return f"../{path}" if os.path.lexists(source.root / path) else path


def _read(plugin: Plugin, path: str) -> None:
    location = plugin.locations[path]
    if not location.is_file():
        raise ValueError("it is not a regular file")
    if location.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_FILE_BYTES // 1_000_000} MB. {_EXCLUDE_IT}")
    if path.endswith(DIFFS):
        plugin.diffs.append(DiffFile(path, location.read_text("utf-8-sig", errors="replace")))
        return
    text = decode_source(location.read_bytes())  # As Python does: BOM, coding line, any newline.
    file = PluginFile(path, "", False, text.split("\n"), _parse(text))
    (plugin.files if path.endswith(".py") else plugin.stubs).append(file)


def _parse(text: str) -> ast.Module:
    if len(text) > MAX_FILE_TOKENS and any(islice(_TOKEN.finditer(text), MAX_FILE_TOKENS, None)):
        raise ValueError(
            f"it is over the limit of {MAX_FILE_TOKENS:,} names, numbers and signs. {_EXCLUDE_IT}"
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _require_code(source: Source, plugin: Plugin) -> None:
    has_code = any(file.path != "setup.py" for file in plugin.files)
    if has_code or plugin.diffs or plugin.gaps:
        return
    if plugin.excluded:
        raise CompatError(
            f"Found no plugin code in {source.label}: all of it is a test or is excluded. "
            "Pass --tests, or narrow --exclude."
        )
    holds = "only a setup.py" if plugin.files else "no Python files"
    raise CompatError(
        f"Found no plugin code: {source.label} holds {holds}. Give the plugin's source."
    )


def _name_modules(source: Source, plugin: Plugin) -> None:
    files = {plugin.locations[file.path]: file for file in plugin.files + plugin.stubs}
    roots = ImportRoots(source.folder, {location: file.tree for location, file in files.items()})
    is_as_installed = source.packages or any(source.root.glob("*.dist-info"))
    found: Counter[Path] = Counter()
    for location, file in files.items():
        root = roots.of(location)
        if is_as_installed and location.is_relative_to(source.root):
            root = source.root
        file.module = module_name(location, root)
        file.is_package = location.stem == "__init__" and location.parent != root
        if file.tree.body:  # A stray __init__.py makes no root.
            found[root] += 1
    plugin.import_roots = [root for root, _ in found.most_common()]


def _is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return name == "conftest.py" or not _TEST_FOLDERS.isdisjoint(folders)


def _is_excluded(spellings: set[str], globs: Sequence[str]) -> bool:
    for path, glob in product(spellings, globs):
        if fnmatch(path, glob) or fnmatch(path, f"{glob.rstrip('/')}/*"):
            return True
    return False


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return (
            f"not scanned: {error.msg} on Python {platform.python_version()}. "
            "If the syntax is newer, run the scan on a newer Python."
        )
    if isinstance(error, RecursionError | MemoryError):
        return "not scanned: it is nested too deeply."
    return f"not scanned: {getattr(error, 'strerror', None) or error}."
