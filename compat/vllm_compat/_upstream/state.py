"""The state that one of upstream's classes keeps on its objects, read from its methods' text."""

from __future__ import annotations

import ast
import contextlib
import re
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import last_name
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.members import class_named, methods_of
from vllm_compat._upstream.release import Release, fact

#: ``self.table[key] = ...``
FILL = re.compile(r"self\.(\w+)\[([\w.]+)\] = ")
_LOOKUP = re.compile(r"self\.(\w+)\[[\w.]+\](?! = )")
#: ``self.name = Maker(...)``
MADE = re.compile(r"self\.(\w+)(?:: [^=\n]+)? = ((?:\w+\.)*\w+)\(")
_FACTORIES = {f"torch.{name}" for name in ("arange", "empty", "full", "ones", "tensor", "zeros")}


class Tables(NamedTuple):
    #: The tables that one method fills under one key, with the name of that method.
    filled_together: tuple[tuple[str, frozenset[str]], ...]
    #: For each table, the methods that index it and never fill it or ask what it holds.
    readers: dict[str, list[str]]


@fact
def tables_of(release: Release, cls: Target) -> Tables:
    together, readers = [], dict[str, list[str]]()
    for method, _, text in methods_of(release, cls):
        fills = FILL.findall(text := without_remarks(text))
        for key in sorted({key for _, key in fills}):
            together.append((method, frozenset(name for name, each in fills if each == key)))
        for name in set(_LOOKUP.findall(text)) - dict(fills).keys():
            if not re.search(rf"(\bin |if |len\()self\.{name}\b(?!\[)", text):
                readers.setdefault(name, []).append(method)
    return Tables(tuple(together), readers)


@fact
def made_by(release: Release, cls: Target) -> dict[str, str]:
    """What the constructor calls for each attribute. All of torch's factories read ``torch``."""
    found: dict[str, set[str]] = {}
    for method, _, text in methods_of(release, cls):
        for name, maker in MADE.findall(text) if method == "__init__" else ():
            found.setdefault(name, set()).add("torch" if maker in _FACTORIES else maker)
    return {name: makers.pop() for name, makers in found.items() if len(makers) == 1}


@fact
def class_made(release: Release, cls: Target, maker: str) -> Target | None:
    """For ``Buffer`` or ``self.make_buffer``, as it is called within a class."""
    owner = class_named(release, cls)
    named: ast.expr | None = None
    if maker.startswith("self."):
        methods = {f"self.{name}": node for name, node, _ in methods_of(release, cls)}
        named = methods[maker].returns if maker in methods else None
    else:
        with contextlib.suppress(SyntaxError):  # As for ``not(...)``.
            named = ast.parse(maker, mode="eval").body
    if not (owner and owner.module and named):
        return None
    found = release.code.evaluate(owner.module, named, None).definitions
    return next((each.target for each in found if isinstance(each.node, ast.ClassDef)), None)


@fact
def left_to_subclasses(release: Release, cls: Target) -> frozenset[str]:
    """The class variables that it declares and gives no value."""
    found = class_named(release, cls)
    names = set()
    for node in getattr(found.node, "body", ()) if found else ():
        match node:
            case ast.AnnAssign(ast.Name(name), annotation, None):
                if last_name(annotation) == "ClassVar":
                    names.add(name)
    return frozenset(names)
