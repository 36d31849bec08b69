"""Which statements bind which names in a module or class body."""

from __future__ import annotations

import ast
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

DefNode = ast.FunctionDef | ast.AsyncFunctionDef


class NameBinding(NamedTuple):
    node: ast.stmt
    #: Which of an import's names this is.
    alias: ast.alias | None = None
    #: What the name meant before this statement.
    shadows: NameHistory | None = None


class NameHistory(NamedTuple):
    """The statements that may have given a name its value."""

    bindings: tuple[NameBinding, ...]
    #: The line of the branch that decides whether it is bound at all, or 0 if it always is.
    depends_on: int = 0


Names = dict[str, NameHistory]


def last_name(node: ast.AST | None) -> str:
    """``c`` for ``a.b.c``, ``a.b.c(...)`` and ``a.b.c[...]``."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


def dotted(node: ast.AST) -> list[str]:
    """``["a", "b"]`` for ``a.b``, and nothing for any other expression."""
    parts: list[str] = []
    while isinstance(node, ast.Attribute):
        parts.insert(0, node.attr)
        node = node.value
    return [node.id, *parts] if isinstance(node, ast.Name) else []


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def children_at(node: ast.AST, lines: Sequence[int]) -> Iterator[ast.AST]:
    """Those that reach one of these sorted lines. The bodies of the others need not be parsed."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt | ast.expr):
            at = bisect_left(lines, child.lineno)
            if at == len(lines) or lines[at] > (child.end_lineno or 0):
                continue
        yield child


def walk_at(root: ast.AST, lines: Sequence[int]) -> Iterator[ast.AST]:
    """The part of `ast.walk` that `children_at` leads to."""
    nodes = [root]
    for node in nodes:
        yield node
        nodes += children_at(node, lines)


def truth(test: ast.expr) -> bool | None:
    """The value of a test that is the same in every import."""
    if isinstance(test, ast.Constant):
        return bool(test.value)
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        return None if (inner := truth(test.operand)) is None else not inner
    if isinstance(test, ast.BoolOp):
        values, decisive = [truth(v) for v in test.values], isinstance(test.op, ast.Or)
        return decisive if decisive in values else None if None in values else not decisive
    if isinstance(test, ast.Compare) and dotted(test.left) == ["__name__"]:
        is_main = getattr(test.comparators[0], "value", None) == "__main__"
        return False if is_main and isinstance(test.ops[0], ast.Eq) else None
    return False if dotted(test)[-1:] == ["TYPE_CHECKING"] else None


def assigned(target: ast.AST | None) -> Iterator[str]:
    """The names that an assignment target binds. ``Class.name`` counts as one name."""
    if isinstance(target, ast.Tuple | ast.List):
        for element in target.elts:
            yield from assigned(element)
    elif isinstance(target, ast.Starred):
        yield from assigned(target.value)
    elif target and (parts := dotted(target)):
        yield ".".join(parts)


def _builds_on(node: ast.stmt, name: str) -> bool:
    """Whether a statement extends the old value: ``f = cache(f)``, ``x += 1``, ``@x.setter``."""
    if isinstance(node, DefNode):
        return any(dotted(decorator)[:1] == [name] for decorator in node.decorator_list)
    if isinstance(node, ast.Assign):
        return any(isinstance(n, ast.Name) and n.id == name for n in ast.walk(node.value))
    return isinstance(node, ast.AugAssign)


def _merged(branches: Sequence[Names | None], line: int) -> Names | None:
    alive = [branch for branch in branches if branch is not None]
    if len(alive) < 2:
        return alive[0] if alive else None
    names = {name: slot for branch in alive for name, slot in branch.items()}
    for name, slot in names.items():
        slots = [branch.get(name) for branch in alive]
        if any(other is not slot for other in slots):
            bindings = {(b.node, b.alias): b for s in slots if s for b in s.bindings}
            depends_on = max(s.depends_on if s else line for s in slots)
            names[name] = NameHistory(tuple(bindings.values()), depends_on)
    return names


class Scope:
    """The names that a body leaves behind, over every path that does not raise."""

    def __init__(self, body: Sequence[ast.stmt]) -> None:
        #: Names that only type checkers see: under TYPE_CHECKING, or annotated and not assigned.
        self.declared: Names = {}
        while body and isinstance(body[-1], ast.Raise):  # What came before it is still of interest.
            body = body[:-1]
        names = self._run(body, {}) or {}
        #: Star imports are held under "*" and their line.
        self.names: Names = names
        self.stars = [slot for name, slot in names.items() if name.startswith("*")]

    def get(self, name: str, before: int | None = None) -> NameHistory | None:
        """What a name means at the end, or to a statement that starts on line `before`."""
        slot = self.names.get(name)
        while slot and before is not None:
            earlier = tuple(b for b in slot.bindings if b.node.lineno < before)
            if earlier:
                return slot._replace(bindings=earlier)
            slot = slot.bindings[0].shadows
        return slot

    def _run(self, body: Sequence[ast.stmt], start: Names | None) -> Names | None:
        """The names after these statements, or None if they raise."""
        names = None if start is None else dict(start)
        for node in body:
            if names is None or isinstance(node, ast.Raise):
                return None
            if hasattr(node, "cases") or (
                not isinstance(node, DefNode | ast.ClassDef) and hasattr(node, "body")
            ):
                names = self._branch(node, names)
            else:
                self._bind(node, names)
        return names

    def _branch(self, node: ast.stmt, names: Names) -> Names | None:
        line = node.lineno
        if isinstance(node, ast.If):
            known = truth(node.test)
            if known is None:
                return _merged([self._run(node.body, names), self._run(node.orelse, names)], line)
            taken, other = (node.body, node.orelse) if known else (node.orelse, node.body)
            if "TYPE_CHECKING" in ast.dump(node.test):
                self.declared.update(self._run(other, {}) or {})
            return self._run(taken, names)
        if isinstance(node, ast.With):
            inside = dict(names)
            for item in node.items:
                inside.update(
                    dict.fromkeys(assigned(item.optional_vars), NameHistory((NameBinding(node),)))
                )
            quiet = any(last_name(item.context_expr) == "suppress" for item in node.items)
            return _merged([self._run(node.body, inside), names if quiet else None], line)
        if isinstance(node, ast.Match):
            return _merged([*(self._run(case.body, names) for case in node.cases), names], line)
        body, orelse = getattr(node, "body", []), getattr(node, "orelse", [])
        if handlers := getattr(node, "handlers", None):
            done = self._run(body, names)
            partly = _merged([names, done], line)
            ends = [self._run(orelse, done), *(self._run(h.body, partly) for h in handlers)]
            return self._run(getattr(node, "finalbody", []), _merged(ends, line))
        if hasattr(node, "finalbody"):
            return self._run([*body, *node.finalbody], names)
        loop = dict.fromkeys(
            assigned(getattr(node, "target", None)), NameHistory((NameBinding(node),))
        )
        return self._run(orelse, _merged([self._run(body, {**names, **loop}), names], line))

    def _bind(self, node: ast.stmt, names: Names) -> None:
        bound: list[str] = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.asname or alias.name.partition(".")[0]
                name = f"*{node.lineno}" if name == "*" else name
                names[name] = NameHistory((NameBinding(node, alias, names.get(name)),))
        elif isinstance(node, DefNode | ast.ClassDef):
            bound = [node.name]
        elif isinstance(node, ast.Assign):
            bound = [name for target in node.targets for name in assigned(target)]
        elif isinstance(node, ast.AnnAssign) and node.value is None:
            self.declared.update(
                dict.fromkeys(assigned(node.target), NameHistory((NameBinding(node),)))
            )
        elif isinstance(node, ast.AnnAssign | ast.AugAssign):
            bound = list(assigned(node.target))
        elif isinstance(node, ast.Delete):
            for target in node.targets:
                for name in assigned(target):
                    names.pop(name, None)
        elif type(node).__name__ == "TypeAlias":
            bound = list(assigned(getattr(node, "name", None)))
        for name in bound:
            old = names.get(name)
            kept = old.bindings if old and _builds_on(node, name) else ()
            names[name] = NameHistory((*kept, NameBinding(node, None, old)))


def strings(node: ast.AST | None) -> list[str] | None:
    """The strings in a literal collection, or a dict's keys. None if any is computed."""
    if isinstance(node, ast.Call) and last_name(node) in ("frozenset", "set", "tuple"):
        return strings(node.args[0]) if len(node.args) == 1 else None
    items = node.keys if isinstance(node, ast.Dict) else getattr(node, "elts", None)
    if items is None:
        return None
    values = [item.value if isinstance(item, ast.Constant) else None for item in items]
    found = [value for value in values if isinstance(value, str)]
    return found if len(found) == len(values) else None
