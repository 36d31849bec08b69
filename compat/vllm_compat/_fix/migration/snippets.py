"""An expression of the plugin, with what it needs to be evaluated in another file."""

from __future__ import annotations

import ast
import builtins
import symtable
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed.outline import first_line
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import DefNode, dotted

_MODULES_OWN = {"__name__", "__package__", "__spec__", "__doc__"}


class CannotCarry(Exception):
    """Its text reads on from "as", in a list of what was left out."""


@dataclass(frozen=True)
class LiftedCode:
    #: Imports, then the local statements that the expression builds on.
    statements: tuple[str, ...]
    expression: str


class Lifter:
    """Reads of a dotted name that `is_target` accepts become the variable `parameter`."""

    def __init__(
        self,
        survey: Survey,
        document: Document,
        node: ast.expr,
        is_target: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._survey, self._document, self._node = survey, document, node
        self._is_target = is_target
        self._functions = names.functions_around(document, node)
        words = names.words_in(self._functions[-1] if self._functions else node)
        self.parameter = "_original" if "original" in words else "original"
        #: The reads of the target that were met.
        self.reads: list[ast.expr] = []

    def snippet(self) -> LiftedCode:
        if self._node not in self._document.parents:
            raise CannotCarry("it is the pattern of a case")
        expression = self._text(self._node)
        imports, own = set(), dict[ast.stmt, str]()
        todo = sorted(_free_names(f"({expression})"))
        for name in todo:
            binding = self._local_binding(name)
            if binding is None:
                imports.add(self._import_of(name))
            elif isinstance(binding, names.ImportNode):
                imports.add(self._imported(binding, name))
            elif binding not in own:
                own[binding] = self._text(binding)
                todo += sorted(_free_names(own[binding]) - set(todo))
        local = [own[node] for node in sorted(own, key=lambda node: node.lineno)]
        return LiftedCode((*sorted(imports - {""}), *local), expression)

    def late_name(self) -> Target | None:
        """Where the value can be imported from, if it is only a name or an attribute of one."""
        first, *rest = dotted(self._node) or [""]
        binding = self._local_binding(first) if first else None
        if not first or (binding and not isinstance(binding, ast.ImportFrom)):
            return None
        line = self._imported(binding, first) if binding else self._import_of(first)
        match line.split():
            case ["from", module, "import", name, *_] if self._survey.program.owns(module):
                if self._survey.program.owns(f"{module}.{name}"):
                    return Target(f"{module}.{name}", tuple(rest)) if rest else None
                return Target(module, (name, *rest))
        return None

    def _text(self, node: ast.stmt | ast.expr) -> str:
        """At no indentation."""
        document, line = self._document, node.lineno
        reads = list(self._reads(node))
        edits = [document.put(read, self.parameter) for read in reads]
        self.reads += reads
        start, indent = document.start(node), len(document.indent(node.lineno))
        if isinstance(node, ast.stmt):
            line = first_line(node)
            start = document.line_start(line) + indent
        for later in range(line + 1, (node.end_lineno or 0) + 1):
            at = document.line_start(later)
            if later in document.string_lines:
                return self._reformatted(node, start, edits)
            if not any(edit.start < at <= edit.end for edit in edits):
                edits.append(TextEdit(at, at + min(indent, len(document.indent(later)))))
        return document.edited(start, document.end(node), edits)

    def _reformatted(self, node: ast.stmt | ast.expr, start: int, edits: list[TextEdit]) -> str:
        """For code with a string of several lines, whose text must not be indented anew."""
        text = self._document.edited(start, self._document.end(node), [e for e in edits if e.new])
        if isinstance(node, ast.expr):
            return ast.unparse(ast.parse(f"({text})"))
        block: Any = ast.parse(f"if 1:\n{self._document.indent(node.lineno)}{text}").body[0]
        return ast.unparse(block.body[0])

    def _reads(self, node: ast.AST) -> Iterator[ast.expr]:
        """Those that happen at once. Inside a function the name would be the replacement."""
        read = node.value if isinstance(node, ast.Attribute) and is_unwrapping(node) else node
        if isinstance(node, ast.expr) and self._is_original(read):
            yield node
            return
        later = getattr(node, "body", ()) if isinstance(node, DefNode) else ()
        for child in () if isinstance(node, ast.Lambda) else ast.iter_child_nodes(node):
            if child not in later:
                yield from self._reads(child)

    def _is_original(self, node: ast.AST) -> bool:
        """A global variable that holds it is imported as any other."""
        if not isinstance(node, ast.Attribute | ast.Name):
            return False
        meanings = names.meanings(self._survey, self._document, node)
        if not meanings or not all(map(self._is_target, meanings)):
            return False
        if isinstance(node, ast.Attribute):
            return isinstance(node.ctx, ast.Load)
        binding = self._local_binding(node.id) or next(self._global_bindings(node.id), None)
        return isinstance(binding, ast.ImportFrom)

    def _local_binding(self, name: str) -> ast.stmt | None:
        for function in self._functions:
            if name in names.parameters_of(function):
                raise CannotCarry(f"it depends on the argument `{name}` of {function.name}()")
            found = [
                node for node in names.statements(function, eager=True) if names.binds(node, name)
            ]
            if any(isinstance(node, ast.Global) for node in found):
                return None
            if len(found) > 1 or not all(isinstance(node, _LIFTABLE) for node in found):
                raise CannotCarry(f"it depends on the variable `{name}` of {function.name}()")
            if found:
                return found[0]
        return None

    def _global_bindings(self, name: str) -> Iterator[ast.stmt]:
        every = names.statements(self._document.file.tree, eager=True)
        for node in (node for node in every if names.binds(node, name)):
            if not any(isinstance(each, ast.ClassDef) for each in self._document.holders(node)):
                yield node

    def _import_of(self, name: str) -> str:
        file, found = self._document.file, list(self._global_bindings(name))
        is_builtin = hasattr(builtins, name) and name not in _MODULES_OWN
        if name == self.parameter or (not found and is_builtin):
            return ""
        if found and all(isinstance(node, ast.Import) for node in found):
            return "\n".join(sorted({self._imported(node, name) for node in found}))
        if len(found) == 1 and isinstance(found[0], ast.ImportFrom):
            return self._imported(found[0], name)
        is_rebound = len(found) > 1 and any(node in file.tree.body for node in found[1:])
        if is_rebound or not all(isinstance(node, _LIFTABLE) for node in found):
            raise CannotCarry(f"`{name}` has several values in its file")
        if not all(map(str.isidentifier, file.module.split("."))):
            raise CannotCarry("its file cannot be imported by name")
        return f"from {file.module} import {name}"

    def _imported(self, node: ast.stmt, name: str) -> str:
        assert isinstance(node, names.ImportNode)
        every = names.imported_names(self._survey, self._document.file, node)
        alias = next(alias for alias in every if names.bound_by(alias) == name)
        renaming = f" as {alias.asname}" if alias.asname else ""
        if isinstance(node, ast.Import):
            return f"import {alias.name}{renaming}"
        return f"from {every[alias].rpartition('.')[0]} import {alias.name}{renaming}"


_LIFTABLE = names.ImportNode | DefNode | ast.ClassDef | ast.Assign | ast.AnnAssign


def is_unwrapping(read: ast.expr) -> bool:
    """Whether it takes the bare function out of a class method or a property."""
    return isinstance(read, ast.Attribute) and read.attr in ("__func__", "fget")


def _free_names(code: str) -> set[str]:
    """Those that it takes from the scopes around it."""
    try:
        tables = [symtable.symtable(code, "<snippet>", "exec")]
    except SyntaxError as error:
        raise CannotCarry(f"its code does not stand alone: {error.msg}") from None
    found = set()
    for table in tables:
        tables += table.get_children()
        for each in table.get_symbols():
            if each.is_referenced() and (each.is_global() or table is tables[0]):
                found.add(each.get_name())
    return found


def _parses(expression: str) -> bool:
    try:
        ast.parse(expression, mode="eval")
    except SyntaxError:
        return False
    return True


def function_of(name: str, parameter: str, statements: tuple[str, ...], result: str) -> str:
    if "\n" in result and not _parses(result):
        result = f"({result})"
    lines = [*statements, f"return {result}"]
    return f"def {name}({parameter}):\n" + textwrap.indent("\n".join(lines), "    ")
