"""An expression that tells the base from the target: the plugin's own helper, or else ours."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from vllm_compat._contacts.evaluator.expressions import sides
from vllm_compat._contacts.evaluator.worlds import exact, in_vllm
from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed.outline import first_line
from vllm_compat._declare.target import Target
from vllm_compat._fix import names
from vllm_compat._fix.text import Document, TextEdit
from vllm_compat._resolve.scopes import is_docstring
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

_MAX_HELPER_LINES = 80


class VersionTest(NamedTuple):
    text: str
    #: False if it is true on the base.
    holds_on_target: bool
    #: The imports that it needs.
    edits: list[TextEdit]

    def arms(self, old: str, new: str) -> tuple[str, str]:
        return (new, old) if self.holds_on_target else (old, new)


class _Helper(NamedTuple):
    file: PluginFile
    node: ast.FunctionDef
    arguments: str
    holds_on_target: bool


class VersionTests:
    def __init__(self, survey: Survey, base: Release, release: Release) -> None:
        self._survey, self._base, self._release = survey, base, release

    def test_at(self, document: Document, node: ast.AST) -> VersionTest | None:
        return self.own_test_at(document, node) or self._plain_test_at(document, node)

    def own_test_at(self, document: Document, node: ast.AST) -> VersionTest | None:
        """None if the plugin has no helper that can be called there."""
        for helper in self._helpers:
            name, edits = helper.node.name, list[TextEdit]()
            if helper.file is document.file:
                is_defined = (helper.node.end_lineno or 0) < document.statement_of(node).lineno
                is_usable = is_defined and helper.node not in document.holders(node)
            elif known := self._imported_as(document, node, f"{helper.file.module}.{name}"):
                name, is_usable = known, True
            else:
                is_usable = not self._imports(helper.file, document.file)
                name, edits = self._name_for(document, node, helper.file.module, name)
            if is_usable:
                return VersionTest(f"{name}({helper.arguments})", helper.holds_on_target, edits)
        return None

    def _plain_test_at(self, document: Document, node: ast.AST) -> VersionTest | None:
        old, new = self._base.version, self._release.version
        if old is None or new is None or old == new:
            return None
        parts = max(old, new).release
        bound = parts[:2] if parts[2:] == (0,) else parts
        as_tuple = Target("vllm", ("__version_tuple__",))
        if all(symbol(release, as_tuple).exists for release in (self._base, self._release)):
            text, edits = self._name_for(document, node, "vllm", as_tuple.name, "vllm_release")
        else:
            version, edits = self._name_for(document, node, "vllm", "__version__", "vllm_version")
            parse, more = self._name_for(document, node, "packaging.version", "Version")
            text, edits = f"{parse}({version}).release", edits + more
        return VersionTest(f"{text} >= {bound}", new > old, edits)

    @cached_property
    def _helpers(self) -> list[_Helper]:
        """Found by trying: a call with a release number must have opposite results on the two."""
        found = []
        for file in self._survey.plugin.files:
            for node in file.tree.body:
                if _may_be_helper(file, node) and isinstance(node, ast.FunctionDef):
                    found += list(self._working_calls(file, node))[:1]
        return sorted(found, key=lambda helper: -len(self._survey.trace.users.get(helper.node, ())))

    def _working_calls(self, file: PluginFile, node: ast.FunctionDef) -> Iterator[_Helper]:
        """The base's number is first, so a test for equality sends later ones the new way."""
        old, new = (exact(self._survey.index(each)) for each in (self._base, self._release))
        for version in filter(None, (self._base.version, self._release.version)):
            for arguments in _spellings(version, node):
                scope = names.scope_of(self._survey, file)
                frame = replace(scope, worlds=self._survey.worlds.all, unit=ast.Pass())
                call = ast.parse(f"{node.name}({arguments})", mode="eval").body
                true, false, _ = sides(frame, call)
                outcome = true & (old | new), false & (old | new)
                if outcome in ((old, new), (new, old)):
                    yield _Helper(file, node, arguments, outcome[0] == new)

    def _imports(self, start: PluginFile, wanted: PluginFile) -> bool:
        """Whether importing one file imports another, which then must not import the first."""
        by_module = {file.module: file for file in self._survey.plugin.files}
        todo, seen = [start.module], set()
        for module in todo:
            if module in seen:
                continue
            seen.add(module)
            package = module.rpartition(".")[0]
            # The packages above the wanted file are being imported already.
            if not f"{wanted.module}.".startswith(f"{package}."):
                todo.append(package)
            file = by_module.get(module)
            for node in names.imports_in(file.tree, eager=True) if file else ():
                for full in names.imported_names(self._survey, file or start, node).values():
                    todo.append(full if full in by_module else full.rpartition(".")[0])
        return wanted.module in seen

    def _imported_as(self, document: Document, node: ast.AST, dotted: str) -> str | None:
        """What a from-import that is sure to have run before this node calls it."""
        line = document.statement_of(node).lineno
        for holder in (*names.functions_around(document, node), document.file.tree):
            for earlier in holder.body:
                if isinstance(earlier, ast.ImportFrom) and earlier.lineno < line:
                    known = names.imported_names(self._survey, document.file, earlier)
                    for alias in (alias for alias, full in known.items() if full == dotted):
                        return names.bound_by(alias)
        return None

    def _name_for(
        self, document: Document, node: ast.AST, module: str, name: str, local: str = ""
    ) -> tuple[str, list[TextEdit]]:
        if known := self._imported_as(document, node, f"{module}.{name}"):
            return known, []
        line = self._line_for_imports(document, node)
        later = self._imported_as(document, document.file.tree.body[-1], f"{module}.{name}")
        local = later or names.free_name(document, local or name)
        alias = name if local == name else f"{name} as {local}"
        at = document.line_start(line)
        return local, [TextEdit(at, at, f"{document.indent(line)}from {module} import {alias}\n")]

    def _line_for_imports(self, document: Document, node: ast.AST) -> int:
        """Before the file's first import of vLLM. One that imports vLLM late goes on doing so."""
        file, statement = document.file, document.statement_of(node)
        for top in file.tree.body:
            if not isinstance(top, names.ImportNode) or top.lineno > statement.lineno:
                continue
            if any(map(in_vllm, names.imported_names(self._survey, file, top).values())):
                return top.lineno
        for function in names.functions_around(document, node)[-1:]:
            return first_line(next(inner for inner in function.body if not is_docstring(inner)))
        for holder in (statement, *document.holders(statement)):
            is_in_class = isinstance(document.parents.get(holder), ast.ClassDef)
            if (
                isinstance(holder, ast.stmt)
                and not is_in_class
                and document.can_be_preceded(holder)
            ):
                return first_line(holder)
        return 1


def _may_be_helper(file: PluginFile, node: ast.stmt) -> bool:
    if not isinstance(node, ast.FunctionDef) or not names.parameters_of(node):
        return False
    if (node.end_lineno or 0) - node.lineno > _MAX_HELPER_LINES:
        return False
    is_importable = all(map(str.isidentifier, file.module.split(".")))
    return is_importable and "version" in file.text_of(node).lower()


def _spellings(version: Version, helper: ast.FunctionDef) -> Iterator[str]:
    """The arguments by which this helper may take a release."""
    parts, taken = version.release, len(helper.args.posonlyargs) + len(helper.args.args)
    if taken - len(helper.args.defaults) <= 1 <= taken:
        yield from (
            f'"{version}"',
            f'">={version}"',
            str(parts[:2] if not any(parts[2:]) else parts),
        )
    if 2 <= taken <= 3 or helper.args.vararg:
        yield ", ".join(map(str, parts[: max(taken, 2) if not helper.args.vararg else 3]))
