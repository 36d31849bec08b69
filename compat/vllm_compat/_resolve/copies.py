"""Where a constant, a table or a type alias is used up while a module is being imported.

A patch comes after the import of its target's module, so it is too late for such a use.
"""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import causes
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.fields import is_field
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import DefNode, assigned, dotted, last_name, truth

UseKind = Literal["field", "merge", "value", "branch"]
_MERGERS = {"update", "extend", "union", "chain"}
_REPORTERS = {"print", "debug", "info", "warning", "warn", "error"}
_CONTAINERS = (ast.Dict, ast.List, ast.Set, ast.DictComp, ast.ListComp, ast.SetComp)


class ImportTimeUse(NamedTuple):
    kind: UseKind
    #: What keeps the result. With no path, the module as a whole.
    holder: Target
    place: str
    #: Whether this alone keeps the patch from taking effect. The others are worth a warning.
    defeats: bool

    def __str__(self) -> str:
        name = ".".join(self.holder.path) or self.holder.module
        return f"{'the field ' * (self.kind == 'field')}{name} ({self.place})"


class _Evaluation(NamedTuple):
    """An expression that an import evaluates, and the names that keep its value."""

    kind: UseKind
    expression: ast.expr
    names: Sequence[str]
    cls: Definition | None


def _is_data(definition: Definition) -> bool:
    """Functions, classes and instances are called or changed in place, rather than copied."""
    if not isinstance(definition.node, ast.Assign | ast.AnnAssign):
        return False
    value = definition.node.value
    if isinstance(value, ast.Call):
        builds = last_name(value) in ("dict", "list", "set", "frozenset", "tuple")
        return builds or definition.target.name.isupper()
    return not isinstance(value, ast.Lambda)


def _in_assignment(
    code: Codebase, node: ast.Assign | ast.AnnAssign | ast.AugAssign, cls: Definition | None
) -> Iterator[_Evaluation]:
    names: list[str] = []
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        names += assigned(target.value if isinstance(target, ast.Subscript) else target)
    kind: UseKind = "merge" if isinstance(node, ast.AugAssign) else "value"
    if isinstance(node, ast.AnnAssign) and cls and is_field(code, cls, node):
        kind = "field"
        yield _Evaluation(kind, node.annotation, names, cls)
    if node.value:
        yield _Evaluation(kind, node.value, names, cls)


def _evaluations(
    code: Codebase, module: Module, body: Iterable[ast.AST], cls: Definition | None
) -> Iterator[_Evaluation]:
    for node in body:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            yield from _in_assignment(code, node, cls)
        elif isinstance(node, DefNode):
            for part in (*node.decorator_list, *node.args.defaults, *node.args.kw_defaults):
                if part:
                    yield _Evaluation("value", part, [node.name], cls)
        elif isinstance(node, ast.ClassDef):
            for part in (*node.decorator_list, *node.bases):
                yield _Evaluation("value", part, [node.name], cls)
            path = (*(cls.target.path if cls else ()), node.name)
            inner = Definition(Target(module.name, path), module, node)
            yield from _evaluations(code, module, node.body, inner)
        elif isinstance(node, ast.Expr):
            call = node.value
            if isinstance(call, ast.Call) and last_name(call) not in _REPORTERS:
                receiver = dotted(call.func)[:-1]
                yield _Evaluation("value", call, [".".join(receiver)] if receiver else [], cls)
        elif isinstance(node, ast.If) and (known := truth(node.test)) is not None:
            yield from _evaluations(code, module, node.body if known else node.orelse, cls)
        elif not isinstance(node, ast.expr):
            if isinstance(node, ast.For):
                yield _Evaluation("merge", node.iter, [], cls)
            elif isinstance(node, ast.If):
                yield _Evaluation("branch", node.test, [], cls)
            yield from _evaluations(code, module, ast.iter_child_nodes(node), cls)


def _reads(node: ast.AST, merging: bool = False) -> Iterator[tuple[ast.expr, bool]]:
    """Each name that an expression reads at once, and whether its entries are taken over."""
    if isinstance(node, ast.Lambda):
        return
    if isinstance(node, ast.Name | ast.Attribute):
        yield node, merging
    merged: list[ast.AST] = []
    if isinstance(node, ast.Dict):
        merged = [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
    elif isinstance(node, ast.Starred):
        merged = [node.value]
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr):
        merged = [node.left, node.right]
    elif isinstance(node, ast.Call) and last_name(node.func) in _MERGERS:
        merged = [*node.args]
    for child in ast.iter_child_nodes(node):
        yield from _reads(child, child in merged)


def _uses_in(
    code: Codebase, module: Module, data: Definition
) -> Iterator[tuple[UseKind, Target, int]]:
    name = data.target.name
    if name not in module.text or module.tree is None or module.scope is None:
        return
    spellings = {name}
    for bound, history in module.scope.names.items():
        if any(binding.alias and binding.alias.name == name for binding in history.bindings):
            spellings.add(bound)
    is_container = isinstance(getattr(data.node, "value", None), _CONTAINERS)
    for kind, expression, names, cls in _evaluations(code, module, module.tree.body, None):
        for read, merging in _reads(expression):
            if last_name(read) not in spellings:
                continue
            found = code.evaluate(module, read, expression.lineno, cls).definitions
            if not any(definition.target == data.target for definition in found):
                continue
            is_alias = read is expression and kind == "value" and not cls
            if is_container and is_alias and not any(_is_def(module, held) for held in names):
                continue  # Another name for the same table, which the runtime corrects.
            outer = cls.target.path if cls else ()
            for path in [(*outer, *held.split(".")) for held in names] or [outer]:
                holder = Target(module.name, path)
                if holder != data.target:
                    yield ("merge" if merging and kind == "value" else kind), holder, read.lineno


def _is_def(module: Module, name: str) -> bool:
    history = module.scope.get(name) if module.scope else None
    return history is not None and isinstance(history.bindings[-1].node, DefNode | ast.ClassDef)


def import_time_uses(
    code: Codebase, target: Target, mended: Collection[Target], importers: Iterable[str] = ()
) -> list[ImportTimeUse]:
    """The uses of a target in its own module, and in `importers`, which were imported before.

    `mended` are the other targets of the same patch: a copy that it also changes is no obstacle.
    """
    own = code.module(target.module)
    uses: dict[Target, ImportTimeUse] = {}
    for data in filter(_is_data, code.resolve(target).definitions):
        # A package passes a name on. Any other module's import of it is that module's own copy.
        homes = [target.module]
        if own and own.folders:
            homes.append(data.target.module)
        others = importers if data.target.module in homes else ()
        for module in filter(None, map(code.module, dict.fromkeys([*homes, *others]))):
            for kind, holder, line in _uses_in(code, module, data):
                if holder in mended or holder == target:
                    continue
                defeats = kind in ("field", "merge") or (kind == "value" and module.name in homes)
                if defeats or holder not in uses:
                    uses[holder] = ImportTimeUse(kind, holder, f"{module.file}:{line}", defeats)
    return list(uses.values())


def refusal_for(uses: Iterable[ImportTimeUse]) -> str | None:
    obstacles = [use for use in uses if use.defeats]
    into_a_field = any(use.kind == "field" for use in obstacles)
    return causes.copied([*map(str, obstacles)], into_a_field=into_a_field) if obstacles else None
