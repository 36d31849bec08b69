"""File paths, of which only the end need be known: enough to tell one of vLLM's files."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    Atom,
    Const,
    Modelled,
    Value,
    const,
    each,
    sequence,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import Worlds
from vllm_compat._upstream.symbols import is_package

_MAX_PARTS = 20


@dataclass(frozen=True)
class KnownPath(Modelled):
    #: The last parts. What comes before them is not known.
    parts: tuple[str, ...] = ()

    def attribute(self, name: str) -> Value | None:
        if name == "parents":
            return sequence(const(KnownPath(self.parts[:-up])) for up in range(1, _MAX_PARTS))
        if name == "parent":
            return const(KnownPath(self.parts[:-1]))
        return UNKNOWN if name in ("name", "stem", "suffix", "parts") else None

    def below(self, atom: Atom) -> Value:
        more = as_path(atom).parts
        return const(KnownPath((*self.parts, *more)[-_MAX_PARTS:] if more else ()))

    def module(self, worlds: Worlds) -> str | None:
        """The module of vLLM's that it leads to, on some release."""
        if not self.parts or not self.parts[-1].endswith(".py"):
            return None
        names = [*self.parts[:-1], self.parts[-1].removesuffix(".py")]
        starts = [at for at, name in enumerate(names) if name == "vllm"]
        # One unknown folder and a file's name is no evidence.
        if not starts and len(names) < 2:
            return None
        inside = names[starts[-1] + 1 :] if starts else names
        dotted = ".".join(["vllm", *inside]).removesuffix(".__init__")
        is_name = all(name.isidentifier() for name in inside)
        return dotted if is_name and worlds.is_module(dotted) else None


@dataclass(frozen=True)
class ModuleSpec(Modelled):
    """What ``find_spec`` gives."""

    file: KnownPath

    def attribute(self, name: str) -> Value:
        if name == "submodule_search_locations":
            return sequence([const(KnownPath(self.file.parts[:-1]))])
        return const(self.file) if name == "origin" else UNKNOWN


def as_path(atom: Atom) -> KnownPath:
    if isinstance(atom, Const) and isinstance(atom.value, KnownPath):
        return atom.value
    return KnownPath(tuple(part for part in (text_of(atom) or "").split("/") if part))


def joined(start: Value, *more: Value) -> Value:
    result = each(start, lambda atom: const(as_path(atom)))
    for part in more:
        result = each(result, partial(_below, part=part))
    return result


def _below(head: Atom, part: Value) -> Value:
    return each(part, as_path(head).below)


def file_of(worlds: Worlds, module: str) -> Value:
    """``module.__file__``"""
    parts = module.split(".")
    if any(is_package(release, module) for release in worlds.releases):
        return const(KnownPath((*parts, "__init__.py")))
    return const(KnownPath((*parts[:-1], f"{parts[-1]}.py")))
