"""One release of a distribution, and the decorator that makes a question about it a cached fact."""

from __future__ import annotations

import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints

import msgspec
from packaging.version import Version

from vllm_compat._fetch import Source
from vllm_compat._resolve.modules import find_in
from vllm_compat._upstream.answers import Answers, source_digest
from vllm_compat._upstream.index import SourceIndex, version_of

P = ParamSpec("P")
T = TypeVar("T")


class Release:
    """Ask it through `@fact` functions. Only they may use `code`, which is dropped between them.

    Another distribution than vLLM comes with the `vllm` that it is read beside.
    """

    def __init__(self, shelf: Shelf, source: Source, vllm: Source | None = None) -> None:
        self.shelf, self.source, self.vllm = shelf, source, vllm
        self.sources = (source, vllm) if vllm else (source,)
        self.label, self.dist = source.label, source.dist
        #: None for a checkout that does not say.
        self.version = version_of(source)
        self.remembered: dict[object, Any] = {}
        self._modules: dict[str, bool | None] = {}

    @functools.cached_property
    def key(self) -> str:
        """Equal for equal content, wherever it lies."""
        return "+".join(self.shelf.key_of(source) for source in self.sources)

    @functools.cached_property
    def answers(self) -> Answers:
        return self.shelf.answers_of(self.key)

    @property
    def code(self) -> SourceIndex:
        return self.shelf.index_of(self)

    def version_of(self, dist: str) -> Version | None:
        for source in self.sources:
            if source.dist == dist:
                return version_of(source)
        return None

    def has_module(self, name: str) -> bool | None:
        """None for a package whose source is not at hand."""
        if name not in self._modules:
            self._modules[name] = self.code.has_module(name)
        return self._modules[name]

    def holds(self, root: str) -> bool:
        """Whether this top-level package belongs to the release's own distribution."""
        if self.source.packages and root not in self.source.packages:
            return False
        found = find_in([self.source.root], root)
        return found is not None and (found.path is not None or root == self.dist.replace("-", "_"))

    def __repr__(self) -> str:
        return f"<Release {self.key}>"  # It is part of the questions that name a second release.


class Shelf:
    """The releases of one command. Together they keep `limit` characters of source parsed.

    A syntax tree takes about 12 times the memory of its source.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        #: The least recently used first.
        self._indexes: dict[Release, SourceIndex] = {}
        self._keys: dict[Source, str] = {}
        self._answers: dict[str, Answers] = {}
        self._depth = 0

    def key_of(self, source: Source) -> str:
        if source not in self._keys:
            self._keys[source] = source.content_key()
        return self._keys[source]

    def answers_of(self, key: str) -> Answers:
        if key not in self._answers:
            self._answers[key] = Answers(key)
        return self._answers[key]

    def index_of(self, release: Release) -> SourceIndex:
        index = self._indexes.pop(release, None) or SourceIndex(*release.sources)
        self._indexes[release] = index
        return index

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Nothing is dropped within a question: earlier definitions would not equal later ones."""
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1
        if not self._depth:
            self._make_room()

    def _make_room(self) -> None:
        weights = {release: index.weight for release, index in self._indexes.items()}
        while sum(weights.values()) > self._limit:
            oldest = next(iter(weights))
            del weights[oldest]
            self._indexes.pop(oldest).close()

    def save(self) -> None:
        for answers in self._answers.values():
            answers.save()


@contextmanager
def open_shelf(limit: int) -> Iterator[Shelf]:
    """Also pauses the garbage collector, whose passes over syntax trees double the parse time."""
    shelf, was_enabled = Shelf(limit), gc.isenabled()
    gc.disable()
    try:
        yield shelf
    finally:
        shelf.save()
        if was_enabled:
            gc.freeze()  # Or the collector would now spend seconds on the trees.
            gc.enable()


def fact(ask: Callable[Concatenate[Release, P], T]) -> Callable[Concatenate[Release, P], T]:
    """Remember a function's answers, in memory and on disk.

    The arguments are positional and hashable, with a `repr` that identifies them. The answer is
    plain data of the annotated type: tuples, named tuples, enums and scalars. It holds no label of
    a release, as the same content can go by several.
    """
    name = f"{ask.__module__}.{ask.__qualname__}"

    @functools.cache
    def decoder() -> msgspec.json.Decoder[Any]:
        return msgspec.json.Decoder(get_type_hints(ask)["return"])

    def code() -> str:
        """For a fact that is defined above this package, whose own code keys the whole file."""
        package = ask.__module__.split(".")[1]
        return "" if package == "_upstream" else source_digest(package)

    def look_up(release: Release, *args: Any) -> Any:
        question = hashlib.blake2b(ascii((name, code(), args)).encode(), digest_size=12).hexdigest()
        stored = release.answers.get(question)
        if stored is not None:
            try:
                return decoder().decode(stored)
            except msgspec.DecodeError:
                pass
        with release.shelf.reading():
            answer = ask(release, *args)  # type: ignore[call-arg]
        release.answers.put(question, answer)
        return answer

    @functools.wraps(ask)
    def cached(release: Release, *args: Any) -> Any:
        key = name, args
        if key not in release.remembered:
            release.remembered[key] = look_up(release, *args)
        return release.remembered[key]

    return cached  # type: ignore[return-value]
