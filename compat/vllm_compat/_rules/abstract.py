"""A subclass could be instantiated on the base, and now lacks an abstract method."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.lineage import Layer, Lineage, UpstreamLayer
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.call_texts import CLASS_HOOKS


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    lacking = _lacking(now)
    known = _lacking(before) if lacking else {}
    if not lacking or any(map(_is_enforced, known.values())) or _is_only_a_base(case):
        return
    for name, layer in lacking.items():
        if not isinstance(layer, UpstreamLayer):
            continue
        effect = "cannot be instantiated: it"
        if not _is_enforced(layer):
            if known or not now.is_called_by_upstream(name, case.scene.patches_out):
                continue
            effect = "is incomplete: it"
        elif layer.members[name].kind in ("staticmethod", "classmethod"):
            effect = "is incomplete: it"
        method = layer.target(name)
        what = "became abstract" if before.upstream_defining(name) else "is new and abstract"
        yield case.finding(
            Verdict.MISSING,
            f"{now.cls.home.name} {effect} lacks the abstract method {name}",
            f"Implement {name}.",
            target=method.dotted,
            change=case.change(method, what),
        )


def _lacking(lineage: Lineage) -> dict[str, Layer]:
    """Each abstract method that is left, with the class that declares it."""
    return lineage.left_standing(lambda _, member: member.is_abstract)


def _is_enforced(layer: Layer) -> bool:
    """Without `ABCMeta` the object is built, and a call gets the empty method."""
    return any(
        ancestor.metaclass == "ABCMeta" or ancestor.home.name in ("ABC", "Protocol")
        for ancestor in layer.order
    )


def _is_only_a_base(case: Case[SubclassContact]) -> bool:
    """Its own subclasses are judged in its place."""
    hierarchy, cls = case.scene.hierarchy, case.contact.descent.now.cls
    if len(hierarchy.heirs(cls)) == 1:
        return False
    if hierarchy.is_built_by_plugin(cls) or hierarchy.is_named_by_string(cls):
        return False
    # A hook such as ``get_impl_cls`` hands it to vLLM to build.
    returns = hierarchy.places(cls.home.name, r"^[^#]*\b(return|else) {}(?![.(])")
    hooks = (getattr(case.scene.survey.unit_at(place), "name", "") for place in returns)
    return not any(name.endswith(CLASS_HOOKS) for name in hooks)
