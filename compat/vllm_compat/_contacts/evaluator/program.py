"""Tracing a whole plugin: every module, then every function."""

from __future__ import annotations

import ast
import re
import sys
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from vllm_compat._contacts.evaluator import calls, suspects
from vllm_compat._contacts.evaluator.budget import (
    MAX_DEPTH,
    CallBudget,
    names_vllm,
    tells_something,
)
from vllm_compat._contacts.evaluator.catching import Handler
from vllm_compat._contacts.evaluator.expressions import evaluate
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.statements import execute
from vllm_compat._contacts.evaluator.trace import OUTSIDE, Trace
from vllm_compat._contacts.evaluator.values import (
    UNDECIDED,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionNode,
    FunctionValue,
    Instance,
    ModuleValue,
    Value,
    atoms_of,
    const,
    join,
    one,
)
from vllm_compat._contacts.evaluator.worlds import EVERYWHERE, Worlds, both, in_vllm
from vllm_compat._contacts.files import Gap, Plugin, PluginFile
from vllm_compat._declare.versions import VLLM

#: Statements and table entries, for one module or function with the calls that it makes.
MAX_STEPS = 300_000
_MAX_CLOSURES = 200
_GLOBAL = re.compile(r"global +([\w, ]+)(?:#.*)?$", re.MULTILINE)
_SETS_GLOBALS = re.compile(r"\n\s+global ")
_APPLIES = re.compile(r"setattr\((?!self)|sys\.modules|import_module")
_SETS_ATTRIBUTES = re.compile(r"setattr|patch|wrap_|__dict__|\b(?!self\b)\w+\.\w+ = ")


#: After this many units have run out of steps, each further one gets a twentieth of them.
_MAX_OVERRUNS = 2
_RECURSION_LIMIT = 4_000


class _TooLong(Exception):
    pass


_LIMITS = {
    _TooLong: f"it is too long to follow, at over {MAX_STEPS:,} steps",
    RecursionError: "it is nested too deeply",
}


class Program:
    def __init__(self, plugin: Plugin, worlds: Worlds) -> None:
        self.plugin, self.worlds, self.trace = plugin, worlds, Trace()
        self.version = self._version()
        self.classes: list[ClassValue] = []
        #: Objects that were made from possible targets, with where that happened.
        self.instances: list[tuple[Instance, ast.AST, int]] = []
        self.resolving: set[tuple[str, str]] = set()
        self.budget = CallBudget()
        #: Counts the operations that were not understood, and so might raise.
        self.possible_raises = 0
        #: Counts the steps that looked at the release.
        self.release_reads = 0
        #: The worlds in which the expression at hand depends on the release in an unknown way.
        self.undecided = 0
        #: Whether modules are still being traced, so that their names are not complete.
        self.is_importing = True
        self.suspects: list[suspects.SuspectedPatch] = []
        #: Main blocks wait until all is imported: they can call the whole of a plugin.
        self.scripts: list[tuple[Frame, ast.If]] = []
        #: The last closure of each function.
        self.functions: dict[ast.AST, FunctionValue] = {}
        #: By the name of their module.
        self.files = {file.module: file for file in plugin.files if not in_vllm(file.module)}
        self._owned = {
            name.rsplit(".", cut)[0] for name in self.files for cut in range(name.count(".") + 1)
        }
        self._scopes: dict[PluginFile, Frame] = {}
        self._waiting: deque[FunctionValue] = deque()
        self._defined: Counter[ast.AST] = Counter()
        self._selves: dict[ClassValue, Instance] = {}
        self._spellings: dict[tuple[ast.AST, re.Pattern[str]], bool] = {}
        self._telling: dict[ast.AST, bool] = {}
        self._traced_early: set[FunctionValue] = set()
        self._steps = self._overruns = 0

    def run(self) -> Trace:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _RECURSION_LIMIT))
        for file in self.plugin.files:
            self._scope(file)
        self.is_importing = False
        for frame, block in self.scripts:
            self.attempt(frame, partial(execute, frame, [block]))
        first_round = list(self._waiting)
        self._waiting = deque(sorted(first_round, key=lambda f: not self.spells(f, _SETS_GLOBALS)))
        self._trace_functions()
        # A registry may be applied by code that was traced before it was filled, or by no code in
        # sight. So such code is traced again, and whatever holds a target gets to run its methods.
        self.budget.forget()
        self._waiting.extend(f for f in first_round if self.spells(f, _APPLIES))
        self._trace_functions()
        for cls in list(self.classes):
            if cls.node and names_vllm(_held(cls)):
                self._trace_methods(cls, cls, cls.scope.unit, self.worlds.all)
        for instance, unit, worlds in list(self.instances):
            if instance.cls:
                self._trace_methods(instance.cls, instance, unit, worlds)
        suspects.settle(self.trace, self.suspects)
        self._trace_functions()
        return self.trace

    def _version(self) -> Value:
        known = []
        for index, release in enumerate(self.worlds.releases):
            vllm = release.vllm or release.source
            if release.version_of(VLLM):
                known.append((Const(vllm.version, None, True, True), both(index)))
        return join(tuple(known), UNDECIDED)

    def spells(self, function: FunctionValue, pattern: re.Pattern[str]) -> bool:
        """Whether its text matches. This only picks what is traced a second time."""
        key = function.node, pattern
        if key not in self._spellings:
            self._spellings[key] = bool(pattern.search(function.scope.file.text_of(function.node)))
        return self._spellings[key]

    # Modules

    def owns(self, module: str) -> bool:
        return module in self._owned

    def scope_of(self, module: str) -> Frame | None:
        file = self.files.get(module)
        return self._scope(file) if file else None

    def names_of(self, module: Atom) -> dict[str, Value]:
        """What a module of the plugin's holds, or a bare object that stands in for one."""
        if isinstance(module, Instance) and module.cls is None:
            return module.members
        scope = self.scope_of(module.module) if isinstance(module, ModuleValue) else None
        return scope.names if scope else {}

    def frame_outside(self) -> Frame:
        """For code that enters the plugin from outside it."""
        return Frame(self, self.plugin.files[0], OUTSIDE, self.worlds.all, node=OUTSIDE)

    def modules_for(self, name: str) -> list[ast.Module]:
        """The modules that run when this one is imported: itself, and the packages above it."""
        names = (name.rsplit(".", cut)[0] for cut in range(name.count(".") + 1))
        return [self.files[each].tree for each in names if each in self.files]

    def _scope(self, file: PluginFile) -> Frame:
        if file not in self._scopes:
            frame = self._scopes[file] = Frame(self, file, file.tree, self.worlds.all)
            package = self.absolute(file, None, 1)
            self.trace.needs[file.tree].update(self.modules_for(file.module))
            frame.names = {"__name__": const(file.module), "__package__": const(package)}
            possible_raises = self.possible_raises
            self.attempt(frame, partial(execute, frame, file.tree.body))
            self.possible_raises = possible_raises
            for names in _GLOBAL.findall(file.text):
                for name in names.replace(",", " ").split():
                    frame.names[name] = join(frame.names.get(name, ()), UNKNOWN)
        return self._scopes[file]

    def absolute(self, file: PluginFile, name: str | None, level: int) -> str:
        parts = file.module.split(".")
        package = parts[: max(len(parts) - level + file.is_package, 0)] if level else []
        return ".".join([*package, name] if name else package)

    # Functions

    def define(self, frame: Frame, node: FunctionNode) -> FunctionValue:
        for part in _evaluated_by_def(frame.file, node):
            evaluate(frame, part)
        function = FunctionValue(node, frame)
        self.functions[node] = function
        frame.connect(self.trace.makers[node])
        self.need(frame, node)
        self.trace.needs[node].add(frame.file.tree)
        # Each closure of a helper may hold another target.
        if not self._defined[node] or (
            self._defined[node] < _MAX_CLOSURES
            and frame.caller
            and self.spells(function, _SETS_ATTRIBUTES)
            and names_vllm(frame.names.get(arg.arg, ()) for arg in _parameters(frame.node))
        ):
            self._defined[node] += 1
            self._waiting.append(function)
        return function

    def need(self, frame: Frame, node: ast.AST) -> None:
        """A module needs none of its functions for being imported, unless it calls them."""
        if not isinstance(unit := frame.own_unit, ast.Module):
            self.trace.needs[unit].add(node)

    def need_class(self, frame: Frame, cls: ClassValue) -> None:
        if cls.node:
            self.need(frame, cls.node)

    def mention(self, frame: Frame, function: FunctionValue, where: int = EVERYWHERE) -> None:
        node, name = function.node, function.name
        self.need(frame, node)
        is_method = function.scope.cls_body and [arg.arg for arg in node.args.args[:1]] == ["self"]
        # vLLM calls a subclass's public methods itself, whatever guards the plugin's own calls.
        if node is not frame.unit and (not is_method or (name[:1] == "_" and name[-2:] != "__")):
            frame.connect(self.trace.users[node], where)

    def default_of(self, function: FunctionValue, node: ast.expr) -> Value:
        """What it reads was noted where the function is defined."""
        quiet = (Handler({"Exception"}),)
        return evaluate(replace(function.scope, worlds=self.worlds.all, handlers=quiet), node)

    def run_body(self, frame: Frame, node: FunctionNode) -> None:
        if isinstance(node, ast.Lambda):
            frame.returns.append(evaluate(frame, node.body))
            frame.worlds = 0
        else:
            execute(frame, node.body)

    def call(self, frame: Frame, callee: Value, args: list[Value]) -> Value:
        return calls.call(frame, callee, args, {})

    def call_hook(self, frame: Frame, hook: Value, module: Value) -> None:
        self.attempt(frame, partial(self.call, frame, hook, [module]))

    def is_telling(self, frame: Frame, function: FunctionValue) -> bool:
        """Whether a call can give something of use, going by the function's own trace."""
        node = function.node
        if node not in self._telling and frame.depth < MAX_DEPTH:
            # Its turn would come anyway, so this costs nothing.
            plain = FunctionValue(node, function.scope)
            self._traced_early.add(plain)
            self._trace_alone(plain, frame.depth + 1)
        return self._telling.get(node, True)

    def _trace_functions(self) -> None:
        while self._waiting:
            function = self._waiting.popleft()
            if function in self._traced_early:
                self._traced_early.remove(function)
            else:
                self._trace_alone(function, 0)

    def _trace_alone(self, function: FunctionValue, depth: int) -> None:
        cls = function.scope.cls if function.scope.cls_body else None
        holder = cls and self._selves.setdefault(cls, Instance(cls))
        self._telling.setdefault(function.node, False)
        outer = self.possible_raises, self.undecided, self.release_reads
        written = len(self.trace.writes)
        frame = self._trace_function(function, holder, function.node, self.worlds.all, depth)
        result = calls.result_of(frame)
        may_be_guard = self.release_reads != outer[2] and any(
            atom != Const(None) for atom in atoms_of(result)
        )
        may_patch = any(not write.targets for write in self.trace.writes[written:])
        self._telling[function.node] |= may_be_guard or may_patch or tells_something(result)
        self.possible_raises, self.undecided, self.release_reads = outer

    def _trace_methods(
        self, cls: ClassValue, holder: ClassValue | Instance, unit: ast.AST, at: int
    ) -> None:
        kind = "classmethod" if holder is cls else ""
        for base in cls.lineage():
            for name, member in list(base.members.items()):
                for method in atoms_of(member):
                    if not isinstance(method, FunctionValue) or method.kind != kind:
                        continue
                    is_hook = name in ("__init__", "__init_subclass__", "__class_getitem__")
                    if not is_hook and self.spells(method, _SETS_ATTRIBUTES):
                        self._trace_function(method, holder, None if holder is cls else unit, at)

    def _trace_function(
        self,
        function: FunctionValue,
        holder: ClassValue | Instance | None,
        unit: ast.AST | None,
        at: int,
        depth: int = 0,
    ) -> Frame:
        """Trace a function whose arguments are not known, apart from the object that it is on."""
        frame = calls.enter(function, unit or OUTSIDE, at, None)
        frame.depth = depth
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
            frame.names[first] = one(
                holder if isinstance(holder, ClassValue) else holder.cls or holder
            )
        given = dict(frame.names)
        self.attempt(frame, partial(self.run_body, frame, function.node))
        # An import hook acts on the module names that it looks for, so it is tried with each.
        for name in given.keys() & frame.expected.keys():
            for key in dict.fromkeys(frame.expected[name]):
                again = calls.enter(function, frame.unit, at, None)
                again.names = given | {name: one(key)}
                self.attempt(again, partial(self.run_body, again, function.node))
        return frame

    # Limits

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > (MAX_STEPS if self._overruns < _MAX_OVERRUNS else MAX_STEPS // 20):
            self._overruns += 1
            raise _TooLong

    def note_gap(self, frame: Frame, why: str) -> None:
        self.plugin.gaps.append(Gap(frame.place, f"scanned only up to here: {why}."))

    def attempt(self, frame: Frame, work: Callable[[], object]) -> None:
        steps, self._steps = self._steps, 0
        try:
            work()
        except Exception as error:  # One odd function must not end the scan, or pass as clean.
            why = _LIMITS.get(type(error)) or f"it is beyond this scanner ({error!r})"
            self.note_gap(frame, why)
        self._steps = steps


def _parameters(node: ast.AST | None) -> list[ast.arg]:
    if not isinstance(spec := getattr(node, "args", None), ast.arguments):
        return []
    every = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [arg for arg in every if arg]


def _evaluated_by_def(file: PluginFile, node: FunctionNode) -> list[ast.expr]:
    parts = [*node.args.defaults, *node.args.kw_defaults]
    if file.evaluates_annotations:
        parts += [*(arg.annotation for arg in _parameters(node)), getattr(node, "returns", None)]
    return [part for part in parts if part and not isinstance(part, ast.Constant | ast.Name)]


def _held(cls: ClassValue) -> list[Value]:
    """The data of a class and of what it is subscripted with, as opposed to its methods."""
    return [
        value
        for base in cls.lineage()
        for name, value in base.members.items()
        if name != "__orig_bases__"
        and not any(isinstance(a, FunctionValue) for a in atoms_of(value))
    ]
