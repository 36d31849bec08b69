"""An attribute of one of vLLM's objects that is gone, or whose type no longer fits its use."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.typed.collect import TypedAttribute
from vllm_compat._contacts.typed.differences import How
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import is_lost


@rule(TypedAttribute)
def judge(case: Case[TypedAttribute]) -> Iterator[Finding]:
    found = case.contact.difference
    if found.how is How.DEFAULTED or _is_patched_in(case):
        return  # The rule `silent_default` has the former.
    if found.how in (How.GONE, How.UNREAD):
        if not (_is_layer(case) and _is_set_from_outside(case.release, case.target.name)):
            yield _gone(case)
        return
    if found.how is How.READ_ONLY:
        detail, step = "assigning it raises AttributeError", "Set what upstream computes it from."
    else:
        detail, step = found.detail, "Use it as upstream now does."
    detail = f"`{'.'.join(case.target.path)}` {found.change}: {detail}"
    change = case.change(case.target, found.change)
    yield case.finding(Verdict.SIGNATURE, detail, step, change=change)


def _is_patched_in(case: Case[TypedAttribute]) -> bool:
    if case.contact.difference.how in (How.GONE, How.UNREAD):
        return case.scene.patches_in(case.target.name)
    patches = case.scene.patches.get(case.scene.attribute(case.target), ())
    return any(patch.idiom is not Idiom.TABLE for patch in patches)


def _is_layer(case: Case[TypedAttribute]) -> bool:
    ancestors = case.base_scene.hierarchy.layer_at(case.target.owner).order
    return any(ancestor.home.root == "torch" for ancestor in ancestors)


@fact
def _is_set_from_outside(release: Release, name: str) -> bool:
    """vLLM's helpers give layers attributes that their classes never mention."""
    stores = r"""\b(layer|module)\.({} *=[^=]|register_\w+\(["']{})"""
    return bool(release.code.search("vllm", name, stores))


def _gone(case: Case[TypedAttribute]) -> Finding:
    target, moved = case.target, None
    change = None
    if is_lost(case.release, target):
        _, moved, change = absence(case, target)
    effect, kind = "using it raises AttributeError", FindingKind.CRASH
    if case.contact.difference.how is How.UNREAD:
        effect, kind = "vLLM no longer reads the value that is set here", FindingKind.NO_OP
    detail = f"`{target.owner.name}` has lost `{target.name}`, so {effect}"
    if case.contact.difference.is_extinct:
        detail = f"`{target.name}` is gone: no class of vLLM's has it any more, so {effect}"
    return case.finding(
        Verdict.MISSING,
        detail,
        f"Use {moved}." if moved else "Find its successor, or guard the use.",
        kind=kind,
        moved_to=moved,
        change=change or case.change(target, "is gone"),
    )
