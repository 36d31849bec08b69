"""One release as source, with searches over all of its files."""

from __future__ import annotations

import ast
import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import Source
from vllm_compat._resolve import Codebase, Module
from vllm_compat._resolve.modules import MAX_FILE_BYTES, find_in

#: A syntax tree takes about 35 times the memory of its source.
_MAX_PARSED = 2_500_000


def release_in(source: Source) -> Version | None:
    return release_of(source.version) if source.version else None


class Snapshot(Codebase):
    """A `Codebase` of opened sources. The first one gives it its label.

    It keeps what it has read and parsed, so let go of it before going on to many other releases.
    """

    def __init__(self, *sources: Source) -> None:
        self.sources, self.label = sources, sources[0].label
        versions = {source.dist: release_in(source) for source in reversed(sources)}
        super().__init__(self._top, versions.get, complete=False)
        self._files: dict[str, dict[str, bytes]] = {}

    def _top(self, name: str) -> Module | None:
        roots = [s.root for s in self.sources if not s.packages or name in s.packages]
        return find_in(roots, name)

    def trimmed(self) -> Snapshot:
        """Bound the memory that it holds. Call this between two pieces of work."""
        self.trim(_MAX_PARSED)
        return self

    def files(self, root: str) -> dict[str, bytes]:
        """Every module of a top-level package, with its raw text."""
        if root not in self._files:
            top = self.module(root)
            self._files[root] = dict(sorted(_read_all(top))) if top else {}
        return self._files[root]

    def search(self, root: str, word: str, pattern: str = "{}") -> list[Module]:
        """The modules in which a regular expression matches. `word` goes in place of its ``{}``.

        Nothing is parsed until a module's tree is asked for.
        """
        needle = word.encode()
        regex = re.compile(pattern.replace("{}", rf"\b{re.escape(word)}\b").encode(), re.MULTILINE)
        names = (n for n, data in self.files(root).items() if _matches(regex, needle, data))
        return [module for name in names if (module := self.module(name))]

    def importers(self, target: Target) -> list[Module]:
        """The modules that keep the old object when only `target`'s own slot is assigned.

        They bind the same definition by a from-import at module level, directly or through
        re-exports. Imports inside functions and under TYPE_CHECKING do not count.
        """
        wanted = self.resolve(target).definitions
        if len(target.path) != 1 or not wanted:
            return []
        homes = {target.module, *(definition.target.module for definition in wanted)}
        found = []
        for module in self.search(target.root, target.name):
            for name, slot in module.scope.names.items() if module.scope else ():
                if module.name not in homes and any(
                    isinstance(b.node, ast.ImportFrom)
                    and b.alias
                    and b.alias.name in (target.name, "*")
                    for b in slot.bindings
                ):
                    held = Target(module.name, (target.name if name[0] == "*" else name,))
                    if set(self.resolve(held).definitions) & set(wanted):
                        found.append(module)
                        break
        return found


def _matches(regex: re.Pattern[bytes], needle: bytes, data: bytes) -> bool:
    """Try the expression only on lines that have the word, which is far quicker to find."""
    at = data.find(needle)
    while at >= 0:
        end = data.find(b"\n", at) + 1 or len(data)
        if regex.search(data, data.rfind(b"\n", 0, at) + 1, end):
            return True
        at = data.find(needle, end)
    return False


def _read_all(top: Module) -> Iterator[tuple[str, bytes]]:
    if not top.folders:
        yield top.name, top.read()
    for start in top.folders:
        for folder, children, files in os.walk(start):
            children[:] = [name for name in children if name.isidentifier()]
            package = top.name + folder[len(str(start)) :].replace(os.sep, ".")
            for file in files:
                stem, path = file.removesuffix(".py"), os.path.join(folder, file)
                if stem == file or not stem.isidentifier() or not os.path.isfile(path):
                    continue
                try:
                    with open(path, "rb", buffering=0) as stream:
                        fits = os.fstat(stream.fileno()).st_size <= MAX_FILE_BYTES
                        data = stream.read() if fits else b""
                except OSError:
                    data = b""
                yield (package if stem == "__init__" else f"{package}.{stem}"), data


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, whose passes over growing syntax trees double the parse time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
