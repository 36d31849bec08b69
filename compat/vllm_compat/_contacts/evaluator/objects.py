"""Reading from values: names, attributes, items, iteration and truth."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from packaging.version import Version

from vllm_compat._contacts.evaluator import paths
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.trace import TracedUse
from vllm_compat._contacts.evaluator.values import (
    FALSE,
    MAX_ALTERNATIVES,
    MAX_TEXT,
    NAMESPACE,
    OPAQUE,
    TRUE,
    UNDECIDED,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    Method,
    Modelled,
    ModuleValue,
    Ref,
    Table,
    TableItem,
    Unknown,
    Value,
    View,
    atoms_of,
    const,
    cover,
    each,
    fold,
    is_dull,
    join,
    one,
    only,
    sequence,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import ELSEWHERE, EVERYWHERE, in_vllm
from vllm_compat._contacts.files import Place

CONDITIONS = ("exists", "has_parameter", "missing", "released", "source_contains", "source_lacks")
MODULES = Ref("sys.modules")
LOADED = one(Unknown("loaded"))
_BUILTINS = frozenset(dir(builtins))
_OUR_DECLARATIONS = {"Patch", *CONDITIONS}
_FIELD_TABLES = {"__annotations__", "__dataclass_fields__", "__fields__", "model_fields"}
_VERSION_NAMES = {"vllm.__version__", "vllm.version.__version__", "vllm._version.__version__"}
_VERSION_PARTS = {"base_version", "major", "micro", "minor", "public", "release"}
_VERSION_PARTS |= {
    "dev",
    "is_devrelease",
    "is_postrelease",
    "is_prerelease",
    "local",
    "post",
    "pre",
}


def load(frame: Frame, name: str) -> Value:
    scope: Frame | None = frame
    while scope:
        if (value := scope.names.get(name)) is not None:
            return value if value is UNKNOWN else _settled(frame, value, scope.outer is None)
        scope = scope.outer
    if value := _starred(frame.module, name):
        if isinstance(atom := value[0][0], Ref) and in_vllm(atom.dotted):
            read(frame, atom.dotted, "NameError")
        return value
    if name == "__builtins__":
        return one(View(Ref("builtins"), "__dict__"))
    return _reference(f"builtins.{name}") if name in _BUILTINS else UNKNOWN


def _settled(frame: Frame, value: Value, is_global: bool) -> Value:
    for atom, where in value:
        if isinstance(atom, ModuleValue) and atom.name:
            return each(value, lambda a: _imported(frame, a))
        if isinstance(atom, FunctionValue):
            frame.program.mention(frame, atom, where)
        elif isinstance(atom, ClassValue):
            frame.program.need_class(frame, atom)
        elif is_global and isinstance(atom, Const) and isinstance(atom.value, bool):
            return join(value, only(UNKNOWN, ELSEWHERE))  # A switch: keep both sides in sight.
    return value


def _imported(frame: Frame, atom: Atom) -> Value:
    if isinstance(atom, ModuleValue) and atom.name:
        return attribute(frame, ModuleValue(atom.module), atom.name)
    return one(atom)


def _starred(scope: Frame, name: str) -> Value | None:
    program = scope.program
    for module in reversed(scope.stars):
        if in_vllm(module) and program.worlds.presence(f"{module}.{name}").present:
            return one(Ref(f"{module}.{name}"))
        if module == "vllm_compat" and not program.owns(module) and name in _OUR_DECLARATIONS:
            return one(Ref(f"{module}.{name}"))
        if program.owns(module) and (value := _global(scope, module, name)):
            return value
    return None


def _global(frame: Frame, module: str, name: str) -> Value | None:
    program = frame.program
    if (module, name) not in program.resolving and (scope := program.scope_of(module)):
        program.resolving.add((module, name))  # Imports can be circular.
        try:
            value = scope.names.get(name)
            if value := _settled(frame, value, True) if value else _starred(scope, name):
                return value
        finally:
            program.resolving.discard((module, name))
    return one(ModuleValue(f"{module}.{name}")) if program.owns(f"{module}.{name}") else None


def outside(frame: Frame, dotted: str) -> Value:
    """The value of a name that is not the plugin's."""
    if dotted.startswith("vllm.") and dotted.replace("_tuple", "") in _VERSION_NAMES:
        version = frame.program.version
        return fold(lambda text: Version(text).release, version) if "_tuple" in dotted else version
    return _reference(dotted)


@lru_cache(maxsize=8192)
def _reference(dotted: str) -> Value:
    if dotted.endswith(".TYPE_CHECKING"):
        return FALSE
    return one(Ref(dotted)) if len(dotted) <= MAX_TEXT else UNKNOWN


def module_named(frame: Frame, atom: Atom) -> Value:
    name = text_of(atom)
    if name is None or not all(part.isidentifier() for part in name.split(".")):
        return LOADED if isinstance(atom, Unknown) and atom.kind == "loaded" else NAMESPACE
    return one(ModuleValue(name)) if frame.program.owns(name) else one(Ref(name))


def attribute(frame: Frame, atom: Atom, name: str) -> Value:
    if name == "__dict__" and not isinstance(atom, Const | Table):
        return one(View(atom, "__dict__"))
    match atom:
        case Unknown(kind):
            if kind == "loaded":
                return one(Unknown("namespace", name))
            is_class = name == "__class__" or (kind and name.lstrip("_")[:1].isupper())
            return NAMESPACE if is_class else UNKNOWN
        case Ref(dotted):
            return _of_ref(frame, dotted, name)
        case ModuleValue(module):
            return _global(frame, module, name) or UNKNOWN
        case ClassValue() | Instance():
            return _of_object(frame, atom, name)
        case FunctionValue():
            return _of_function(atom, name)
        case Const(Version()) if name in _VERSION_PARTS:
            return fold(lambda version: getattr(version, name), one(atom))
        case Const(Modelled() as modelled) if (known := modelled.attribute(name)) is not None:
            return known
        case Const(None):
            return ()
        case Const(int() | float()):
            return UNKNOWN
    return one(Method(atom, name))


def below(frame: Frame, value: Value, path: Sequence[str]) -> Value:
    """``value.a.b``, which is not noted as a read."""
    for name in path:
        value = each(value, partial(attribute, frame, name=name))
    return value


def _of_ref(frame: Frame, dotted: str, name: str) -> Value:
    if name in _FIELD_TABLES:
        return one(View(Ref(dotted), "field"))
    if dotted.endswith(".__pydantic_decorators__"):  # Its tables of validators, by method name.
        return one(View(Ref(dotted.rpartition(".")[0]), "field"))
    if name == "__name__":
        return const(dotted.rpartition(".")[2]) if dotted[-1:].isalnum() else UNKNOWN
    if name == "__module__":
        return const(home) if (home := frame.program.worlds.home(dotted)) else UNKNOWN
    if name == "__file__" and in_vllm(dotted):
        return paths.file_of(frame.program.worlds, dotted)
    if name == "__path__" and in_vllm(dotted):
        return sequence([const(paths.KnownPath(tuple(dotted.split("."))))])
    if name == "__func__":
        return one(Ref(dotted))
    if dotted.endswith(".__code__") and in_vllm(dotted) and name.startswith("co_"):
        return UNDECIDED
    if name == "__globals__":
        home = frame.program.worlds.home(dotted)
        return one(View(Ref(home) if home else Unknown("namespace"), "__dict__"))
    if name in ("__class__", "__base__"):
        return NAMESPACE
    return outside(frame, f"{dotted}.{name}")


def _of_function(function: FunctionValue, name: str) -> Value:
    if name == "__name__":
        return const(function.name, Place(function.scope.file.path, function.node.lineno))
    if name in ("__func__", "__code__", "fget"):
        return one(replace(function, kind="", bound=()))
    return one(Method(function, name)) if name == "__get__" else UNKNOWN


def _of_object(frame: Frame, atom: ClassValue | Instance, name: str) -> Value:
    cls = atom if isinstance(atom, ClassValue) else atom.cls
    is_record = isinstance(atom, Instance) and name in atom.fields
    if isinstance(atom, Instance) and name in atom.members:
        return atom.members[name] if is_record else _changeable(atom.members[name])
    if cls is None:
        return UNKNOWN
    if (value := cls.lookup(name)) is not None:
        return each(
            value if is_record else _changeable(value),
            lambda member: bound(frame, member, atom, cls),
        )
    if isinstance(atom, Instance):
        return one(cls) if name == "__class__" else UNKNOWN
    match name:
        case "__name__":
            return const(
                cls.name, Place(cls.scope.file.path, cls.node.lineno) if cls.node else None
            )
        case "__bases__":
            return sequence(cls.bases)
        case "__base__" if cls.bases:
            return cls.bases[0]
        case "__mro__":
            return sequence([one(cls), *cls.bases])
    return one(Method(cls, name)) if name == "__subclasses__" else UNKNOWN


def _changeable(value: Value) -> Value:
    """A flag or counter on an object may have been set by code that is not traced yet."""
    for atom, _ in value:
        if isinstance(atom, Const) and (atom.value is None or isinstance(atom.value, int)):
            return join(value, UNKNOWN) if len(value) == 1 else value
    return value


def bound(frame: Frame, member: Atom, holder: Atom, cls: ClassValue) -> Value:
    """A class's member as it appears on `holder`, which is the class or an instance."""
    if not isinstance(member, FunctionValue):
        return one(member)
    frame.program.mention(frame, member)
    if member.kind == "classmethod":
        return one(replace(member, bound=(one(cls),)))
    if member.kind in ("staticmethod", "partial") or not isinstance(holder, Instance):
        return one(member)
    return UNKNOWN if member.kind else one(replace(member, bound=(one(holder),)))


def item(frame: Frame, atom: Atom, key: Atom) -> Value:
    """``atom[key]``; empty if a table is known to lack it."""
    match atom:
        case Ref() if atom == MODULES:
            return module_named(frame, key)
        case View(owner, "field", None) if isinstance(key, Const):
            return one(View(owner, "field", key))
        case View(owner, "__dict__") if name := text_of(key):
            return attribute(frame, owner, name)
        case Table("dict", entries):
            found = [e.value for e in entries if e.key and _may_match(e.key, key)]
            is_partial = len(found) > MAX_ALTERNATIVES or (atom.open and not found)
            return join(*found[:MAX_ALTERNATIVES], UNKNOWN if is_partial else ())
        case Table(_, entries, False) if isinstance(key, Const) and isinstance(key.value, int):
            return entries[key.value].value if -len(entries) <= key.value < len(entries) else ()
        case Table(_, entries, False) if isinstance(key, Const) and isinstance(key.value, slice):
            return one(Table(atom.kind, entries[key.value]))
        case Table(_, entries) if isinstance(key, Unknown) and not is_dull(one(atom)):
            return join(*(entry.value for entry in entries[:MAX_ALTERNATIVES]), UNKNOWN)
        case Const():
            return fold(lambda whole, part: whole[part], one(atom), one(key))
    return UNKNOWN


def _may_match(keys: Value, key: Atom) -> bool:
    if isinstance(key, Const):
        return any(isinstance(k, Const) and k.holds(key.value) for k in atoms_of(keys))
    return isinstance(key, Unknown | Table) or key in atoms_of(keys)


def members(frame: Frame, owner: Atom) -> Table | None:
    """What ``vars(owner)`` holds, for a class or module of the plugin."""
    if isinstance(owner, ClassValue):
        file, names, lines = owner.scope.file, owner.members, owner.lines
    elif isinstance(owner, ModuleValue) and (scope := frame.program.scope_of(owner.module)):
        file, names = scope.file, scope.names
        lines = {getattr(node, "name", ""): node.lineno for node in file.tree.body}
    else:
        return None
    entries = [
        TableItem(const(name, Place(file.path, lines[name])), value)
        for name, value in names.items()
        if name in lines
    ]
    return Table("dict", entries)


def table_of(frame: Frame, atom: Atom) -> Table | None:
    match atom:
        case Table():
            frame.program.spend(len(atom.entries))
            return atom
        case View(owner, "__dict__"):
            return members(frame, owner)
        case Instance(_, values, fields) if fields:
            return Table("tuple", [TableItem(None, values.get(name, UNKNOWN)) for name in fields])
        case Ref() if atom == MODULES:
            return Table("dict", [TableItem(LOADED, LOADED)], open=True)
    return None


def elements(frame: Frame, value: Value) -> tuple[list[Value], bool]:
    """What a loop over `value` meets, and whether it is sure to meet exactly those."""
    found: list[Value] = []
    sure, seen = True, 0
    for atom, where in value:
        table = table_of(frame, atom)
        entries = table.entries if table else []
        sure = sure and table is not None and not table.open and not seen & where
        seen |= where
        found += (only(entry.key or entry.value, where) for entry in entries)
    found = [element for element in found if cover(element) & frame.worlds]
    # An empty list may be filled by code that is not traced yet, but a tuple stays empty.
    is_fixed = sure and all(isinstance(a, Table) and a.kind == "tuple" for a in atoms_of(value))
    return (found, sure) if found or is_fixed else ([UNKNOWN], False)


def truth(frame: Frame, value: Value) -> tuple[int, int]:
    """The worlds in which `value` may be true, and those in which it may be false."""
    if value is UNKNOWN:
        return EVERYWHERE, EVERYWHERE
    true = false = ~cover(value)
    for atom, where in value:
        if isinstance(atom, Const) and not atom.value:
            false |= where
        else:
            true |= where
            false |= where & ~(EVERYWHERE if isinstance(atom, Const) else solid(frame, atom))
    return true, false


def solid(frame: Frame, atom: Atom) -> int:
    """The worlds in which `atom` is a module, class or function."""
    if isinstance(atom, Ref):
        return frame.program.worlds.defined(atom.dotted)
    return EVERYWHERE if isinstance(atom, FunctionValue | ClassValue | ModuleValue) else 0


def either(true: int, false: int) -> Value:
    """A boolean from the worlds in which it may be true and false."""
    both = true & false
    if both == EVERYWHERE:
        return UNKNOWN
    pairs = (TRUE[0][0], true & ~both), (FALSE[0][0], false & ~both), (OPAQUE, both)
    return tuple(pair for pair in pairs if pair[1])


def has(frame: Frame, owner: Atom, key: Atom) -> Value:
    if not isinstance(owner, Ref) or not (name := text_of(key)):
        return FALSE if owner == Const(None) else UNKNOWN
    frame.program.release_reads += in_vllm(owner.dotted)
    present, absent = frame.program.worlds.presence(f"{owner.dotted}.{name}")
    return either(~absent, ~present)


def require(frame: Frame, dotted: str, error: str) -> bool:
    """Hand the worlds that lack `dotted` to a handler that catches this. False if there is none."""
    for handler in reversed(frame.handlers):
        if handler.catches(error):
            worlds = frame.program.worlds
            present, absent = worlds.presence(dotted)
            handler.caught |= frame.worlds & ~present
            frame.worlds &= ~absent
            return True
    return False


def read(frame: Frame, dotted: str, error: str = "AttributeError") -> None:
    """Note that the code takes a name from a module or a class of vLLM's."""
    if dotted.endswith((".__file__", ".__path__")):
        return
    if not require(frame, dotted, error):
        frame.program.trace.uses[TracedUse(frame.place, dotted, frame.unit)] |= frame.marked
