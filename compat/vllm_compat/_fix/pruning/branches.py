"""Cutting the dead parts out of one file, and moving what stays into their place."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator

from vllm_compat._contacts.files import Place
from vllm_compat._contacts.typed.outline import first_line
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.pruning.conditions import Simplifier
from vllm_compat._fix.pruning.fallbacks import try_outcome
from vllm_compat._fix.pruning.foresight import Foresight
from vllm_compat._fix.pruning.unused import with_imports
from vllm_compat._fix.pruning.variants import spent_in
from vllm_compat._fix.text import Document, TextEdit

_LEAVING = ast.Return | ast.Raise | ast.Continue | ast.Break


class Pruner:
    def __init__(self, document: Document, foresight: Foresight) -> None:
        self._document, self._foresight = document, foresight
        self._spent = spent_in(document, foresight)
        self.notes = self._spent.notes
        self._tests = Simplifier(document, foresight)
        self._said, self._edits = self._tests.said, self._tests.edits
        self._cut: set[int] = set()
        #: For each line, how many characters of its indentation go.
        self._dedents: Counter[int] = Counter()
        #: Each ``elif`` that is now the first of its chain.
        self._promoted: set[ast.stmt] = set()

    def mends(self) -> Iterator[Mend]:
        """One for the whole file, as its parts move each other."""
        document = self._document
        self._block(document.file.tree.body)
        for decorator in self._spent.decorators:
            self._cut_lines(decorator.lineno, decorator.end_lineno or 0)
        said = sorted({*self._said, *self._spent.said})
        if not said:
            return
        edits = [*self._edits, *(document.without_lines(line, line) for line in self._cut)]
        for line, count in self._dedents.items():
            at = document.line_start(line)
            is_gone = line in self._cut or any(each.start < at <= each.end for each in self._edits)
            if not is_gone and line not in document.string_lines:
                edits.append(TextEdit(at, at + min(count, len(document.indent(line)))))
        counts = Counter(what for _, what in said)
        what = "; ".join(text if n == 1 else f"{text} ({n} times)" for text, n in counts.items())
        edits = with_imports(self._foresight.survey, document, edits)
        yield Mend(Place(document.file.path, said[0][0]), what, edits, fixer="oldest")

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        """The statements that are left of it."""
        left: list[ast.stmt] = []
        for index, node in enumerate(body):
            kept = self._statement(node)
            left += kept
            if not kept:
                self._cut_margin(body, index)
            elif kept != [node] and isinstance(kept[-1], _LEAVING) and not _yields(body[index:]):
                self._cut_lines((node.end_lineno or 0) + 1, body[-1].end_lineno or 0)
                break
        return left

    def _whole_block(self, body: list[ast.stmt]) -> None:
        """One that must not end up empty."""
        if not body:
            return
        line = first_line(body[0])
        indent = self._document.indent(line)[self._dedents[line] :]
        if not self._block(body):
            at = self._document.line_start(line)
            self._edits.append(TextEdit(at, at, f"{indent}pass\n"))

    def _statement(self, node: ast.stmt) -> list[ast.stmt]:
        if node in self._spent.statements:
            self._cut_lines(first_line(node), node.end_lineno or 0)
            return []
        if isinstance(node, ast.If):
            return self._if(node)
        kept = self._try(node) if isinstance(node, ast.Try) else None
        if kept is not None:
            return kept
        self._tests.within(node)
        for holder in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            for block in ("body", "orelse", "finalbody"):
                self._whole_block(getattr(holder, block, []))
        return [node]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        """For an ``elif``, what comes back only says whether anything is left of it."""
        outcome = self._outcome(node)
        if outcome is None:
            self._keep(node)
            return [node]
        self._said.append((node.lineno, "removes a version branch"))
        return self._take_body(node) if outcome else self._take_rest(node)

    def _outcome(self, node: ast.If) -> bool | None:
        outcome = self._tests.outcome(node.test)
        if outcome is None:
            return None
        live, dead = (node.body, node.orelse) if outcome else (node.orelse, node.body)
        # A refusal of old releases is still wanted, and a lone ``yield`` makes a generator.
        is_refusal = len(dead) == 1 and isinstance(dead[0], ast.Raise)
        return None if is_refusal or (_yields(dead) and not _yields(live)) else outcome

    def _keep(self, node: ast.If) -> None:
        if node in self._promoted:
            start = self._document.start(node)
            self._edits.append(TextEdit(start, start + len("el")))
        self._tests.simplify(node.test)
        self._whole_block(node.body)
        if node.orelse and self._is_elif(node.orelse[0]):
            self._statement(node.orelse[0])
        elif node.orelse and not self._block(node.orelse):
            self._cut_lines(self._line_after(node.body), node.end_lineno or 0)

    def _take_body(self, node: ast.If) -> list[ast.stmt]:
        self._cut_lines((node.body[-1].end_lineno or 0) + 1, node.end_lineno or 0)
        if not self._is_elif(node):
            return self._unwrapped(node.lineno, node.body)
        start = self._document.start(node)
        self._edits.append(TextEdit(start, self._colon(start), "else"))
        self._whole_block(node.body)
        return [node]

    def _take_rest(self, node: ast.If) -> list[ast.stmt]:
        if not node.orelse:
            self._cut_lines(node.lineno, node.end_lineno or 0)
            return []
        following, heir = self._line_after(node.body), node.orelse[0]
        self._cut_lines(node.lineno, following - 1)
        if self._is_elif(heir):
            if not self._is_elif(node):
                self._promoted.add(heir)
            return self._statement(heir)
        if not self._is_elif(node):
            return self._unwrapped(following, node.orelse)
        self._whole_block(node.orelse)
        return [node]

    def _try(self, node: ast.Try) -> list[ast.stmt] | None:
        outcome = try_outcome(self._foresight, node)
        if outcome is None:
            return None
        self._said.append((node.lineno, "removes an import fallback"))
        handler, last = node.handlers[0], node.end_lineno or 0
        if not outcome:
            self._cut_lines(node.lineno, handler.lineno - 1)
            self._cut_lines((handler.end_lineno or 0) + 1, last)
            return self._unwrapped(handler.lineno, handler.body)
        kept = self._unwrapped(node.lineno, node.body)
        following = self._line_after(handler.body) if node.orelse else last + 1
        self._cut_lines((node.body[-1].end_lineno or 0) + 1, following - 1)
        return kept + (self._unwrapped(following, node.orelse) if node.orelse else [])

    def _unwrapped(self, head: int, body: list[ast.stmt]) -> list[ast.stmt]:
        """Take away the clause that starts on this line, and leave its body in its place."""
        document, last = self._document, body[-1].end_lineno or 0
        start = document.line_start(head) + len(document.indent(head))
        colon_line = document.line_at(self._colon(start))
        if len(body) == 1 and isinstance(body[0], ast.Pass):
            self._cut_lines(head, last)
            return []
        if body[0].lineno == colon_line:
            self._edits.append(TextEdit(start, document.start(body[0])))
            return self._block(body)
        self._cut_lines(head, colon_line)
        depth = len(document.indent(body[0].lineno)) - len(document.indent(head))
        self._dedents.update(dict.fromkeys(range(colon_line + 1, last + 1), depth))
        return self._block(body)

    def _is_elif(self, node: ast.stmt) -> bool:
        is_written_so = self._document.text.startswith("elif", self._document.start(node))
        return isinstance(node, ast.If) and is_written_so and node not in self._promoted

    def _line_after(self, body: list[ast.stmt]) -> int:
        """That of the ``else``, ``elif`` or ``except`` which follows a block."""
        lexemes = self._document.code(self._document.end(body[-1]))
        return self._document.line_at(next(each for each in lexemes if each.kind == "NAME").start)

    def _colon(self, start: int) -> int:
        lexemes = self._document.nested(start)
        return next(each.start for each, depth in lexemes if each.text == ":" and not depth)

    def _cut_lines(self, first: int, last: int) -> None:
        self._cut.update(range(first, last + 1))

    def _cut_margin(self, body: list[ast.stmt], index: int) -> None:
        """Blank lines above go too, unless none follow. So does a declaration's own comment."""
        lines, node = self._document.file.lines, body[index]
        line = first_line(node) - 1
        floor = (body[index - 1].end_lineno or 0) if index else line
        while node in self._spent.statements and line > floor and lines[line - 1].startswith("#"):
            line -= 1
        is_blank_below = not "".join(lines[node.end_lineno :][:1]).strip()
        while is_blank_below and line > floor and not lines[line - 1].strip():
            line -= 1
        self._cut_lines(line + 1, first_line(node) - 1)


def _yields(body: list[ast.stmt]) -> bool:
    return any(isinstance(n, ast.Yield | ast.YieldFrom) for node in body for n in ast.walk(node))
