"""What an import binds, what it needs of vLLM, and which of the plugin's modules it runs."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from vllm_compat._contacts.evaluator import objects
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.trace import TracedImport
from vllm_compat._contacts.evaluator.values import ModuleValue, one
from vllm_compat._contacts.evaluator.worlds import exact, in_vllm
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._declare.target import Target


def execute(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    program = frame.program
    if isinstance(node, ast.Import):
        for alias in node.names:
            note(frame, alias.name)
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            module = one(ModuleValue(name)) if program.owns(name) else objects.outside(frame, name)
            frame.bind(alias.asname or name, module)
        return
    origin = program.absolute(frame.file, node.module, node.level)
    for alias in node.names:
        frame.line = alias.lineno
        if alias.name == "*":
            note(frame, origin)
            frame.module.stars.append(origin)
            continue
        note(frame, origin, alias.name)
        if node.level or program.owns(origin):
            value = one(ModuleValue(origin, alias.name))
        else:
            value = objects.outside(frame, f"{origin}.{alias.name}")
        frame.bind(alias.asname or alias.name, value)


def note_for_checkers(frame: Frame, block: ast.If) -> None:
    """For ``if TYPE_CHECKING:``"""
    for node in (inner for statement in block.body for inner in ast.walk(statement)):
        match node:
            case ast.ImportFrom(str(module), aliases, 0) if in_vllm(module):
                for alias in aliases:
                    place = Place(frame.file.path, alias.lineno)
                    entry = TracedImport(place, Target(module, (alias.name,)), frame.unit)
                    frame.program.trace.typing_imports[entry] |= frame.marked


def note(frame: Frame, module: str, name: str | None = None) -> None:
    program, target = frame.program, Target(module, (name,) if name else ())
    root, dotted = target.root, target.dotted
    if root == "vllm":
        _note_of_vllm(frame, target)
        return
    program.possible_raises += root not in sys.stdlib_module_names and root != "packaging"
    program.trace.needs[frame.own_unit].update(program.modules_for(dotted))
    while dotted:
        file = program.files.get(dotted)
        # A module's import of its own package says nothing about when the package is loaded.
        if file and not f"{frame.file.module}.".startswith(f"{dotted}."):
            _note_own(frame, file)
            # A top-level package is vLLM's to load, whatever guards a script's import of it.
            if "." in dotted or not file.is_package:
                frame.connect(program.trace.users[file.tree])
        dotted = dotted.rpartition(".")[0]


def _note_of_vllm(frame: Frame, target: Target) -> None:
    worlds, trace = frame.marked, frame.program.trace
    entry = TracedImport(frame.place, target, frame.unit)
    # A name that is gone from a module raises a plain ImportError.
    is_caught = objects.require(frame, target.module, "ModuleNotFoundError")
    is_caught &= not target.path or objects.require(frame, target.dotted, "ImportError")
    if is_caught or frame.marked != worlds:
        trace.caught_imports[entry] |= worlds
    if not is_caught:
        trace.imports[entry] |= frame.marked
        if frame.worlds == frame.program.worlds.all:
            trace.always_imported[frame.unit].append(target)


def _note_own(frame: Frame, file: PluginFile) -> None:
    """It fails with any of the module's own imports, which matters to a fallback and to a guard."""
    trace, worlds = frame.program.trace, frame.program.worlds
    if frame.handlers:
        for target in _imported_with(frame, file) if frame.handlers[-1].imports_another else ():
            objects.require(frame, target.dotted, "ImportError")
    elif frame.worlds == worlds.all:
        trace.always_imported[frame.unit].append(file)
    elif not frame.worlds & exact(0):
        for target in _imported_with(frame, file):
            absent = worlds.presence(target.dotted).absent
            if absent & exact(0) and absent & frame.worlds:  # The base got by without the module.
                trace.imports[TracedImport(frame.place, target, frame.unit)] |= frame.marked
                return


def _imported_with(frame: Frame, file: PluginFile) -> Iterator[Target]:
    """What is always imported from vLLM when this module is."""
    files, seen = [file], {file}
    for each in files:
        frame.program.scope_of(each.module)
        for imported in frame.program.trace.always_imported[each.tree]:
            if isinstance(imported, Target):
                yield imported
            elif imported not in seen:
                seen.add(imported)
                files.append(imported)
