"""Names that a module makes at run time: through ``__getattr__``, or by writing to its globals."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import lru_cache

from vllm_compat._declare.target import Target
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import DefNode, Scope, dotted, last_name, strings

_GLOBAL = re.compile(r"global (\w+(?:, *\w+)*) *(?:#.*)?$", re.MULTILINE)
_OWN_NAMESPACE = re.compile(
    r"globals\(\)(\[[^\n]*\]\s*=[^=]|\.update|\.setdefault)|[(,]\s*globals\(\)\s*[,)]"
    r"|sys\.modules\[__name__\](?!\.\w+\b(?!\s*=[^=]))|^(exec\(|(locals|vars)\(\))",
    re.MULTILINE,
)
#: A lazy loader is given the namespace only to store one name in it, its first argument.
_LAZY_LOADER = re.compile(r"Lazy\w*\(\s*['\"](\w+)['\"](,)\s*globals\(\)")


@lru_cache(maxsize=16)
def _touches_its_namespace(text: str) -> bool:
    return any(word in text for word in ("globals()", "[__name__]", "\nexec(", "\nlocals()"))


def may_create(module: Module, scope: Scope, name: str) -> bool:
    """Whether code other than a plain statement could bind this name in the module."""
    text = module.text
    if name in text and (
        any(name in re.split(r"\W+", names) for names in _GLOBAL.findall(text))
        or (f"{name} :=" in text and re.search(rf"(?m)^\S.*\b{name} :=", text))
    ):
        return True
    if not _touches_its_namespace(text):
        return False
    # A hook that caches its own answer makes no new names.
    hooks = [
        range(binding.node.lineno, (binding.node.end_lineno or 0) + 1)
        for hook in ("__getattr__", "__setattr__", "__dir__")
        if (slot := scope.get(hook))
        for binding in slot.bindings
    ]
    others = {match.start(2) for match in _LAZY_LOADER.finditer(text) if match[1] != name}
    writes = (match.start() for match in _OWN_NAMESPACE.finditer(text))
    lines = (text.count("\n", 0, start) + 1 for start in writes if start not in others)
    return any(not any(line in hook for hook in hooks) for line in lines)


class Hook:
    """A module's ``__getattr__``, followed for one name."""

    def __init__(self, module: Module, scope: Scope, function: DefNode, name: str) -> None:
        self._module, self._scope, self._function, self._name = module, scope, function, name
        arguments = [*function.args.posonlyargs, *function.args.args]
        self._argument = [argument.arg for argument in arguments[:1]]
        self._found: dict[str, bool | None] = {}
        self._recognised = False
        #: The name's value in the hook's table, if there is a table.
        self.entry: ast.expr | None = None
        #: Otherwise, the statement that serves it.
        self.branch: ast.stmt = function.body[-1]
        ends = self._ends(function.body)
        #: Whether the hook gives a value. One that forwards every name cannot be judged.
        self.answers = (
            False
            if ends == {"raise"}
            else True
            if ends == {"return"} and self._recognised
            else None
        )

    def origins(self) -> list[Target]:
        """Where the value may come from, by the hook's imports or its table."""
        module = self._module
        found = [
            Target(module.absolute(node.module, node.level), (alias.name,))
            for node in ast.walk(self._function)
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
            if (alias.asname or alias.name) == self._name
        ]
        texts: Sequence[object] = strings(self.entry) or [getattr(self.entry, "value", None)]
        if texts and isinstance(texts[0], str):
            path, _, name = texts[0].partition(":")
            where = module.absolute(path.lstrip("."), len(path) - len(path.lstrip(".")))
            found.append(Target(where, (name or str(texts[-1] if texts[1:] else self._name),)))
        return found

    def _ends(self, body: Sequence[ast.stmt]) -> set[str]:
        """How these statements can end: by "return", by "raise", or by going "on"."""
        ends: set[str] = set()
        for node in body:
            step = {"on"}
            if isinstance(node, ast.Return | ast.Raise):
                step = {type(node).__name__.lower()}
            elif isinstance(node, ast.If):
                if known := self._test(node.test):
                    self.branch = node
                step = self._ends(node.body) if known is not False else set()
                step |= self._ends(node.orelse) if known is not True else set()
            elif isinstance(node, ast.Assign) and isinstance(call := node.value, ast.Call):
                if isinstance(call.func, ast.Attribute) and call.func.attr == "get":
                    is_lookup = [dotted(argument) for argument in call.args] == [self._argument]
                    found = self._holds(call.func.value) if is_lookup else None
                    self._found[last_name(node.targets[0])] = found
            elif not isinstance(node, DefNode):
                exits = (n for n in ast.walk(node) if isinstance(n, ast.Return | ast.Raise))
                step |= {type(n).__name__.lower() for n in exits}
            ends |= step - {"on"}
            if "on" not in step:
                return ends
        return ends | {"on"}

    def _test(self, test: ast.expr) -> bool | None:
        if isinstance(test, ast.BoolOp):
            values, decisive = [self._test(v) for v in test.values], isinstance(test.op, ast.Or)
            return decisive if decisive in values else None if None in values else not decisive
        if isinstance(test, ast.Name):
            return self._found.get(test.id)
        if not isinstance(test, ast.Compare) or len(test.ops) > 1:
            return None
        operator, right, result = test.ops[0], test.comparators[0], None
        if dotted(test.left) != self._argument:
            if isinstance(right, ast.Constant) and right.value is None:
                found = self._found.get(".".join(dotted(test.left)))
                result = None if found is None else not found
        elif isinstance(operator, ast.In | ast.NotIn):
            result = self._holds(right)
        elif isinstance(right, ast.Constant):
            result = right.value == self._name
            self._recognised |= result
        negated = isinstance(operator, ast.NotIn | ast.NotEq | ast.IsNot)
        return None if result is None else result is not negated

    def _holds(self, table: ast.AST | None) -> bool | None:
        """Whether a collection has the name."""
        if isinstance(table, ast.Call) and last_name(table) == "globals":
            return False
        grows = False
        if isinstance(table, ast.Name):
            slot, grows = self._scope.get(table.id), is_extended(self._module, table.id)
            only = slot.bindings[0].node if slot and len(slot.bindings) == 1 else None
            table = getattr(only, "value", None)
        keys = strings(table)
        if keys is None or self._name not in keys:
            return None if keys is None or grows else False
        if isinstance(table, ast.Dict):
            self.entry = table.values[keys.index(self._name)]
        self._recognised = True
        return True


def is_extended(module: Module, table: str) -> bool:
    """Whether the module adds to a collection after making it."""
    pattern = rf"{table}(\.(update|add|append|extend|setdefault)\(|\[[^\n]*\]\s*=[^=])"
    return bool(re.search(pattern, module.text))
