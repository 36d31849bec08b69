"""Collect a pack's declared patches. Its code is read as a plugin's is: no factory is called."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from vllm_compat._contacts.contact import Idiom, Part, PatchContact, Replacement
from vllm_compat._contacts.evaluator.library.declarations import hand_over, imported, wrapped
from vllm_compat._contacts.evaluator.values import (
    UNKNOWN,
    ClassValue,
    FunctionValue,
    Value,
    atoms_of,
    one,
    only,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE, exact, in_vllm
from vllm_compat._contacts.files import Gap, Place, Plugin, PluginFile
from vllm_compat._contacts.replacements import NOT_KNOWN, ReplacementReader
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM
from vllm_compat._resolve import Codebase, Module, causes
from vllm_compat._resolve.modules import find_installed
from vllm_compat._select.packs import Pack
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import positional_names, signature_of
from vllm_compat._upstream.symbols import symbol

_DESCRIPTORS = (staticmethod, classmethod, property)


class PackSurvey(Survey):
    def __init__(self, pack: Pack, releases: Sequence[Release]) -> None:
        starts = _home_modules(pack)
        self._code = _own_code({name.partition(".")[0] for name in starts} - {VLLM, "torch"})
        super().__init__(_read_modules(self._code, starts), releases)
        self._paths = {str(location): path for path, location in self.plugin.locations.items()}
        self._by_line: dict[tuple[str, int], list[FunctionValue]] = defaultdict(list)
        for function in self.program.functions.values():
            nodes = function.node, *getattr(function.node, "decorator_list", ())
            first_line = min(node.lineno for node in nodes)
            self._by_line[function.scope.file.module, first_line].append(function)
        self._installed: dict[Variant, Value] = {}
        self._roots: dict[Variant, list[ast.AST]] = defaultdict(list)
        self._factories: set[ast.AST] = set()
        self._readers: dict[Variant, ReplacementReader] = {}
        for patch in pack.patches:
            for variant in patch.variants:
                self._follow(variant)
        for needed in self.trace.needs.values():
            needed -= self._factories  # They are the runtime's to call, each in its own range.
        self.settle()

    def installed(self) -> Iterator[tuple[str, Value]]:
        for variant, value in self._installed.items():
            yield variant.target.dotted, value

    def place_of(self, patch: Patch) -> Place:
        return Place(self._paths.get(patch.file, patch.file), patch.line)

    def contact(self, patch: Patch, variant: Variant, release: Release) -> PatchContact:
        return PatchContact(
            place=self.place_of(patch),
            name=str(variant.target),
            target=variant.target,
            idiom=Idiom(variant.action),
            replacements=self._replacements(variant, release),
            sweeps=True,
            is_kernel=variant.kernel,
            fellows=tuple(patch.targets),
            installs_data=not (
                isinstance(variant.implementation, Target) or causes.is_code(variant.implementation)
            ),
        )

    def units_of(self, variant: Variant) -> set[ast.AST]:
        """The functions that a variant can run, and the modules that it imports for them.

        One module can so hold the variants for several releases.
        """
        found, todo = set(), list(self._roots[variant])
        while todo:
            unit = todo.pop()
            if unit not in found:
                found.add(unit)
                todo += self.trace.needs.get(unit, ())
        return found

    def _follow(self, variant: Variant) -> None:
        self._installed[variant] = UNKNOWN
        self._readers[variant] = ReplacementReader(self.program, variant.target.dotted)
        if not self.plugin.files:
            return
        frame = self.program.frame_outside()

        def work() -> None:
            code = hand_over(frame, self._value_of(variant.implementation), EVERYWHERE)
            for atom in atoms_of(code):
                if isinstance(atom, FunctionValue | ClassValue) and atom.node:
                    self._roots[variant].append(atom.node)
            if variant.action == "wrap":
                self._factories.update(self._roots[variant])
                code = wrapped(frame, code, variant.target.dotted)
            self._installed[variant] = code

        self.program.attempt(frame, work)
        if isinstance(variant.implementation, Target):
            self._roots[variant] += self.program.modules_for(variant.implementation.module)

    def _value_of(self, implementation: Any) -> Value:
        """The evaluator's own view of a function or class, given as an object or by name."""
        frame, value = self.program.frame_outside(), _unwrapped(implementation)
        if isinstance(value, Target):
            return imported(frame, value)
        if inspect.isclass(value):
            return imported(frame, Target(value.__module__, tuple(value.__qualname__.split("."))))
        if isinstance(value, functools.partial):
            bound = (UNKNOWN,) * len(value.args)
            keywords = tuple((name, UNKNOWN) for name in value.keywords)
            for atom in atoms_of(self._value_of(value.func)):
                if isinstance(atom, FunctionValue):
                    return one(replace(atom, kind="partial", bound=bound, keywords=keywords))
        if not inspect.isfunction(value):
            return UNKNOWN
        compiled, found = value.__code__, []
        own = compiled.co_name, list(compiled.co_varnames[: compiled.co_argcount])
        for function in self._by_line[
            value.__globals__.get("__name__", ""), compiled.co_firstlineno
        ]:
            if (function.name, positional_names(signature_of(function.node.args))) == own:
                found.append(function)
        if len(found) != 1:
            return UNKNOWN
        kind = type(implementation).__name__ if isinstance(implementation, _DESCRIPTORS) else ""
        is_decorated = _is_generator(value) and not _is_generator(_outermost(implementation))
        return one(replace(found[0], kind=kind, is_decorated=is_decorated))

    def _replacements(self, variant: Variant, release: Release) -> tuple[Replacement, ...]:
        implementation = variant.implementation
        if isinstance(implementation, Target) and (
            problem := self._problem(implementation, release)
        ):
            return (Replacement(problem=problem),)
        value = self._installed[variant]
        found = self._readers[variant].read(
            only(value, exact(self.index(release))) or value, release
        )
        if found != (NOT_KNOWN,) or variant.action == "wrap" or isinstance(implementation, Target):
            return found
        try:  # An object without source can still say what it takes.
            return (Replacement((Part((inspect.signature(_unwrapped(implementation)),)),)),)
        except (TypeError, ValueError):
            return found

    def _problem(self, named: Target, release: Release) -> str:
        if in_vllm(named.module):
            found = symbol(release, named)
            return found.reason if found.exists is False else ""
        lookup, module = self._code.resolve(named), self._code.module(named.module)
        if module and module.path and module.tree is None:
            return module.problem
        return lookup.reason if lookup.exists is False else ""


def _is_generator(function: Any) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


def _outermost(implementation: Any) -> Any:
    """The function inside a descriptor."""
    if isinstance(implementation, staticmethod | classmethod):
        return implementation.__func__
    return implementation.fget if isinstance(implementation, property) else implementation


def _unwrapped(implementation: Any) -> Any:
    """The function inside descriptors and decorators."""
    implementation = _outermost(implementation)
    is_plain = callable(implementation) and not inspect.ismethod(implementation)
    return inspect.unwrap(implementation) if is_plain else implementation


def _home_modules(pack: Pack) -> set[str]:
    """The modules that declare the pack's patches, or hold what they install."""
    names = set()
    for patch in pack.patches:
        names.add(patch.module)
        for variant in patch.variants:
            value = _unwrapped(variant.implementation)
            value = value.func if isinstance(value, functools.partial) else value
            if isinstance(value, Target):
                names.add(value.module)
            elif inspect.isfunction(value) or inspect.isclass(value):
                names.add(value.__module__)
    return names


def _own_code(roots: set[str]) -> Codebase:
    """These packages and any loose modules beside them, but never an installed vLLM or torch."""

    def find(name: str) -> Module | None:
        module = None if name in sys.stdlib_module_names else find_installed(name)
        if module is None or name in roots:
            return module
        is_library = name.startswith(VLLM) or "-packages" in str(module.path or module.folders)
        # `pip install --target` and Nix put libraries into folders of any name.
        records = (any(each.parent.glob(f"{name}-*.dist-info")) for each in module.folders)
        return None if is_library or any(records) else module

    return Codebase(find, lambda package: None, complete=False)


def _read_modules(code: Codebase, starts: set[str]) -> Plugin:
    """These modules, and those of the pack's that they import."""
    plugin, seen, todo = Plugin(), set(), sorted(starts)
    for name in todo:
        module = code.module(name) if name and name not in seen else None
        seen.add(name)
        if module is None:
            continue
        todo.append(name.rpartition(".")[0])
        if module.path is None:
            continue
        tree = module.tree or ast.Module([], [])
        if module.problem:
            plugin.gaps.append(Gap(Place(module.file, 1), module.problem))
        lines = module.text.split("\n")
        plugin.files.append(PluginFile(module.file, name, bool(module.folders), lines, tree))
        plugin.locations[module.file] = module.path
        root = module.path.parents[module.file.count("/")]
        plugin.import_roots += [] if root in plugin.import_roots else [root]
        # Our own machinery is no part of a pack, not even of the one that lies inside it.
        todo += [
            name for name in _imported_by(module, tree) if name.partition(".")[0] != "vllm_compat"
        ]
    plugin.files.sort(key=lambda file: file.path)
    return plugin


def _imported_by(module: Module, tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = module.absolute(node.module, node.level)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
