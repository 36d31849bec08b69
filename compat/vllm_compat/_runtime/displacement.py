"""What has become of a patch's function since: has another package taken its place, and calls it?

Nothing is counted on the call path, so "calls it" is read from the newcomer: its closure, its
defaults, and the globals and attributes that its code names.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, MethodType, ModuleType
from typing import Any, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._runtime import aliases, tracers
from vllm_compat._runtime.building import AttributeParts, is_a, is_function
from vllm_compat._runtime.import_hook import last_import
from vllm_compat._runtime.owners import author, foreign_owner, module_text, root_of
from vllm_compat._runtime.slot import ABSENT, locate, lookup

_MAX_OBJECTS = 5000
_NOT_A_PATCHER = {"torch", "triton", "numpy", "transformers", *sys.stdlib_module_names}
IsOurs = Callable[[Any], bool]


class Reference(NamedTuple):
    value: Any
    #: Puts something else in its place. None where the language holds it, as for ``super()``.
    put: Callable[[Any], None] | None = None


class Newcomer(NamedTuple):
    """What calls of a target go to, somewhere, in place of what the patch left."""

    #: The module whose code it is.
    owner: str | None
    #: The name under which it stands.
    place: Target
    #: Its ways to the patch's function. Empty if it never calls it.
    references: tuple[Reference, ...]


def resolved(target: Target) -> tuple[Any, Any]:
    """The class or module that a target's name leads through now, and what it holds."""
    first: Any = _globals(target.module).get(target.path[0])
    if is_a(first, functools.partial) and len(target.path) == 2:  # In the place of a class.
        return first.func, lookup(first.func, target.name)[0]
    try:
        owner, name = locate(target)
        return owner, lookup(owner, name)[0]
    except Exception:
        return None, None


def newcomer(place: Target, target: Target, is_ours: IsOurs) -> Newcomer:
    owner, value = resolved(place)
    homes = target.module, place.module if place.root == target.root else target.root
    taker = None if value is ABSENT else foreign_owner(value, *homes)
    if len(place.path) > 1:
        taker = taker or foreign_owner(_globals(place.module).get(place.path[0]), *homes)
    if place != target and is_a(owner, type):
        at_home = Target(owner.__module__, (owner.__name__, place.name))
        place = at_home if _globals(owner.__module__).get(owner.__name__) is owner else place
    return Newcomer(taker, place, tuple(_ways(value, owner, place.name, target.root, is_ours)))


def leads_to(place: Target, target: Target, is_ours: IsOurs) -> bool:
    owner, value = resolved(place)
    return any(True for _ in _ways(value, owner, target.name, target.root, is_ours))


def _ways(start: Any, owner: Any, name: str, upstream: str, is_ours: IsOurs) -> Iterator[Reference]:
    waiting = [(Reference(start), owner)]
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_OBJECTS:
        reference, holder = waiting.pop()
        value = tracers.beneath(reference.value)
        value = AttributeParts.of(value.__func__ if is_a(value, MethodType) else value).inner
        if is_ours(value):
            yield reference
        elif id(value) not in seen:
            seen.add(id(value))
            waiting += _next_steps(value, holder, name, upstream)


def _next_steps(value: Any, owner: Any, name: str, upstream: str) -> list[tuple[Reference, Any]]:
    """What calling a value may go on to call, each with what ``self`` would be there."""
    if is_function(value):
        return [(found, owner) for found in _used_by(value, owner, name, upstream)]
    if is_a(value, functools.partial):
        parts = (value.func, *value.args, *value.keywords.values())
        return [(Reference(part), owner) for part in parts]
    if is_a(value, type):
        return [(Reference(base), owner) for base in value.__bases__]
    if is_a(value, dict) and len(value) <= 100:
        return [(_item(value, key), owner) for key in list(value)]
    call = lookup(type(value), "__call__")[0]
    return [(Reference(call), value)] if is_function(call) else []


def _used_by(function: Any, owner: Any, name: str, upstream: str) -> Iterator[Reference]:
    found = [
        Reference(content, functools.partial(setattr, cell, "cell_contents"))
        for cell, content in aliases.cells(function)
    ]
    yield from found
    if root_of(author(function)) in (upstream, *_NOT_A_PATCHER) and author(function) != "__main__":
        return  # A decorator's wrapper hands on to its closure. Upstream's code goes by the name.
    defaults = function.__defaults__ or ()
    for at, default in enumerate(defaults):
        yield Reference(default, functools.partial(_set_default, function, at))
    yield from (_item(function.__kwdefaults__, key) for key in function.__kwdefaults__ or ())
    names = _names(function.__code__)
    named = [_item(function.__globals__, key) for key in names if key in function.__globals__]
    yield from named
    for holder in (owner, *(reference.value for reference in (*found, *named))):
        yield from _attributes(holder, names)
    if "super" in names and name in names and is_a(owner, type):
        definers = [vars(base)[name] for base in owner.__mro__ if name in vars(base)]
        inners = [AttributeParts.of(tracers.beneath(raw)).inner for raw in definers]
        at = next((at for at, inner in enumerate(inners) if inner is function), 0)
        yield from map(Reference, definers[at + 1 : at + 2])


def _names(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names(constant)
        elif isinstance(constant, str):  # As in getattr(self, "_original").
            names.add(constant)
    return names


def _item(table: dict[Any, Any], key: object) -> Reference:
    return Reference(table.get(key), functools.partial(table.__setitem__, key))


def _attributes(holder: Any, names: set[str]) -> Iterator[Reference]:
    for space in holder.__mro__ if is_a(holder, type) else (holder,):
        try:
            own = object.__getattribute__(space, "__dict__")
        except AttributeError:
            continue
        for key in names.intersection(own):
            is_its_own_name = getattr(AttributeParts.of(own[key]).inner, "__name__", "") == key
            put = None if is_a(space, type) and is_its_own_name else _setter(space, key)
            yield Reference(own[key], put)
        names = names.difference(own)


def _setter(holder: object, name: str) -> Callable[[Any], None]:
    return functools.partial(setattr, holder, name)


def _set_default(function: Any, at: int, value: object) -> None:
    defaults = function.__defaults__
    function.__defaults__ = (*defaults[:at], value, *defaults[at + 1 :])


@functools.lru_cache(maxsize=8)
def _modules_of(root: str, as_of: object) -> list[tuple[str, dict[str, Any]]]:
    prefix = f"{root}."
    below = [name for name in list(sys.modules) if name.startswith(prefix)]
    return [(name, _globals(name)) for name in (root, *below)]


@functools.lru_cache(maxsize=4096)
def _modules_with(name: str, root: str, as_of: object) -> list[str]:
    """Cached, as a serving process publishes its status every second."""
    return [module for module, space in _modules_of(root, as_of) if name in space]


def forget_modules() -> None:
    _modules_of.cache_clear()
    _modules_with.cache_clear()


def swaps(target: Target) -> tuple[list[Target], bool]:
    """Another package may leave a definition alone, and assign to the modules that import it.

    Returns those places, and says whether some of upstream still uses the original.
    """
    name, rest = target.path[0], target.path[1:]
    original = tracers.beneath(_globals(target.module).get(name))
    if not callable(original):
        return [], True
    registered = _globals("vllm.model_executor.custom_op").get("op_registry_oot", {}).get(name)
    if rest and registered and any(base is original for base in registered.__mro__[1:]):
        # vLLM makes an instance of this class wherever the original is called.
        place = Target(registered.__module__, (registered.__name__, *rest))
        return [place], False
    found, keepers = [], []
    for module in _modules_with(name, target.root, last_import()):
        value = tracers.beneath(_globals(module).get(name))
        if value is original:
            keepers.append(module)
        elif callable(value) and root_of(author(value)) != target.root and _imports(module, name):
            found.append(Target(module, target.path))
    return found, not found or any(_uses(module, name) for module in keepers)


def _globals(module: str) -> dict[str, Any]:
    found = sys.modules.get(module)
    return object.__getattribute__(found, "__dict__") if is_a(found, ModuleType) else {}


def _uses(module: str, name: str) -> bool:
    """Whether a module does more with a name than define it, annotate with it or hand it on."""
    use = rf"(?<!def )(?<!class )\b{name}[(.]|[(=] ?{name}\b|return {name}\b"
    return _has(use, module, _globals(module).get("__file__"))


def _imports(module: str, name: str) -> bool:
    """Whether a module, as it was written, takes this name from its own package."""
    statement = rf"from\s+(\.|{root_of(module)}\b)[\w.]*\s+import\s+(\([^)]*|.*)\b{name}\b"
    return _has(statement, module, _globals(module).get("__file__"))


@functools.lru_cache(maxsize=1024)
def _has(pattern: str, module: str, file: object) -> bool:
    """Each file is read once, although the status is published again and again."""
    return re.search(pattern, module_text(module)) is not None


def hand_down(
    references: Sequence[Reference], below: AttributeParts, owner: Any, name: str
) -> None:
    """Point a newcomer at what lay below a wrap, which will now run on top and must not twice."""
    for reference in references:
        held = tracers.beneath(reference.value)
        if reference.put is None:
            continue
        if is_a(held, MethodType):
            reference.put(MethodType(below.inner, held.__self__))
        else:
            reference.put(AttributeParts.of(held)._replace(inner=below.inner).build(owner, name))
