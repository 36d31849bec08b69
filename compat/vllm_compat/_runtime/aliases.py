"""Other references to a patched object: from-imports are repaired, the rest are named."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Collection, Iterator
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from vllm_compat._runtime.kinds import is_a

Namespace = dict[str, Any]
_SHARED = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset, range, ModuleType)


def has_identity(value: object) -> bool:
    """False for values that unrelated names share by chance, such as 0, () or torch.float16."""
    kind = type(value)
    is_enum_member = any(base.__module__ == "enum" for base in kind.__mro__)
    return not (is_a(value, *_SHARED) or is_enum_member or kind.__module__ in ("torch", "numpy"))


def namespaces(since: str | None = None) -> list[Namespace]:
    """The globals of every module, or of module `since` and those that finished loading after it.

    Nothing is asked of a module but its dict: getattr on lazy ones would import half the world.
    """
    while True:
        found = []
        try:
            for name, module in reversed(sys.modules.items()):
                if is_a(module, ModuleType):
                    found.append(object.__getattribute__(module, "__dict__"))
                if name == since:
                    break
        except RuntimeError:  # Another thread imported something meanwhile.
            continue
        return list({id(space): space for space in found}.values())


class Index:
    """Where each object is bound, so that many patches share one pass over the modules."""

    def __init__(self, wanted: Collection[int], since: str | None = None) -> None:
        self._places: dict[int, list[tuple[Namespace, str]]] = {key: [] for key in wanted}
        keys = self._places.keys()
        for space in namespaces(since) if wanted else ():
            if not keys.isdisjoint(map(id, list(space.values()))):
                for name, value in list(space.items()):
                    if id(value) in keys:
                        self._places[id(value)].append((space, name))

    def of(self, value: object) -> list[tuple[Namespace, str]]:
        return [(s, name) for s, name in self._places[id(value)] if s.get(name) is value]


def spare_references(space: Any, name: str) -> int:
    """How many references ``space[name]`` has besides that one. It spares most heap searches."""
    control = {name: object()}
    return sys.getrefcount(space[name]) - sys.getrefcount(control[name])


def _named(container: object, spaces: list[Namespace]) -> str | None:
    for space in spaces:
        for name, value in list(space.items()):
            if value is container:
                return f"{space.get('__name__')}.{name}"
    return None


def _parts(functions: list[Any], original: object) -> Iterator[object]:
    """The containers through which a patch's own functions hold the original."""
    seen = {id(original)}
    while functions:
        function = functions.pop()
        if type(function) is FunctionType and id(function) not in seen:
            seen.add(id(function))
            cells = function.__closure__ or ()
            yield from (function.__defaults__, function.__kwdefaults__, vars(function), *cells)
            functions += gc.get_referents(*cells)


def holders(value: object, layers: list[Any], *ours: object) -> list[str]:
    """Describe what holds `value` beyond repair: tables, defaults, partials, closures, methods."""
    spaces = namespaces()
    known = set(map(id, (*ours, *_parts(layers, value), *spaces)))
    return list(dict.fromkeys(_described(value, known, spaces)))


def _described(value: object, known: set[int], spaces: list[Namespace]) -> Iterator[str]:
    for holder in gc.get_referrers(value):
        if id(holder) in known or is_a(holder, FrameType):
            continue
        if is_a(holder, MethodType):
            yield f"a bound method of an existing {type(holder.__self__).__name__}"
        elif is_a(holder, CellType):
            yield "a closure"
        elif is_a(holder, dict) and holder.get("__wrapped__") is value:
            continue  # Its closure is reported.
        elif is_a(holder, dict, list, set, tuple, functools.partial, staticmethod):
            name = _named(holder, spaces)
            yield f"the {type(holder).__name__} {name}" if name else _anonymous(holder, spaces)


def _anonymous(container: object, spaces: list[Namespace]) -> str:
    for space in spaces:
        for name, value in list(space.items()):
            if type(value) is FunctionType and (
                value.__defaults__ is container or value.__kwdefaults__ is container
            ):
                return f"a default argument of {space.get('__name__')}.{name}"
    return f"a {type(container).__name__}"
