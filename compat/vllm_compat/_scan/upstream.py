"""A snapshot that is asked hundreds of questions, where `check` asks it a dozen."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from vllm_compat._declare.target import Target
from vllm_compat._fetch import Source
from vllm_compat._resolve import Lookup, Module
from vllm_compat._static.snapshot import Snapshot

#: Indexing every word costs about as much as this many searches.
_SEARCHES_BEFORE_INDEXING = 25
_REMARKS = re.compile(r'"""[\s\S]*?"""|#.*')
_WORDS = bytes(c if c < 128 and (chr(c).isalnum() or chr(c) == "_") else 32 for c in range(256))


class Upstream(Snapshot):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        #: By dotted name.
        self.found: dict[str, Lookup] = {}
        self._is_skimming = False
        self._searches = 0
        self._index: dict[bytes, list[str]] = defaultdict(list)
        self._candidates: dict[str, bytes] | None = None

    def trim(self, limit: int) -> None:
        classes = self.classes
        super().trim(limit)
        if self.classes is not classes:  # All that was parsed has been forgotten.
            self.found = {}

    @contextmanager
    def skimming(self) -> Iterator[None]:
        """Give definitions as they are written, for work that only compares their words.

        A search for a moved name reads dozens, and putting each in the fixed format is slow.
        """
        before, self._is_skimming = self._is_skimming, True
        try:
            yield
        finally:
            self._is_skimming = before

    def source(self, target: Target, *, annotations: bool = True) -> str | None:
        if not self._is_skimming:
            return super().source(target, annotations=annotations)
        texts = [
            _REMARKS.sub("", "\n".join(module.text.split("\n")[node.lineno - 1 : node.end_lineno]))
            for _, module, node in self.resolve(target).definitions
            if module and isinstance(node, ast.stmt)
        ]
        return "\n".join(texts) or None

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
