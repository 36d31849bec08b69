"""One release as parsed source, with searches over all of its files."""

from __future__ import annotations

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import Source
from vllm_compat._resolve import Codebase, Module
from vllm_compat._resolve.modules import MAX_FILE_BYTES, find_in

#: Indexing every word costs about as much as this many searches.
_SEARCHES_BEFORE_INDEXING = 25
_WORDS = bytes(c if c < 128 and (chr(c).isalnum() or chr(c) == "_") else 32 for c in range(256))
_REMARKS = re.compile(r'"""[\s\S]*?"""|#.*')
#: How many characters of raw text weigh as much as one that is parsed.
_RAW_PER_PARSED = 35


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
        self._files: dict[str, dict[str, bytes]] = {}
        self._raw_size = 0
        self._searches = 0
        self._words: dict[str, dict[bytes, list[str]]] = {}

    def _top(self, name: str) -> Module | None:
        roots = [s.root for s in self._sources if not s.packages or name in s.packages]
        return find_in(roots, name)

    def weight(self) -> int:
        """The memory that it holds, in characters of parsed source."""
        return self.parsed() + self._raw_size // _RAW_PER_PARSED

    def close(self) -> None:
        """Free the trees now. The resolver's parts refer to each other, and no collector runs."""
        vars(self).clear()

    def files(self, root: str) -> dict[str, bytes]:
        """Every module of a top-level package, with its raw text."""
        if root not in self._files:
            top = self.module(root)
            self._files[root] = dict(sorted(_read_all(top))) if top else {}
            self._raw_size += sum(map(len, self._files[root].values()))
        return self._files[root]

    def search(self, root: str, word: str, pattern: str = "{}") -> list[Module]:
        """The modules in which a regular expression matches. `word` goes in place of its ``{}``.

        Nothing is parsed until a module's tree is asked for.
        """
        needle, files = word.encode(), self.files(root)
        regex = re.compile(pattern.replace("{}", rf"\b{re.escape(word)}\b").encode(), re.MULTILINE)
        found = []
        for name in self._may_hold(root, word):
            module = self.module(name) if _matches(regex, needle, files[name]) else None
            if module:
                found.append(module)
        return found

    def _may_hold(self, root: str, word: str) -> Iterable[str]:
        self._searches += 1
        is_word = word.isascii() and word.isidentifier()
        if not is_word or self._searches <= _SEARCHES_BEFORE_INDEXING:
            return self.files(root)
        if root not in self._words:
            self._words[root] = defaultdict(list)
            for name, data in self.files(root).items():
                for each in set(data.translate(_WORDS).split()):
                    self._words[root][each].append(name)
        return self._words[root].get(word.encode(), ())

    def skimmed(self, target: Target) -> str:
        """A definition as it is written, without docstrings and comments."""
        texts = []
        for _, module, node in self.resolve(target).definitions:
            if module and isinstance(node, ast.stmt):
                texts += module.text.split("\n")[node.lineno - 1 : node.end_lineno]
        return without_remarks("\n".join(texts))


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
