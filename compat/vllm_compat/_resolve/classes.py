"""Attributes of classes, through their bases."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable

from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign
from vllm_compat._resolve.lookup import Definition, Lookup, either
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import (
    DefNode,
    NameHistory,
    Scope,
    dotted,
    last_name,
    strings,
    walk_at,
)

OBJECT = Definition(Target("builtins", ("object",)))
#: ``config`` is vLLM's own decorator for dataclasses.
_DATACLASS = {"dataclass", "config"}
_SETTERS = (
    re.compile(r"cls\.(\w+)\s*(?::[^=\n]+)?=[^=]"),
    re.compile(r"""setattr\(\s*cls,\s*(?:['"](\w+)\W|\w)"""),
)


def is_dataclass(node: ast.AST | None) -> bool:
    return any(last_name(d) in _DATACLASS for d in getattr(node, "decorator_list", ()))


def lacks_default(value: ast.expr | None) -> bool:
    """Whether this is a ``field(...)`` without a plain default."""
    return (
        isinstance(value, ast.Call)
        and last_name(value) in ("field", "Field")
        and not value.args
        and all(keyword.arg != "default" for keyword in value.keywords)
    )


class Classes:
    """The part of the resolver that knows classes. It is handed the parts that know names."""

    def __init__(
        self,
        evaluate: Callable[[Module, ast.expr, int | None, Definition | None], Lookup],
        follow: Callable[[Module, Target, NameHistory, Definition | None], Lookup],
    ) -> None:
        self._evaluate, self._follow = evaluate, follow
        self._scopes: dict[ast.AST, Scope] = {}
        self._setters: dict[Module, list[tuple[int, str]]] = {}
        self.orders: dict[Definition, list[Definition]] = {}

    def scope(self, node: ast.ClassDef | DefNode) -> Scope:
        if node not in self._scopes:
            self._scopes[node] = Scope(node.body)
        return self._scopes[node]

    def bases(self, cls: Definition) -> list[Definition]:
        """The direct bases. One that is computed, or has no source, comes without a node."""
        if not isinstance(cls.node, ast.ClassDef) or cls.module is None:
            return []
        bases = []
        for base in cls.node.bases:
            named = base.value if isinstance(base, ast.Subscript) else base
            found = self._evaluate(cls.module, named, cls.line, None).definitions
            if len(found) == 1 and (isinstance(found[0].node, ast.ClassDef) or not found[0].module):
                bases.append(found[0])
            else:
                bases.append(Definition(Target(ast.unparse(base))))
        return bases

    def mro(self, cls: Definition) -> list[Definition]:
        """The class and its ancestors in Python's order, without `object`."""
        if cls not in self.orders:
            self.orders[cls] = [cls]  # Ends a cycle.
            bases = [base for base in self.bases(cls) if base != OBJECT]
            chains, order = [*(self.mro(base) for base in bases), bases], [cls]
            while chains := [chain for chain in chains if chain]:
                free = (c[0] for c in chains if not any(c[0] in other[1:] for other in chains))
                order.append(head := next(free, chains[0][0]))
                chains = [[entry for entry in chain if entry != head] for chain in chains]
            self.orders[cls] = order
        return self.orders[cls]

    def member(self, cls: Definition, name: str) -> Lookup:
        order = self.mro(cls)
        maybe: list[Lookup] = []
        for owner in (*order, OBJECT):
            found = self._own(owner, name, order)
            if found.exists:
                # What comes earlier may override it, but it exists either way.
                return either([*maybe, found])._replace(exists=True, reason="")
            if found.exists is None:
                maybe.append(found)
        if maybe:
            return either(maybe)
        if (adder := self._adder(order, name)) is not None:
            return Lookup(None, reason=f"{adder} may add '{name}' to {cls.target}")
        for owner in order:
            if node := self._per_instance(owner, name):
                field = Definition(_below(owner, name), owner.module, node)
                reason = f"only instances of {cls.target} have '{name}'"
                return Lookup(False, (field,), reason, is_field=True)
        return Lookup(False, reason=f"{cls.target} has no '{name}'")

    def _own(self, owner: Definition, name: str, order: list[Definition]) -> Lookup:
        """An attribute in one class's own namespace."""
        node, module, target = owner.node, owner.module, _below(owner, name)
        if not isinstance(node, ast.ClassDef) or module is None:
            has = foreign.has_member(owner.target, name)
            if has is None:
                return Lookup(None, reason=f"'{name}' may be inherited from {owner.target.dotted}")
            return Lookup(has, (Definition(target),) if has else ())
        scope = self.scope(node)
        if module.scope and (later := module.scope.get(".".join(target.path))):
            return self._follow(module, target, later, None)
        slot = scope.get(name) or scope.get(name.removeprefix(f"_{node.name.lstrip('_')}"))
        statement = slot.bindings[-1].node if slot else None
        field = scope.declared.get(name) if slot is None else slot
        if field and isinstance(annotated := field.bindings[-1].node, ast.AnnAssign):
            kept = _keeps_field(node, annotated, {c.target.name for c in order if not c.node})
            if kept is False:
                return Lookup(False)
            reason = "" if kept else f"{target} is a field with a computed default"
            return Lookup(kept, (Definition(target, module, annotated),), reason, is_field=True)
        if slot and statement:
            return self._follow(module, target, slot, owner)
        if slots := scope.get("__slots__"):
            statement = slots.bindings[-1].node
            if name in (strings(getattr(statement, "value", None)) or ()):
                return Lookup(True, (Definition(target, module, statement),))
        if name in ("__init__", "__eq__", "__repr__") and is_dataclass(node):
            return Lookup(True, (Definition(target, module, node),))
        return Lookup(False)

    def _adder(self, order: list[Definition], name: str) -> str | None:
        """The code that might set this attribute from outside the class body."""
        for owner in order:
            node, module = owner.node, owner.module
            if not isinstance(node, ast.ClassDef) or module is None:
                continue
            for line in self._lines_setting(module, name):
                if node.lineno <= line <= (node.end_lineno or 0):
                    return f"{module.file}:{line}"
            metaclasses = [k.value for k in node.keywords if k.arg == "metaclass"]
            for maker in (*node.decorator_list, *metaclasses):
                if foreign.is_dunder(name):
                    return last_name(maker)
                maker = maker.func if isinstance(maker, ast.Call) else maker
                for found in self._evaluate(module, maker, owner.line, None).definitions:
                    home = found.module
                    if maker in metaclasses and self._answers_any_name(found):
                        return last_name(maker)
                    if home is None or name not in home.text:
                        continue
                    if self._lines_setting(home, name) or f".{name} = " in home.text:
                        return last_name(maker)
        return None

    def _answers_any_name(self, metaclass: Definition) -> bool:
        own = self.scope(metaclass.node).names if isinstance(metaclass.node, ast.ClassDef) else ()
        return "__getattr__" in own or "__getattribute__" in own

    def _lines_setting(self, module: Module, name: str) -> list[int]:
        """Those that set this attribute on ``cls``, or one whose name is computed."""
        if module not in self._setters:
            matches = (match for setter in _SETTERS for match in setter.finditer(module.text))
            self._setters[module] = sorted(
                (module.text.count("\n", 0, match.start()) + 1, match[1] or "") for match in matches
            )
        return [line for line, named in self._setters[module] if named in (name, "")]

    def _per_instance(self, owner: Definition, name: str) -> ast.AST | None:
        """The annotation or the assignment that gives instances this attribute."""
        if not isinstance(owner.node, ast.ClassDef) or not owner.module:
            return None
        scope = self.scope(owner.node)
        slot = scope.get(name) or scope.declared.get(name)
        field = slot.bindings[-1].node if slot else None
        if isinstance(field, ast.AnnAssign) and last_name(field.annotation) != "InitVar":
            return field
        if f"self.{name}" not in owner.module.text:
            return None
        for node in walk_at(owner.node, owner.module.lines_matching(rf"self\.{name}\s*[:=]")):
            if isinstance(node, ast.Assign | ast.AnnAssign):
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                if any(dotted(target) == ["self", name] for target in targets):
                    return node
        return None


def _below(owner: Definition, name: str) -> Target:
    return Target(owner.target.module, (*owner.target.path, name))


def _keeps_field(cls: ast.ClassDef, field: ast.AnnAssign, foreign_bases: set[str]) -> bool | None:
    """Whether an annotated name is an attribute of the class itself."""
    if last_name(field.annotation) == "ClassVar":
        return field.value is not None
    slotted = any(
        keyword.arg == "slots" and getattr(keyword.value, "value", False)
        for decorator in cls.decorator_list
        for keyword in getattr(decorator, "keywords", ())
    )
    if slotted or foreign_bases & {"Struct", "NamedTuple"}:
        return True
    if "BaseModel" in foreign_bases:
        return last_name(field.target) == "model_config"
    if is_dataclass(cls) and isinstance(field.value, ast.Call):
        if "field" in last_name(field.value).lower().split("_")[1:]:
            return None  # A helper that makes a field, such as vLLM's get_field().
        # A dataclass takes its own field() away, but not pydantic's Field().
        return last_name(field.value) == "Field" or not lacks_default(field.value)
    return field.value is not None
