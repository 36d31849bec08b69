"""Looking into objects, and importing by name."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from vllm_compat._contacts.evaluator import imports, objects
from vllm_compat._contacts.evaluator.library.methods import pairs_of, read
from vllm_compat._contacts.evaluator.library.model import (
    LibraryCall,
    holds,
    models,
    named,
)
from vllm_compat._contacts.evaluator.paths import ModuleSpec, as_path, file_of
from vllm_compat._contacts.evaluator.values import (
    FALSE,
    NAMESPACE,
    NONE,
    UNDECIDED,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Instance,
    ModuleValue,
    Ref,
    Table,
    TableItem,
    Value,
    View,
    atoms_of,
    const,
    cover,
    each,
    fold,
    join,
    one,
    only,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import exact, in_vllm
from vllm_compat._upstream.symbols import callees

_DISTINCT_TYPES = {
    *("str", "type", "staticmethod", "classmethod", "property"),
    *("FunctionType", "MethodType", "ModuleType"),
}


@models("getattr", "inspect.getattr_static")
def _getattr(c: LibraryCall) -> Value:
    def step(owner: Atom, key: Atom) -> Value:
        name = text_of(key)
        if name is None:
            is_namespace = isinstance(owner, Ref) or one(owner) in (NAMESPACE, objects.LOADED)
            return NAMESPACE if is_namespace else UNKNOWN
        value = objects.attribute(c.frame, owner, name)
        if not isinstance(owner, Ref) or not in_vllm(owner.dotted):
            return join(value, c.arg(2, default=())) if value in (UNKNOWN, ()) else value
        dotted = f"{owner.dotted}.{name}"
        if len(c.args) < 3:
            objects.read(c.frame, dotted)
            return value
        present, absent = c.frame.program.worlds.presence(dotted)
        return join(only(value, ~absent), only(c.args[2], ~present))

    return c.frame.each(c.arg(0), lambda owner: c.frame.each(c.arg(1), partial(step, owner)))


@models("hasattr")
def _hasattr(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda owner: each(c.arg(1), partial(objects.has, c.frame, owner)))


@models("inspect.signature")
def _signature(c: LibraryCall) -> Value:
    """Enough for the usual test, ``"name" in signature(f).parameters``."""
    worlds = c.frame.program.worlds

    def step(atom: Atom) -> Value:
        if not (isinstance(atom, Ref) and in_vllm(atom.dotted)):
            return UNKNOWN
        known = []
        for index, release in enumerate(worlds.releases):
            for callee in callees(release, worlds.target(release, atom.dotted))[:1]:
                names = tuple(parameter.name for parameter in callee.parameters)
                known.append((Const(names, from_release=True), exact(index)))
        others = only(UNDECIDED, ~cover(tuple(known)))
        return one(Instance(None, {"parameters": (*known, *others)}))

    return each(c.arg(0), step)


@models("callable")
def _callable(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        if isinstance(atom, Const | Table):
            return const(False)
        return objects.either(-1, ~objects.solid(c.frame, atom))

    return each(c.arg(0), step)


def _type_of(atom: Atom) -> str | None:
    match atom:
        case Const(value):
            return type(value).__name__
        case FunctionValue():
            return "MethodType" if atom.bound else atom.kind or "FunctionType"
        case ClassValue():
            return "type"
        case ModuleValue():
            return "ModuleType"
        case Table():
            return "table"
    return None


def _is_of_type(value: Value, types: set[str]) -> Value:
    def step(atom: Atom) -> Value:
        if isinstance(atom, Ref) and types == {"str"}:
            return FALSE
        found = _type_of(atom)
        return const(found in types) if found and types <= _DISTINCT_TYPES else UNKNOWN

    return each(value, step)


models("inspect.isfunction")(lambda c: _is_of_type(c.arg(0), {"FunctionType"}))
models("inspect.isclass")(lambda c: _is_of_type(c.arg(0), {"type"}))


@models("isinstance")
def _isinstance(c: LibraryCall) -> Value:
    kinds = objects.elements(c.frame, c.arg(1))[0] if holds(c.arg(1), Table) else [c.arg(1)]
    atoms = [atom for kind in kinds for atom in atoms_of(kind)]
    names = {a.dotted.rpartition(".")[2] if isinstance(a, Ref) else "" for a in atoms}
    return _is_of_type(c.arg(0), names)


@models("vars")
def _vars(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda atom: one(View(atom, "__dict__")))


@models("globals")
def _globals(c: LibraryCall) -> Value:
    return one(View(ModuleValue(c.frame.file.module), "__dict__"))


def _attributes(c: LibraryCall, atom: Atom) -> Atom:
    """What ``dir`` lists. Unlike ``vars``, it has what an object gets from its classes."""
    cls = atom.cls if isinstance(atom, Instance) else atom
    if not isinstance(cls, ClassValue):
        return View(atom, "__dict__")
    tables = filter(None, (objects.members(c.frame, base) for base in reversed(cls.lineage())))
    keys = {text_of(key[0][0]): key for table in tables for key, _ in table.entries if key}
    entries = [TableItem(k, objects.attribute(c.frame, atom, n)) for n, k in keys.items() if n]
    return Table("dict", entries)


@models("dir")
def _dir(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        listed = _attributes(c, atom)
        return one(listed) if isinstance(atom, Ref) else read(c, listed, "keys")

    return each(c.arg(0), step)


@models("inspect.getmembers")
def _getmembers(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda atom: read(c, _attributes(c, atom), "items"))


@models("type")
def _type(c: LibraryCall) -> Value:
    if len(c.args) == 1:
        return each(c.arg(0), lambda a: objects.attribute(c.frame, a, "__class__") or UNKNOWN)
    entries = pairs_of(replace(c, args=c.args[2:]))
    members = {text_of(key[0][0]) or "": value for key, value in entries if key}
    name = text_of(c.arg(0)[0][0]) or "<class>"
    return one(ClassValue(name, objects.elements(c.frame, c.arg(1))[0], members, c.frame))


@models("super")
def _super(c: LibraryCall) -> Value:
    frame, cls = c.frame, c.frame.cls
    if cls is None or not frame.names or len(lineage := cls.lineage()) < 2:
        return UNKNOWN
    holder = next(iter(frame.names.values()))[0][0]
    of_holder = holder if isinstance(holder, ClassValue) else cls
    methods = {
        name: objects.bound(frame, value[0][0], holder, of_holder)
        for base in reversed(lineage[1:])
        for name, value in base.members.items()
        if name in frame.file.lines[frame.line - 1]
    }
    return one(Instance(None, methods))


@models("typing.get_args", "typing_extensions.get_args")
def _get_args(c: LibraryCall) -> Value:
    return each(c.arg(0), lambda atom: objects.attribute(c.frame, atom, "__args__"))


@models("importlib.import_module")
def _import_module(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        if name := text_of(atom):
            package = text_of(c.arg(1, "package")[0][0])
            if name.startswith(".") and package:
                level = len(name) - len(name.lstrip("."))
                name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".rstrip(".")
                atom = Const(name)
            imports.note(c.frame, name)
        return objects.module_named(c.frame, atom)

    return c.frame.each(c.arg(0, "name"), step)


@models("__import__", "importlib.__import__")
def _dunder_import(c: LibraryCall) -> Value:
    module = _import_module(replace(c, args=c.args[:1]))
    if c.arg(3, "fromlist", ()):
        return module
    top = fold(lambda name: name.partition(".")[0], c.arg(0))
    return each(top, lambda atom: objects.module_named(c.frame, atom))


@models("importlib.reload", "inspect.unwrap", "sys.intern")
@models("functools.update_wrapper", "types.MappingProxyType", "reversed", "sorted", "iter")
def _first_argument(c: LibraryCall) -> Value:
    return c.arg(0)


@models("importlib.util.find_spec")
def _find_spec(c: LibraryCall) -> Value:
    def step(atom: Atom) -> Value:
        worlds, name = c.frame.program.worlds, text_of(atom) or ""
        present, absent = worlds.presence(name)
        if not present | absent:
            return UNKNOWN
        spec = each(file_of(worlds, name), lambda file: const(ModuleSpec(as_path(file))))
        return join(only(spec, present), only(NONE, absent), only(UNKNOWN, ~(present | absent)))

    return each(c.arg(0), step)


@models("pkgutil.resolve_name", "pydoc.locate", "vllm.utils.resolve_obj_by_qualname")
@models("vllm.utils.import_utils.resolve_obj_by_qualname")
def _locate(c: LibraryCall) -> Value:
    return each(fold(lambda name: name.replace(":", "."), c.arg(0)), named(c))


@models("functools.reduce")
def _reduce(c: LibraryCall) -> Value:
    if c.arg(0) != one(Ref("builtins.getattr")):
        return UNKNOWN

    def walk(path: Atom) -> Value:
        steps = objects.elements(c.frame, one(path))[0]
        return reduce(lambda owner, name: _getattr(replace(c, args=[owner, name])), steps, c.arg(2))

    return each(c.arg(1), walk)
