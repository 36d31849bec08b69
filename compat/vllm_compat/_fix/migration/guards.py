"""The conditions under which a site runs: in its own file, and where that is imported or called."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from vllm_compat._contacts.evaluator import patterns
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._fix import names
from vllm_compat._fix.migration.snippets import CannotCarry, Lifter
from vllm_compat._fix.pruning.foresight import sides_of
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import DefNode, dotted

#: The words of a name that marks something as patched, or keeps its original.
_MARK = re.compile(r"(?i)patch|applied|installed|wrapped|orig")
_CLASS_NAME = re.compile(r"""["']([a-z_][\w.]*)[.:][A-Z]\w*["']""")
_CHANGING = "# Review: the plugin changes `{}` as it runs, and a gate is asked only once."
_MAX_WAYS = 6


@dataclass(frozen=True, order=True)
class Guard:
    expression: str
    must_hold: bool
    statements: tuple[str, ...] = field(compare=False)
    #: Why no gate can ask this, if none can.
    obstacle: str = field(default="", compare=False)


#: It runs if all the guards of any one way let it.
Ways = frozenset[frozenset[Guard]]
ALWAYS: Ways = frozenset([frozenset()])


class Guards:
    def __init__(self, survey: Survey) -> None:
        self._survey = survey
        self._documents: dict[PluginFile, Document] = {}
        self._entries: dict[tuple[ast.AST, int], Ways] = {}
        self._importers: dict[str, list[tuple[PluginFile, ast.stmt]]] = defaultdict(list)
        self._loaded: set[str] = set()
        for file in survey.plugin.files:
            self._loaded.update(_CLASS_NAME.findall(file.text))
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

    def ways_to(self, place: Place, world: int) -> Ways:
        document = self.document(self._survey.files[place.file])
        return self._ways_to(document, document.statement_at(place.line), world)

    def ways_into(self, place: Place, world: int) -> Ways:
        """To the start of the function or module that holds this place."""
        document = self.document(self._survey.files[place.file])
        return self._ways_into(document, _unit(document, document.statement_at(place.line)), world)

    def answering(self, document: Document, function: ast.expr, answer: bool) -> Ways:
        """The one way on which a function without arguments gives this answer."""
        if isinstance(function, ast.Lambda):
            return frozenset([frozenset([self._guard(document, function.body, answer)])])
        guard = self._guard(document, function, answer)
        return frozenset([frozenset([replace(guard, expression=f"{guard.expression}()")])])

    def _ways_to(self, document: Document, node: ast.AST, world: int) -> Ways:
        """Tests that the release settles in this `world` are left to the range."""
        own, unit = set(), _unit(document, node)
        for whole in _tests_before(document, node):
            for test, must_hold in self._open_parts(*whole, world):
                if test is None:
                    return frozenset()
                if not _is_once(document, unit, test) and not self._is_mode(document, unit, test):
                    own.add(self._guard(document, test, must_hold))
        return _simplified({way | own for way in self._ways_into(document, unit, world)})

    def _open_parts(
        self, test: ast.expr, must_hold: bool, world: int
    ) -> Iterator[tuple[ast.expr | None, bool]]:
        """The parts that must all go one way. None stands for one that never does."""
        true, false = (bool(side & world) for side in sides_of(self._survey, test))
        if true != false:
            yield from [(None, must_hold)] * (true is not must_hold)
        elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
            yield from self._open_parts(test.operand, not must_hold, world)
        elif isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) is must_hold:
            for part in test.values:
                yield from self._open_parts(part, must_hold, world)
        else:
            yield test, must_hold

    def _is_mode(self, document: Document, unit: ast.AST, test: ast.expr) -> bool:
        """Whether it is a parameter that the callers spell out, as in ``patch(is_worker=True)``."""
        if not isinstance(unit, DefNode) or getattr(test, "id", "") not in names.parameters_of(
            unit
        ):
            return False
        calls = (call for _, call in self._users(document, unit) if isinstance(call, ast.Call))
        given = (part for c in calls for part in (*c.args, *(k.value for k in c.keywords)))
        return all(isinstance(part, ast.Constant) for part in given)

    def _guard(self, document: Document, test: ast.expr, must_hold: bool) -> Guard:
        text = ast.unparse(test)
        if text == "__name__ == '__main__'":
            return Guard(text, must_hold, (), "it runs only in a script")
        try:
            snippet = Lifter(self._survey, document, test).snippet()
        except CannotCarry as why:
            place = Place(document.file.path, test.lineno)
            return Guard(
                f"{place} {text}", must_hold, (), f"no gate can ask the test at {place}: {why}"
            )
        expression = ast.unparse(ast.parse(f"({snippet.expression})"))
        declared = (n.names for n in document.parents if isinstance(n, ast.Global))
        changing = names.words_in(test) & {name for each in declared for name in each}
        remarks = (_CHANGING.format(name) for name in sorted(changing))
        return Guard(expression, must_hold, (*remarks, *snippet.statements))

    def _ways_into(self, document: Document, unit: ast.AST, world: int) -> Ways:
        """What nothing in the plugin leads to is entered from outside it, once it is defined."""
        if (unit, world) not in self._entries:
            self._entries[unit, world] = frozenset()  # A circle is no way in.
            ways: set[frozenset[Guard]] = set()
            for other, node in self._users(document, unit):
                ways |= self._ways_to(other, node, world)
                if frozenset() in ways:
                    break
            if not ways and isinstance(unit, DefNode):
                ways |= self._ways_to(document, unit, world)
            self._entries[unit, world] = _simplified(ways) or ALWAYS
        return self._entries[unit, world]

    def _users(self, document: Document, unit: ast.AST) -> Iterator[tuple[Document, ast.AST]]:
        """A method that needs an object is vLLM's to call, and a class in a string its to load."""
        file = document.file
        if not isinstance(unit, DefNode):
            if not any(f"{name}.".startswith(f"{file.module}.") for name in self._loaded):
                yield from (
                    (self.document(each), node) for each, node in self._importers[file.module]
                )
            return
        near = {file, *(each for each, _ in self._importers[file.module])}
        users = self._survey.trace.users.get(unit, {})
        for each in self._survey.plugin.files if names.needs_no_object(document, unit) else ():
            if any(f"{unit.name}(" in line for line in each.lines):
                other = self.document(each)
                for node in other.parents:
                    is_call = isinstance(node, ast.Call) and dotted(node.func)[-1:] == [unit.name]
                    if is_call and (each in near or _unit(other, node) in users):
                        yield other, node


def both(first: Ways, second: Ways) -> Ways:
    return _simplified({ours | theirs for ours in first for theirs in second})


def _unit(document: Document, node: ast.AST) -> ast.AST:
    return next(iter(names.functions_around(document, node)), document.file.tree)


def _is_once(document: Document, unit: ast.AST, test: ast.expr) -> bool:
    """Whether it reads a mark that keeps the patch from being made twice, as the runtime does."""
    words = set(re.findall(r"\w+", document.source(test)))
    if "sys.modules" in document.source(test):
        return True
    for node in document.parents:
        match node:
            case ast.Assign([ast.Name(name)], value):
                is_mark = name in words and _is_global(document, node, name)
            case ast.Assign([ast.Attribute(_, name) | ast.Subscript(ast.Name(name))], value):
                is_mark = True
            case ast.Call(
                ast.Name("setattr"), [_, ast.Constant(str(name)) | ast.Name(name), value]
            ):
                is_mark = True
            case ast.Call(ast.Attribute(ast.Name(name), "add"), [value]):
                is_mark = True
            case _:
                continue
        if is_mark and name in words:
            is_raised = getattr(value, "value", None) is True and _unit(document, node) is unit
            if is_raised or _MARK.search(name):
                return True
    return False


def _is_global(document: Document, node: ast.AST, name: str) -> bool:
    functions = names.functions_around(document, node)
    inside = names.statements(functions[0]) if functions else ()
    return any(isinstance(each, ast.Global) and name in each.names for each in inside)


def _tests_before(document: Document, node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """Within its function: each ``if`` or case around it, and each earlier one that leaves."""
    for holder in document.holders(node):
        if isinstance(holder, ast.Match) and isinstance(node, ast.match_case):
            yield from patterns.tests_before(holder, node)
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
