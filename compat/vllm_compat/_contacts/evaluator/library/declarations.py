"""vllm-compat's own `Patch`, read as a declaration: its code runs only within its ranges."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator import imports, objects, writes
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.evaluator.library.model import LibraryCall, Model, models
from vllm_compat._contacts.evaluator.trace import TracedChange, TracedCondition
from vllm_compat._contacts.evaluator.values import (
    NONE,
    TRUE,
    UNKNOWN,
    Atom,
    ClassValue,
    Const,
    FunctionValue,
    Method,
    Modelled,
    Ref,
    Value,
    atoms_of,
    const,
    fold,
    one,
    sequence,
    text_of,
)
from vllm_compat._contacts.evaluator.worlds import ELSEWHERE, both, in_vllm
from vllm_compat._declare import conditions
from vllm_compat._declare.conditions import Condition
from vllm_compat._declare.kernels import KernelWatch
from vllm_compat._declare.sources import Diff, Edit, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, Range, canonical
from vllm_compat._errors import DeclarationError
from vllm_compat._upstream.symbols import ConditionFacts


@dataclass(frozen=True)
class _HeldCondition(Modelled):
    condition: Condition

    def combine(self, operator: ast.operator, other: Const) -> Value:
        if not isinstance(other.value, _HeldCondition):
            return UNKNOWN
        ours, theirs = self.condition, other.value.condition
        return const(
            _HeldCondition(ours | theirs if isinstance(operator, ast.BitOr) else ours & theirs)
        )


def _condition(make: Callable[..., Condition]) -> Model:
    def model(c: LibraryCall) -> Value:
        def build(*given: object) -> _HeldCondition:
            keywords = dict(zip(c.keywords, given[len(c.args) :], strict=True))
            return _HeldCondition(make(*given[: len(c.args)], **keywords))

        return fold(build, *c.args, *c.keywords.values())

    return model


for _name in objects.CONDITIONS:
    models(f"vllm_compat.{_name}")(_condition(getattr(conditions, _name)))


def _text(value: Value) -> str | None:
    return text_of(value[0][0]) if len(value) == 1 else None


def _texts(frame: Frame, value: Value) -> list[str] | None:
    items, is_whole = ([value], True) if _text(value) else objects.elements(frame, value)
    texts = [text for text in map(_text, items) if text]
    return texts if is_whole and len(texts) == len(items) else None


def _targets(c: LibraryCall) -> list[str]:
    return [(text_of(atom) or "").replace(":", ".") for atom in atoms_of(c.arg(0, "target"))]


@models("vllm_compat.Patch")
def _patch(c: LibraryCall) -> Value:
    package = canonical(_text(c.keywords.get("package", const(VLLM))) or "?")
    patch = _DeclaredPatch(_text(c.arg(0, "id")) or "?", package, c.frame.program.worlds.all)
    patch.is_required = c.keywords.get("required") == TRUE
    for atom in atoms_of(c.keywords.get("remove_when", ())):
        if isinstance(atom, Const) and isinstance(atom.value, _HeldCondition):
            condition, program = atom.value.condition, c.frame.program
            program.trace.conditions.append(
                TracedCondition(
                    c.frame.place, patch.id, condition, package, patch.unmet, patch.watched
                )
            )
            for index, release in enumerate(program.worlds.releases):
                if condition.holds(ConditionFacts(release), package):
                    patch.needed &= ~both(index)
    patch.attach(c.frame, c.keywords.get("when", ()))
    return const(patch)


@dataclass(eq=False)
class _DeclaredPatch(Modelled):
    id: str
    package: str
    #: The worlds in which it is not obsolete.
    needed: int
    #: The worlds that its ranges have covered so far.
    selected: int = ELSEWHERE
    is_required: bool = False
    #: Its gate and its probe, which run wherever one of its variants does.
    attached: list[Value] = field(default_factory=list)
    watched: list[KernelWatch] = field(default_factory=list)

    def call(self, name: str, c: LibraryCall) -> Value:
        if name == "probe":
            self.attach(c.frame, c.arg(0, "function"))
            return c.arg(0, "function")
        if name == "wrap":
            return one(Method(Const(_PendingWrap(self, c)), "__call__"))
        if name in ("replace", "add"):
            self.declare(c, Idiom(name), c.arg(1, "replacement", c.keywords.get("value", UNKNOWN)))
        elif name == "replace_kernel":
            self.declare(c, Idiom.REPLACE, c.arg(1, "function"))
            c.frame.program.trace.replaced_kernels.update(_targets(c))
        elif name == "watch_kernels":
            self.watch(c)
        elif name in ("edit", "diff"):
            self.change(c, name)
        return NONE

    def watch(self, c: LibraryCall) -> None:
        """Only where its lists can be read whole, or kernels would be reported that are on them."""
        module = _text(c.arg(0, "module"))
        versions = _text(c.keywords.get("versions", const("")))
        reproduced, uncovered = (
            _texts(c.frame, c.keywords.get(keyword, sequence(())))
            for keyword in ("reproduced", "uncovered")
        )
        if module and versions is not None and reproduced is not None and uncovered is not None:
            watch = KernelWatch.parse(module, versions, reproduced, uncovered)
            if watch not in self.watched:
                self.watched.append(watch)

    def unmet(self) -> int:
        return self.needed & ~self.selected if self.is_required else 0

    def change(self, c: LibraryCall, name: str) -> None:
        frame, worlds = c.frame, self.select(c)
        first = _text(c.arg(0, "target" if name == "edit" else "path"))
        old, new = (_text(c.keywords.get(keyword, ())) for keyword in ("old", "new"))
        change: SourceChange
        if name == "diff" and first:
            change = Diff(frame.program.plugin.locations[frame.file.path].parent / first)
        elif first and old and new is not None:
            change = Edit(Target.parse(first, allow_module=True), old, new)
        else:
            return
        marked = frame.marked_in(worlds)
        if self.package == VLLM:
            traced = TracedChange(frame.place, self.id, change, frame.unit, marked)
            frame.program.trace.changes.append(traced)

    def attach(self, frame: Frame, code: Value) -> None:
        self.attached.append(code)
        hand_over(frame, code, self.selected)

    def select(self, c: LibraryCall) -> int:
        """The worlds in which the variant that this call declares is applied."""
        package = _text(c.keywords.get("package", ())) or self.package
        worlds = ELSEWHERE
        for index, release in enumerate(c.frame.program.worlds.releases):
            version = release.version_of(canonical(package))
            try:
                versions = Range(_text(c.keywords.get("versions", ())) or "")
            except DeclarationError:
                versions = Range()
            is_given = version is not None or package == VLLM
            if is_given and (version is None or version in versions):
                worlds |= both(index)
        worlds &= self.needed
        self.selected |= worlds
        for code in self.attached:
            hand_over(c.frame, code, worlds)
        return worlds

    def declare(self, c: LibraryCall, idiom: Idiom, code: Value) -> None:
        frame, worlds = c.frame, self.select(c)
        code = hand_over(frame, code, worlds)
        before, frame.worlds = frame.worlds, frame.worlds & worlds
        for dotted in _targets(c):
            owner, _, name = dotted.rpartition(".")
            if owner:
                value = wrapped(frame, code, dotted) if idiom is Idiom.WRAP else code
                writes.set_attribute(frame, one(Ref(owner)), const(name), value, idiom, c.node)
        frame.worlds = before


@dataclass(eq=False)
class _PendingWrap(Modelled):
    patch: _DeclaredPatch
    declaration: LibraryCall

    def call(self, name: str, c: LibraryCall) -> Value:
        self.patch.declare(self.declaration, Idiom.WRAP, c.arg(0))
        return c.arg(0)


def wrapped(frame: Frame, factory: Value, dotted: str) -> Value:
    """What a wrap's factory makes of the original."""
    return frame.program.call(frame, factory, [one(Ref(dotted))])


def hand_over(frame: Frame, code: Value, worlds: int) -> Value:
    """Give the runtime a function or class, or its name, to use in these worlds."""
    before, frame.worlds = frame.worlds, frame.worlds & worlds
    module, _, path = (_text(code) or "").partition(":")
    if path:
        code = imported(frame, Target(module, tuple(path.split("."))))
    for atom in atoms_of(code):
        for node in _functions_of(atom):
            frame.program.trace.declared[node] |= frame.marked
    frame.worlds = before
    return code


def _functions_of(atom: Atom) -> list[ast.AST]:
    if isinstance(atom, ClassValue):
        members = (member for value in atom.members.values() for member in atoms_of(value))
        return [member.node for member in members if isinstance(member, FunctionValue)]
    return [atom.node] if isinstance(atom, FunctionValue) else []


def imported(frame: Frame, target: Target) -> Value:
    """The value of ``module:name``, which the runtime imports when the patch applies."""
    if not in_vllm(target.module):
        imports.note(frame, target.module)
    return objects.below(frame, objects.module_named(frame, Const(target.module)), target.path)
