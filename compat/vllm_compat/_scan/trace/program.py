"""Tracing a whole plugin: every module, then every function."""

from __future__ import annotations

import ast
import re
import sys
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vllm_compat._contacts.files import Gap, Place, Plugin, PluginFile
from vllm_compat._declare.target import Target
from vllm_compat._scan.trace import calls, hints, objects
from vllm_compat._scan.trace.expressions import evaluate
from vllm_compat._scan.trace.frame import Frame
from vllm_compat._scan.trace.guide import Guide, names_vllm
from vllm_compat._scan.trace.log import Import, Log
from vllm_compat._scan.trace.statements import execute
from vllm_compat._scan.trace.values import (
    UNKNOWN,
    Class,
    Const,
    Function,
    FunctionNode,
    Instance,
    Value,
    atoms_of,
    const,
    join,
    one,
    only,
)
from vllm_compat._scan.trace.worlds import Worlds, by_version, exact, in_vllm

#: Statements and table entries, for one module or function with the calls that it makes.
MAX_STEPS = 300_000
_MAX_CLOSURES = 200
_GLOBAL = re.compile(r"\s*global\s+([\w, ]+)")
_SETS_GLOBALS = re.compile(r"\n\s+global ")
_APPLIES = re.compile(r"setattr\((?!self)|sys\.modules|import_module")
_SETS_ATTRIBUTES = re.compile(r"setattr|patch|wrap_|__dict__|\b(?!self\b)\w+\.\w+ = ")


class _TooLong(Exception):
    pass


_LIMITS = {_TooLong: "too long to follow", RecursionError: "nested too deeply"}


class Program:
    def __init__(self, plugin: Plugin, worlds: Worlds) -> None:
        self.plugin, self.worlds, self.log = plugin, worlds, Log()
        self.version = self._version()
        self.classes: list[Class] = []
        #: Objects that were made from possible targets, with where that happened.
        self.instances: list[tuple[Instance, ast.AST, int]] = []
        self.resolving: set[tuple[str, str]] = set()
        self.guide = Guide()
        #: Counts the operations that were not understood, and so might raise.
        self.doubts = 0
        self._files = {file.module: file for file in plugin.files if not in_vllm(file.module)}
        self._owned = {
            name.rsplit(".", cut)[0] for name in self._files for cut in range(name.count(".") + 1)
        }
        self._scopes: dict[PluginFile, Frame] = {}
        self._waiting: deque[Function] = deque()
        self._defined: Counter[ast.AST] = Counter()
        self._selves: dict[Class, Instance] = {}
        self._steps = 0

    def trace(self) -> Log:
        for file in self.plugin.files:
            self._scope(file)
        first_round = list(self._waiting)
        self._waiting = deque(
            sorted(first_round, key=lambda f: not self.guide.matches(f, _SETS_GLOBALS))
        )
        self._trace_functions()
        # A registry may be applied by code that was traced before it was filled, or by no code in
        # sight. So such code is traced again, and whatever holds a target gets to run its methods.
        self.guide.forget()
        self._waiting.extend(f for f in first_round if self.guide.matches(f, _APPLIES))
        self._trace_functions()
        for cls in list(self.classes):
            if cls.node and names_vllm(_held(cls)):
                self._trace_methods(cls, cls, cls.scope.unit, self.worlds.all)
        for instance, unit, worlds in list(self.instances):
            if instance.cls:
                self._trace_methods(instance.cls, instance, unit, worlds)
        hints.settle(self.log)
        self._trace_functions()
        return self.log

    def _version(self) -> Value:
        known = [
            only(one(Const(release.version, is_release=True)), by_version(i) | exact(i))
            for i, release in enumerate(self.worlds.releases)
            if release.version
        ]
        return join(*known, UNKNOWN)

    # Modules

    def owns(self, module: str) -> bool:
        return module in self._owned

    def scope_of(self, module: str) -> Frame | None:
        file = self._files.get(module)
        return self._scope(file) if file else None

    def _scope(self, file: PluginFile) -> Frame:
        if file not in self._scopes:
            frame = self._scopes[file] = Frame(self, file, file.tree, self.worlds.all)
            package = self.absolute(file, None, 1)
            frame.names = {"__name__": const(file.module), "__package__": const(package)}
            doubts = self.doubts
            self._attempt(frame, partial(execute, frame, file.tree.body))
            self.doubts = doubts
            for line in file.lines:
                if "global" in line and (match := _GLOBAL.match(line)):
                    for name in match[1].replace(",", " ").split():
                        frame.names[name] = join(frame.names.get(name, ()), UNKNOWN)
        return self._scopes[file]

    def absolute(self, file: PluginFile, name: str | None, level: int) -> str:
        parts = file.module.split(".")
        package = parts[: max(len(parts) - level + file.is_package, 0)] if level else []
        return ".".join([*package, name] if name else package)

    def note_import(self, frame: Frame, module: str, name: str | None = None) -> None:
        target = Target(module, (name,) if name else ())
        root, dotted = target.root, target.dotted
        if root == "vllm":
            if not objects.require(frame, dotted, importing=True):
                lazy = not isinstance(frame.unit, ast.Module)
                self.log.imports.append(Import(frame.place, target, frame.unit, frame.worlds, lazy))
            return
        self.doubts += root not in sys.stdlib_module_names and root != "packaging"
        while dotted:
            file = self._files.get(dotted)
            # A module's import of its own package says nothing about when the package is loaded.
            if file and not f"{frame.file.module}.".startswith(f"{dotted}."):
                _connect(self.log.users[file.tree], frame)
            dotted = dotted.rpartition(".")[0]

    # Functions

    def define(self, frame: Frame, node: FunctionNode) -> Function:
        function = Function(node, frame)
        _connect(self.log.makers[node], frame)
        # Each closure of a helper may hold another target.
        if not self._defined[node] or (
            self._defined[node] < _MAX_CLOSURES
            and frame.caller
            and self.guide.matches(function, _SETS_ATTRIBUTES)
            and names_vllm(frame.names.get(arg.arg, ()) for arg in _parameters(frame.node))
        ):
            self._defined[node] += 1
            self._waiting.append(function)
        return function

    def mention(self, frame: Frame, node: FunctionNode) -> None:
        name = getattr(node, "name", "")
        is_method = [arg.arg for arg in node.args.args[:1]] == ["self"]
        # vLLM calls a subclass's public methods itself, whatever guards the plugin's own calls.
        if node is not frame.unit and (not is_method or (name[:1] == "_" and name[-2:] != "__")):
            _connect(self.log.users[node], frame)

    def default_of(self, function: Function, node: ast.expr) -> Value:
        return evaluate(replace(function.scope, worlds=self.worlds.all), node)

    def run_body(self, frame: Frame, node: FunctionNode) -> None:
        if isinstance(node, ast.Lambda):
            frame.returns.append(evaluate(frame, node.body))
            frame.worlds = 0
        else:
            execute(frame, node.body)

    def call_hook(self, frame: Frame, hook: Value, module: Value) -> None:
        self._attempt(frame, partial(calls.call, frame, hook, [module], {}))

    def _trace_functions(self) -> None:
        while self._waiting:
            function = self._waiting.popleft()
            cls = function.scope.cls if function.scope.cls_body else None
            holder = cls and self._selves.setdefault(cls, Instance(cls))
            self._trace_function(function, holder, function.node, self.worlds.all)

    def _trace_methods(self, cls: Class, holder: Class | Instance, unit: ast.AST, at: int) -> None:
        kind = "classmethod" if holder is cls else ""
        for base in cls.lineage():
            for name, member in list(base.members.items()):
                for method in atoms_of(member):
                    if not isinstance(method, Function) or method.kind != kind:
                        continue
                    is_hook = name in ("__init__", "__init_subclass__", "__class_getitem__")
                    if not is_hook and self.guide.matches(method, _SETS_ATTRIBUTES):
                        self._trace_function(method, holder, None if holder is cls else unit, at)

    def _trace_function(
        self, function: Function, holder: Class | Instance | None, unit: ast.AST | None, at: int
    ) -> None:
        """Trace a function whose arguments are not known, apart from the object that it is on."""
        frame = calls.enter(function, unit or _OUT_OF_SIGHT, at, None)
        spec = function.node.args
        frame.names = {arg.arg: UNKNOWN for arg in _parameters(function.node)}
        positional = [*spec.posonlyargs, *spec.args]
        for arg, default in zip(reversed(positional), reversed(spec.defaults), strict=False):
            if not isinstance(default, ast.Constant):
                frame.names[arg.arg] = join(self.default_of(function, default), UNKNOWN)
        first = next(iter(frame.names), None)
        if holder and first == "self":
            frame.names[first] = one(holder)
        elif holder and first == "cls":
            frame.names[first] = one(holder if isinstance(holder, Class) else holder.cls or holder)
        given = dict(frame.names)
        self._attempt(frame, partial(self.run_body, frame, function.node))
        # An import hook acts on the module names that it looks for, so it is tried with each.
        for name in given.keys() & frame.expected.keys():
            for key in dict.fromkeys(frame.expected[name]):
                again = calls.enter(function, frame.unit, at, None)
                again.names = given | {name: one(key)}
                self._attempt(again, partial(self.run_body, again, function.node))

    # Limits

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise _TooLong

    def _attempt(self, frame: Frame, work: Callable[[], object]) -> None:
        steps, self._steps = self._steps, 0
        try:
            work()
        except Exception as error:  # One odd function must not end the scan, or pass as clean.
            why = _LIMITS.get(type(error)) or f"beyond this scanner ({error!r})"
            place = Place(frame.file.path, frame.line)
            self.plugin.gaps.append(Gap(place, f"scanned only up to here: the code is {why}."))
        self._steps = steps


_OUT_OF_SIGHT = ast.Pass()


def _parameters(node: ast.AST | None) -> list[ast.arg]:
    if not isinstance(spec := getattr(node, "args", None), ast.arguments):
        return []
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [arg for arg in every if arg]


def _connect(edges: dict[ast.AST, int], frame: Frame) -> None:
    edges[frame.unit] = edges.get(frame.unit, 0) | frame.worlds


def _held(cls: Class) -> list[Value]:
    """The data of a class and of what it is subscripted with, as opposed to its methods."""
    return [
        value
        for base in cls.lineage()
        for name, value in base.members.items()
        if name != "__orig_bases__" and not any(isinstance(a, Function) for a in atoms_of(value))
    ]
