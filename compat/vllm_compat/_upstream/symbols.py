"""What a release has under a name: its definitions, parameters, source and importers."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence
from difflib import unified_diff
from inspect import Signature
from typing import Literal, NamedTuple

from packaging.version import Version

from vllm_compat._declare.target import Target
from vllm_compat._resolve import Definition, Module, canonical
from vllm_compat._resolve.flavours import Flavour, flavour_of
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import (
    PlainParameter,
    from_plain,
    implicit_arguments,
    signature_of,
    to_plain,
)

OriginKind = Literal["module", "class", "function", "variable", "outside"]
DEFINES_ATTRIBUTE = r"^\s+((async )?def {}|(self\.)?{}( =|:) )"
_MAX_EXCERPT_LINES = 200


class Origin(NamedTuple):
    """Where a name really gets its value, after imports, aliases and inheritance."""

    target: Target
    #: "outside" lies in a package whose source is not at hand.
    kind: OriginKind
    file: str = ""
    line: int = 1
    decorators: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else str(self.target)


class Symbol(NamedTuple):
    """The resolver's `Lookup`, as plain data."""

    exists: bool | None
    origins: tuple[Origin, ...]
    reason: str
    is_field: bool

    @property
    def is_defined(self) -> bool:
        """Whether upstream defines it, if only under a condition."""
        return self.exists is not False and bool(self.origins)

    @property
    def is_gone(self) -> bool:
        """Whether neither its owner nor the owner's instances have it."""
        return self.exists is False and not self.origins

    @property
    def homes(self) -> frozenset[Target]:
        return frozenset(origin.target for origin in self.origins)

    @property
    def decorators(self) -> set[str]:
        return {name for origin in self.origins for name in origin.decorators}

    def is_a(self, *kinds: OriginKind) -> bool:
        return self.is_defined and all(origin.kind in kinds for origin in self.origins)


@fact
def symbol(release: Release, target: Target) -> Symbol:
    found = release.code.resolve(target)
    return Symbol(
        found.exists, tuple(map(_origin, found.definitions)), found.reason, found.is_field
    )


def is_lost(release: Release, target: Target) -> bool:
    """Whether it is gone from a module or a class that is still there."""
    return symbol(release, target.owner).is_defined and symbol(release, target).is_gone


def _origin(definition: Definition) -> Origin:
    target, module, node = definition
    if module is None:
        return Origin(target, "outside")
    kind: OriginKind = "variable"
    if definition.is_module:
        kind = "module"
    elif isinstance(node, ast.ClassDef):
        kind = "class"
    elif isinstance(node, DefNode):
        kind = "function"
    decorators = tuple(map(last_name, getattr(node, "decorator_list", ())))
    return Origin(target, kind, module.file, definition.line, decorators)


def split(name: str, *releases: Release) -> Target:
    """Tell a dotted name's module from its attributes. One release may know what another lost."""
    parts = name.split(".")
    cut = 1
    while cut < len(parts) - 1:
        longer = ".".join(parts[: cut + 1])
        if not any(release.has_module(longer) for release in releases):
            break
        cut += 1
    return Target(".".join(parts[:cut]), tuple(parts[cut:]))


def on_its_class(release: Release, target: Target) -> Target:
    """An attribute of a shared instance, as one of its class. Any other target stays as it is."""
    cls = _class_of(release, target.owner) if len(target.path) == 2 else None
    return Target(cls.module, (*cls.path, target.name)) if cls else target


@fact
def _class_of(release: Release, variable: Target) -> Target | None:
    for _, module, node in release.code.resolve(variable).definitions:
        if module is None or node is None or isinstance(node, DefNode | ast.ClassDef):
            continue
        declared = module.scope.declared.get(variable.name) if module.scope else None
        if declared:
            node = declared.bindings[-1].node
        made_by = getattr(getattr(node, "value", None), "func", None)
        hint = getattr(node, "annotation", made_by)
        for found in release.code.evaluate(module, hint, None).definitions if hint else ():
            if isinstance(found.node, ast.ClassDef):
                return found.target
    return None


class Callee(NamedTuple):
    """One definition of a function, or a class's constructor."""

    parameters: tuple[PlainParameter, ...]
    #: How many arguments Python passes by itself: 1 for a method or a constructor.
    implicit: int

    @property
    def signature(self) -> Signature:
        return from_plain(self.parameters)


@fact
def callees(release: Release, target: Target) -> tuple[Callee, ...]:
    """Empty if the target is no function or class, or if its source is not at hand."""
    found = []
    for definition in _own_first(release, target):
        node, arguments = definition.node, release.code.arguments(definition)
        if arguments is None or _is_accessor(node):
            continue
        if isinstance(node, ast.ClassDef):
            implicit = 1
        else:
            implicit = implicit_arguments(node) if len(target.path) > 1 else 0
        found.append(Callee(to_plain(signature_of(arguments)), implicit))
    return tuple(found)


def _own_first(release: Release, target: Target) -> list[Definition]:
    """A module's own definition comes before what it imports in its place on some platform."""
    definitions = release.code.resolve(target).definitions
    return sorted(definitions, key=lambda definition: definition.target.module != target.module)


def _is_accessor(node: ast.AST | None) -> bool:
    decorators = getattr(node, "decorator_list", ())
    return any(dotted(decorator)[1:] in (["setter"], ["deleter"]) for decorator in decorators)


@fact
def flavour(release: Release, target: Target) -> Flavour | None:
    """How a function is written. None for anything else, or if its definitions differ in that."""
    flavours: set[Flavour | None] = set()
    for _, _, node in release.code.resolve(target).definitions:
        is_plain = isinstance(node, DefNode) and last_name(node.returns) not in _AWAITABLES
        flavours.add(flavour_of(node) if is_plain and isinstance(node, DefNode) else None)
    return flavours.pop() if len(flavours) == 1 else None


_AWAITABLES = ("Awaitable", "Coroutine", "Future", "Task")


@fact
def fingerprint(release: Release, target: Target) -> str | None:
    """As locks and baselines store it: `ABSENT`, or None if the code cannot be read."""
    return release.code.fingerprint(target)


@fact
def assignment_fingerprint(release: Release, target: Target) -> str | None:
    """For what only instances have: that of the statement which gives it to them."""
    nodes = [definition.node for definition in release.code.resolve(target).definitions]
    return canonical.fingerprint([nodes[0]]) if nodes and nodes[0] else None


@fact
def source(release: Release, target: Target, annotations: bool) -> str | None:
    """In one fixed format, without docstrings and comments."""
    return release.code.source(target, annotations=annotations)


def diff(base: Release, old: Target, release: Release, new: Target) -> str | None:
    before, after = source(base, old, False), source(release, new, False)
    if before is None or after is None:
        return None
    labels = base.label, release.label
    lines = unified_diff(before.split("\n"), after.split("\n"), *labels, lineterm="")
    return "\n".join(lines) or None


class Excerpt(NamedTuple):
    file: str
    line: int
    text: str


@fact
def excerpt(release: Release, target: Target) -> Excerpt | None:
    """The head of a definition as upstream wrote it: a ``def`` with its parameters, or a line."""
    for _, module, node in _own_first(release, target):
        if module and isinstance(node, ast.stmt | ast.expr):
            lines = module.lines[node.lineno - 1 : node.lineno - 1 + _MAX_EXCERPT_LINES]
            return Excerpt(module.file, node.lineno, _head(lines))
    return None


def _head(lines: list[str]) -> str:
    """The lines up to the one that closes the first line's brackets, joined into one."""
    text = ""
    for line in lines:
        text += " " + line.partition(" #")[0].strip()
        if sum(map(text.count, "([{")) <= sum(map(text.count, ")]}")):
            break
    return " ".join(text.split()).replace("( ", "(").replace(", )", ")").replace(" )", ")")


@fact
def defines_attribute(release: Release, name: str) -> bool:
    """Whether any class of vLLM's has a method, field or attribute of this name."""
    return bool(release.code.search("vllm", name, DEFINES_ATTRIBUTE))


@fact
def has_text(release: Release, target: Target, is_dedented: bool, text: str) -> bool:
    """Whether this stands, exactly, in a module's file or in what ``getsource`` would give."""
    for _, module, node in release.code.resolve(target).definitions:
        whole = module.text if module else ""
        if isinstance(node, ast.stmt):
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            whole = "\n".join(whole.split("\n")[first - 1 : node.end_lineno]) + "\n"
        if text in (textwrap.dedent(whole) if is_dedented else whole):
            return True
    return False


@fact
def is_forwarded(release: Release, target: Target) -> bool:
    """Whether a module's ``__getattr__`` is all that serves this name."""
    module = release.code.module(target.module) if len(target.path) == 1 else None
    scope = module.scope if module else None
    if scope is None or scope.get(target.name) or not scope.get("__getattr__"):
        return False
    return not release.code.module(target.dotted) and not symbol(release, target).is_gone


@fact
def taken_from(release: Release, name: str) -> tuple[tuple[str, str], ...]:
    """What other modules import from this one, or read off it: each name with a place that does."""
    code, found = release.code, dict[str, str]()
    root, last = name.partition(".")[0], name.rpartition(".")[2]
    for module in code.search(root, last, r"\b(from|import)\b.*{}|^\s+{},"):
        aliases = {name}
        nodes = list(ast.walk(module.tree)) if module.tree and module.name != name else []
        for node in nodes:
            if isinstance(node, ast.ImportFrom):
                origin = module.absolute(node.module, node.level)
                aliases |= {a.asname or a.name for a in node.names if f"{origin}.{a.name}" == name}
                for alias in node.names if origin == name else ():
                    found.setdefault(alias.name, f"{module.file}:{node.lineno}")
            elif isinstance(node, ast.Import):
                aliases |= {a.asname for a in node.names if a.asname and a.name == name}
        for node in nodes:
            if isinstance(node, ast.Attribute) and ".".join(dotted(node.value)) in aliases:
                found.setdefault(node.attr, f"{module.file}:{node.lineno}")
    return tuple(sorted(pair for pair in found.items() if pair[0] != "*"))


@fact
def is_package(release: Release, name: str) -> bool:
    module = release.code.module(name)
    return bool(module and module.folders)


@fact
def importers(release: Release, target: Target) -> tuple[str, ...]:
    """The modules that keep the old object when only `target`'s own slot is assigned.

    They bind the same definition by a from-import at module level, directly or through
    re-exports. Imports inside functions and under TYPE_CHECKING do not count.
    """
    code = release.code
    wanted = set(code.resolve(target).definitions)
    if len(target.path) != 1 or not wanted:
        return ()
    homes = {target.module, *(definition.target.module for definition in wanted)}
    found = []
    named = code.search(target.root, target.name, r"\bimport .*{}|^\s+{}( as \w+)?[,)]?\s*(#|$)")
    starred = code.search(target.root, target.name)
    starred = [module for module in starred if b"import *" in code.files(target.root)[module.name]]
    for module in sorted({*named, *starred}, key=lambda module: module.name):
        if module.name in homes:
            continue
        names = [Target(module.name, (name,)) for name in _imported_as(module, target.name)]
        if any(wanted.intersection(code.resolve(name).definitions) for name in names):
            found.append(module.name)
    return tuple(found)


def _imported_as(module: Module, name: str) -> set[str]:
    """What the module calls whatever it imports under that name."""
    found = set()
    for local, history in module.scope.names.items() if module.scope else ():
        for node, alias, _ in history.bindings:
            if isinstance(node, ast.ImportFrom) and alias and alias.name in (name, "*"):
                found.add(name if alias.name == "*" else local)
    return found


@fact
def _parameter_names(release: Release, target: Target) -> tuple[str, ...] | None:
    names = release.code.parameters(target)
    return None if names is None else tuple(names)


class ConditionFacts:
    """A release, as a removal condition asks about it."""

    def __init__(self, release: Release) -> None:
        self._release = release

    def version(self, package: str) -> Version | None:
        return self._release.version_of(package)

    def exists(self, target: Target) -> bool | None:
        found = symbol(self._release, target)
        return found.is_field or found.exists

    def parameters(self, target: Target) -> Sequence[str] | None:
        return _parameter_names(self._release, target)

    def source(self, target: Target) -> str | None:
        return source(self._release, target, True)
