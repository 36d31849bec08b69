"""A plugin's file as the checker gets it. Every statement stays on its line."""

from __future__ import annotations

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from keyword import iskeyword
from pathlib import Path

from vllm_compat._contacts.typed.checker import without_directives
from vllm_compat._contacts.typed.hints import Advice, Hint
from vllm_compat._contacts.typed.outline import FileOutline, first_line, names_read, statements
from vllm_compat._contacts.typed.rerouting import Reroute
from vllm_compat._contacts.typed.spans import Point, end_of, function_around, nodes_around, start_of
from vllm_compat._resolve.scopes import DefNode, dotted, last_name, strings

#: The module through which a name that has moved is imported.
MOVED = "_vllm_compat_moved"
_BY_NAME = ("getattr", "hasattr", "setattr", "delattr")
# In transformers, which is not at hand, a tokenizer's or a processor's special tokens are text.
_SPECIAL_TOKEN = re.compile(r"(?:tokenizer|processor)\.\w+_token$")
_LEAVES = (ast.Name, ast.Constant, type(None), ast.JoinedStr, ast.ImportFrom, ast.arguments)


class Draft:
    """Functions that no vLLM type can reach lose their bodies, and parameters gain hints."""

    def __init__(self, outline: FileOutline, path: Path, advice: Advice, reached: set[str]) -> None:
        """`reached` holds the names whose types may come from vLLM."""
        self.file, self.path = outline.file, path
        self._outline, self._reached = outline, reached
        #: The calls, and the assignments that unpack one, in the functions that are kept.
        self.calls: list[ast.Call] = []
        self.unpackings: list[ast.Assign] = []
        #: ``name = self.method(...)``, and the same with a function of vLLM's.
        self.results: list[ast.Assign] = []
        #: Attributes that are compared with a string.
        self.compared: list[ast.Attribute] = []
        #: Reads of an attribute of a name that is imported from vLLM.
        self.shared_reads: list[ast.Attribute] = []
        #: Attributes of what the function tests for a class that may be vLLM's.
        self.narrowed: set[ast.Attribute] = set()
        #: For a call such as ``getattr(a, "b")``, the ``a.b`` that was put beside it. For a store
        #: to ``self.b``, the same attribute of the base class.
        self.probes: dict[ast.Call | ast.Assign, list[ast.Attribute]] = {}
        self.guesses = advice.guesses
        self._probe_ends: dict[ast.AST, tuple[Point, int]] = {}
        self._inserts: dict[int, dict[int, bytes]] = defaultdict(dict)
        self._imports: list[str] = []
        self._emptied: set[ast.AST] = set()
        for function, cls in outline.functions:
            if cls not in reached and reached.isdisjoint(outline.mentions(function)):
                self._emptied.add(function)
        for hint in advice.hints:
            self._annotate(hint)
        for moved in advice.moved:
            self._reroute(moved)

    def prepare_questions(self) -> None:
        """For a file that is checked. None of this changes a type that another file sees."""
        for node in self._kept_nodes():
            if isinstance(node, ast.Call):
                self.calls.append(node)
                self._probe(node)
                if dotted(node.func) == ["isinstance"] and len(node.args) == 2:
                    self._note_narrowing(node, *node.args)
                for keyword in node.keywords:
                    self._mark_text(keyword.value)
            elif isinstance(node, ast.Assign):
                if isinstance(node.targets[0], ast.Name):
                    self._mark_text(node.value)
                    callee = getattr(node.value, "func", node)
                    if dotted(callee)[:-1] == ["self"] or self.is_from_vllm(callee):
                        self.results.append(node)
                elif isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Call):
                    self.unpackings.append(node)
            elif isinstance(node, ast.Compare):
                if isinstance(node.left, ast.Attribute) and _are_strings(node.comparators[0]):
                    self.compared.append(node.left)
            elif isinstance(node, ast.Match):
                for case in node.cases:
                    if isinstance(case.pattern, ast.MatchClass):
                        self._note_narrowing(case.pattern, node.subject, case.pattern.cls)
            elif isinstance(node, ast.ClassDef):
                self._probe_stores(node)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
                self.shared_reads.append(node)

    def is_unrelated(self, node: ast.expr) -> bool:
        """Whether this ``a.b.c`` starts at a global whose type has nothing of vLLM's."""
        return any(self._outline.is_outside(name, self._reached) for name in dotted(node)[:1])

    def is_from_vllm(self, node: ast.AST) -> bool:
        """Whether this is a name that the file imports from it."""
        return getattr(node, "id", "") in self._outline.from_vllm

    def text(self) -> bytes:
        lines = self.file.text.encode(errors="replace").split(b"\n")
        for number, inserts in self._inserts.items():
            for column in sorted(inserts, reverse=True):
                line = lines[number - 1]
                lines[number - 1] = line[:column] + inserts[column] + line[column:]
        for function in self._emptied:
            assert isinstance(function, DefNode)
            first, last = first_line(function.body[0]), function.end_lineno or 0
            indent = lines[first - 1][: function.body[0].col_offset]
            if indent.isspace():
                lines[first - 1 : last] = [indent + b"..."] + [b""] * (last - first)
        lines += [b"", *(line.encode() for line in self._imports)]
        return without_directives(b"\n".join(lines))

    def end(self, node: ast.AST) -> Point:
        """Where a node of the plugin, or a probe, ends in the draft."""
        at, further = self._probe_ends.get(node) or (end_of(node), 0)
        inserts = self._inserts.get(at.line, {})
        added = sum(len(text) for column, text in inserts.items() if column < at.column)
        return Point(at.line, at.column + added + further)

    def nodes_at(self, start: Point, end: Point) -> list[ast.AST]:
        """The plugin's nodes that hold this part of the draft, outermost first."""
        return self.nodes_around(self._original(start), self._original(end))

    def nodes_around(self, start: Point, end: Point) -> list[ast.AST]:
        """The same for a part of the plugin's own text."""
        return nodes_around(self.file.tree, start, end)

    def _original(self, at: Point) -> Point:
        column = at.column
        for start, text in sorted(self._inserts.get(at.line, {}).items()):
            if column > start:
                column = max(start, column - len(text))
        return Point(at.line, column)

    def _insert(self, at: Point, text: str) -> int:
        """Returns the length of all that is now inserted there."""
        inserts = self._inserts[at.line]
        inserts[at.column] = inserts.get(at.column, b"") + text.encode()
        return len(inserts[at.column])

    def _reroute(self, moved: Reroute) -> None:
        statement = self.file.statements_at(moved.line)[-1]
        # The checker would join all that a module ever binds to the name.
        for alias in getattr(statement, "names", ()):
            if (alias.asname or alias.name) == moved.name:
                self._insert(end_of(alias), "_unused" if alias.asname else " as _unused")
        self._insert(end_of(statement), f"; from {MOVED} import {moved.alias} as {moved.name}")

    def _annotate(self, hint: Hint) -> None:
        alias = f"_vllm_compat_{len(self._imports)}"
        self._imports.append(f"from {hint.cls.module} import {hint.cls.path[0]} as {alias}")
        cls = ".".join((alias, *hint.cls.path[1:]))
        annotation = f"type[{cls}]" if hint.is_class else cls
        self._insert(Point(hint.line, hint.column), f': "{annotation}"')

    def _note_narrowing(self, test: ast.AST, value: ast.expr, classes: ast.expr) -> None:
        names = (node for node in ast.walk(classes) if isinstance(node, ast.Name))
        if not dotted(value) or all(n.id in vars(builtins) or self.is_unrelated(n) for n in names):
            return
        around = self.nodes_around(start_of(test), end_of(test))
        if scope := function_around(around):
            self.narrowed.update(_attributes_in(scope).get(tuple(dotted(value)), ()))

    def _probe(self, call: ast.Call) -> None:
        """Turns ``getattr(a, "b")`` into ``getattr((a, a.b)[0], "b")``."""
        names = _attributes_named_by(call)
        if not names or not dotted(call.args[0]):
            return
        receiver = call.args[0]
        self._insert(start_of(receiver), "(")
        for name in names:
            probe = ast.copy_location(ast.Attribute(receiver, name, ast.Load()), call)
            length = self._insert(end_of(receiver), f", {ast.unparse(probe)}")
            self._probe_ends[probe] = end_of(receiver), length
            self.probes.setdefault(call, []).append(probe)
        self._insert(end_of(receiver), ")[0]")

    def _probe_stores(self, cls: ast.ClassDef) -> None:
        """Turns ``self.b = 1`` into ``Base().b; self.b = 1``, if the file never reads ``b``."""
        bases = [dotted(base) for base in cls.bases if dotted(base) and not self.is_unrelated(base)]
        for node in statements(cls, nested=True) if bases else ():
            if not isinstance(node, ast.Assign) or not sets_a_switch(node) or node in self.probes:
                continue
            store = node.targets[0]
            if not isinstance(store, ast.Attribute) or dotted(store.value) != ["self"]:
                continue
            if store.attr not in self._read_names:
                probe = ast.copy_location(ast.Attribute(store.value, store.attr, store.ctx), store)
                length = self._insert(start_of(node), f"{'.'.join(bases[0])}().{store.attr}")
                self._insert(start_of(node), "; ")
                self._probe_ends[probe] = start_of(node), length
                self.probes[node] = [probe]

    @cached_property
    def _read_names(self) -> set[str]:
        return names_read(self.file)

    def _mark_text(self, value: ast.expr) -> None:
        if isinstance(value, ast.Attribute) and _SPECIAL_TOKEN.search(".".join(dotted(value))):
            self._insert(start_of(value), "str(")
            self._insert(end_of(value), ")")

    def _kept_nodes(self) -> Iterator[ast.AST]:
        """Several times quicker than `ast.walk`, since it skips the leaves and most attributes."""
        waiting: list[object] = [self.file.tree]
        while waiting:
            node = waiting.pop()
            if isinstance(node, _LEAVES):
                continue
            if isinstance(node, ast.Attribute):
                waiting.append(node.value)
                if self.is_from_vllm(node.value):
                    yield node
            elif isinstance(node, list):
                waiting += node
            elif isinstance(node, ast.AST) and node not in self._emptied:
                yield node
                waiting += [getattr(node, field, None) for field in node._fields]


@lru_cache(maxsize=1)
def _attributes_in(scope: ast.AST) -> dict[tuple[str, ...], list[ast.Attribute]]:
    """By the dotted name of the object."""
    found = defaultdict(list)
    for node in ast.walk(scope):
        if isinstance(node, ast.Attribute):
            found[tuple(dotted(node.value))].append(node)
    return found


def sets_a_switch(node: ast.AST) -> bool:
    """A constant on ``self`` overrides a choice of upstream's. Other values only mirror it."""
    value = getattr(node, "value", None)
    return isinstance(value, ast.Constant) and value.value is not None


def _are_strings(node: ast.expr) -> bool:
    return bool(strings(node)) or (isinstance(node, ast.Constant) and isinstance(node.value, str))


def _attributes_named_by(call: ast.Call) -> list[str]:
    function = last_name(call.func)
    if function in _BY_NAME and len(call.args) > 1:
        name = getattr(call.args[1], "value", None)
        return (
            [name] if isinstance(name, str) and name.isidentifier() and not iskeyword(name) else []
        )
    if function == "replace" and len(call.args) == 1:
        return [keyword.arg for keyword in call.keywords if keyword.arg]
    return []
