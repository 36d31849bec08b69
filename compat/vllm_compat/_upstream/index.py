"""One release as parsed source, with searches over all of its files."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import Source
from vllm_compat._resolve import Codebase, Module
from vllm_compat._resolve.modules import MAX_FILE_BYTES, find_in
from vllm_compat._upstream import bodies

_DEFINITIONS = (rb"def (\w+)", rb"class (\w+)", rb"\n(\w+) ?[:=]")
#: Listing every file's words costs about as much as this many searches.
_SEARCHES_BEFORE_INDEXING = 20
_WORD = re.compile(rb"\w+")
_WORD_CHARACTERS = re.sub(rb"\W", b" ", bytes(range(256)))
_REMARKS = re.compile(r'"""[\s\S]*?"""|#.*')
#: How many characters of raw text weigh as much as one that is parsed.
_RAW_PER_PARSED = 12


def version_of(source: Source) -> Version | None:
    return release_of(source.version) if source.version else None


def without_remarks(text: str) -> str:
    """Near enough for comparing words, and far quicker than the canonical format."""
    return _REMARKS.sub("", text)


class SourceIndex(Codebase):
    """A `Codebase` of opened sources. It keeps all that it has read and parsed."""

    def __init__(self, *sources: Source) -> None:
        self._sources = sources
        versions = {source.dist: version_of(source) for source in reversed(sources)}
        super().__init__(self._top, versions.get, complete=False)
        self._texts: dict[str, _Texts] = {}
        #: The memory that it holds, in characters of parsed source.
        self.weight = 0

    def _top(self, name: str) -> Module | None:
        roots = [s.root for s in self._sources if not s.packages or name in s.packages]
        module = find_in(roots, name)
        if module:
            module.parse = self._parse
        return module

    def _parse(self, text: str) -> ast.Module:
        self.weight += len(text)
        return bodies.parse(text)

    def close(self) -> None:
        """Free the trees now. The resolver's parts refer to each other, and no collector runs."""
        vars(self).clear()

    def _texts_of(self, root: str) -> _Texts:
        if root not in self._texts:
            top = self.module(root)
            self._texts[root] = _Texts(dict(sorted(_read_all(top))) if top else {})
            self.weight += sum(map(len, self._texts[root].files.values())) // _RAW_PER_PARSED
        return self._texts[root]

    def files(self, root: str) -> dict[str, bytes]:
        """Every module of a top-level package, with its raw text."""
        return self._texts_of(root).files

    def search(self, root: str, word: str, pattern: str = "{}") -> list[Module]:
        """The modules in which a regular expression matches. `word` goes in place of its ``{}``.

        Nothing is parsed until a module's tree is asked for.
        """
        return self._matching(self._texts_of(root).holding(word), root, word, pattern)

    def definers(self, root: str, name: str, pattern: str) -> list[Module]:
        """Like `search`, but only among those with a function, class or global of this name."""
        return self._matching(self._texts_of(root).defining(name), root, name, pattern)

    def _matching(self, names: Iterable[str], root: str, word: str, pattern: str) -> list[Module]:
        needle, files = word.encode(), self.files(root)
        regex = re.compile(pattern.replace("{}", rf"\b{re.escape(word)}\b").encode(), re.MULTILINE)
        modules = (self.module(name) for name in names if _matches(regex, needle, files[name]))
        return [module for module in modules if module]

    def skimmed(self, target: Target) -> str:
        """A definition as it is written, without docstrings and comments."""
        texts = []
        for _, module, node in self.resolve(target).definitions:
            if module and isinstance(node, ast.stmt):
                texts += module.lines[node.lineno - 1 : node.end_lineno]
        return without_remarks("\n".join(texts))


class _Texts:
    """The raw files of one package, by module."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self._searched: dict[str, list[str]] = {}

    def holding(self, word: str) -> list[str]:
        """At least the modules that have this word."""
        needle = word.encode()
        if len(self._searched) >= _SEARCHES_BEFORE_INDEXING and _WORD.fullmatch(needle):
            return self._words.get(needle, [])
        if word not in self._searched:
            self._searched[word] = [name for name, data in self.files.items() if needle in data]
        return self._searched[word]

    @cached_property
    def _words(self) -> dict[bytes, list[str]]:
        found = defaultdict(list)
        for module, data in self.files.items():
            for word in set(data.translate(_WORD_CHARACTERS).split()):
                found[word].append(module)
        return found

    def defining(self, name: str) -> list[str]:
        return self._definitions.get(name.encode(), [])

    @cached_property
    def _definitions(self) -> dict[bytes, list[str]]:
        found, patterns = defaultdict(list), list(map(re.compile, _DEFINITIONS))
        for module, data in self.files.items():
            data = b"\n" + data
            for name in {name for pattern in patterns for name in pattern.findall(data)}:
                found[name].append(module)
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
