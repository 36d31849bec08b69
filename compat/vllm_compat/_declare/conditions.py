"""Removal conditions: data that is judged on upstream's source and says itself in a sentence."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, Range, canonical
from vllm_compat._errors import DeclarationError, shown


class Upstream(Protocol):
    """Pristine upstream code. Every answer is None where it cannot be decided."""

    def version(self, package: str) -> Version | None:
        """The release of a distribution, by its canonical name."""

    def exists(self, target: Target) -> bool | None: ...

    def parameters(self, target: Target) -> Sequence[str] | None:
        """The parameter names of a function, or of a class's constructor."""

    def source(self, target: Target) -> str | None:
        """The definition, without docstrings and comments."""


class Condition(ABC):
    """When a patch can be deleted. Join conditions with ``|`` and ``&``."""

    @abstractmethod
    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        """True, False, or None for unknown. `package` is the distribution the patch is for."""

    @abstractmethod
    def __str__(self) -> str: ...

    def sentence(self, package: str = VLLM) -> str:
        return str(self)

    def targets(self) -> Iterator[Target]:
        """The symbols whose source decides this condition."""
        return iter(())

    def __or__(self, other: Condition) -> Condition:
        return _Joined("or", self, other) if isinstance(other, Condition) else NotImplemented

    def __and__(self, other: Condition) -> Condition:
        return _Joined("and", self, other) if isinstance(other, Condition) else NotImplemented

    def __bool__(self) -> bool:
        raise DeclarationError("Join conditions with | and &, not with 'or', 'and' or 'not'.")

    def __repr__(self) -> str:
        return f"<Condition: {self}>"


class _Joined(Condition):
    def __init__(self, word: str, *parts: Condition) -> None:
        self.word, self.parts = word, parts

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        decisive = self.word == "or"
        result: bool | None = not decisive
        for part in self.parts:
            answer = part.holds(upstream, package)
            if answer is decisive:
                return decisive
            if answer is None:
                result = None
        return result

    def targets(self) -> Iterator[Target]:
        for part in self.parts:
            yield from part.targets()

    def sentence(self, package: str = VLLM) -> str:
        return f" {self.word} ".join(
            f"({part.sentence(package)})"
            if isinstance(part, _Joined) and part.word != self.word
            else part.sentence(package)
            for part in self.parts
        )

    def __str__(self) -> str:
        return self.sentence()


class _Released(Condition):
    def __init__(self, versions: str, package: str | None) -> None:
        self.range = Range(versions)
        self.package = package and canonical(package)
        if not self.range:
            raise DeclarationError("released() needs a range, such as released('>=0.30').")

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        release = upstream.version(self.package or package)
        return None if release is None else release in self.range

    def sentence(self, package: str = VLLM) -> str:
        return f"{self.package or package} is {self.range}"

    def __str__(self) -> str:
        return self.sentence()


class _AboutSymbol(Condition):
    def __init__(self, symbol: str, *, allow_module: bool = False) -> None:
        self.target = Target.parse(symbol, allow_module=allow_module)

    def targets(self) -> Iterator[Target]:
        yield self.target


class _Exists(_AboutSymbol):
    def __init__(self, symbol: str, wanted: bool) -> None:
        super().__init__(symbol, allow_module=True)
        self.wanted = wanted

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        found = upstream.exists(self.target)
        return None if found is None else found is self.wanted

    def __str__(self) -> str:
        return f"{self.target} {'exists' if self.wanted else 'is gone'}"


class _HasParameter(_AboutSymbol):
    def __init__(self, symbol: str, name: str) -> None:
        super().__init__(symbol)
        if not isinstance(name, str) or not name.isidentifier():
            raise DeclarationError(f"{shown(name)} is not a parameter name.")
        self.name = name

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        if upstream.exists(self.target) is False:
            return False
        names = upstream.parameters(self.target)
        return None if names is None else self.name in names

    def __str__(self) -> str:
        return f"{self.target} has a parameter '{self.name}'"


def _squeezed(code: str) -> str:
    return "".join(code.split()).replace('"', "'")


class _SourceTest(_AboutSymbol):
    def __init__(self, symbol: str, text: str, wanted: bool) -> None:
        super().__init__(symbol)
        if not isinstance(text, str) or not text.strip():
            raise DeclarationError(f"A test on the source of {symbol} needs text to look for.")
        self.text, self.wanted = text, wanted

    def holds(self, upstream: Upstream, package: str = VLLM) -> bool | None:
        # A symbol that vanished was more likely renamed than fixed, so neither test holds.
        if upstream.exists(self.target) is False:
            return False
        source = upstream.source(self.target)
        if source is None:
            return None
        return (_squeezed(self.text) in _squeezed(source)) is self.wanted

    def __str__(self) -> str:
        verb = "contains" if self.wanted else "no longer contains"
        return f"the source of {self.target} {verb} `{self.text}`"


def exists(symbol: str) -> Condition:
    """Upstream has this symbol or module."""
    return _Exists(symbol, True)


def missing(symbol: str) -> Condition:
    """Upstream lacks this symbol or module."""
    return _Exists(symbol, False)


def released(versions: str, *, package: str | None = None) -> Condition:
    """The release of `package` (by default the patch's own) is in this range."""
    return _Released(versions, package)


def has_parameter(symbol: str, name: str) -> Condition:
    """This upstream function has a parameter of this name."""
    return _HasParameter(symbol, name)


def source_contains(symbol: str, text: str) -> Condition:
    """This definition contains the code. Spacing, quote style, comments and docstrings aside."""
    return _SourceTest(symbol, text, True)


def source_lacks(symbol: str, text: str) -> Condition:
    """This definition exists and does not contain the code."""
    return _SourceTest(symbol, text, False)
