"""The plugin's Python files: which there are, what they are called, and their syntax trees."""

from __future__ import annotations

import ast
import os
import platform
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source

MAX_FILES = 50_000
MAX_FILE_BYTES = 5_000_000
_NOT_SOURCE = {"__pycache__", "node_modules", "site-packages"}
_TEST_FOLDERS = {"test", "tests"}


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
    #: Relative to the root of the source, with forward slashes.
    path: str
    module: str
    is_package: bool
    lines: list[str] = field(repr=False)
    tree: ast.Module = field(repr=False)

    def text_of(self, node: ast.stmt | ast.expr) -> str:
        return "\n".join(self.lines[node.lineno - 1 : node.end_lineno])

    def statements_at(self, line: int) -> list[ast.stmt | ast.ExceptHandler]:
        """The statements and except clauses that hold this line, outermost first."""
        found, children = [], ast.iter_child_nodes(self.tree)
        while child := next(children, None):
            if not isinstance(child, ast.stmt | ast.ExceptHandler):
                continue
            if child.lineno <= line <= (child.end_lineno or 0):
                found.append(child)
                children = ast.iter_child_nodes(child)
        return found


@dataclass
class Plugin:
    files: list[PluginFile] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    #: How many files were left out, as tests or by an exclude pattern.
    excluded: int = 0


def read_plugin(source: Source, exclude: Sequence[str] = (), *, tests: bool = False) -> Plugin:
    plugin = Plugin()
    paths = sorted(_walk(source, plugin.gaps))
    if not paths:
        raise CompatError(f"{source.label} holds no Python files. Give the plugin's source.")
    packages = {path.rpartition("/")[0] for path in paths if Path(path).name == "__init__.py"}
    for path in paths:
        if (not tests and _is_test(path)) or any(_matches(path, glob) for glob in exclude):
            plugin.excluded += 1
            continue
        try:
            text, tree = _parse(source.root / path)
        except (OSError, SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as e:
            plugin.gaps.append(Gap(Place(path, getattr(e, "lineno", None) or 1), _explain(e)))
            continue
        module = _module_name(source.root, path, packages)
        is_package = Path(path).name == "__init__.py"
        plugin.files.append(PluginFile(path, module, is_package, text.split("\n"), tree))
    if not plugin.files and not plugin.gaps:
        raise CompatError(
            f"Every Python file of {source.label} is a test or is excluded. "
            "Pass --tests, or narrow --exclude."
        )
    return plugin


def _walk(source: Source, gaps: list[Gap]) -> Iterator[str]:
    def unlisted(error: OSError) -> None:
        gaps.append(Gap(Place(os.path.relpath(error.filename, source.root), 1), _explain(error)))

    count = 0
    for top in [source.root / package for package in source.packages] or [source.root]:
        for folder, folders, names in os.walk(top, onerror=unlisted):
            folders[:] = [name for name in folders if _is_source(Path(folder, name))]
            found = [name for name in names if name.endswith(".py")]
            count += len(found)
            if count > MAX_FILES:
                raise CompatError(
                    f"{source.label} holds over {MAX_FILES:,} Python files. "
                    "Give the folder of the plugin itself."
                )
            yield from (Path(folder, name).relative_to(source.root).as_posix() for name in found)


def _is_source(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in _NOT_SOURCE:
        return False
    if folder.name == "build" and not os.path.exists(folder / "__init__.py"):
        return False
    return not os.path.exists(folder / "pyvenv.cfg")


def _is_test(path: str) -> bool:
    *folders, name = path.split("/")
    return name == "conftest.py" or not _TEST_FOLDERS.isdisjoint(folders)


def _matches(path: str, glob: str) -> bool:
    return fnmatch(path, glob) or fnmatch(path, f"{glob.rstrip('/')}/*")


def _parse(path: Path) -> tuple[str, ast.Module]:
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES // 1_000_000} MB")
    text = decode_source(path.read_bytes())  # As Python reads it: BOM, coding line, any newline.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return text, ast.parse(text)


def _explain(error: BaseException) -> str:
    if isinstance(error, SyntaxError):
        return (
            f"not scanned: {error.msg} on Python {platform.python_version()}. "
            "If the syntax is newer, run the scan on a newer Python."
        )
    if isinstance(error, RecursionError | MemoryError):
        return "not scanned: it is nested too deeply."
    return f"not scanned: {getattr(error, 'strerror', None) or error}."


def _module_name(root: Path, path: str, packages: set[str]) -> str:
    parts = path.removesuffix(".py").split("/")
    if (root / "__init__.py").is_file():  # The folder given is a package, or a part of one.
        folder = root
        while (folder / "__init__.py").is_file() and folder.name:
            parts.insert(0, folder.name)
            folder = folder.parent
    else:  # Folders above the outermost package, such as src/, are not part of the name.
        starts = (i for i in range(len(parts) - 1) if "/".join(parts[: i + 1]) in packages)
        parts = parts[next(starts, 0) :]
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
