"""Finding upstream's calls to one of its functions, methods or classes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Definition, Module
from vllm_compat._resolve.scopes import DefNode, children_at, dotted, last_name, walk_at
from vllm_compat._upstream.call_texts import CLASS_HOOKS, shape_at
from vllm_compat._upstream.index import SourceIndex
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import (
    CallShape,
    applied,
    called_by,
    implicit_arguments,
    refusal,
    signature_of,
)

#: Past this many files, a method's name is too common to follow outside its class's users.
_MAX_FILES = 60
#: Triton takes these out of a launch before the kernel sees its arguments.
_LAUNCH_OPTIONS = {"num_warps", "num_stages", "num_ctas", "maxnreg", "launch_pdl", "waves_per_eu"}


class UpstreamCall(NamedTuple):
    #: The function or method that makes the call; at the top level, its module.
    caller: Target
    file: str
    line: int
    #: Without ``self`` or ``cls``.
    shape: CallShape
    #: False where the receiver's type is not known and a method of another class fits too.
    is_certain: bool = True
    #: For a method, what it is called on: "self", "super", "class", or else the object as written.
    receiver: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class _Site(NamedTuple):
    module: Module
    callee: ast.expr
    shape: CallShape
    #: The enclosing classes and functions, outermost first.
    within: tuple[ast.AST, ...]

    def call(self, on: str = "", *, explicit: int = 0, is_certain: bool = True) -> UpstreamCall:
        shape = self.shape._replace(positionals=max(self.shape.positionals - explicit, 0))
        path = []
        for node in self.within:
            path.append(getattr(node, "name", ""))
            if isinstance(node, DefNode):
                break
        caller = Target(self.module.name, tuple(path))
        return UpstreamCall(caller, self.module.file, self.callee.lineno, shape, is_certain, on)


def _sites(module: Module, names: set[str]) -> Iterator[_Site]:
    """The calls in a module whose callee ends in one of these names."""
    lines = sorted(line for name in names for line in module.lines_matching(rf"{name}\b"))
    stack: list[tuple[ast.AST, tuple[ast.AST, ...]]] = [(module.tree, ())] if module.tree else []
    while stack:
        node, within = stack.pop()
        if isinstance(node, ast.Call):
            callee, shape = called_by(node)
            if isinstance(callee, ast.Subscript):
                keywords = tuple(k for k in shape.keywords if k not in _LAUNCH_OPTIONS)
                callee, shape = callee.value, shape._replace(keywords=keywords)
            elif isinstance(callee, ast.Call) and last_name(callee).endswith(CLASS_HOOKS):
                callee = callee.func
            if isinstance(callee, ast.Name | ast.Attribute) and last_name(callee) in names:
                if shape.is_open and callee is node.func:
                    before = "\n".join(module.lines[: node.lineno]).encode(errors="replace")
                    shape = shape_at(node, before, len(before))
                yield _Site(module, callee, shape, within)
        inside = (*within, node) if isinstance(node, DefNode | ast.ClassDef) else within
        stack += [(child, inside) for child in children_at(node, lines)][::-1]


@fact
def calls_to(release: Release, target: Target) -> tuple[UpstreamCall, ...]:
    """The calls that reach the definition of `target`. For a class, those to its constructor."""
    return tuple(_find_calls(release.code, target))


@fact
def calls_within(
    release: Release, method: Target, modules: tuple[str, ...]
) -> tuple[UpstreamCall, ...]:
    """The calls that these modules make to a method by its name, or to a class."""
    code = release.code
    calls: list[UpstreamCall] = []
    for owner in code.resolve(method.owner).definitions:
        for module in filter(None, map(code.module, modules)):
            if owner.is_module:
                calls += _constructions_in(code, module, method)
            elif isinstance(owner.node, ast.ClassDef):
                calls += _Method(code, owner, method.name).calls_in(module)
    return tuple(calls)


@fact
def calls_of_instances(release: Release, method: Target) -> tuple[UpstreamCall, ...]:
    """``self.norm(x)``, which torch hands on to ``forward``."""
    code = release.code
    calls: list[UpstreamCall] = []
    for owner in code.resolve(method.owner).definitions:
        users = code.search(method.root, owner.target.name)
        calls += _Method(code, owner, method.name).instance_calls(users)
    return tuple(calls)


def _constructions_in(code: SourceIndex, module: Module, cls: Target) -> Iterator[UpstreamCall]:
    wanted = code.resolve(cls).definitions
    for site in _sites(module, {cls.name}):
        if code.meaning(module, site.callee, site.within).definitions == wanted:
            yield site.call()


@fact
def calls_of_variable(release: Release, module: str, name: str) -> tuple[UpstreamCall, ...]:
    """``name(...)`` and ``name()(...)`` in one module."""
    found = release.code.module(module)
    return tuple(site.call() for site in _sites(found, {name})) if found else ()


@fact
def calls_through_variables(release: Release, cls: Target) -> tuple[UpstreamCall, ...]:
    """vLLM picks its pluggable classes at run time, into a variable that is named after them."""
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.name).lower()
    calls = []
    for name in (cls.name, f"{snake}_cls", f"{snake}_class"):
        for module in release.code.search(cls.root, name, r"^\s+{}(:[^=]+)? = "):
            for site in _sites(module, {name}):
                if isinstance(site.callee, ast.Name) and site.shape.keywords:
                    calls.append(site.call())
    return tuple(calls)


def _find_calls(code: SourceIndex, target: Target) -> list[UpstreamCall]:
    wanted = code.resolve(target).definitions
    # The methods that `dataclass` generates have their class as their node.
    if any(isinstance(d.node, ast.ClassDef) and d.node.name == d.target.name for d in wanted):
        target = Target(target.module, (*target.path, "__init__"))
    elif len(target.path) == 1:
        return list(_calls_by_name(code, target.root, wanted))
    owners = [d for d in code.resolve(target.owner).definitions if isinstance(d.node, ast.ClassDef)]
    return [call for owner in owners for call in _Method(code, owner, target.name).calls()]


def _calls_by_name(
    code: SourceIndex, root: str, wanted: tuple[Definition, ...]
) -> Iterator[UpstreamCall]:
    for name in sorted({definition.target.name for definition in wanted}):
        for module in code.search(root, name, r"(?<!def )(?<!class ){}(\s*[(\[,]|\s+as\b)"):
            aliases = re.findall(rf"{name}(?<!\w{name})\s+as\s+(\w+)", module.text)
            for site in _sites(module, {name, *aliases}):
                if set(code.meaning(module, site.callee, site.within).definitions) & set(wanted):
                    yield site.call()


class _Method:
    def __init__(self, code: SourceIndex, owner: Definition, name: str) -> None:
        self.code, self.owner, self.name = code, owner, name
        self.root = owner.target.root
        self.wanted = code.classes.member(owner, name).definitions
        self.ancestors = code.classes.mro(owner)

    def calls(self) -> Iterator[UpstreamCall]:
        code, name = self.code, self.name
        users = code.search(self.root, self.owner.target.name)
        if name == "__init__":
            yield from self._constructions(users)
        elif name in ("forward", "__call__") or (
            name.startswith("forward_") and any(a.target.name == "CustomOp" for a in self.ancestors)
        ):
            yield from self.instance_calls(users)
            if name == "forward_oot" and self.owner.module:
                calls = _Method(code, self.owner, "forward").calls_in(self.owner.module)
                yield from (call for call in calls if call.receiver == "self")
        modules = code.search(self.root, name, r"\.{}\s*[(\[,]")
        if len(modules) > _MAX_FILES:
            near = {*users[:_MAX_FILES], *(ancestor.module for ancestor in self.ancestors)}
            modules = [module for module in modules if module in near]
        for module in modules:
            yield from self.calls_in(module)

    def calls_in(self, module: Module) -> Iterator[UpstreamCall]:
        for site in _sites(module, {self.name}):
            if isinstance(site.callee, ast.Attribute):
                yield from self._through(site, site.callee.value)

    def _reaches(self, cls: Definition) -> bool:
        """Whether a variable of this class can hold an object that runs the method."""
        if cls in self.ancestors:
            return True
        classes = self.code.classes
        return self.owner in classes.mro(cls) and (
            classes.member(cls, self.name).definitions == self.wanted
        )

    def _constructions(self, users: list[Module]) -> Iterator[UpstreamCall]:
        heirs = [self.owner]
        for module in users:
            if re.search(rf"^class \w+\([^)]*\b{self.owner.target.name}\b", module.text, re.M):
                found = (_class(module, node) for node in getattr(module.tree, "body", ()))
                heirs += [c for c in found if c and c not in self.ancestors and self._reaches(c)]
        yield from _calls_by_name(self.code, self.root, tuple(heirs))
        for site in _sites(self.owner.module, {"cls"}) if self.owner.module else ():
            if self.owner.node in site.within:
                yield site.call()

    def instance_calls(self, users: list[Module]) -> Iterator[UpstreamCall]:
        call = rf"{self.owner.target.name}\("
        made = re.compile(rf"(\w+)(?:: [^=\n]+)? = (?:\w+\.)*{call}")
        for module in users[:_MAX_FILES]:
            lines = (module.lines[number - 1] for number in module.lines_matching(call))
            holders = set(made.findall("\n".join(lines)))
            for site in _sites(module, holders) if holders else ():
                if self.owner in self._types(site, site.callee):
                    yield site.call()

    def _through(self, site: _Site, receiver: ast.expr) -> Iterator[UpstreamCall]:
        classes = self.code.classes
        inside = next((c for n in reversed(site.within) if (c := _class(site.module, n))), None)
        if isinstance(receiver, ast.Call) and last_name(receiver) == "super":
            for cls in classes.mro(inside)[1:] if inside else ():
                if cls == self.owner:
                    yield site.call("super")
                if isinstance(cls.node, ast.ClassDef) and classes.scope(cls.node).get(self.name):
                    break
        elif dotted(receiver) in (["self"], ["cls"]):
            if inside and self._reaches(inside):
                yield site.call("self")
        elif named := [
            definition
            for definition in self.code.meaning(site.module, receiver, site.within).definitions
            if definition.node is None or isinstance(definition.node, ast.ClassDef)
        ]:
            if any(self.owner in classes.mro(cls) and self._reaches(cls) for cls in named):
                yield site.call("class", explicit=self._takes_self())
        elif types := self._types(site, receiver):
            if any(map(self._reaches, types)):
                yield site.call(".".join(dotted(receiver)))
        elif self.name != "__init__":
            words = {word for word in last_name(receiver).lower().split("_") if word}
            hinted = bool(words) and all(word in self.owner.target.name.lower() for word in words)
            is_certain = hinted or not self._has_rival(site.shape)
            yield site.call(".".join(dotted(receiver)), is_certain=is_certain)

    def _takes_self(self) -> int:
        decorators = [d for w in self.wanted for d in getattr(w.node, "decorator_list", ())]
        return not any(last_name(d) in ("staticmethod", "classmethod") for d in decorators)

    def _types(self, site: _Site, variable: ast.expr) -> list[Definition]:
        """A variable's classes, by its annotation or by the constructor that it is given."""
        path = dotted(variable)
        kind = ast.ClassDef if path[:1] == ["self"] else DefNode
        scope = next((node for node in reversed(site.within) if isinstance(node, kind)), None)
        if not (scope and path):
            return []
        hints: list[ast.AST | None] = []
        for node in walk_at(scope, site.module.lines_matching(rf"{path[-1]}\s*[:=]")):
            if (isinstance(node, ast.arg) and path == [node.arg]) or (
                isinstance(node, ast.AnnAssign) and dotted(node.target) == path
            ):
                hints.append(node.annotation)
            elif isinstance(node, ast.Assign) and dotted(node.targets[0]) == path:
                hints.append(getattr(node.value, "func", None))
        return [cls for hint in hints for cls in self._classes_in(site, hint)]

    def _classes_in(self, site: _Site, hint: ast.AST | None) -> list[Definition]:
        """Those that an annotation names, even in quotes or for type checkers only."""
        match hint:
            case ast.BinOp(left, _, right):
                return self._classes_in(site, left) + self._classes_in(site, right)
            case ast.Constant(str(name)) | ast.Name(name):
                named = ast.Name(name, lineno=hint.lineno)
                found = self.code.meaning(site.module, named, site.within).definitions
                found = found or self._for_type_checkers(site.module, name)
            case ast.Attribute():
                found = self.code.meaning(site.module, hint, site.within).definitions
            case _:
                return []
        return [definition for definition in found if isinstance(definition.node, ast.ClassDef)]

    def _for_type_checkers(self, module: Module, name: str) -> tuple[Definition, ...]:
        history = module.scope.declared.get(name) if module.scope else None
        for node, alias, _ in history.bindings if history else ():
            if isinstance(node, ast.ImportFrom) and alias:
                home = module.absolute(node.module, node.level)
                return self.code.resolve(Target(home, (alias.name,))).definitions
        return ()

    def _has_rival(self, shape: CallShape) -> bool:
        """Whether an unrelated class has a method of this name that takes the call."""
        if any(hasattr(builtin, self.name) for builtin in (dict, list, set, str)):
            return not shape.keywords
        modules = self.code.definers(self.root, self.name, r"^\s+(async )?def {}")
        if len(modules) > _MAX_FILES:
            return True
        classes = self.code.classes
        family = {a for a in self.ancestors if a.node and classes.member(a, self.name).exists}
        for module in modules:
            for node in getattr(module.tree, "body", ()):
                slot = isinstance(node, ast.ClassDef) and classes.scope(node).get(self.name)
                method, cls = slot and slot.bindings[-1].node, _class(module, node)
                if cls and isinstance(method, DefNode) and not family & set(classes.mro(cls)):
                    bound = applied(
                        signature_of(method.args), CallShape(implicit_arguments(method))
                    )
                    if not refusal(bound, shape):
                        return True
        return False


def _class(module: Module, node: ast.AST) -> Definition | None:
    if not isinstance(node, ast.ClassDef):
        return None
    return Definition(Target(module.name, (node.name,)), module, node)
