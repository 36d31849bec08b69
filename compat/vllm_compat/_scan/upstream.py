"""A snapshot that is asked hundreds of questions, where `check` asks it a dozen."""

from __future__ import annotations

from collections import defaultdict

from vllm_compat._declare.target import Target
from vllm_compat._scan.factories import FactoryClasses
from vllm_compat._source import Lookup, Module
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.sources import Source

#: Indexing every word costs about as much as this many searches.
_SEARCHES_BEFORE_INDEXING = 25
_WORDS = bytes(c if c < 128 and (chr(c).isalnum() or chr(c) == "_") else 32 for c in range(256))


class Upstream(Snapshot):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.classes = FactoryClasses(self)
        #: By dotted name.
        self.found: dict[str, Lookup] = {}
        self._texts: dict[object, str | None] = {}
        self._searches = 0
        self._index: dict[bytes, list[str]] = defaultdict(list)
        self._candidates: dict[str, bytes] | None = None

    def trim(self, limit: int) -> None:
        super().trim(limit)
        if not isinstance(self.classes, FactoryClasses):
            self.classes, self.found, self._texts = FactoryClasses(self), {}, {}

    def source(self, target: Target, *, annotations: bool = True) -> str | None:
        # A plugin loses many names from one module, and each is compared with the same candidates.
        key = self.resolve(target).definitions, annotations
        if key not in self._texts:
            self._texts[key] = super().source(target, annotations=annotations)
        return self._texts[key]

    def files(self, root: str) -> dict[str, bytes]:
        return super().files(root) if self._candidates is None else self._candidates

    def search(self, root: str, word: str, pattern: str = "{}") -> list[Module]:
        self._searches += 1
        is_word = word.isascii() and word.isidentifier()
        if root == "vllm" and is_word and self._searches > _SEARCHES_BEFORE_INDEXING:
            files = self.files(root)
            for name, data in () if self._index else files.items():
                for each in set(data.translate(_WORDS).split()):
                    self._index[each].append(name)
            self._candidates = {name: files[name] for name in self._index.get(word.encode(), ())}
        try:
            return super().search(root, word, pattern)
        finally:
            self._candidates = None
