"""The names of a plugin's file: what binds them, and which are free."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.values import Ref, atoms_of
from vllm_compat._contacts.files import PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import DefNode, dotted, last_name

ImportNode = ast.Import | ast.ImportFrom


def statements(holder: ast.AST, *, eager: bool = False) -> Iterator[ast.stmt]:
    """All below a node, in order. With `eager`, only those that run when it does."""
    for block in ("body", "handlers", "cases", "orelse", "finalbody"):
        for node in getattr(holder, block, ()):
            if isinstance(node, ast.stmt):
                yield node
            is_for_types = dotted(getattr(node, "test", node))[-1:] == ["TYPE_CHECKING"]
            if not (eager and (isinstance(node, DefNode) or is_for_types)):
                yield from statements(node, eager=eager)


def imports_in(holder: ast.AST, *, eager: bool = False) -> Iterator[ImportNode]:
    return (node for node in statements(holder, eager=eager) if isinstance(node, ImportNode))


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def binds(node: ast.stmt, name: str) -> bool:
    if isinstance(node, ImportNode):
        return name in map(bound_by, node.names)
    if isinstance(node, ast.Global):
        return name in node.names
    if isinstance(node, DefNode | ast.ClassDef):
        return node.name == name
    for child in ast.iter_child_nodes(node):
        for inner in ast.walk(child) if isinstance(child, ast.expr | ast.withitem) else ():
            if (
                isinstance(inner, ast.Name)
                and inner.id == name
                and not isinstance(inner.ctx, ast.Load)
            ):
                return True
    return False


def imported_names(survey: Survey, file: PluginFile, node: ImportNode) -> dict[ast.alias, str]:
    """The absolute dotted name of each thing that a statement imports."""
    if isinstance(node, ast.Import):
        return {alias: alias.name for alias in node.names}
    origin = survey.program.absolute(file, node.module, node.level)
    return {alias: f"{origin}.{alias.name}" for alias in node.names}


def files_run_by(survey: Survey, start: PluginFile) -> list[PluginFile]:
    """This file, and the plugin's others that it cannot be imported without. Nearest first."""
    by_module, files = {file.module: file for file in survey.plugin.files}, [start]
    for file in files:
        for full in needs_of(survey, file):
            other = by_module.get(full) or by_module.get(full.rpartition(".")[0])
            if other and other not in files:
                files.append(other)
    return files


def needs_of(survey: Survey, file: PluginFile) -> Iterator[str]:
    """The dotted names that a file imports under no condition."""
    for node in file.tree.body:
        if isinstance(node, ImportNode):
            yield from imported_names(survey, file, node).values()


def words_in(node: ast.AST) -> set[str]:
    """The variables that some code mentions."""
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def parameters_of(function: DefNode | ast.Lambda) -> list[str]:
    spec = function.args
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [argument.arg for argument in every if argument]


def functions_around(document: Document, node: ast.AST) -> list[DefNode]:
    """Innermost first. A function's decorators and defaults lie outside it."""
    found = []
    for holder in document.holders(node):
        if isinstance(holder, DefNode) and node in holder.body:
            found.append(holder)
        node = holder
    return found


def needs_no_object(document: Document, function: DefNode) -> bool:
    """Whether it is the module's own, or a static or class method of one of its classes."""
    is_of_class = {"staticmethod", "classmethod"} & set(map(last_name, function.decorator_list))
    return (document.parents[function] if is_of_class else function) in document.file.tree.body


def free_name(document: Document, wanted: str) -> str:
    while re.search(rf"(?<![\w.]){wanted}\b", document.text):
        wanted = f"_{wanted}"
    return wanted


def scope_of(survey: Survey, file: PluginFile) -> Frame:
    return survey.program.scope_of(file.module) or survey.program.frame_outside()


def meanings(survey: Survey, document: Document, node: ast.expr) -> set[str]:
    """The dotted names outside the plugin that a name, or a chain of attributes, may stand for."""
    first, *rest = dotted(node) or [""]
    for function in functions_around(document, node):
        if first in parameters_of(function):
            return set()
        found = set()
        for statement in statements(function, eager=True):
            for start in _bindings(survey, document, statement, first):
                found.add(".".join([start, *rest]))
        if found:
            return found
    scope = scope_of(survey, document.file)
    atoms = atoms_of(objects.load(scope, first)) if first else ()
    return {".".join([atom.dotted, *rest]) for atom in atoms if isinstance(atom, Ref)}


def _bindings(survey: Survey, document: Document, node: ast.stmt, name: str) -> Iterator[str]:
    match node:
        case ast.Import() | ast.ImportFrom():
            for alias, full in imported_names(survey, document.file, node).items():
                if bound_by(alias) == name:
                    yield name if isinstance(node, ast.Import) and not alias.asname else full
        case ast.Assign([ast.Name(target)], ast.Call(called, [ast.Constant(str(module))])):
            if target == name and dotted(called)[-1:] == ["import_module"]:
                yield module
