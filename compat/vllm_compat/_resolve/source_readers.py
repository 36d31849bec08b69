"""Functions that upstream reads as text, to parse or compile them, instead of calling them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import parameters
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.lookup import Definition, Lookup
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import DefNode, dotted, last_name

_READERS = ("getsource", "getsourcelines")
_MAX_DEPTH = 5
_LONGEST_CALL = 2000
_BEFORE_ARGUMENT = re.compile(r"(^|[(,=])\s*(\w+\.|type\(\w+\)\.)*$")
#: A capital starts the name of a class, and what a constructor keeps is not followed.
_CALL = re.compile(r"\b_*[a-z]\w*\($")
_SIGNATURE = re.compile(r"\s*(async )?def \w+\($")


class _CallSite(NamedTuple):
    call: ast.Call
    module: Module
    cls: Definition | None
    functions: tuple[ast.AST, ...]


def _opens_a_call(text: str, end: int) -> bool:
    """Whether the innermost bracket that is open at `end` is that of a call to a function."""
    depth = 0
    for at in range(end - 1, max(end - _LONGEST_CALL, -1), -1):
        depth += (text[at] in ")]}") - (text[at] in "([{")
        if depth < 0:
            start = text[text.rfind("\n", 0, at) + 1 : at + 1]
            return bool(_CALL.search(start)) and not _SIGNATURE.match(start)
    return False


def may_pass(text: str, name: str) -> bool:
    """Whether a module may hand a function of this name to another. It spares most parsing."""
    for match in re.finditer(rf"{name}\s*[,)]", text):
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        is_argument = "#" not in line and _BEFORE_ARGUMENT.search(line)
        if is_argument and _opens_a_call(text, match.start()):
            return True
    return False


def _call_sites(
    node: ast.AST, module: Module, cls: Definition | None, functions: tuple[ast.AST, ...]
) -> Iterator[_CallSite]:
    if isinstance(node, ast.Call):
        yield _CallSite(node, module, cls, functions)
    elif isinstance(node, DefNode):
        functions = (*functions, node)
    elif isinstance(node, ast.ClassDef):
        path = (*(cls.target.path if cls else ()), node.name)
        cls = Definition(Target(module.name, path), module, node)
    for child in ast.iter_child_nodes(node):
        yield from _call_sites(child, module, cls, functions)


def _bare(node: ast.expr) -> ast.expr:
    """``f`` for ``inspect.unwrap(f)`` and ``getattr(f, "fn", f)``."""
    while isinstance(node, ast.Call) and last_name(node) in ("unwrap", "getattr") and node.args:
        node = node.args[0]
    return node


def _arguments(call: ast.Call) -> Iterator[tuple[int | str | None, ast.expr]]:
    for position, value in enumerate(call.args):
        yield position, _bare(value)
    for keyword in call.keywords:
        yield keyword.arg, _bare(keyword.value)


def _is_on_self(node: ast.expr) -> bool:
    owners = ("self", "cls", "type(self)", "self.__class__")
    return isinstance(node, ast.Attribute) and ast.unparse(node.value) in owners


def _meaning(code: Codebase, site: _CallSite, node: ast.expr) -> tuple[Definition, ...]:
    if site.cls and _is_on_self(node):
        return code.attribute(Lookup(True, (site.cls,)), last_name(node)).definitions
    return code.meaning(site.module, node, site.functions).definitions


def _reads(code: Codebase, site: _CallSite, argument: int | str | None, depth: int) -> bool:
    """Whether this call ends in reading the source of one of its arguments."""
    name = last_name(site.call.func)
    if name in _READERS:
        return True
    if depth == 0 or "hash" in name:  # Only a cache key, and the digest is part of those.
        return False
    for callee in _meaning(code, site, site.call.func):
        node, module = callee.node, callee.module
        if not isinstance(node, DefNode) or not module or module.root != site.module.root:
            continue
        names = [n for n in parameters.names(node.args) if n not in ("self", "cls")]
        if isinstance(argument, int):
            holders = set(names[argument : argument + 1])
        else:
            holders = {argument or ""}
        if _passes_on(code, module, callee, holders, depth - 1):
            return True
    return False


def _passes_on(
    code: Codebase, module: Module, function: Definition, holders: set[str], depth: int
) -> bool:
    """Whether a function has the source read of what these local names hold."""
    if function.node is None:
        return False
    for node in ast.walk(function.node):
        if isinstance(node, ast.Assign) and ".".join(dotted(_bare(node.value))) in holders:
            holders.update(map(last_name, node.targets))
    owners = code.resolve(function.target.owner).definitions
    cls = next((owner for owner in owners if isinstance(owner.node, ast.ClassDef)), None)
    for site in _call_sites(function.node, module, cls, ()):
        for argument, value in _arguments(site.call):
            is_held = isinstance(value, ast.Name) and value.id in holders
            if is_held and _reads(code, site, argument, depth):
                return True
    return False


def source_reader(code: Codebase, target: Target) -> str | None:
    """The place, in a function's own module or a base class's, that has its source read."""
    if target.root == "torch":
        # Most of its functions pass themselves to handle_torch_function, in very long modules.
        return None
    definitions = code.resolve(target).definitions
    family = [
        ancestor
        for owner in code.resolve(target.owner).definitions
        if isinstance(owner.node, ast.ClassDef)
        for ancestor in code.classes.mro(owner)
    ]
    for module in dict.fromkeys(definition.module for definition in (*definitions, *family)):
        if not module or module.root != target.root or not may_pass(module.text, target.name):
            continue
        for site in _call_sites(module.tree, module, None, ()) if module.tree else ():
            for argument, value in _arguments(site.call):
                if last_name(value) != target.name:
                    continue
                inherits = site.cls in family and _is_on_self(value)
                is_it = inherits or not set(definitions).isdisjoint(_meaning(code, site, value))
                if is_it and _reads(code, site, argument, _MAX_DEPTH):
                    return f"{module.file}:{value.lineno}"
    return None
