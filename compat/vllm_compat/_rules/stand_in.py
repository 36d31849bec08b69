"""An object in ``sys.modules`` no longer does for the module that it stands in for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from vllm_compat._contacts.contact import Idiom, PatchContact, Replacement
from vllm_compat._declare.target import Target
from vllm_compat._rules import signature, swapped
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.moves import moved_to
from vllm_compat._upstream.symbols import fingerprint, importers, is_forwarded, symbol, taken_from


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    contact = case.contact
    if contact.idiom is not Idiom.MODULE_SWAP or len(contact.replacements) != 1:
        return
    [stand_in] = contact.replacements
    if stand_in.names is not None:
        yield from _lacking(case, stand_in.names)
    before = case.before
    if case.base is case.release or before is None or not before.reach.may_run:
        return
    earlier = {name: cls for each in before.replacements for name, cls in each.classes}
    for name, cls in stand_in.classes:
        if name in earlier:
            yield from _of_class(
                case, _swap_of(contact, name, cls), _swap_of(before, name, earlier[name])
            )
    for name in (*(str(part.member) for part in stand_in.parts), *earlier):
        yield from _bypassed(case, Target(case.target.module, (name,)))


def _swap_of(module: PatchContact, name: str, cls: Replacement) -> PatchContact:
    return replace(module, target=Target(module.target.module, (name,)), replacements=(cls,))


def _of_class(
    case: Case[PatchContact], swap: PatchContact, before: PatchContact
) -> Iterator[Finding]:
    """Each class in it is judged as if it were swapped in by itself."""
    if not symbol(case.release, swap.target).is_a("class"):
        return
    if fingerprint(case.release, swap.target) == fingerprint(case.base, before.target):
        return
    now = replace(case, contact=swap, twin=before)
    found = [each for each in signature.judge(now) if each.verdict.is_break]
    on_base = replace(now, contact=before, scene=case.base_scene, is_background=True)
    known = {each.cause for each in signature.judge(on_base)} if found else set()
    for finding in (*(f for f in found if f.cause not in known), *swapped.judge_patch(now)):
        yield replace(finding, contact=case.contact, target=swap.target.dotted, cause="")


def _bypassed(case: Case[PatchContact], old: Target) -> Iterator[Finding]:
    """Upstream took the name from this module, and now has it in another."""
    if not symbol(case.base, old).is_defined or not symbol(case.release, old.owner).is_defined:
        return
    if not (symbol(case.release, old).is_gone or is_forwarded(case.release, old)):
        return
    new = moved_to(case.release, old, case.base)
    if new is None or new.module == old.module or {new, new.owner} & case.scene.patches.keys():
        return
    if not importers(case.base, old):
        return
    file = case.contact.place.file
    stores = case.scene.hierarchy.places(old.name, r"^[^#]*\.{} =[^=]")
    yield case.finding(
        Verdict.MISSING,
        f"vLLM now takes '{new.name}' from {new.module}, and so passes over the stand-in's",
        f"Patch {new} too.",
        kind=FindingKind.NO_OP,
        place=next((place for place in stores if place.file == file), case.contact.place),
        target=old.dotted,
        moved_to=str(new),
        change=case.change(old, f"moved to {new}", now=new),
    )


def _lacking(case: Case[PatchContact], names: frozenset[str]) -> Iterator[Finding]:
    module = case.target.module
    # What the base imported too, and the stand-in lacks, is on a path that never runs.
    known = {*names, *dict(taken_from(case.base, module))}
    for name, place in taken_from(case.release, module):
        if name not in known:
            yield case.finding(
                Verdict.MISSING,
                f"{place} now takes '{name}' from {module}, and the stand-in lacks it",
                f"Give the stand-in '{name}'.",
                change=case.change(Target(module, (name,)), "is now used"),
            )
