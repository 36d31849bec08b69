"""Building what gets installed: a plain function of the target's kind, under the target's name."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from types import CellType, FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from vllm_compat._resolve import causes
from vllm_compat._resolve.flavours import can_stand_in
from vllm_compat._runtime import caches

_ATTRIBUTES = (property, functools.cached_property)
#: Every function that a patch has built and that is still alive, in place or not.
BUILT: WeakSet[FunctionType] = WeakSet()
#: Classes that go by their target's name, each with the module and the name that it was made with.
RENAMED: WeakKeyDictionary[type, tuple[str, str]] = WeakKeyDictionary()


class Refusal(Exception):
    """The cause, and the way out, of a change that would crash or silently do nothing."""


def is_a(value: object, *classes: type) -> bool:
    """isinstance that asks the value nothing: proxies lie, and vLLM's placeholders raise."""
    return issubclass(type(value), classes)


def is_function(value: object) -> bool:
    return type(value) is FunctionType


def is_ours(value: Any) -> bool:
    return is_function(value) and value in BUILT


class AttributeParts(NamedTuple):
    """An attribute taken apart: what is inside, and the descriptor and cache around it."""

    inner: Any
    descriptor: Any = None
    cache: Any = None

    @classmethod
    def of(cls, raw: Any) -> AttributeParts:
        inner, descriptor = raw, raw
        if is_a(raw, staticmethod, classmethod):
            inner = raw.__func__
        elif is_a(raw, property):
            inner = raw.fget
        elif is_a(raw, functools.cached_property):
            inner = raw.func
        else:
            descriptor = None
        if is_a(inner, caches.LRU_CACHE):
            return cls(inner.__wrapped__, descriptor, inner)
        return cls(inner, descriptor)

    @property
    def is_attribute(self) -> bool:
        return is_a(self.descriptor, *_ATTRIBUTES)

    def holding(self, new: AttributeParts) -> AttributeParts:
        """This shape around a new inside. A descriptor or cache that comes with it is kept."""
        if new.descriptor is not None and new.is_attribute != self.is_attribute:
            raise Refusal(causes.PROPERTY)
        return AttributeParts(new.inner, new.descriptor or self.descriptor, new.cache or self.cache)

    def build(self, owner: object, name: str) -> Any:
        value, descriptor = self.inner, self.descriptor
        if self.cache is not None:
            value = caches.around(value, self.cache)
        if is_a(descriptor, property):
            return descriptor.getter(value)
        if descriptor is not None:
            value = type(descriptor)(value)
        if is_a(value, functools.cached_property):
            value.__set_name__(owner, name)
        return value


def implied_descriptor(name: str, old: AttributeParts) -> Any:
    """What a function needs around it in a class, to be called as `old` was."""
    if old.descriptor is not None or is_function(old.inner):
        return None
    if name in ("__init_subclass__", "__class_getitem__"):
        return classmethod(flavour)  # Only its type is used.
    if not hasattr(type(old.inner), "__get__"):
        return staticmethod(flavour) if callable(old.inner) else None
    if type(old.inner) in (WrapperDescriptorType, MethodDescriptorType):
        return None
    raise Refusal(
        f"it is a {type(old.inner).__name__}, which a plain function cannot stand in for. "
        "Give another of that kind"
    )


def flavour(function: object) -> str:
    if inspect.isasyncgenfunction(function):
        return "an async generator"
    if inspect.iscoroutinefunction(function):
        return "async"
    return "a generator" if inspect.isgeneratorfunction(function) else "sync"


def _forwarder(call: Callable[..., Any], kind: str) -> Any:
    def plain(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from call(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        source = call(*args, **kwargs)
        step = source.__anext__()
        while True:
            try:
                item = await step
            except StopAsyncIteration:
                return
            try:
                sent = yield item
            except GeneratorExit:
                await source.aclose()
                raise
            except BaseException as error:
                step = source.athrow(error)
            else:
                step = source.__anext__() if sent is None else source.asend(sent)

    kinds = {"a generator": generator, "async": coroutine, "an async generator": async_generator}
    return kinds.get(kind, plain)


def _same_flavour(new: Any, old: Any, wraps: bool) -> Any:
    has, needs = flavour(new), flavour(old)
    decorated = flavour(inspect.unwrap(old))
    if can_stand_in(has, needs, decorated, wraps=wraps):
        # A sync function hands on the original's coroutine or generator.
        fits_as_it_is = is_function(new) if has == needs else has != "sync"
        return new if fits_as_it_is else _forwarder(new, needs)
    hint = ", with upstream's decorators (such as contextmanager)" if has == decorated else ""
    raise Refusal(f"upstream's is {needs} and the new one is {has}. Write the same kind{hint}")


def _calls_bare_super(function: FunctionType) -> bool:
    if "super" not in function.__code__.co_names:
        return False
    steps = [i for i in dis.get_instructions(function) if i.opname not in ("PRECALL", "PUSH_NULL")]
    return any(
        load.argval == "super"
        and load.opname == "LOAD_GLOBAL"
        and (after.argval == "__class__" or (after.opname.startswith("CALL") and not after.arg))
        for load, after in pairwise(steps)
    )


def _closure_for(function: FunctionType, owner: object) -> tuple[CellType, ...] | None:
    """The function's closure, with the cell that ``super()`` reads pointing at its new class."""
    closure, free = function.__closure__, function.__code__.co_freevars
    if not isinstance(owner, type) or not _calls_bare_super(function):
        return closure
    if closure is None or "__class__" not in free:
        raise Refusal(causes.bare_super(owner.__name__))
    at = free.index("__class__")
    if owner in closure[at].cell_contents.__mro__[1:]:
        raise Refusal(
            f"the new method comes from a subclass of {owner.__name__}, where super() means the "
            "very method it displaces. Use wrap(), which hands you the original"
        )
    return (*closure[:at], CellType(owner), *closure[at + 1 :])


def own_copy(function: FunctionType, owner: object, *, fresh: bool = False) -> FunctionType:
    """A function that may be renamed. It runs the same code object, so it costs nothing per call.

    A copy also keeps the author's own references apart from aliases of the target, which revert
    must find. Only a closure that a factory has just made (`fresh`) is used as it is.
    """
    closure = _closure_for(function, owner)
    is_local = "<locals>" in getattr(function.__code__, "co_qualname", function.__qualname__)
    if not (fresh and not is_ours(function) and is_local and closure is function.__closure__):
        source = function
        function = FunctionType(source.__code__, source.__globals__, None, None, closure)
        functools.update_wrapper(function, source)
        function.__dict__ = dict(vars(source))
        function.__defaults__, function.__kwdefaults__ = source.__defaults__, source.__kwdefaults__
    BUILT.add(function)
    return function


def fitted(new: Any, old: Any, owner: object, *, wraps: bool) -> Any:
    """What to install for `new` where `old` was. Both are without descriptor and cache."""
    if new is old:
        return new
    if any(kind.__module__.startswith(("wrapt", "_wrappers")) for kind in type(new).__mro__):
        raise Refusal("it is a wrapt proxy, which torch.compile skips. Use a plain function")
    if not is_function(old):
        if wraps and new is None:
            raise Refusal("the factory returned None. Return the new value")
        return own_copy(new, owner, fresh=wraps) if is_function(new) else new
    if not callable(new) and wraps:
        raise Refusal(
            f"the new value is {type(new).__name__}, not a function. "
            "Return the new function from the factory"
        )
    if not callable(new):
        raise Refusal(causes.NOT_A_FUNCTION)
    if is_function(new):
        new = own_copy(new, owner, fresh=wraps)
    return _same_flavour(new, old, wraps)


def through_cache(shape: AttributeParts) -> Any:
    """Stands for a cached function, and answers with the results that it already has."""
    function: Any = functools.wraps(shape.inner)(_forwarder(shape.cache, "sync"))
    BUILT.add(function)
    return function


def inherited(owner: type, name: str, shape: AttributeParts) -> Any:
    """Stands for an inherited function, and finds it at call time to see later patches to bases."""

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(owner, self), name)(*args, **kwargs)

    def constructor(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        # object.__init__ ignores what __new__ takes, but only while nothing overrides __init__.
        order = type(self).__mro__
        after = next(base for base in order[order.index(owner) + 1 :] if name in vars(base))
        if after is object and any("__new__" in vars(base) for base in order[:-1]):
            return None
        return method(self, *args, **kwargs)

    def static(*args: Any, **kwargs: Any) -> Any:
        return getattr(super(owner, owner), name)(*args, **kwargs)

    def attribute(self: Any) -> Any:
        base = next(base for base in owner.__mro__[1:] if name in vars(base))
        return AttributeParts.of(vars(base)[name]).inner(self)

    call = static if is_a(shape.descriptor, staticmethod) else method
    chosen: Any = attribute if shape.is_attribute else call
    if shape.inner is object.__init__:
        chosen = constructor
    kind = flavour(shape.inner)
    return functools.wraps(shape.inner)(chosen if kind == "sync" else _forwarder(chosen, kind))


def cannot_bind(new: Any, old: Any, *, every_parameter: bool) -> str | None:
    """Why `new` cannot take upstream's calls.

    Which optional parameters upstream really passes is for `check` to say. Here one plausible call
    has to bind, or, on unreviewed code, a call that passes every parameter.
    """
    if not (is_function(new) and is_function(old)):
        return None
    takes = inspect.signature(new, follow_wrapped=False)
    given = inspect.signature(old).parameters.values()
    named = [p for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    if len(named) < len(given) and not every_parameter:
        return None
    required = [p for p in named if p.default is p.empty]
    problem = None
    for call in [named] if every_parameter else [named, required]:
        for by_name in (False, True):  # Optional parameters go by position or by keyword.
            keywords = [
                p.name
                for p in call
                if p.kind is p.KEYWORD_ONLY or (by_name and p.default is not p.empty)
            ]
            try:
                takes.bind(*[None] * (len(call) - len(keywords)), **dict.fromkeys(keywords))
                return None
            except TypeError as error:
                problem = problem or str(error)
    return (
        f"upstream takes ({', '.join(p.name for p in given)}) and the new function takes "
        f"({', '.join(takes.parameters)}): {problem}. Add a variant for this release"
    )
