"""A method skips upstream's, and inherited code now reads what only that one sets."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.lineage import Layer, Lineage, PluginLayer, UpstreamLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import Descent, OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import dotted, last_name
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import descent_of, substitutes
from vllm_compat._upstream.members import attribute_use

INIT = "__init__"
#: Nearly every constructor has this, at the top level of a method of a top-level class.
_PLAIN_SUPER = re.compile(r"\n {8}super\(\)\.__init__\(")


class _Need(NamedTuple):
    setter: Target
    reader: Target
    line: int


@rule(OverrideContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    for method, descent in _copies(case):
        needs = {} if descent.is_unchanged else _unmet_needs(case.scene, descent.now, method)
        known = _unmet_needs(case.base_scene, descent.before, method) if needs else {}
        for name in sorted(needs.keys() - known.keys()):
            if not _is_set_elsewhere(case.scene, descent.now, name):
                yield _worded(case, name, needs[name])


def _copies(case: Case[Any]) -> Iterator[tuple[str, Descent]]:
    """The methods that may pass over upstream's, each with a class that has it."""
    contact = case.contact
    if isinstance(contact, OverrideContact) and contact.node.name == INIT:
        yield INIT, contact.descents[0]
        return
    for copy in substitutes(case):
        if not copy.calls_original and (descent := descent_of(case, copy)):
            yield copy.theirs.name, descent


def _unmet_needs(scene: Scene, lineage: Lineage, copied: str) -> dict[str, _Need]:
    layers = _skipped(scene, lineage) if copied == INIT else lineage.upstream_defining(copied)
    skipped = [layer.target(copied) for layer in layers]
    if not skipped or not lineage.is_known or lineage.defining("__getattr__"):
        return {}

    def runs(method: Target) -> bool:
        return lineage.runs(method, lambda other: other in skipped or scene.patches_out(other))

    needs, constructed = {}, set[str]()
    for layer in lineage.upstream_defining(INIT) if copied != INIT else ():
        constructed |= attribute_use(lineage.release, layer.target(INIT)).sets
    for setter in skipped:
        for name in attribute_use(lineage.release, setter).sets - constructed:
            if lineage.defining(name) or any(own.may_set(name) for own in lineage.ours):
                continue
            users = [method for method in lineage.upstream_users(name) if runs(method)]
            if need := _need(lineage, name, setter, users):
                needs[name] = need
    return needs


def _need(lineage: Lineage, name: str, setter: Target, users: list[Target]) -> _Need | None:
    """The first read, unless one of the methods that do run provides the attribute."""
    need = None
    for method in users:
        use = attribute_use(lineage.release, method)
        if name in use.needs:
            need = need or _Need(setter, method, use.needs[name])
        elif name in use.always_sets or (name in use.sets and method.name == INIT):
            return None
    return need


def _skipped(scene: Scene, lineage: Lineage) -> list[UpstreamLayer]:
    """The ancestors whose constructors are passed over by the first of the plugin's."""
    own = next((layer for layer in lineage.ours if INIT in layer.methods), None)
    if own is None or _PLAIN_SUPER.search(own.scope.file.text_of(own.methods[INIT])):
        return []
    run: set[Layer] = set()
    for start in _constructors_called(scene, lineage, own):
        following = [layer for layer in start if layer.may_define(INIT)]
        if following and isinstance(following[0], PluginLayer):
            if INIT in following[0].users(INIT) or scene.hierarchy.lineage(following[0]).theirs:
                return []  # That one is judged in its own right.
            continue
        run.update(start)
    return [layer for layer in lineage.upstream_defining(INIT) if layer not in run]


def _constructors_called(scene: Scene, lineage: Lineage, own: PluginLayer) -> Iterator[list[Layer]]:
    """For each call of another ``__init__``, the classes in which Python looks it up."""
    function = own.methods[INIT]
    for node in ast.walk(function) if INIT in own.users(INIT) else ():
        if not (isinstance(node, ast.Attribute) and node.attr == INIT):
            continue
        if not scene.survey.reach_of(own.scope.file, node, scene.release).may_run:
            continue
        is_super = isinstance(node.value, ast.Call) and last_name(node.value) == "super"
        written = next(iter(getattr(node.value, "args", ())), None) if is_super else node.value
        path = dotted(written) if written else []
        cls = scene.hierarchy.named(own.scope, path) if path else own
        if isinstance(cls, PluginLayer) and not is_super:
            yield cls.order
        elif cls not in lineage.layers:
            yield [] if path[-1] in ("Module", "object") else lineage.layers[1:]
        elif is_super:
            yield lineage.layers[lineage.layers.index(cls) + 1 :]
        else:
            yield cls.order


def _is_set_elsewhere(scene: Scene, lineage: Lineage, name: str) -> bool:
    """By a subclass, or by the code that builds the object."""
    heirs = scene.hierarchy.heirs(lineage.cls)
    if any(heir.ours[0].may_set(name) for heir in heirs):
        return True
    return scene.hierarchy.spells(name, r"^[^#]*(?<!\bself)\.{}\s*=[^=]")


def _worded(case: Case[Any], name: str, need: _Need) -> Finding:
    attribute = Target(need.setter.module, (*need.setter.owner.path, name))
    place = f"{need.reader.module.replace('.', '/')}.py:{need.line}"
    return case.finding(
        Verdict.MISSING,
        f"this {need.setter.name} skips that of {need.setter.owner.name} and never sets {name}, "
        f"which the inherited {need.reader.name} reads at {place}",
        f"Set self.{name} as upstream does, or call its {need.setter.name}.",
        target=attribute.dotted,
        through=ContactKind.COPY,
        change=case.change(attribute, f"is now read by {need.reader.name}"),
    )
