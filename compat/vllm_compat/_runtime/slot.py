"""One attribute of one module or class, and the layers that patches put on it."""

from __future__ import annotations

import abc
import difflib
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType
from typing import Any

from vllm_compat._declare.gates import is_importing_here
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._runtime import building, leftovers, refusals
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.owners import author, root_of

ABSENT: Any = object()
_NAMES = ("__module__", "__name__", "__qualname__")


class Unready(Exception):
    """The new code lives in a module whose import is still running."""


def not_found(owner: object, name: str) -> Refusal:
    similar = difflib.get_close_matches(name, list(getattr(owner, "__dict__", ())), n=1)
    hint = f" (there is '{similar[0]}')" if similar else ""
    return Refusal(
        f"{getattr(owner, '__name__', 'its owner')} has no '{name}'{hint}. See where it went with "
        "'vllm-compat check', or narrow the patch's range"
    )


def locate(target: Target) -> tuple[Any, str]:
    """The object whose attribute the target is, and the attribute's name."""
    owner: Any = sys.modules[target.module]
    for part in target.path[:-1]:
        try:
            owner = getattr(owner, part)
        except AttributeError:
            raise not_found(owner, part) from None
    name = target.name
    if is_a(owner, ModuleType) and name not in vars(owner):
        value = getattr(owner, name, ABSENT)
        if value is not ABSENT and name not in vars(owner):
            # A lazy module serves it. Patching that facade would leave the definition as it is.
            home = sys.modules.get(getattr(value, "__module__", None) or "")
            defined_as = getattr(value, "__name__", name)
            if home is None or vars(home).get(defined_as, ABSENT) is not value:
                raise Refusal("a lazy module computes it on each access. Target its definition")
            return home, defined_as
    return owner, name


def lookup(owner: Any, name: str) -> tuple[Any, Any]:
    """The raw attribute, descriptor and all, and the class or module that defines it."""
    for holder in owner.__mro__ if is_a(owner, type) else (owner,):
        if name in getattr(holder, "__dict__", ()):
            return vars(holder)[name], holder
    return (ABSENT if is_a(owner, type, ModuleType) else getattr(owner, name, ABSENT)), None


def home_of(holder: Any) -> str:
    return str(holder.__name__ if is_a(holder, ModuleType) else author(holder))


def _imported(reference: Target, *, as_method: bool) -> Any:
    if is_importing_here(reference.module):
        raise Unready
    value: Any = import_module(reference.module)
    for part in reference.path:
        raw, _ = lookup(value, part)
        value = getattr(value, part) if raw is ABSENT or not as_method else raw
    return value


def _refresh_abstract(cls: type) -> None:
    abc.update_abstractmethods(cls)
    subclasses: list[type] = type.__subclasses__(cls)
    for subclass in subclasses:
        _refresh_abstract(subclass)


class Slot:
    """Builds a stack of layers and puts it in place. `build` runs patch code; `commit` never."""

    # With no dict, a slot is not mistaken for a table that holds the original.
    __slots__ = (
        *("owner", "name", "target", "definer", "is_own", "is_native", "spare_references"),
        *("pristine", "base", "installed", "stale", "_names", "_is_renamed"),
    )

    def __init__(self, owner: Any, name: str, target: Target) -> None:
        self.owner, self.name, self.target = owner, name, target
        self.is_own = name in getattr(owner, "__dict__", ())
        #: Counted before anything here refers to the original.
        self.spare_references = leftovers.spare_references(vars(owner), name) if self.is_own else 0
        self.pristine, self.definer = lookup(owner, name)
        self.installed = self.pristine
        #: What this slot held since the last sweep for aliases.
        self.stale: list[Any] = []
        self.base = AttributeParts.of(self.pristine)
        inner = self.base.inner
        self._names = {key: getattr(inner, key) for key in _NAMES} if is_function(inner) else {}
        #: Whether the original is this slot's own, so that it is right to follow its aliases.
        self.is_native = self.is_own and (
            root_of(self._names.get("__module__") or author(inner)) == root_of(home_of(owner))
            or not (is_function(inner) or is_a(inner, type))
        )
        if not (self.is_native and self._names):
            qualname = f"{owner.__qualname__}.{name}" if is_a(owner, type) else name
            self._names = dict(zip(_NAMES, (home_of(owner), name, qualname), strict=True))
        if not self.is_own and is_a(owner, type) and is_function(inner):
            self.base = AttributeParts(
                building.inherited(owner, name, self.base), self.base.descriptor
            )
        self._is_renamed = False

    def is_intact(self) -> bool:
        return self.installed is self.pristine or lookup(self.owner, self.name)[0] is self.installed

    def build(self, variant: Variant, below: AttributeParts, *, reviewed: bool) -> AttributeParts:
        """The shape that results from putting one variant on top of `below`."""
        value, wraps = variant.implementation, variant.action == "wrap"
        if below.inner is ABSENT and variant.action != "add":
            raise not_found(self.owner, self.name)
        if is_a(value, Target):
            value = _imported(value, as_method=is_a(self.owner, type))
        if wraps:
            value = value(below.inner)
        new = AttributeParts.of(value)
        if is_a(self.owner, type) and is_function(new.inner) and new.descriptor is None:
            new = AttributeParts(
                new.inner, building.implied_descriptor(self.name, below), new.cache
            )
        elif not is_a(self.owner, type) and new.descriptor is not None:
            raise Refusal(
                f"a {type(new.descriptor).__name__} works only in a class. Give a function"
            )
        refusals.refuse_value(new.inner, below.inner)
        inner = building.fitted(new.inner, below.inner, self.owner, wraps=wraps)
        written = new.inner if is_function(new.inner) else inner
        same_descriptor = new.descriptor is None or type(new.descriptor) is type(below.descriptor)
        if same_descriptor and (
            problem := building.cannot_bind(written, below.inner, every_parameter=not reviewed)
        ):
            raise Refusal(problem)
        new = AttributeParts(inner, new.descriptor, new.cache)
        if is_function(inner) and inner is not below.inner:
            self._link(inner, below.inner, wraps)
        if below.inner is ABSENT:
            return new
        return below.holding(new) if is_function(inner) else AttributeParts.of(value)

    def _link(self, function: Any, below: Any, wraps: bool) -> None:
        attributes = vars(function)
        stays_abstract = wraps and self.is_own and getattr(below, "__isabstractmethod__", False)
        if is_function(below):
            attributes.update({**vars(below), **attributes})
            attributes.pop("__wrapped__", None)
            attributes["__wrapped__" if wraps else "__replaced__"] = below
            function.__doc__ = function.__doc__ or below.__doc__
        attributes.pop("__isabstractmethod__", None)
        if stays_abstract:
            function.__isabstractmethod__ = True

    def commit(self, shapes: Sequence[AttributeParts]) -> None:
        """Install the top of a built stack. With no stack, restore the original."""
        value = self.pristine
        ours = self.is_intact()
        if self._is_renamed:
            self.base.inner.__qualname__, self._is_renamed = self._names["__qualname__"], False
        if shapes:
            self._name([shape.inner for shape in shapes])
            value = shapes[-1].build(self.owner, self.name)
        if ours:  # Otherwise someone has overwritten it since, and it is theirs now.
            # What an instance keeps in a slot or behind a property is not in its dict.
            in_dict = self.name in getattr(self.owner, "__dict__", ())
            if shapes or self.is_own or not (in_dict or value is ABSENT):
                setattr(self.owner, self.name, value)
            elif in_dict:
                delattr(self.owner, self.name)
        for cache in (
            AttributeParts.of(self.pristine).cache,
            AttributeParts.of(self.installed).cache,
        ):
            if cache is not None:
                cache.cache_clear()
        self.stale.append(self.installed)
        self.installed = value
        if is_a(self.owner, abc.ABCMeta):
            _refresh_abstract(self.owner)

    def _name(self, stack: list[Any]) -> None:
        """Give every function a name that resolves, so that each still pickles by reference."""
        original = self.base.inner
        if not self._names or not is_function(stack[-1]) or stack[-1] is original:
            return
        function, qualname = stack[-1], self._names["__qualname__"]
        while function is not original and any(function is built for built in stack):
            for key, value in {**self._names, "__qualname__": qualname}.items():
                setattr(function, key, value)
            link = "__wrapped__" if "__wrapped__" in vars(function) else "__replaced__"
            function, qualname = vars(function).get(link), f"{qualname}.{link}"
        if function is original and self.is_native:
            original.__qualname__, self._is_renamed = qualname, True
