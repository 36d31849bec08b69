"""Turning one site into one declaration, or saying why that cannot be done."""

from __future__ import annotations

import ast
import copy
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vllm_compat._contacts.contact import Contact, Idiom, PatchContact, Reach
from vllm_compat._contacts.edits import AnchorContact, EditContact, declared
from vllm_compat._contacts.scene import Scene
from vllm_compat._declare.sources import Diff, Edit
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, Range
from vllm_compat._fix import names
from vllm_compat._fix.migration.helpers import Member
from vllm_compat._fix.migration.ranges import Premise
from vllm_compat._fix.migration.snippets import CannotCarry, Lifter, function_of, is_unwrapping
from vllm_compat._fix.text import Document
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._case import Case
from vllm_compat._rules._engine import judge
from vllm_compat._rules._finding import FindingKind
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import split, symbol

_ASSIGNING = (Idiom.ASSIGN, Idiom.SETATTR, Idiom.DICT, Idiom.CLASS_SWAP, Idiom.HELPER, Idiom.SWEEP)
_OTHER_IDIOMS = {
    Idiom.TABLE: "it changes a table",
    Idiom.MODULE_SWAP: "it swaps a module",
    Idiom.DELETE: "it deletes a name",
    Idiom.FIELD: "it changes a field",
    Idiom.MOCK: "it is temporary",
}


@dataclass(frozen=True)
class Carried:
    #: The method of `Patch`, and its arguments before ``versions``.
    action: str
    arguments: tuple[str, ...]
    premises: tuple[Premise, ...]
    #: For a wrap, the function below the decorator.
    factory: str = ""

    @property
    def value(self) -> object:
        """Equal for two sites that install the same thing."""
        return self.arguments[1:], self.factory


def quoted(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def carry_patch(
    scene: Scene, release: Release, document: Document, site: PatchContact, member: Member | None
) -> Carried:
    """`scene` is the base's. `release` is another where the site is for later ones only."""
    if site.idiom not in _ASSIGNING:
        raise CannotCarry(
            _OTHER_IDIOMS.get(site.idiom, f"no declaration does what {site.idiom} does")
        )
    if site.is_on_instance:
        raise CannotCarry("it changes an instance")
    if not symbol(release, site.target.owner).is_defined:
        raise CannotCarry(f"{release.label} lacks its owner")
    statement = document.statement_at(site.place.line)
    _require_lasting(document, statement)
    is_there = symbol(release, site.target).is_defined
    is_wrapper = any(part.builds_on_original for part in site.parts)
    premises = (
        Premise(site.target, "parameters" if is_wrapper else "code"),
        Premise(site.target.owner, "presence"),
    )
    arguments: tuple[str, ...]
    if member:
        home = Target(member.holder.module, (*member.holder.path, site.target.name))
        action, arguments, factory = "replace", (quoted(home),), ""
    else:
        action, arguments, factory = _implementation(scene, release, document, site, statement)
    if not is_there and action == "wrap":
        raise CannotCarry("the value that it adds cannot be imported by name")
    action = action if is_there else "add"
    if release is scene.release:
        is_data = not site.parts and not factory and not arguments[0].startswith('"')
        own = replace(site, idiom=Idiom(action), installs_data=is_data, reach=Reach.RUNS)
        _require_fit(scene, own)
    return Carried(action, (quoted(site.target), *arguments), premises, factory)


def carry_companions(site: Contact, member: Member) -> Iterator[Carried]:
    for name in member.companions:
        ends = (
            Target(each.module, (*each.path, name)) for each in (site.target.owner, member.holder)
        )
        yield Carried("add", tuple(map(quoted, ends)), ())


def _implementation(
    scene: Scene, release: Release, document: Document, site: PatchContact, statement: ast.AST
) -> tuple[str, tuple[str, ...], str]:
    def is_target(dotted: str) -> bool:
        """A class's attribute is the same through whichever module the class is reached."""
        if dotted == site.name or not dotted.endswith(f".{site.target.name}"):
            return dotted == site.name
        return scene.attribute(split(dotted, release)) == scene.attribute(site.target)

    home = site.replacements[0].home if len(site.replacements) == 1 else None
    value = _value_of(statement) if site.via is None else None
    lifter = Lifter(scene.survey, document, value, is_target) if value else None
    if home is None and lifter:
        home = lifter.late_name()
    if home:
        return "replace", (quoted(home),), ""
    if lifter is None:
        raise CannotCarry("a helper makes its replacement")
    snippet, found = lifter.snippet(), symbol(release, site.target)
    reads_whole = not all(map(is_unwrapping, lifter.reads))
    if reads_whole and found.decorators & {"classmethod", "property", "cached_property"}:
        raise CannotCarry(
            "a wrap is given the bare function, where the plugin reads it from its class"
        )
    is_text = isinstance(value, ast.JoinedStr) or isinstance(getattr(value, "value", None), str)
    if not snippet.statements and not lifter.reads and not is_text:
        return "replace", (ast.unparse(ast.parse(f"({snippet.expression})")),), ""
    return "wrap", (), function_of("_", lifter.parameter, snippet.statements, snippet.expression)


def _value_of(statement: ast.AST) -> ast.expr | None:
    match statement:
        case ast.Assign(targets, value) if not any(isinstance(t, ast.Tuple) for t in targets):
            return value
        case ast.Expr(ast.Call(called, [_, _, value])) if last_name(called) == "setattr":
            return value
    return None


def _require_lasting(document: Document, statement: Any) -> None:
    """A declaration holds for the whole process, and from its start."""
    for holder in document.holders(statement):
        if isinstance(holder, ast.ExceptHandler):
            raise CannotCarry("it runs only after an error")
    for function in names.functions_around(document, statement):
        if not names.needs_no_object(document, function):
            raise CannotCarry(f"it is made only when {function.name}() runs")
        inside = list(names.statements(function, eager=True))
        is_undone = any(getattr(node, "finalbody", None) for node in inside)
        if is_undone or any(isinstance(getattr(n, "value", None), ast.Yield) for n in inside):
            raise CannotCarry("it is temporary")
        patched = {ast.unparse(each) for each in getattr(statement, "targets", ())}
        for node in inside[: inside.index(statement)]:
            match node:
                case ast.Assign([ast.Attribute()], value) if ast.unparse(value) in patched:
                    raise CannotCarry(f"{function.name}() keeps the original on an object")


def _require_fit(scene: Scene, contact: Contact) -> None:
    """By the rules that `check` goes by."""
    for finding in judge(Case(contact, scene, scene)):
        if finding.verdict.is_break and finding.kind is not FindingKind.OFF:
            raise CannotCarry(f"`check` would say: {finding.detail}")


def _require_fit_alone(scene: Scene, edit: EditContact) -> None:
    alone = copy.copy(scene)
    alone.contacts = [edit]
    _require_fit(alone, edit)


def carry_anchor(scene: Scene, site: AnchorContact) -> Carried:
    if site.new is None or not site.anchor.strip() or site.new == site.anchor:
        raise CannotCarry("the source does not show its new text")
    change = Edit(site.target, site.anchor, site.new, Range(), VLLM)
    _require_fit_alone(scene, declared(change, site.place.file, site.place))
    arguments = quoted(site.target), f"old={quoted(site.anchor)}", f"new={quoted(site.new)}"
    return Carried("edit", arguments, (Premise(site.target, "code"),))


def carry_diff(scene: Scene, site: EditContact, folder: Path) -> Carried:
    """`folder` is the pack's."""
    assert isinstance(site.change, Diff)
    _require_fit_alone(scene, replace(site, is_loose=False))
    path = Path(os.path.relpath(site.change.path, folder)).as_posix()
    return Carried("diff", (quoted(path),), ())
