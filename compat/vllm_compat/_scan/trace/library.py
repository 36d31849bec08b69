"""What the calls of Python's own library, and of the usual patching libraries, do."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from vllm_compat._scan.trace import objects, writes
from vllm_compat._scan.trace.frame import Frame
from vllm_compat._scan.trace.values import (
    NAMESPACE,
    NONE,
    OPAQUE,
    TRUE,
    UNKNOWN,
    Atom,
    Class,
    Const,
    Entry,
    Function,
    Instance,
    Method,
    Module,
    Ref,
    Table,
    Unknown,
    Value,
    View,
    atoms_of,
    const,
    each,
    fold,
    handed_over,
    join,
    one,
    only,
    sequence,
    text_of,
)
from vllm_compat._scan.trace.worlds import in_vllm

_TEXT_METHODS = {
    *("split", "rsplit", "partition", "rpartition", "startswith", "endswith", "strip", "lstrip"),
    *("rstrip", "lower", "upper", "replace", "removeprefix", "removesuffix", "join", "format"),
    *("isdigit", "isupper", "count", "find", "rfind", "contains"),
}
_ADDERS = {"append", "add", "insert", "appendleft"}
_MUTATORS = {"extend", "update", "setdefault", "pop", "remove", "discard", "clear", *_ADDERS}
#: A decorator that leaves a function's parameters as they are.
_KEEPS_FUNCTION = one(Method(OPAQUE, "__call__"))


@dataclass
class Call:
    frame: Frame
    args: list[Value]
    keywords: dict[str, Value]
    node: ast.Call | None

    def arg(self, index: int, keyword: str = "", default: Value = UNKNOWN) -> Value:
        given = self.args[index] if index < len(self.args) else self.keywords.get(keyword)
        return given or default

    def set(self, owner: Value, name: Value, value: Value, idiom: str) -> Value:
        writes.set_attribute(self.frame, owner, name, value, idiom, self.node)
        return UNKNOWN


Model = Callable[[Call], Value]
_MODELS: dict[str, Model] = {}


def _models(*names: str) -> Callable[[Model], Model]:
    def register(model: Model) -> Model:
        _MODELS.update((name if "." in name else f"builtins.{name}", model) for name in names)
        return model

    return register


def call(
    frame: Frame, dotted: str, args: list[Value], keywords: dict[str, Value], node: ast.Call | None
) -> Value | None:
    """The result of calling something outside the plugin, or None if that is not known."""
    if model := _MODELS.get(dotted.removeprefix("unittest.")):
        return model(Call(frame, args, keywords, node))
    owner, _, name = dotted.rpartition(".")
    if owner == objects.MODULES.dotted or (name in _MUTATORS and in_vllm(owner)):
        return call_method(frame, Ref(owner), name, args, keywords, node)
    return None


def call_method(
    frame: Frame,
    receiver: Atom,
    name: str,
    args: list[Value],
    keywords: dict[str, Value],
    node: ast.Call | None,
) -> Value:
    c = Call(frame, args, keywords, node)
    match receiver:
        case Const(str(text)) if name == "format" and ":" in text.partition("{")[2]:
            return UNKNOWN  # A width could ask for any amount of memory.
        case Const(str() | SpecifierSet()) if name in _TEXT_METHODS and not keywords:
            return fold(lambda text, *rest: getattr(text, name)(*rest), one(receiver), *args)
        case Function() if name == "__get__":
            return one(replace(receiver, bound=(c.arg(0),)))
        case Unknown():
            return c.arg(0) if _is(c.arg(0), Function) else UNKNOWN
        case Class():
            return sequence(map(one, receiver.subclasses), "list")
        case Table() | View() | Ref():
            return _mutate(c, receiver, name) if name in _MUTATORS else _read(c, receiver, name)
    return UNKNOWN


def _read(c: Call, receiver: Atom, name: str) -> Value:
    if name == "get":
        found = each(c.arg(0), lambda key: objects.item(c.frame, receiver, key))
        exact = found and not (isinstance(receiver, Table) and c.arg(0) == UNKNOWN)
        return found if exact else join(found, c.arg(1, default=NONE), UNKNOWN)
    table = objects.table_of(c.frame, receiver)
    if table is None or name not in ("copy", "items", "keys", "values"):
        return UNKNOWN
    if name == "copy":
        return one(replace(table, entries=list(table.entries)))
    pairs = [(key or UNKNOWN, value) for key, value in table.entries]
    rows = [_row(*pair) if name == "items" else pair[name == "values"] for pair in pairs]
    return one(Table("list", [Entry(None, row) for row in rows], table.open))


def _row(*values: Value) -> Value:
    row = sequence(values)
    for value in values:
        row = only(row, sum({where for _, where in value}) if len(value) == 1 else -1)
    return row


def _mutate(c: Call, receiver: Atom, name: str) -> Value:
    def put(key: Value | None, value: Value) -> None:
        writes.set_item(c.frame, one(receiver), key, value, c.node)

    if name in _ADDERS:
        put(None, c.arg(len(c.args) - 1) if c.args else UNKNOWN)
    elif name == "extend":
        for value in objects.elements(c.frame, c.arg(0))[0]:
            put(None, value)
    elif name == "update":
        for key, value in _pairs(c):
            put(key, value)
    elif name == "setdefault":
        put(c.arg(0), c.arg(1))
        return c.arg(1) if isinstance(receiver, Table) else UNKNOWN
    elif isinstance(receiver, Table):
        receiver.open = True
        return _read(c, receiver, "get") if name == "pop" else UNKNOWN
    elif receiver != objects.MODULES:
        put(c.arg(0), writes.DELETED)
    return UNKNOWN


def _pairs(c: Call) -> list[Entry]:
    """The entries that ``dict(...)`` or ``update(...)`` is given."""
    found = [Entry(const(key, c.frame.place), value) for key, value in c.keywords.items()]
    for atom, where in c.arg(0, default=()):
        table = objects.table_of(c.frame, atom)
        for key, value in table.entries if table else [Entry(UNKNOWN, UNKNOWN)]:
            if key is None and len(pair := objects.elements(c.frame, value)[0]) == 2:
                key, value = pair
            found.append(Entry(only(key or value, where), only(value, where)))
    return [Entry(UNKNOWN, e.value) if e.key == const("**", c.frame.place) else e for e in found]


# Reflection


@_models("getattr", "inspect.getattr_static")
def _getattr(c: Call) -> Value:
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
            c.frame.program.log.read(c.frame, dotted)
            return value
        present, absent = c.frame.program.worlds.presence(dotted)
        return join(only(value, ~absent), only(c.args[2], ~present))

    return each(c.arg(0), lambda owner: each(c.arg(1), lambda key: step(owner, key)))


@_models("hasattr")
def _hasattr(c: Call) -> Value:
    def step(owner: Atom, key: Atom) -> Value:
        if isinstance(owner, Ref) and (name := text_of(key)):
            return _exists(c, f"{owner.dotted}.{name}")
        return const(False) if owner == Const(None) else UNKNOWN

    return each(c.arg(0), lambda owner: each(c.arg(1), lambda key: step(owner, key)))


def _exists(c: Call, dotted: str) -> Value:
    present, absent = c.frame.program.worlds.presence(dotted)
    return objects.either(~absent, ~present)


@_models("callable")
def _callable(c: Call) -> Value:
    def step(atom: Atom) -> Value:
        if isinstance(atom, Const | Table):
            return const(False)
        return objects.either(-1, ~objects.solid(c.frame, atom))

    return each(c.arg(0), step)


@_models("inspect.isfunction", "inspect.isroutine")
def _isfunction(c: Call) -> Value:
    return each(
        c.arg(0), lambda a: const(False) if isinstance(a, Const | Table | Class) else UNKNOWN
    )


@_models("isinstance")
def _isinstance(c: Call) -> Value:
    kinds = objects.elements(c.frame, c.arg(1))[0] if _is(c.arg(1), Table) else [c.arg(1)]
    names = {a.dotted if isinstance(a, Ref) else "" for kind in kinds for a in atoms_of(kind)}

    def step(atom: Atom) -> Value:
        if text_of(atom) is not None and "" not in names:
            return const("builtins.str" in names)
        is_code = isinstance(atom, Ref | Function | Class | Module)
        return const(False) if is_code and names == {"builtins.str"} else UNKNOWN

    return each(c.arg(0), step)


def _is(value: Value, kind: type) -> bool:
    return any(isinstance(atom, kind) for atom in atoms_of(value))


@_models("vars")
def _vars(c: Call) -> Value:
    return each(c.arg(0), lambda atom: one(View(atom, "__dict__")))


@_models("globals")
def _globals(c: Call) -> Value:
    return one(View(Module(c.frame.file.module), "__dict__"))


@_models("dir")
def _dir(c: Call) -> Value:
    return each(c.arg(0), lambda atom: _read(c, View(atom, "__dict__"), "keys"))


@_models("inspect.getmembers")
def _getmembers(c: Call) -> Value:
    return each(c.arg(0), lambda atom: _read(c, View(atom, "__dict__"), "items"))


@_models("type")
def _type(c: Call) -> Value:
    if len(c.args) == 1:
        return each(c.arg(0), lambda a: objects.attribute(c.frame, a, "__class__") or UNKNOWN)
    entries = _pairs(replace(c, args=c.args[2:]))
    members = {text_of(key[0][0]) or "": value for key, value in entries if key}
    name = text_of(c.arg(0)[0][0]) or "<class>"
    return one(Class(name, objects.elements(c.frame, c.arg(1))[0], members, c.frame))


@_models("super")
def _super(c: Call) -> Value:
    frame, cls = c.frame, c.frame.cls
    if cls is None or not frame.names or len(lineage := cls.lineage()) < 2:
        return UNKNOWN
    holder = next(iter(frame.names.values()))[0][0]
    of_holder = holder if isinstance(holder, Class) else cls
    methods = {
        name: objects.bound(frame, value[0][0], holder, of_holder)
        for base in reversed(lineage[1:])
        for name, value in base.members.items()
        if name in frame.file.lines[frame.line - 1]
    }
    return one(Instance(None, methods))


@_models("typing.get_args", "typing_extensions.get_args")
def _get_args(c: Call) -> Value:
    return each(c.arg(0), lambda atom: objects.attribute(c.frame, atom, "__args__"))


# Imports


@_models("importlib.import_module")
def _import_module(c: Call) -> Value:
    def step(atom: Atom) -> Value:
        if name := text_of(atom):
            package = text_of(c.arg(1, "package")[0][0])
            if name.startswith(".") and package:
                level = len(name) - len(name.lstrip("."))
                name = f"{package.rsplit('.', level - 1)[0]}.{name[level:]}".rstrip(".")
                atom = Const(name)
            c.frame.program.note_import(c.frame, name)
        return objects.module_named(c.frame, atom)

    return each(c.arg(0, "name"), step)


@_models("__import__", "importlib.__import__")
def _dunder_import(c: Call) -> Value:
    if c.arg(3, "fromlist", ()):
        return _import_module(c)
    top = fold(lambda name: name.partition(".")[0], c.arg(0))
    return each(top, lambda atom: objects.module_named(c.frame, atom))


@_models("importlib.reload", "inspect.unwrap", "copy.copy", "sys.intern")
@_models("functools.update_wrapper", "types.MappingProxyType", "reversed", "sorted", "iter")
def _first_argument(c: Call) -> Value:
    return c.arg(0)


@_models("importlib.util.find_spec")
def _find_spec(c: Call) -> Value:
    def step(atom: Atom) -> Value:
        present, absent = c.frame.program.worlds.presence(text_of(atom) or "")
        return join(only(TRUE, present), only(NONE, absent), only(UNKNOWN, ~(present | absent)))

    return each(c.arg(0), step)


@_models("pkgutil.resolve_name", "pydoc.locate", "vllm.utils.resolve_obj_by_qualname")
@_models("vllm.utils.import_utils.resolve_obj_by_qualname")
def _locate(c: Call) -> Value:
    return each(fold(lambda name: name.replace(":", "."), c.arg(0)), _named(c))


def _named(c: Call) -> Callable[[Atom], Value]:
    return lambda atom: objects.module_named(c.frame, atom)


# Versions


@_models("importlib.metadata.version", "importlib_metadata.version")
def _installed_version(c: Call) -> Value:
    return each(c.arg(0), lambda a: c.frame.program.version if text_of(a) == "vllm" else UNKNOWN)


@_models("importlib.metadata.distribution", "pkg_resources.get_distribution")
def _distribution(c: Call) -> Value:
    return one(Instance(None, {"version": _installed_version(c)}))


@_models("packaging.version.Version", "packaging.version.parse", "pkg_resources.parse_version")
@_models("distutils.version.LooseVersion")
def _parse_version(c: Call) -> Value:
    return fold(lambda text: Version(str(text)), c.arg(0))


@_models("packaging.specifiers.SpecifierSet")
def _specifiers(c: Call) -> Value:
    return fold(SpecifierSet, c.arg(0))


# Plain data


@_models("str")
def _str(c: Call) -> Value:
    return each(c.arg(0), lambda a: one(a) if text_of(a) else fold(str, one(a)))


@_models("int")
def _int(c: Call) -> Value:
    return fold(int, c.arg(0))


@_models("len")
def _len(c: Call) -> Value:
    return fold(len, c.arg(0))


@_models("bool")
def _bool(c: Call) -> Value:
    return objects.either(*objects.truth(c.frame, c.arg(0)))


@_models("list", "tuple", "set", "frozenset")
def _collect(c: Call) -> Value:
    def step(atom: Atom) -> Value:
        values, sure = objects.elements(c.frame, one(atom))
        return one(Table("list", [Entry(None, value) for value in values], not sure))

    return each(c.args[0], step) if c.args else sequence([], "list")


@_models("dict", "collections.OrderedDict")
def _dict(c: Call) -> Value:
    return one(Table("dict", _pairs(c)))


@_models("collections.defaultdict")
def _defaultdict(c: Call) -> Value:
    return one(Table("dict", [], open=True))


@_models("zip", "enumerate")
def _zip(c: Call) -> Value:
    columns = [objects.elements(c.frame, arg)[0] for arg in c.args]
    if c.node and ast.unparse(c.node.func) == "enumerate":
        columns = [[UNKNOWN], *columns[:1]]
    length = max(map(len, columns), default=0)
    rows = (_row(*(col[i] if i < len(col) else UNKNOWN for col in columns)) for i in range(length))
    return one(Table("list", [Entry(None, row) for row in rows], open=True))


@_models("map")
def _map(c: Call) -> Value:
    if c.arg(0) == one(Ref("builtins.int")):
        return fold(lambda parts: [int(part) for part in parts], c.arg(1))
    return UNKNOWN


@_models("next")
def _next(c: Call) -> Value:
    return join(*objects.elements(c.frame, c.arg(0))[0], c.arg(1, default=()))


@_models("collections.namedtuple")
def _namedtuple(c: Call) -> Value:
    words = fold(lambda f: f.replace(",", " ").split() if isinstance(f, str) else f, c.arg(1))
    return one(Class("namedtuple", [], {"_fields": words}, c.frame))


@_models("types.SimpleNamespace")
def _namespace(c: Call) -> Value:
    return one(Instance(None, dict(c.keywords)))


@_models("typing.cast")
def _cast(c: Call) -> Value:
    return c.arg(1)


# Functions


def _changed(value: Value, change: Callable[[Function], Function]) -> Value:
    return each(value, lambda atom: one(change(atom) if isinstance(atom, Function) else atom))


def _descriptor(kind: str) -> Model:
    return lambda c: _changed(c.arg(0, "fget"), lambda function: replace(function, kind=kind))


_models("staticmethod")(_descriptor("staticmethod"))
_models("classmethod")(_descriptor("classmethod"))
_models("property", "functools.cached_property")(_descriptor("property"))


@_models("types.MethodType")
def _method_type(c: Call) -> Value:
    return _changed(c.arg(0), lambda function: replace(function, bound=(c.arg(1),)))


@_models("functools.partial")
def _partial(c: Call) -> Value:
    args = tuple(handed_over(value, c.frame.place) for value in c.args[1:])

    def step(f: Atom) -> Value:
        if not isinstance(f, Function):
            return UNKNOWN
        keywords = (*f.keywords, *c.keywords.items())
        return one(replace(f, kind="staticmethod", bound=f.bound + args, keywords=keywords))

    return each(c.arg(0), step)


@_models("functools.lru_cache", "functools.cache", "contextlib.contextmanager", "triton.jit")
def _transparent(c: Call) -> Value:
    return c.arg(0) if _is(c.arg(0), Function) else _KEEPS_FUNCTION


@_models("functools.wraps", "torch.no_grad", "torch.inference_mode")
def _wraps(c: Call) -> Value:
    return _KEEPS_FUNCTION


# Patching


@_models("setattr", "builtins.type.__setattr__", "builtins.object.__setattr__")
def _setattr(c: Call) -> Value:
    return c.set(c.arg(0), c.arg(1), c.arg(2), "setattr")


@_models("delattr")
def _delattr(c: Call) -> Value:
    return c.set(c.arg(0), c.arg(1), writes.DELETED, "setattr")


def _by_path(c: Call, path: Value, value: Value, idiom: str) -> Value:
    for atom, where in path:
        parts = fold(lambda text: text.replace(":", ".").rpartition("."), one(atom))
        owner, _, name = (*objects.elements(c.frame, parts)[0], UNKNOWN, UNKNOWN)[:3]
        c.set(only(each(owner, _named(c)), where), name, value, idiom)
    return UNKNOWN


def _owner(c: Call, value: Value) -> Value:
    return each(value, lambda atom: _named(c)(atom) if isinstance(atom, Const) else one(atom))


@_models("mock.patch")
def _mock_patch(c: Call) -> Value:
    return _by_path(c, c.arg(0, "target"), c.arg(1, "new"), "mock")


@_models("mock.patch.object")
def _mock_object(c: Call) -> Value:
    return c.set(c.arg(0, "target"), c.arg(1, "attribute"), c.arg(2, "new"), "mock")


@_models("mock.patch.multiple")
def _mock_multiple(c: Call) -> Value:
    for name, value in c.keywords.items():
        if name not in ("target", "spec", "create", "spec_set", "autospec", "new_callable"):
            c.set(_owner(c, c.arg(0, "target")), const(name), value, "mock")
    return UNKNOWN


@_models("mock.patch.dict")
def _mock_dict(c: Call) -> Value:
    for key, value in _pairs(replace(c, args=[c.arg(1, "values", ())], keywords={})):
        writes.set_item(c.frame, _owner(c, c.arg(0, "in_dict")), key, value, c.node)
    return UNKNOWN


@_models("wrapt.wrap_function_wrapper", "wrapt.patch_function_wrapper", "wrapt.wrap_object")
@_models("wrapt.transient_function_wrapper", "wrapt.wrap_object_attribute")
def _wrapt(c: Call) -> Value:
    def step(owner: Atom) -> Value:
        if not isinstance(owner, Ref):
            return c.set(one(owner), c.arg(1, "name"), UNKNOWN, "wrapt")
        path = fold(lambda name: f"{owner.dotted}.{name}", c.arg(1, "name"))
        return _by_path(c, path, UNKNOWN, "wrapt")

    target = c.arg(0, "module", c.keywords.get("target", UNKNOWN))
    return each(_owner(c, target), step)


@_models("wrapt.apply_patch")
def _wrapt_apply(c: Call) -> Value:
    return c.set(c.arg(0, "parent"), c.arg(1, "attribute"), c.arg(2, "replacement"), "wrapt")


@_models("wrapt.register_post_import_hook", "wrapt.importer.register_post_import_hook")
def _post_import_hook(c: Call) -> Value:
    c.frame.program.call_hook(c.frame, c.arg(0, "hook"), _owner(c, c.arg(1, "name")))
    return NONE
