"""A source file as text, and edits that leave every other byte of it alone."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise, takewhile
from typing import Any, NamedTuple

from tokenize_rt import NON_CODING_TOKENS, src_to_tokens  # type: ignore[import-untyped]

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.typed.outline import first_line, statements
from vllm_compat._contacts.typed.spans import start_of

_LINE_END = re.compile(r"\r\n|\r|\n")
#: No source file can hold it.
_KEEP = "\0"
_NOT_CODE = {*NON_CODING_TOKENS, "INDENT", "DEDENT"}


class TextEdit(NamedTuple):
    """Offsets into a `Document`'s text, whose lines all end in a line feed."""

    start: int
    end: int
    new: str = ""

    def order(self) -> tuple[int, int, bool, str]:
        """Of several insertions at one point, imports come first."""
        return self.start, self.end, not self.new.lstrip().startswith("from "), self.new


class Lexeme(NamedTuple):
    start: int
    kind: str
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def _lexemes_of(text: str, at: int) -> Iterator[Lexeme]:
    for token in src_to_tokens(text):
        if token.src:  # A dedent has no text, and would share its place with the next token.
            yield Lexeme(at, token.name, token.src)
            at += len(token.src)


class Document:
    def __init__(self, file: PluginFile) -> None:
        self.file, self.text = file, file.text
        self._starts = [0, *accumulate(len(line) + 1 for line in file.lines)]
        self._lexemes: dict[int, list[Lexeme]] = {}

    def start(self, node: Any) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: Any) -> int:
        return self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, line: int, utf8_column: int) -> int:
        before = self.file.lines[line - 1].encode()[:utf8_column]
        return self._starts[line - 1] + len(before.decode())

    def line_start(self, line: int) -> int:
        return min(self._starts[line - 1], len(self.text))

    def line_at(self, offset: int) -> int:
        return bisect_right(self._starts, offset)

    def source(self, node: ast.AST) -> str:
        return self.text[self.start(node) : self.end(node)]

    def put(self, node: ast.AST, new: str) -> TextEdit:
        return TextEdit(self.start(node), self.end(node), new)

    def indent(self, line: int) -> str:
        text = self.file.lines[line - 1]
        return text[: len(text) - len(text.lstrip(" \t"))]

    def without_lines(self, first: int, last: int) -> TextEdit:
        return TextEdit(self.line_start(first), self.line_start(last + 1))

    def stands_alone(self, node: ast.stmt) -> bool:
        """Whether no other code shares its lines, after a colon or a semicolon."""
        before = self.text[self.line_start(node.lineno) : self.start(node)]
        after = self.text[self.end(node) : self.line_start((node.end_lineno or 0) + 1)]
        is_continued = self.text.endswith("\\\n", 0, self.line_start(node.lineno))
        return not before.strip() and after.strip()[:1] in ("", "#") and not is_continued

    def can_be_preceded(self, node: ast.stmt) -> bool:
        """Whether a statement can be put on a line of its own before this one."""
        before = self.text[self.line_start(node.lineno) : self.start(node)]
        return not before.strip() and not re.match(r"elif\b", self.source(node))

    @cached_property
    def step(self) -> str:
        """One level of indentation, as this file writes it."""
        for node in self.file.tree.body:
            for inner in getattr(node, "body", ())[:1]:
                if inner.lineno > node.lineno and self.indent(inner.lineno):
                    return self.indent(inner.lineno)
        return "    "

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        found = {}
        for node in ast.walk(self.file.tree):
            for child in ast.iter_child_nodes(node):
                found[child] = node
        return found

    def holders(self, node: ast.AST) -> Iterator[ast.AST]:
        """The nodes around this one, innermost first."""
        while node in self.parents:
            node = self.parents[node]
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(n for n in (node, *self.holders(node)) if isinstance(n, ast.stmt))

    def statement_at(self, line: int) -> ast.stmt:
        """The innermost that holds this line. A decorator belongs to its definition."""
        nodes = statements(self.file.tree, nested=True)
        around = (node for node in nodes if first_line(node) <= line <= (node.end_lineno or 0))
        return max(around, key=start_of)

    @cached_property
    def _cuts(self) -> list[int]:
        """Where top-level statements begin. Tokenizing is slow, so it is done between two."""
        starts = (self.line_start(n.lineno) for n in self.file.tree.body if not n.col_offset)
        whole = (at for at in starts if not self.text.endswith("\\\n", 0, at))
        return sorted({0, *whole, len(self.text)})

    def _from(self, start: int) -> Iterator[Lexeme]:
        for at, end in pairwise(self._cuts[bisect_right(self._cuts, start) - 1 :]):
            if at not in self._lexemes:
                self._lexemes[at] = list(_lexemes_of(self.text[at:end], at))
            lexemes = self._lexemes[at]
            yield from lexemes[bisect_left(lexemes, (start,)) :]

    def lexemes(self, start: int, end: int) -> list[Lexeme]:
        return list(takewhile(lambda lexeme: lexeme.start < end, self._from(start)))

    def code(self, start: int) -> Iterator[Lexeme]:
        """The tokens from here on, without white space and comments."""
        return (lexeme for lexeme in self._from(start) if lexeme.kind not in _NOT_CODE)

    def nested(self, start: int) -> Iterator[tuple[Lexeme, int]]:
        """The same, each with the number of brackets that are open after it."""
        depth = 0
        for lexeme in self.code(start):
            depth += (lexeme.text in ("(", "[", "{")) - (lexeme.text in (")", "]", "}"))
            yield lexeme, depth

    @cached_property
    def string_lines(self) -> set[int]:
        """The lines that begin inside a string, and so must not be indented anew."""
        found: set[int] = set()
        for lexeme in self._from(0):
            if "STRING" in lexeme.kind and "\n" in lexeme.text:
                found.update(range(self.line_at(lexeme.start) + 1, self.line_at(lexeme.end) + 1))
        return found

    def edited(self, start: int, end: int, edits: Iterable[TextEdit]) -> str:
        """A stretch of the text, with edits that lie inside it."""
        parts = []
        for edit in sorted(set(edits), key=TextEdit.order):
            parts += [self.text[start : edit.start], edit.new]
            start = edit.end
        return "".join(parts) + self.text[start:end]

    def indented(self, start: int, end: int, edits: Iterable[TextEdit] = ()) -> str:
        """The same, with each line after the first one level deeper."""
        marked = [*edits]
        for line in self.string_lines:
            at = self.line_start(line)
            if start < at <= end and not any(each.start < at <= each.end for each in marked):
                marked.append(TextEdit(at, at, _KEEP))
        text = self.edited(start, end, marked)
        return re.sub(rf"\n(?![\n{_KEEP}])", f"\n{self.step}", text).replace(_KEEP, "")

    def without_items(self, items: list[Any], unwanted: list[Any]) -> list[TextEdit]:
        """Take some imported names, or arguments, out of their list. At least one has to stay."""
        edits = []
        last_kept = max(self.start(item) for item in items if item not in unwanted)
        for item in unwanted:
            start, end = self.start(item), self.end(item)
            comma = next(self.code(end))
            end = comma.end if comma.text == "," else end
            line_start = self.line_start(item.lineno)
            line_end = self.line_start(self.line_at(end) + 1)
            rest = self.text[end:line_end]
            if not self.text[line_start:start].strip() and rest.strip()[:1] in ("", "#"):
                edits.append(TextEdit(line_start, line_end))
            elif start < last_kept:
                edits.append(TextEdit(start, end + len(rest) - len(rest.lstrip(" "))))
            else:
                before = max(self.end(other) for other in items if self.start(other) < start)
                comma = next(lexeme for lexeme in self.code(before) if lexeme.text == ",")
                has_comment = "#" in self.text[comma.start : start]
                edits.append(TextEdit(start if has_comment else comma.start, self.end(item)))
        return edits

    def applied_to(self, data: bytes, edits: Iterable[TextEdit]) -> bytes:
        """The file's bytes after these edits. New lines end as the line that they start on does."""
        encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        raw = data.decode(encoding)
        if raw.encode(encoding) != data or _LINE_END.sub("\n", raw).rstrip() != self.text.rstrip():
            raise ValueError("its text does not encode back to the same bytes")
        ends = list(_LINE_END.finditer(raw))
        starts = [0, *(match.end() for match in ends)]

        def raw_offset(offset: int) -> int:
            line = self.line_at(offset) - 1
            return starts[line] + offset - self._starts[line]

        parts, at = [], 0
        for edit in sorted(set(edits), key=TextEdit.order):
            line_end = ends[min(self.line_at(edit.start), len(ends)) - 1][0] if ends else "\n"
            parts += [raw[at : raw_offset(edit.start)], edit.new.replace("\n", line_end)]
            at = raw_offset(edit.end)
        return "".join([*parts, raw[at:]]).encode(encoding)


def overlap(edits: Iterable[TextEdit]) -> bool:
    """Equal edits count as one."""
    return any(later.start < earlier.end for earlier, later in pairwise(sorted(set(edits))))
