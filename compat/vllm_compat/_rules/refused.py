"""A declared change could not take effect, so the runtime will refuse it."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve import causes
from vllm_compat._resolve.refusals import NewValue, foreseen_refusal
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import symbol

_BY_BINDING: dict[str, NewValue] = {
    "staticmethod": "method",
    "classmethod": "method",
    "property": "property",
    "": "function",
}


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact = case.contact
    if not contact.idiom.is_declared or contact.is_kernel:
        return
    action, new = contact.idiom.value, _new_value(contact)
    refusal = _refusal(case.release, case.target, action, new, _fellows(case))
    if refusal is None and _calls_super_without_a_class(case):
        refusal = causes.bare_super(case.target.owner.name)
    if refusal:
        step = "Change the patch: the runtime will refuse it."
        yield case.finding(Verdict.REFUSED, refusal, step, cause="refused")


@fact
def _refusal(
    release: Release, target: Target, action: str, new: NewValue, mended: tuple[Target, ...]
) -> str | None:
    return foreseen_refusal(release.code, target, action, new, mended)


def _fellows(case: Case[PatchContact]) -> tuple[Target, ...]:
    """The other targets of its patch. A scan does not know which those are, and takes them all."""
    fellows = case.contact.fellows
    return tuple(sorted(case.scene.patches if fellows is None else fellows))


def _calls_super_without_a_class(case: Case[PatchContact]) -> bool:
    if not symbol(case.release, case.target.owner).is_a("class"):
        return False
    for new in case.contact.replacements:
        function = new.parts[0].node if new.parts and not new.is_class else None
        if function and new.home and len(new.home.path) == 1:
            calls = (node for node in ast.walk(function) if isinstance(node, ast.Call))
            return any(ast.unparse(call) == "super()" for call in calls)
    return False


def _new_value(contact: PatchContact) -> NewValue:
    if contact.installs_data:
        return "data"
    if len(contact.replacements) != 1:
        return "unknown"
    [new] = contact.replacements
    if new.is_class:
        return "class"
    if new.parts and new.parts[0].node:
        if "jit" in map(last_name, getattr(new.parts[0].node, "decorator_list", ())):
            return "unknown"  # It is a kernel itself.
        return _BY_BINDING.get(new.parts[0].binding, "unknown")
    return "unknown"
