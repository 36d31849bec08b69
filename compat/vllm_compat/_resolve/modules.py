"""Finding and reading source files."""

from __future__ import annotations

import ast
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from importlib.util import decode_source, find_spec
from pathlib import Path

from vllm_compat._resolve.scopes import Scope

MAX_FILE_BYTES = 8 * 2**20
# Names of what a build makes. A checkout, or a wheel's Python files alone, lack them.
_BUILT = re.compile(r"(_\w*)?_C(_\w+)?|_version|cumem_allocator")


class Module:
    """One module, read and parsed on first use. A namespace package has no path."""

    def __init__(self, name: str, path: Path | None, folders: Sequence[Path] = ()) -> None:
        self.name, self.path = name, path
        #: Where its submodules lie. Empty unless it is a package.
        self.folders = tuple(folders)
        #: Why it has no tree, once `tree` has been asked for.
        self.problem = ""
        #: What makes the tree. The static tools have a quicker way than the standard one.
        self.parse: Callable[[str], ast.Module] = ast.parse

    @property
    def root(self) -> str:
        return self.name.partition(".")[0]

    @property
    def file(self) -> str:
        """The path below the root of the wheel or folder."""
        return self.name.replace(".", "/") + ("/__init__.py" if self.folders else ".py")

    def read(self) -> bytes:
        """The raw file, which is not kept. Empty, with `problem` set, if it cannot be read."""
        if self.path is None:
            if not self.folders:
                self.problem = f"{self.name} has no Python source"
            return b""
        try:
            if self.path.stat().st_size <= MAX_FILE_BYTES:
                return self.path.read_bytes()
            self.problem = f"{self.file} is larger than {MAX_FILE_BYTES >> 20} MB"
        except OSError as error:
            self.problem = f"{self.file} cannot be read: {error.strerror}"
        return b""

    @cached_property
    def text(self) -> str:
        try:
            return decode_source(self.read())
        except (SyntaxError, ValueError, LookupError) as error:
            self.problem = f"{self.file} does not parse: {error}"
            return ""

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    def lines_matching(self, pattern: str) -> list[int]:
        """The numbers of the lines on which a match starts, in order."""
        numbers, line, done = [], 1, 0
        for match in re.finditer(pattern, self.text):
            line += self.text.count("\n", done, match.start())
            done = match.start()
            numbers.append(line)
        return numbers

    @cached_property
    def tree(self) -> ast.Module | None:
        text = self.text
        if self.problem:
            return None
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Upstream's invalid escapes are not ours.
                return self.parse(text)
        except SyntaxError as error:
            self.problem = f"{self.file} does not parse: line {error.lineno}: {error.msg}"
            self.problem += " (on Python {}.{})".format(*sys.version_info)
        except (ValueError, RecursionError, MemoryError) as error:
            self.problem = f"{self.file} does not parse: {error or 'it is nested too deeply'}"
        return None

    @cached_property
    def scope(self) -> Scope | None:
        try:
            return Scope(self.tree.body) if self.tree else None
        except RecursionError:
            self.problem = f"{self.file} does not parse: it is nested too deeply"
            return None

    def absolute(self, name: str | None, level: int) -> str:
        """The module that ``from <level dots><name> import`` means when written here."""
        parts = self.name.split(".")
        package = parts[: max(len(parts) - level + bool(self.folders), 0)] if level else []
        return ".".join([*package, name] if name else package)

    def child(self, name: str) -> Module | None:
        module = find_in(self.folders, f"{self.name}.{name}")
        if module:
            module.parse = self.parse
        return module

    def __repr__(self) -> str:
        return f"<Module {self.name}>"


def _list(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def find_in(folders: Sequence[Path], name: str) -> Module | None:
    """Look for a module in its parent's folders, in the import system's order."""
    last = name.rpartition(".")[2]
    portions = []
    for folder in folders:
        package = folder / last
        if os.path.isdir(package):
            if os.path.isfile(package / "__init__.py"):
                return Module(name, package / "__init__.py", [package])
            portions.append(package)
        if os.path.isfile(file := f"{package}.py"):
            return Module(name, Path(file))
    if portions:
        return Module(name, None, portions)
    for folder in folders:
        for entry in _list(folder):
            if entry.startswith(f"{last}.") and entry.endswith((".so", ".pyd", ".pyi", ".pyc")):
                return Module(name, None)
    return None


def may_be_built(name: str) -> bool:
    return bool(_BUILT.fullmatch(name.rpartition(".")[2]))


def find_installed(name: str) -> Module | None:
    """A top-level module of this interpreter, without importing it."""
    if (loaded := sys.modules.get(name)) is not None:
        namespace = getattr(loaded, "__dict__", {})
        origin, folders = namespace.get("__file__"), namespace.get("__path__")
    elif spec := find_spec(name):
        origin, folders = spec.origin, spec.submodule_search_locations
    else:
        return None
    paths = [Path(folder) for folder in folders or () if os.path.isdir(folder)]
    is_source = isinstance(origin, str) and origin.endswith(".py")
    return Module(name, Path(str(origin)) if is_source else None, paths)
