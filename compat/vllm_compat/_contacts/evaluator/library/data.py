"""Versions, plain data, and the wrappers around functions."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import zip_longest
from operator import add

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.library.methods import pairs_of, row_of
from vllm_compat._contacts.evaluator.library.model import (
    KEEPS_FUNCTION,
    LibraryCall,
    Model,
    holds,
    models,
)
from vllm_compat._contacts.evaluator.values import (
    MAX_ALTERNATIVES,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    Modelled,
    Ref,
    Table,
    TableItem,
    Value,
    const,
    cover,
    each,
    fold,
    handed_over,
    is_dull,
    join,
    one,
    sequence,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE

# Versions


@models("importlib.metadata.version", "importlib_metadata.version")
def _installed_version(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda a: c.frame.program.version if text_of(a) == "vllm" else UNKNOWN)


@models("importlib.metadata.distribution", "pkg_resources.get_distribution")
def _distribution(c: LibraryCall) -> Value:
    return one(Instance(None, {"version": _installed_version(c)}))


@models("importlib.metadata.metadata")
def _metadata(c: LibraryCall) -> Value:
    entries = [TableItem(const(key), _installed_version(c)) for key in ("Version", "version")]
    return one(Table("dict", entries, open=True))


@models("packaging.version.Version", "packaging.version.parse", "pkg_resources.parse_version")
@models("distutils.version.LooseVersion")
def _parse_version(c: LibraryCall) -> Value:
    return fold(lambda text: Version(str(text)), c.arg(0))


@models("packaging.specifiers.SpecifierSet")
def _specifiers(c: LibraryCall) -> Value:
    return fold(SpecifierSet, c.arg(0))


# Plain data


@models("str")
def _str(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        is_kept = isinstance(atom, Const) and isinstance(atom.value, str | Modelled)
        return one(atom) if is_kept else fold(str, one(atom))

    return each(c.arg(0), step)


@models("int")
def _int(c: LibraryCall) -> Value:
    return fold(int, c.arg(0))


@models("float")
def _float(c: LibraryCall) -> Value:
    return fold(float, c.arg(0))


@models("any")
def _any(c: LibraryCall) -> Value:
    return objects.either(*_some(c, wanted=True))


@models("all")
def _all(c: LibraryCall) -> Value:
    some_false, none_false = _some(c, wanted=False)
    return objects.either(none_false, some_false)


def _some(c: LibraryCall, *, wanted: bool) -> tuple[int, int]:
    """The worlds in which some element may have this truth, and those in which none may."""
    values, sure = objects.elements(c.frame, c.arg(0))
    some, none = 0 if sure else EVERYWHERE, EVERYWHERE
    for value in values:
        true, false = objects.truth(c.frame, value)
        some |= (true if wanted else false) & cover(value)
        none &= false if wanted else true
    return some, none


@models("len")
def _len(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        length = fold(len, one(atom))
        if length == UNKNOWN and isinstance(atom, Table) and atom.kind == "tuple" and not atom.open:
            return const(len(atom.entries))
        return length

    return each(c.arg(0), step)


@models("bool")
def _bool(c: LibraryCall) -> Value:
    return objects.either(*objects.truth(c.frame, c.arg(0)))


@models("list", "tuple", "set", "frozenset")
def _collect(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        values, sure = objects.elements(c.frame, one(atom))
        return one(Table("list", [TableItem(None, value) for value in values], not sure))

    return each(c.args[0], step) if c.args else sequence([], "list")


@models("dict", "collections.OrderedDict")
def _dict(c: LibraryCall) -> Value:
    table = Table("dict", [])
    for key, value in pairs_of(c):
        if is_dull(key or ()) and is_dull(value):
            table.open = True
        else:
            table.add(key, value)
    return one(table)


@models("collections.defaultdict")
def _defaultdict(c: LibraryCall) -> Value:
    return one(Table("dict", [], open=True))


@models("zip")
def _zip(c: LibraryCall) -> Value:
    columns = [objects.elements(c.frame, arg) for arg in c.args]
    rows = zip_longest(*(values for values, _ in columns), fillvalue=UNKNOWN)
    is_sure = all(sure for _, sure in columns)
    return one(Table("list", [TableItem(None, row_of(*row)) for row in rows], not is_sure))


@models("enumerate")
def _enumerate(c: LibraryCall) -> Value:
    values, sure = objects.elements(c.frame, c.arg(0))
    start = c.arg(1, "start", const(0))
    counts = (fold(add, start, const(i)) if sure else UNKNOWN for i in range(len(values)))
    rows = [TableItem(None, row_of(*row)) for row in zip(counts, values, strict=True)]
    return one(Table("list", rows, not sure))


@models("map")
def _map(c: LibraryCall) -> Value:
    if c.arg(0) == one(Ref("builtins.int")):
        return fold(lambda parts: [int(part) for part in parts], c.arg(1))
    return UNKNOWN


@models("range")
def _range(c: LibraryCall) -> Value:
    return fold(lambda *bounds: list(range(*bounds)[:MAX_ALTERNATIVES]), *c.args)


@models("next")
def _next(c: LibraryCall) -> Value:
    return join(*objects.elements(c.frame, c.arg(0))[0], c.arg(1, default=()))


@models("collections.namedtuple")
def _namedtuple(c: LibraryCall) -> Value:
    words = fold(lambda f: f.replace(",", " ").split() if isinstance(f, str) else f, c.arg(1))
    return one(ClassValue("namedtuple", [], {"_fields": words}, c.frame))


@models("types.SimpleNamespace")
def _namespace(c: LibraryCall) -> Value:
    return one(Instance(None, dict(c.keywords)))


@models("types.ModuleType")
def _module_type(c: LibraryCall) -> Value:
    return one(Instance(None))


@models("typing.cast")
def _cast(c: LibraryCall) -> Value:
    return c.arg(1)


# Functions


def _changed(value: Value, change: Callable[[FunctionValue], FunctionValue]) -> Value:
    return each(value, lambda atom: one(change(atom) if isinstance(atom, FunctionValue) else atom))


def _descriptor(kind: str) -> Model:
    return lambda c: _changed(c.arg(0, "fget"), lambda function: replace(function, kind=kind))


models("staticmethod")(_descriptor("staticmethod"))
models("classmethod")(_descriptor("classmethod"))
models("property", "functools.cached_property")(_descriptor("property"))


@models("types.MethodType")
def _method_type(c: LibraryCall) -> Value:
    return _changed(c.arg(0), lambda function: replace(function, bound=(c.arg(1),)))


@models("functools.partial")
def _partial(c: LibraryCall) -> Value:
    args = tuple(handed_over(value, c.frame.place) for value in c.args[1:])

    def step(f: Atom) -> Value:
        if not isinstance(f, FunctionValue):
            return UNKNOWN
        keywords = (*f.keywords, *c.keywords.items())
        return one(replace(f, kind="partial", bound=f.bound + args, keywords=keywords))

    return each(c.arg(0), step)


@models("functools.partialmethod")
def _partial_method(c: LibraryCall) -> Value:
    """It passes its arguments after ``self``, but their number is what counts."""
    return _changed(_partial(c), lambda function: replace(function, kind="partialmethod"))


@models("contextlib.contextmanager", "contextlib.asynccontextmanager")
def _context_manager(c: LibraryCall) -> Value:
    return _changed(c.arg(0), lambda function: replace(function, is_decorated=True))


@models("functools.lru_cache", "functools.cache", "triton.jit")
@models("torch.compile", "torch.compiler.disable", "torch._dynamo.disable")
def _transparent(c: LibraryCall) -> Value:
    return c.arg(0) if holds(c.arg(0), FunctionValue) else KEEPS_FUNCTION


@models("functools.wraps", "torch.no_grad", "torch.inference_mode")
def _wraps(c: LibraryCall) -> Value:
    return KEEPS_FUNCTION
