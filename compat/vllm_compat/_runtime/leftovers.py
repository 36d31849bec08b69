"""Naming the references to an original that cannot be repaired."""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Iterator
from itertools import islice
from types import CellType, MethodType
from typing import Any

from vllm_compat._runtime import aliases, tracers
from vllm_compat._runtime.building import BUILT, AttributeParts, is_a, is_function
from vllm_compat._runtime.owners import root_of

_MOST = 5


def spare_references(space: Any, name: str) -> int:
    """How many references ``space[name]`` has besides that one. It spares most heap searches."""
    if tracers.is_tracer(space[name]):
        return 1  # They cannot be counted through it.
    control: Any = {name: staticmethod(lambda: None)}
    spare = sys.getrefcount(space[name]) - sys.getrefcount(control[name])
    if is_a(space[name], staticmethod, classmethod):
        spare += sys.getrefcount(space[name].__func__) - sys.getrefcount(control[name].__func__)
    return spare


def _parts(functions: list[Any], original: object) -> Iterator[object]:
    """The containers through which a patch's own functions hold the original."""
    seen = {id(original)}
    while functions:
        function = functions.pop()
        if is_function(function) and id(function) not in seen:
            seen.add(id(function))
            yield from (function.__defaults__, function.__kwdefaults__, vars(function))
            for cell, content in aliases.cells(function):
                yield cell
                functions.append(content)


def _labels(containers: list[Any], spaces: list[aliases.Namespace]) -> dict[int, str]:
    wanted, labels = set(map(id, containers)), {}
    for space in spaces if wanted else ():
        for name, value in list(space.items()):
            if id(value) in wanted:
                labels[id(value)] = f"the {type(value).__name__} {space.get('__name__')}.{name}"
            elif is_function(value):
                for key in wanted & {id(value.__defaults__), id(value.__kwdefaults__)}:
                    labels[key] = f"a default argument of {space.get('__name__')}.{name}"
    return labels


def holders(value: object, descriptor: object, package: str) -> list[str]:
    """Describe a few of the things that hold `value`, besides modules and patches."""
    spaces = aliases.namespaces()
    known = set(map(id, (descriptor, *_parts(list(BUILT), value), *spaces)))
    found: dict[str, None] = {}
    containers = []
    for holder in gc.get_referrers(value):
        if id(holder) in known or is_a(holder, AttributeParts):
            continue
        if is_a(holder, MethodType):
            found[f"a bound method of an existing {type(holder.__self__).__name__}"] = None
        elif is_a(holder, CellType) and not is_a(value, type):
            found["a closure"] = None
        elif is_a(holder, dict) and ("__wrapped__" in holder or "__dataclass_fields__" in holder):
            continue  # A decorator, whose closure counts, or the class that slots=True discarded.
        elif is_a(holder, dict) and id(value) not in map(id, list(holder.values())):
            continue  # Nothing is called through a key.
        elif is_a(holder, dict, list, set, tuple, functools.partial, staticmethod):
            containers.append(holder)
        elif root_of(type(holder).__module__) == package and not is_a(value, type):
            found[f"an existing {type(holder).__name__}"] = None
    labels = _labels(containers, spaces)
    for holder in containers:
        # Python itself keeps every class in nameless tuples and dicts.
        if id(holder) in labels or not is_a(value, type):
            found[labels.get(id(holder), f"a {type(holder).__name__}")] = None
    return list(islice(found, _MOST))
