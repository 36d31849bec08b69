"""Finding the names that a patched object goes by in other modules."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from types import CellType, CodeType, ModuleType
from typing import Any

from vllm_compat._runtime import tracers
from vllm_compat._runtime.building import AttributeParts, is_a, is_function
from vllm_compat._runtime.owners import author, module_text, root_of

Namespace = dict[str, Any]
NameRef = tuple[Namespace, str]
_DICT = vars(ModuleType)["__dict__"].__get__
_SHARED = (type(None), bool, int, float, complex, str, bytes, tuple, frozenset, range, ModuleType)


def has_identity(value: object) -> bool:
    """False for values that unrelated names share by chance, such as 0, () or torch.float16."""
    kind = type(value)
    is_enum_member = any(base.__module__ == "enum" for base in kind.__mro__)
    is_shared = is_a(value, *_SHARED) or kind.__module__ in ("torch", "numpy")
    return is_a(value, type) or not (is_shared or is_enum_member)


def namespaces(since: str | None = None) -> list[Namespace]:
    """The globals of every module, or of module `since` and those that finished loading after it.

    Nothing is asked of a module but its dict: getattr on lazy ones would import half the world.
    """
    modules = list(sys.modules.values()) if since is None else _loaded_since(since)
    unique = dict(zip(map(id, modules), modules, strict=True)).values()
    return [_DICT(module) for module in unique if issubclass(type(module), ModuleType)]


def _loaded_since(name: str) -> list[ModuleType]:
    try:
        later = takewhile(lambda item: item[0] != name, reversed(sys.modules.items()))
        return [*(module for _, module in later), sys.modules[name]]
    except (RuntimeError, KeyError):  # Another thread has changed sys.modules meanwhile.
        return list(sys.modules.values())


class AliasIndex:
    """Where each object is bound, so that many patches share one pass over the modules."""

    def __init__(self, wanted: Collection[int], since: str | None = None) -> None:
        self._places: dict[int, list[NameRef]] = {key: [] for key in wanted}
        keys, wrappers = self._places.keys(), set(map(id, tracers.kinds()))
        for space in namespaces(since) if wanted else ():
            values = list(space.values())
            is_traced = bool(wrappers) and not wrappers.isdisjoint(map(id, map(type, values)))
            if is_traced or not keys.isdisjoint(map(id, values)):
                for name, value in list(space.items()):
                    key = id(tracers.beneath(value) if is_traced else value)
                    if key in keys:
                        self._places[key].append((space, name))

    def of(self, value: object) -> list[NameRef]:
        places = self._places.get(id(value), ())
        return [(s, name) for s, name in places if tracers.beneath(s.get(name)) is value]


def importers_of_constant(module: str, name: str, value: object) -> list[NameRef]:
    """A constant's identity proves nothing, so the importer's own text has to."""
    statement = re.compile(
        rf"from\s+[\w.]*\b{module.rpartition('.')[2]}\s+import\s+(\*|(\([^)]*|.*)\b{name}\b(?! as))"
    )
    return [
        (space, name)
        for space in namespaces()
        if name in space
        and space[name] is value
        and statement.search(module_text(space.get("__name__", "")))
    ]


def cells(function: object) -> Iterator[tuple[CellType, Any]]:
    for cell in getattr(function, "__closure__", None) or () if is_function(function) else ():
        try:
            yield cell, cell.cell_contents
        except ValueError:  # Not assigned yet.
            continue


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def globals_reached(new: Iterable[object], upstream: str) -> set[tuple[int, str]]:
    """The global names that a patch's code uses, directly or through its own helpers.

    Where one of them is the original, it is the patch's saved copy: repairing it would recurse.
    """
    waiting = [AttributeParts.of(value).inner for value in new]
    modules = {author(value) for value in waiting}
    packages = {root_of(module) for module in modules} - {upstream} | {"vllm_compat", "functools"}
    reached: set[tuple[int, str]] = set()
    seen: set[int] = set()
    while waiting:
        value = AttributeParts.of(waiting.pop()).inner
        if id(value) in seen or not (
            author(value) in modules or root_of(author(value)) in packages
        ):
            continue
        seen.add(id(value))
        if is_function(value):
            names, spaces = set(_names(value.__code__)), [value.__globals__]
            enclosed = [content for _, content in cells(value)]
            for used in (*enclosed, *map(value.__globals__.get, names)):
                if is_a(used, ModuleType) and root_of(vars(used)["__name__"]) in packages:
                    spaces.append(vars(used))
            reached.update((id(space), name) for space in spaces for name in names)
            waiting += [*enclosed, *(space.get(name) for space in spaces for name in names)]
        elif is_a(value, functools.partial):
            waiting += [value.func, *value.args, *value.keywords.values()]
            packages.add(root_of(author(value.func)))
        else:
            waiting += vars(value).values() if is_a(value, type) else [type(value)]
    return reached
