"""The conditions under which a site runs: in its own file, and where that is imported or called."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._fix import names
from vllm_compat._fix.migration.snippets import CannotCarry, Lifter
from vllm_compat._fix.pruning.foresight import sides_of
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import DefNode, dotted, last_name

#: A test with one of these words keeps the patch from being applied twice, as the runtime does.
_ONCE = re.compile(r"(?i)patched|applied|installed|_patch\b|sys\.modules")
_MAX_WAYS = 6


@dataclass(frozen=True, order=True)
class Guard:
    expression: str
    must_hold: bool
    statements: tuple[str, ...] = field(compare=False)


#: It runs if all the guards of any one way let it.
Ways = frozenset[frozenset[Guard]]
ALWAYS: Ways = frozenset([frozenset()])


class Guards:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._documents: dict[PluginFile, Document] = {}
        self._entries: dict[tuple[ast.AST, int], Ways] = {}
        self._importers: dict[str, list[tuple[PluginFile, ast.stmt]]] = defaultdict(list)
        for file in survey.plugin.files:
            for node in names.imports_in(file.tree):
                for module in self._modules_run_by(file, node):
                    self._importers[module].append((file, node))

    def _modules_run_by(self, file: PluginFile, node: names.ImportNode) -> set[str]:
        """Without the packages above the file, which have run already."""
        found: set[str] = set()
        for full in names.imported_names(self._survey, file, node).values():
            found.update(full.rsplit(".", cut)[0] for cut in range(full.count(".") + 1))
        return {module for module in found if not f"{file.module}.".startswith(f"{module}.")}

    def document(self, file: PluginFile) -> Document:
        if file not in self._documents:
            self._documents[file] = Document(file)
        return self._documents[file]

    def ways_to(self, file: PluginFile, node: ast.AST, world: int, *, is_site: bool = True) -> Ways:
        """Tests that the release settles in this `world` are left to the range.

        Before the site's own function, a test of an argument is taken to be met.
        """
        document, own = self.document(file), set()
        for test, must_hold in _tests_before(document, node):
            true, false = sides_of(self._survey, test)
            if bool(true & world) != bool(false & world):
                if bool(true & world) is not must_hold:
                    return frozenset()
            elif not _ONCE.search(document.source(test)):
                try:
                    own.add(self._guard(document, test, must_hold))
                except CannotCarry:
                    if is_site:
                        raise
        functions = names.functions_around(document, node)
        entries = self._ways_into(file, functions[0] if functions else file.tree, world)
        return _simplified({way | own for way in entries})

    def _guard(self, document: Document, test: ast.expr, must_hold: bool) -> Guard:
        while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            test, must_hold = test.operand, not must_hold
        snippet = Lifter(self._survey, document, test).snippet()
        return Guard(
            ast.unparse(ast.parse(f"({snippet.expression})")), must_hold, snippet.statements
        )

    def _ways_into(self, file: PluginFile, unit: ast.AST, world: int) -> Ways:
        """What nothing in the plugin leads to is entered from outside it."""
        if (unit, world) not in self._entries:
            self._entries[unit, world] = frozenset()  # A circle is no way in.
            ways: set[frozenset[Guard]] = set()
            for other, node in self._users(file, unit):
                ways |= self.ways_to(other, node, world, is_site=False)
                if frozenset() in ways:
                    break
            self._entries[unit, world] = _simplified(ways) or ALWAYS
        return self._entries[unit, world]

    def _users(self, file: PluginFile, unit: ast.AST) -> Iterator[tuple[PluginFile, ast.AST]]:
        if not isinstance(unit, DefNode):
            yield from self._importers[file.module]
            return
        if unit not in file.tree.body:  # A method is vLLM's to call.
            return
        for other in dict.fromkeys([file, *(each for each, _ in self._importers[file.module])]):
            for node in self.document(other).parents:
                if (
                    isinstance(node, ast.Call)
                    and dotted(node.func)
                    and last_name(node) == unit.name
                ):
                    yield other, node


def _tests_before(document: Document, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """Within its function: each ``if`` around it, and each earlier one that leaves."""
    for holder in document.holders(node):
        for side in ("body", "orelse"):
            block = getattr(holder, side, None)
            if not isinstance(block, list) or node not in block:
                continue
            if isinstance(holder, ast.If):
                yield holder.test, side == "body"
            for earlier in block[: block.index(node)]:
                is_exit = isinstance(earlier, ast.If) and isinstance(earlier.body[-1], ast.Return)
                if is_exit:
                    yield earlier.test, False
        if isinstance(holder, DefNode):
            return
        node = holder


def _simplified(ways: set[frozenset[Guard]]) -> Ways:
    """Without ways that contradict themselves or add to another, and tests that go either way."""
    ways = {way for way in ways if len({guard.expression for guard in way}) == len(way)}
    for way in list(ways):
        for guard in way:
            opposite = Guard(guard.expression, not guard.must_hold, ())
            if way - {guard} | {opposite} in ways:
                ways.add(way - {guard})
    kept = frozenset(way for way in ways if not any(other < way for other in ways))
    return kept if len(kept) <= _MAX_WAYS else frozenset([frozenset.intersection(*kept)])
