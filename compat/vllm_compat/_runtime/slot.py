"""One attribute of one module or class, and the layers that patches put on it."""

from __future__ import annotations

import abc
import contextlib
import difflib
import sys
from collections.abc import Sequence
from importlib import import_module
from types import MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

from vllm_compat._declare.gates import is_importing_here
from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._resolve import causes
from vllm_compat._runtime import building, caches, kernels, leftovers, refusals, tracers
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.owners import author, root_of

ABSENT: Any = object()
_NAMES = ("__module__", "__name__", "__qualname__")
_BUILT_IN_METHODS = (WrapperDescriptorType, MethodDescriptorType)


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
            owner = tracers.beneath(getattr(owner, part))
        except AttributeError:
            raise not_found(owner, part) from None
    name = target.name
    if is_a(owner, ModuleType) and name not in vars(owner):
        value = tracers.beneath(getattr(owner, name, ABSENT))
        if value is not ABSENT and name not in vars(owner):
            # A lazy module serves it. Patching that facade would leave the definition as it is.
            home = sys.modules.get(getattr(value, "__module__", None) or "")
            defined_as = getattr(value, "__name__", name)
            if home is None or lookup(home, defined_as)[0] is not value:
                raise Refusal(causes.COMPUTED)
            return home, defined_as
    return owner, name


def lookup(owner: Any, name: str) -> tuple[Any, Any]:
    """The raw attribute, with its descriptor but under any tracer, and what defines it."""
    for holder in owner.__mro__ if is_a(owner, type) else (owner,):
        if name in getattr(holder, "__dict__", ()):
            return tracers.beneath(vars(holder)[name]), holder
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


def _family(cls: type) -> list[type]:
    """A class and all that derive from it, each after its base."""
    family = [cls]
    for member in family:
        family += type.__subclasses__(member)
    return family


def _only_traces_a_base(owner: Any, name: str) -> bool:
    """Whether a class has this attribute only because a tracer wrapped the inherited one."""
    if not is_a(owner, type) or not tracers.is_tracer(vars(owner).get(name)):
        return False
    inherited = next((vars(base)[name] for base in owner.__mro__[1:] if name in vars(base)), ABSENT)
    return tracers.beneath(inherited) is lookup(owner, name)[0]


def _is_found_by_name(cls: type) -> bool:
    value: Any = sys.modules.get(cls.__module__)
    for part in cls.__qualname__.split("."):
        value = getattr(value, "__dict__", {}).get(part)
    return value is cls


class Slot:
    """Builds a stack of layers and puts it in place. `build` runs patch code; `commit` never."""

    # With no dict, a slot is not mistaken for a table that holds the original.
    __slots__ = (
        *("owner", "name", "target", "definer", "is_own", "is_native", "spare_references"),
        *("pristine", "base", "installed", "stale", "cautions"),
        *("_names", "_is_renamed", "_renamed_class"),
    )

    def __init__(self, owner: Any, name: str, target: Target) -> None:
        self.owner, self.name, self.target = owner, name, target
        own = getattr(owner, "__dict__", {})
        self.is_own = name in own and not _only_traces_a_base(owner, name)
        #: Counted before anything here refers to the original.
        self.spare_references = leftovers.spare_references(own, name) if self.is_own else 0
        self.pristine, self.definer = lookup(owner, name)
        self.installed = self.pristine
        #: What this slot held since the last sweep for aliases.
        self.stale: list[Any] = []
        #: Warnings that could only be found out before anything was installed.
        self.cautions: list[str] = []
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
        is_method = is_function(inner) or type(inner) in _BUILT_IN_METHODS
        if not self.is_own and is_a(owner, type) and is_method:
            self.base = AttributeParts(
                building.inherited(owner, name, self.base), self.base.descriptor
            )
        elif is_method and self.base.cache and caches.has_results_to_keep(self.base.cache):
            self.base = self.base._replace(inner=building.through_cache(self.base))
        self._is_renamed = False
        self._renamed_class: type | None = None

    def is_intact(self) -> bool:
        return self.installed is self.pristine or lookup(self.owner, self.name)[0] is self.installed

    def build(self, variant: Variant, below: AttributeParts, *, reviewed: bool) -> AttributeParts:
        """The shape that results from putting one variant on top of `below`."""
        value, wraps = variant.implementation, variant.action == "wrap"
        if below.inner is ABSENT and variant.action != "add":
            raise not_found(self.owner, self.name)
        if is_a(value, Target):
            value = _imported(value, as_method=is_a(self.owner, type))
        if variant.kernel:
            return AttributeParts(kernels.stand_in(below.inner, value, self.target.module))
        if wraps:
            value = value(below.inner)
        new = AttributeParts.of(value)
        if is_a(self.owner, type) and is_function(new.inner) and new.descriptor is None:
            new = AttributeParts(
                new.inner, building.implied_descriptor(self.name, below), new.cache
            )
        elif not is_a(self.owner, type) and new.descriptor is not None:
            raise Refusal(causes.ONLY_IN_A_CLASS)
        refusals.refuse_value(new.inner, below.inner)
        if below.inner is ABSENT and new.descriptor is None:
            refusals.refuse_addition(self.owner, self.name, new.inner)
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
            self._store(value, restoring=not shapes)
            self._reach_traced_subclasses(value)
        self._name_class(value if shapes else None)
        old, new = AttributeParts.of(self.installed).cache, AttributeParts.of(value).cache
        if old is not None and new is not None:
            caches.carry_attributes(old, new)
        self.stale.append(self.installed)
        self.installed = value
        if is_a(self.owner, abc.ABCMeta):
            for cls in _family(self.owner):
                abc.update_abstractmethods(cls)

    def _store(self, value: Any, *, restoring: bool) -> None:
        # What an instance keeps in a slot or behind a property is not in its dict.
        own = getattr(self.owner, "__dict__", {})
        if tracers.is_tracer(own.get(self.name)) and value is not ABSENT:
            tracers.put_beneath(own[self.name], value)
        elif not restoring or self.is_own or not (self.name in own or value is ABSENT):
            setattr(self.owner, self.name, value)
        elif self.name in own:
            delattr(self.owner, self.name)

    def _reach_traced_subclasses(self, value: Any) -> None:
        """A tracer on an inherited method holds the base's, and leaves a copy when it is undone."""
        if not (tracers.kinds() and is_a(self.owner, type)) or value is ABSENT:
            return
        for subclass in _family(self.owner)[1:]:
            held = vars(subclass).get(self.name, ABSENT)
            if held is ABSENT or tracers.beneath(held) is not self.installed:
                continue
            if tracers.is_tracer(held):
                tracers.put_beneath(held, value)
            elif is_function(held) and self.installed is not self.pristine:
                setattr(subclass, self.name, value)

    def _name_class(self, value: Any) -> None:
        """A class that was made in a function pickles only under the name that it now has."""
        if (renamed := self._renamed_class) is not None:
            renamed.__module__, renamed.__qualname__ = building.RENAMED.pop(renamed)
            self._renamed_class = None
        is_new_class = is_a(value, type) and value is not self.pristine
        if is_new_class and is_a(self.owner, type, ModuleType) and not _is_found_by_name(value):
            made_as = value.__module__, value.__qualname__
            with contextlib.suppress(TypeError):  # A built-in type, which cannot be renamed.
                value.__module__ = self._names["__module__"]
                value.__qualname__ = self._names["__qualname__"]
                building.RENAMED[value], self._renamed_class = made_as, value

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
