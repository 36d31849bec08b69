"""The methods of strings, lists and dictionaries."""

from __future__ import annotations

import ast
from dataclasses import replace
from functools import partial

from packaging.specifiers import SpecifierSet

from vllm_compat._contacts.evaluator import objects, writes
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.library.model import (
    LibraryCall,
    holds,
)
from vllm_compat._contacts.evaluator.library.texts import call_on_path
from vllm_compat._contacts.evaluator.paths import KnownPath
from vllm_compat._contacts.evaluator.values import (
    NONE,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Modelled,
    Ref,
    Table,
    TableItem,
    Unknown,
    Value,
    View,
    const,
    each,
    fold,
    join,
    one,
    only,
    sequence,
)

_TEXT_METHODS = {
    *("split", "rsplit", "partition", "rpartition", "startswith", "endswith", "strip", "lstrip"),
    *("rstrip", "lower", "upper", "replace", "removeprefix", "removesuffix", "join", "format"),
    *("isdigit", "isupper", "count", "find", "rfind", "contains", "isnumeric", "isdecimal"),
}
_ADDERS = {"append", "add", "insert", "appendleft"}
MUTATORS = {"extend", "update", "setdefault", "pop", "remove", "discard", "clear", *_ADDERS}


def call_method(
    frame: Frame,
    receiver: Atom,
    name: str,
    args: list[Value],
    keywords: dict[str, Value],
    node: ast.Call | None,
) -> Value:
    c = LibraryCall(frame, args, keywords, node)
    match receiver:
        case Const(str(text)) if name == "format" and ":" in text.partition("{")[2]:
            return UNKNOWN  # A width could ask for any amount of memory.
        case Const(str() | SpecifierSet()) if name in _TEXT_METHODS and not keywords:
            return fold(lambda text, *rest: getattr(text, name)(*rest), one(receiver), *args)
        case Const(KnownPath() as path):
            return call_on_path(path, name, c)
        case Const(Modelled() as modelled):
            return modelled.call(name, c)
        case FunctionValue() if name == "__get__":
            return one(replace(receiver, bound=(c.arg(0),)))
        case Unknown():
            return c.arg(0) if holds(c.arg(0), FunctionValue) else UNKNOWN
        case ClassValue():
            return sequence(map(one, receiver.subclasses), "list")
        case Table() | View() | Ref():
            return _mutate(c, receiver, name) if name in MUTATORS else read(c, receiver, name)
    return UNKNOWN


def read(c: LibraryCall, receiver: Atom, name: str) -> Value:
    if name == "get":
        found = each(c.arg(0), partial(_got, c, receiver))
        exact = found and not (isinstance(receiver, Table) and c.arg(0) == UNKNOWN)
        return found if exact else join(found, c.arg(1, default=NONE), UNKNOWN)
    table = objects.table_of(c.frame, receiver)
    if table is None or name not in ("copy", "items", "keys", "values"):
        return UNKNOWN
    if name == "copy":
        return one(replace(table, entries=list(table.entries)))
    pairs = [(key or UNKNOWN, value) for key, value in table.entries]
    rows = [row_of(*pair) if name == "items" else pair[name == "values"] for pair in pairs]
    return one(Table("list", [TableItem(None, row) for row in rows], table.open))


def _got(c: LibraryCall, receiver: Atom, key: Atom) -> Value:
    """Code that is not traced yet may add keys to a table, but hardly a version of vLLM."""
    found = objects.item(c.frame, receiver, key)
    is_settled = isinstance(receiver, Table) and isinstance(key, Const) and key.from_release
    return found or (c.arg(1, default=NONE) if is_settled else ())


def row_of(*values: Value) -> Value:
    row = sequence(values)
    for value in values:
        row = only(row, sum({where for _, where in value}) if len(value) == 1 else -1)
    return row


def _mutate(c: LibraryCall, receiver: Atom, name: str) -> Value:
    def put(key: Value | None, value: Value) -> None:
        writes.set_item(c.frame, one(receiver), key, value, c.node)

    if name in _ADDERS:
        put(None, c.arg(len(c.args) - 1) if c.args else UNKNOWN)
    elif name == "extend":
        for value in objects.elements(c.frame, c.arg(0))[0]:
            put(None, value)
    elif name == "update":
        for key, value in pairs_of(c):
            put(key, value)
    elif name == "setdefault":
        put(c.arg(0), c.arg(1))
        return c.arg(1) if isinstance(receiver, Table) else UNKNOWN
    elif isinstance(receiver, Table):
        receiver.open = True
        return read(c, receiver, "get") if name == "pop" else UNKNOWN
    elif receiver != objects.MODULES:
        put(c.arg(0), writes.DELETED)
    return UNKNOWN


def pairs_of(c: LibraryCall) -> list[TableItem]:
    """The entries that ``dict(...)`` or ``update(...)`` is given."""
    found = [TableItem(const(key, c.frame.place), value) for key, value in c.keywords.items()]
    for atom, where in c.arg(0, default=()):
        table = objects.table_of(c.frame, atom)
        for key, value in table.entries if table else [TableItem(UNKNOWN, UNKNOWN)]:
            if key is None and len(pair := objects.elements(c.frame, value)[0]) == 2:
                key, value = pair
            found.append(TableItem(only(key or value, where), only(value, where)))
    return [
        TableItem(UNKNOWN, e.value) if e.key == const("**", c.frame.place) else e for e in found
    ]
