"""Which parts of the plugin lean on which names.

It tells the functions that no vLLM type can reach, which need no checking, and the files that an
edit elsewhere can affect. It goes by the words in the text, and so errs on the side of more work.
"""

from __future__ import annotations

import ast
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from vllm_compat._contacts.files import PluginFile
from vllm_compat._resolve.scopes import DefNode, assigned

#: Stands for all of vLLM among the names.
VLLM = "vllm"
# Nearly every file imports these, and they only hand on another library.
_CONDUITS = ("vllm.logger", "vllm.triton_utils")
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_SEPARATORS = bytes(c if c > 127 or chr(c).isalnum() or c == ord("_") else 32 for c in range(256))
_KEEPING_DOTS = bytes(c if c == ord(".") else to for c, to in enumerate(_SEPARATORS))
_READ = re.compile(r"""[."'](\w+)\b(?! =[^=])""")
_GIVES_A_TYPE = re.compile(r"(?:self|cls)\.\w+ *(?:[:,][^=\n(]*)?=[^=]")


def words_of(text: str, *, dotted: bool = False) -> set[str]:
    table = _KEEPING_DOTS if dotted else _SEPARATORS
    return set(text.encode(errors="replace").translate(table).decode().split())


def names_read(file: PluginFile) -> set[str]:
    """The attributes that the file may read, on whatever object."""
    return set(_READ.findall(file.text))


def statements(node: ast.AST, *, nested: bool) -> Iterator[ast.stmt]:
    """Those in a node's blocks, in no order. `nested` also enters functions and classes."""
    waiting = [node]
    while waiting:
        parent = waiting.pop()
        for block in _BLOCKS:
            for child in getattr(parent, block, ()):
                if isinstance(child, ast.stmt):
                    yield child
                has_blocks = hasattr(child, "body") or isinstance(child, ast.Match)
                if has_blocks and (nested or not isinstance(child, DefNode | ast.ClassDef)):
                    waiting.append(child)


def first_line(node: ast.stmt) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


class Export(NamedTuple):
    """A statement that gives names their types."""

    #: Like all names outside an outline, ``module:name``. ``module:`` is the module as a whole.
    names: tuple[str, ...]
    #: The part of its text on which those types depend.
    text: str
    leans_on: set[str]


class FileOutline:
    def __init__(self, file: PluginFile, hinted: Iterable[int]) -> None:
        """`hinted` holds the lines on which something gets one of vLLM's types from us."""
        self.file = file
        self.exports: list[Export] = []
        #: Functions and methods, each with the name of its outermost class.
        self.functions: list[tuple[DefNode, str]] = []
        self.from_vllm: set[str] = set()
        self._hinted = set(hinted)
        self._names: set[str] = set()
        for node in statements(file.tree, nested=True):
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._note_import(node)
        definitions = [node for node in statements(file.tree, nested=False) if bound_by(node)]
        for node in definitions:
            self._names.update(bound_by(node))
        for node in definitions:
            self._note_definition(node)

    def leans_on(self, names: set[str]) -> bool:
        """Whether the file defines or imports one of the names that `spread` has reached."""
        return self._full("") in names or (VLLM in names and bool(self._hinted))

    def is_outside(self, name: str, names: set[str]) -> bool:
        return name in self._names and self._full(name) not in names

    def mentions(self, node: ast.stmt) -> set[str]:
        """The file's own and imported names in a statement."""
        first, last = first_line(node), node.end_lineno or 0
        found = self._names_in("\n".join(self.file.lines[first - 1 : last]))
        if self._hinted and not self._hinted.isdisjoint(range(first, last + 1)):
            found.add(VLLM)
        return found

    def interface(self) -> dict[str, str]:
        """For each name, a digest of what decides its type."""
        texts = defaultdict(list)
        for export in self.exports:
            for name in export.names:
                texts[name].append(export.text)
        return {name: digest(*parts) for name, parts in texts.items()}

    def _full(self, name: str) -> str:
        return f"{self.file.module}:{name}"

    def _names_in(self, text: str) -> set[str]:
        return {self._full(name) for name in (words_of(text) | {"*"}) & self._names}

    def _export(self, names: Iterable[str], text: str, leans_on: set[str]) -> None:
        self.exports.append(Export(tuple(map(self._full, (*names, ""))), text, leans_on))

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module, leans_on = alias.name, {f"{alias.name}:"}
            else:
                module = self._absolute(node)
                member = alias.name.strip("*")
                leans_on = {f"{module}:{member}", f"{module}:*", f"{module}.{member}:"}
            name = alias.asname or alias.name.partition(".")[0]
            if module.partition(".")[0] == VLLM and not module.startswith(_CONDUITS):
                leans_on = {VLLM}
                self.from_vllm.add(name)
            self._names.add(name)
            self._export([name], f"{module} {alias.name}", leans_on)

    def _absolute(self, node: ast.ImportFrom) -> str:
        parts = self.file.module.split(".")
        kept = max(len(parts) - node.level + self.file.is_package, 0) if node.level else 0
        return ".".join(filter(None, (*parts[:kept], node.module)))

    def _note_definition(self, node: ast.stmt) -> None:
        cls = self._full(node.name) if isinstance(node, ast.ClassDef) else ""
        texts, leans_on = [], set()
        for part in _with_members(node):
            text = self._head(part)
            if not isinstance(part, DefNode):
                leans_on |= self._names_in(text)
            elif part.args.kwarg or (cls and _GIVES_A_TYPE.search(self.file.text_of(part))):
                text += self.file.text_of(part)
                leans_on |= self.mentions(part)
            else:  # What a function takes gives its caller no type.
                leans_on |= self._names_in(text.partition("def ")[0] + text.partition("->")[2])
            if isinstance(part, DefNode):
                self.functions.append((part, cls))
            texts.append(text)
        self._export(bound_by(node), "\n".join(texts), leans_on)

    def _head(self, node: ast.stmt) -> str:
        """All of a statement but the body of a function or a class."""
        if not isinstance(node, DefNode | ast.ClassDef):
            return self.file.text_of(node)
        last = max(node.lineno, node.body[0].lineno - 1)
        return "\n".join(self.file.lines[first_line(node) - 1 : last])


def _with_members(node: ast.stmt) -> Iterator[ast.stmt]:
    yield node
    for member in statements(node, nested=False) if isinstance(node, ast.ClassDef) else ():
        if bound_by(member):
            yield from _with_members(member)


def bound_by(node: ast.stmt) -> list[str]:
    if isinstance(node, DefNode | ast.ClassDef):
        return [node.name]
    if isinstance(node, ast.Assign):
        return [name for target in node.targets for name in assigned(target)]
    if isinstance(node, ast.AnnAssign):
        return list(assigned(node.target))
    return []


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="replace")).hexdigest()[:24]


def spread(names: Iterable[str], outlines: Sequence[FileOutline]) -> set[str]:
    """These names, and all whose types may depend on them."""
    dependents = defaultdict(list)
    for outline in outlines:
        for export in outline.exports:
            for name in export.leans_on:
                dependents[name].append(export)
    reached = set(names)
    waiting = list(reached)
    while waiting:
        for export in dependents.pop(waiting.pop(), ()):
            waiting += [name for name in export.names if name not in reached]
            reached.update(export.names)
    return reached
