"""Inherited code now reads a class variable that upstream leaves to subclasses."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.lineage import Lineage
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.members import attribute_use
from vllm_compat._upstream.state import left_to_subclasses


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    if case.contact.descent.is_unchanged or len(case.scene.hierarchy.heirs(now.cls)) > 1:
        return  # Its own subclasses are judged in its place.
    for layer in now.theirs:
        for name in sorted(left_to_subclasses(case.release, layer.home)):
            readers = _readers(case.scene, now, name)
            known = (
                {each.name for each in _readers(case.base_scene, before, name)} if readers else ()
            )
            for reader in [each for each in readers if each.name not in known][:1]:
                yield case.finding(
                    Verdict.MISSING,
                    f"{now.cls.home.name} never sets {name}, which the inherited {reader.name} "
                    "now reads",
                    f"Set {name} in the class.",
                    target=layer.target(name).dotted,
                    through=ContactKind.ABSTRACT,
                    change=case.change(reader, f"now reads `{name}`"),
                )


def _readers(scene: Scene, lineage: Lineage, name: str) -> list[Target]:
    """The methods that run, and find no value under this name."""
    if any(layer.may_define(name) for layer in lineage.layers) or lineage.defining("__getattr__"):
        return []
    if any(own.may_set(name) for own in lineage.ours):
        return []
    users = [user for user in lineage.upstream_users(name) if lineage.runs(user, scene.patches_out)]
    if any(name in attribute_use(scene.release, user).sets for user in users):
        return []
    return [user for user in users if name in attribute_use(scene.release, user).needs]
