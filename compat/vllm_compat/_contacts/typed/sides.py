"""What the plugin's expressions mean beside one release."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Mapping
from functools import cached_property
from inspect import Signature
from pathlib import Path
from typing import NamedTuple

from vllm_compat._contacts.typed.checker import Checker, Complaint, Spot
from vllm_compat._contacts.typed.drafts import Draft
from vllm_compat._contacts.typed.model import UNKNOWN, Type
from vllm_compat._contacts.typed.outline import VLLM
from vllm_compat._contacts.typed.spans import Point
from vllm_compat._contacts.typed.workspace import Workspace
from vllm_compat._declare.target import Target
from vllm_compat._resolve.modules import Module
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._upstream.signatures import CallShape, applied, signature_of

_WORD = re.compile(rb"(?:self\.|cls\.)?(\w*)")
_OPENS_A_SCOPE = re.compile(r"\s*(class|def|async def) (\w+)")
_NOT_A_STATEMENT = ("", "#", ")", "]", "}")


class VllmDefinition(NamedTuple):
    """A definition in vLLM. It is read from the text around it: parsing would double our time."""

    module: str
    lines: list[str]
    at: Point

    @property
    def target(self) -> Target:
        line = self.lines[self.at.line - 1]
        name = _WORD.match(line.encode(), self.at.column)
        path = [name[1].decode()] if name else []
        indent = _indent(line)
        for earlier in reversed(self.lines[: self.at.line - 1]):
            if not indent:
                break
            if earlier.lstrip()[:1] in _NOT_A_STATEMENT or _indent(earlier) >= indent:
                continue
            scope = _OPENS_A_SCOPE.match(earlier)
            if scope or earlier.partition("  #")[0].endswith((":", "(")):
                indent = _indent(earlier)
            if scope and scope[1] == "class":
                path.insert(0, scope[2])
        return Target(self.module, tuple(path))

    @property
    def keyword(self) -> str:
        """``class`` or ``def``, and empty for a variable."""
        scope = _OPENS_A_SCOPE.match(self.lines[self.at.line - 1])
        return scope[1].removeprefix("async ") if scope else ""

    @property
    def decorator(self) -> str:
        """The nearest, as it is written."""
        above = self.lines[self.at.line - 2].strip() if self.at.line > 1 else ""
        return above if above.startswith(("@", ")")) else ""

    @property
    def sort(self) -> str:
        """How a function is to be used. Empty for anything else."""
        if self.keyword != "def" or not self.at.column:  # A module is defined at its start.
            return ""
        if "property" in self.decorator:
            return "a property"
        return "async" if "async def" in self.lines[self.at.line - 1] else "a plain function"

    @property
    def head(self) -> str:
        """Up to the line that closes its brackets, and the line before, for a decorator."""
        depth, last = 0, self.at.line
        for last in range(self.at.line, len(self.lines) + 1):
            line = self.lines[last - 1]
            depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
            if depth <= 0:
                break
        return "\n".join(self.lines[max(self.at.line - 2, 0) : last]) + "\n"

    @property
    def block(self) -> str:
        indent, last = _indent(self.lines[self.at.line - 1]), self.at.line
        for line in self.lines[self.at.line :]:
            if line.lstrip()[:1] not in _NOT_A_STATEMENT and _indent(line) <= indent:
                break
            last += 1
        return "\n".join(self.lines[self.at.line - 1 : last])

    def function(self) -> DefNode | None:
        try:
            node = ast.parse(textwrap.dedent(self.block)).body[0]
        except (SyntaxError, ValueError, RecursionError, IndexError):
            return None
        return node if isinstance(node, DefNode) else None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


class Side:
    """Its checker starts with the first question."""

    def __init__(self, workspace: Workspace, root: Path, moved: Mapping[str, Target]) -> None:
        self._workspace, self._package, self._moved = workspace, (root / VLLM).resolve(), moved
        self._spots: dict[tuple[ast.expr, bool], list[Spot]] = {}
        self._texts: dict[str, str] = {}
        self._lines: dict[str, list[str]] = {}

    @cached_property
    def _checker(self) -> Checker:
        return self._workspace.start_checker(self._package, self._moved)

    def complaints(self, draft: Draft) -> list[Complaint]:
        return self._checker.complaints(draft.path)

    def spots(self, draft: Draft, node: ast.expr, *, of_type: bool = False) -> list[Spot]:
        """Where a name or an attribute is bound, in any package."""
        while isinstance(node, ast.Subscript):  # As in Base[T] and kernel[grid].
            node = node.value
        if not isinstance(node, ast.Name | ast.Attribute):
            return []
        if (node, of_type) not in self._spots:
            at = _last(draft, node)
            self._spots[node, of_type] = self._checker.definitions(draft.path, at, of_type=of_type)
        return self._spots[node, of_type]

    def upstream(
        self, draft: Draft, node: ast.expr, *, of_type: bool = False
    ) -> VllmDefinition | None:
        for spot in self.spots(draft, node, of_type=of_type):
            if found := self.in_vllm(spot):
                return found
        return None

    def in_vllm(self, spot: Spot) -> VllmDefinition | None:
        path = self._workspace.in_package(spot.path, self._package)
        if path is None:
            return None
        module = ".".join((VLLM, *path.with_suffix("").parts)).removesuffix(".__init__")
        if module not in self._lines:
            self._lines[module] = self.text_of(module).split("\n")
        lines = self._lines[module]
        return VllmDefinition(module, lines, spot.at) if spot.at.line <= len(lines) else None

    def in_plugin(self, spot: Spot) -> tuple[Draft, list[ast.AST]] | None:
        """The file, and the nodes that hold the spot."""
        draft = self._workspace.drafts.get(spot.path)
        after = Point(spot.at.line, spot.at.column + 1)
        return (draft, draft.nodes_at(spot.at, after)) if draft else None

    def text_of(self, module: str) -> str:
        """Empty if the release has no such module."""
        if module not in self._texts:
            stem = self._package.joinpath(*module.split(".")[1:])
            path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
            self._texts[module] = Module(module, path).text
        return self._texts[module]

    def type_of(self, draft: Draft, node: ast.expr) -> Type:
        if isinstance(node, ast.Name | ast.Attribute):
            return self._checker.type_at(draft.path, _last(draft, node))
        signatures = self.signatures(draft, node) if isinstance(node, ast.Call) else []
        results: set[Type] = {signature.return_annotation for signature in signatures}
        return results.pop() if len(results) == 1 else UNKNOWN

    def signatures(self, draft: Draft, call: ast.Call) -> list[Signature]:
        found = self._checker.signatures(draft.path, _last(draft, call))
        # The checker gives none for an object that only a test of its class has typed.
        method = (
            self.upstream(draft, call.func) if not found and call.func in draft.narrowed else None
        )
        function = method.function() if method and not method.decorator else None
        return [_untyped(function)] if function else found


def _untyped(method: DefNode) -> Signature:
    parameters = applied(signature_of(method.args), CallShape(1)).parameters.values()
    return Signature([p.replace(annotation=UNKNOWN) for p in parameters], return_annotation=UNKNOWN)


def _last(draft: Draft, node: ast.expr) -> Point:
    """The last character, which belongs to the node and to none of its children."""
    end = draft.end(node)
    return Point(end.line, end.column - 1)


class Pair(NamedTuple):
    """One file of the plugin between two releases."""

    draft: Draft
    base: Side
    target: Side
    #: The names of the plugin's functions and classes that may hand their arguments on.
    forwarders: set[str]

    def is_as_before(self, module: str, text: str) -> bool:
        """A quick test that spares a question on the base, which has inferred nothing yet."""
        return text in self.base.text_of(module)
