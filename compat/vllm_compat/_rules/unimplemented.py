"""A function that the plugin calls now calls a hook, which its subclass leaves as a stub."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from vllm_compat._contacts.contact import CallContact
from vllm_compat._contacts.lineage import Layer, UpstreamLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.call_texts import calls_named
from vllm_compat._upstream.callers import UpstreamCall, calls_within
from vllm_compat._upstream.members import Member
from vllm_compat._upstream.symbols import symbol


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    if len(case.scene.hierarchy.heirs(now.cls)) > 1:
        return  # Its own subclasses are judged in its place.
    known = before.left_standing(_is_stub)
    for name, layer in now.left_standing(_is_stub).items():
        stub = layer.target(name)
        if name not in known and (call := _call_for_plugin(case.scene, stub)):
            yield case.finding(
                Verdict.MISSING,
                f"{now.cls.home.name} lacks {name}, whose default raises NotImplementedError; the "
                f"plugin calls {call.caller.name}, which calls it at {call.place}",
                f"Implement {name}.",
                target=stub.dotted,
                change=case.change(stub, "must now be implemented"),
            )


def _is_stub(layer: Layer, member: Member) -> bool:
    """An inherited method that only raises. The rule `abstract` has those that are so marked."""
    return isinstance(layer, UpstreamLayer) and member.is_stub and not member.is_abstract


def _call_for_plugin(scene: Scene, stub: Target) -> UpstreamCall | None:
    """Most stubs serve some optional feature. This asks for a sign that the plugin gets there."""
    modules = sorted({text.module for text in calls_named(scene.release, stub.name, True)})
    for call in calls_within(scene.release, stub, tuple(modules)):
        if call.is_certain and _is_called(scene, call.caller):
            return call
    return None


def _is_called(scene: Scene, function: Target) -> bool:
    names = [name for name in _called(scene) if name.path[-1:] == function.path]
    is_called = any(function in symbol(scene.release, name).homes for name in names)
    return is_called and not scene.patches_out(function)


@lru_cache(maxsize=1)
def _called(scene: Scene) -> set[Target]:
    return {contact.target for contact in scene.contacts if isinstance(contact, CallContact)}
