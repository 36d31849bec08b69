"""A call of vLLM that types show not to fit: by its arguments, or by the use of its result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from vllm_compat._contacts.contact import Part
from vllm_compat._contacts.typed.collect import TypedCall
from vllm_compat._contacts.typed.differences import How
from vllm_compat._contacts.typed.forwarders import onward_call, popped
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol

_STEPS = {
    How.UNBOUND: "Pass what upstream now takes.",
    How.SHIFTED: "Pass the arguments by name.",
    How.REFUSED: "Pass a value of the type that upstream now takes.",
    How.RETURNS: "Handle what upstream now returns.",
}


@rule(TypedCall)
def judge(case: Case[TypedCall]) -> Iterator[Finding]:
    found = case.contact.difference
    old = _called(case.base, found.symbol)
    now = _called(case.release, found.now or found.symbol)
    names = {now, found.now or now, found.symbol}
    if not found.is_saved and any(_is_taken_over(case, name) for name in names):
        return
    change = case.change(old, found.change, now=now)
    if not found.change:
        change = replace(
            change, what="is called in a way that does not fit", is_new=False, old=None
        )
    detail = found.detail
    if found.how is How.UNBOUND:
        detail += ", and so raises TypeError"
    else:
        detail = f"`{'.'.join(old.path)}` {change.what}: {detail}"
    step = _STEPS[found.how]
    yield case.finding(Verdict.SIGNATURE, detail, step, change=change, on_base=found.on_base)


def _is_taken_over(case: Case[TypedCall], target: Target) -> bool:
    """Whether the call goes to a patch of the plugin's that does more than hand it on."""
    for patch in case.scene.patches.get(case.scene.attribute(target), ()):
        if not patch.parts or not all(map(_hands_on, patch.parts)):
            return True
    return False


def _hands_on(part: Part) -> bool:
    function = part.node
    if not (part.builds_on_original and isinstance(function, DefNode) and function.args.vararg):
        return False
    keeps_some = function.args.kwonlyargs or any(popped(function))
    return not keeps_some and onward_call(function) is not None


def _called(release: Release, target: Target) -> Target:
    """A class's constructor, if it has one written out."""
    constructor = Target(target.module, (*target.path, "__init__"))
    is_class = symbol(release, target).is_a("class")
    return constructor if is_class and symbol(release, constructor).is_a("function") else target
