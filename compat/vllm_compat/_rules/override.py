"""An override cannot take a call that upstream now makes, and that can reach the subclass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter, Signature

from vllm_compat._contacts.lineage import Lineage, PluginLayer, UpstreamLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import Descent, OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import only_raises, origin_of, reaches, swaps_of
from vllm_compat._upstream.call_texts import CallText, calls_named, calls_of_chosen_classes
from vllm_compat._upstream.callers import UpstreamCall, calls_of_variable, calls_to, calls_within
from vllm_compat._upstream.signatures import (
    CallShape,
    applied,
    covers,
    implicit_arguments,
    misfit,
    refusal,
    signature_of,
    sparest_calls,
    written,
)
from vllm_compat._upstream.symbols import callees

_FILLERS = {"", "get", "cls", "class"}


@rule(OverrideContact)
def judge(case: Case[OverrideContact]) -> Iterator[Finding]:
    layer, name = case.contact.layer, case.contact.node.name
    if only_raises(case.contact.node):
        return
    for descent in case.contact.descents:
        now = _Fit.of(case.scene, descent.now, layer, name)
        if now is None or now.is_covered:
            continue
        twin = next((own for own in descent.before.ours if own.node is layer.node), None)
        before = _Fit.of(case.base_scene, descent.before, twin, name) if twin else None
        problem = _refused_call(now, before) or _refused_requirement(now, before)
        # The rule `signature` judges a class that is swapped in.
        if problem and not any(swaps_of(case.scene, descent.now.cls)):
            yield _worded(case, descent, now, problem)
            return


@dataclass
class _Fit:
    """An override and what it overrides, on one release."""

    scene: Scene
    lineage: Lineage
    layer: PluginLayer
    node: DefNode
    #: The definition that says what upstream passes.
    contract: Target
    is_spelled_alike: bool

    @classmethod
    def of(cls, scene: Scene, lineage: Lineage, layer: PluginLayer, name: str) -> _Fit | None:
        # An op's forward_oot(*args, **kwargs) is given what its forward_native takes.
        model = "forward_native" if name == "forward_oot" else name
        definers = lineage.upstream_defining(model)
        if not definers or name not in layer.methods:
            return None
        ours, theirs = layer.members[name], definers[0].members[model]
        if {ours.kind, theirs.kind} & {"property", "value"}:
            return None
        is_alike = (ours.kind, ours.parameters) == (theirs.kind, theirs.parameters)
        return cls(scene, lineage, layer, layer.methods[name], definers[0].target(model), is_alike)

    @cached_property
    def ours(self) -> Signature:
        return applied(signature_of(self.node.args), CallShape(implicit_arguments(self.node)))

    @cached_property
    def theirs(self) -> Signature:
        for callee in callees(self.lineage.release, self.contract)[-1:]:
            return applied(callee.signature, CallShape(callee.implicit))
        return self.ours

    @property
    def is_covered(self) -> bool:
        return self.is_spelled_alike or covers(self.ours, self.theirs)

    def complaint(self, shape: CallShape) -> str | None:
        return None if refusal(self.theirs, shape) else misfit(self.theirs, self.ours, shape)

    @property
    def is_constructor(self) -> bool:
        return self.node.name == "__init__"

    @cached_property
    def registered_for(self) -> UpstreamLayer | None:
        return self.scene.hierarchy.registered_for(self.lineage)

    def texts(self) -> Iterable[CallText]:
        """The calls that may be to it, going by their names alone."""
        release = self.lineage.release
        if not self.is_constructor:
            return calls_named(release, self.node.name, True)
        if self.registered_for:
            return calls_named(release, self.registered_for.home.name, False)
        return filter(self._is_named_after_it, calls_of_chosen_classes(release))

    def _is_named_after_it(self, text: CallText) -> bool:
        """``impl_cls`` after ``AttentionImpl``, or ``device_comm_cls`` after its like."""
        words = [word for word in text.callee.lower().split("_") if word not in _FILLERS]
        for layer in self.lineage.theirs if words else ():
            parts = re.findall(
                r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", layer.home.name).lower()
            )
            last = [part for part in parts if part not in ("base", "v")][-1:]
            is_kind = any(words[-1] in part for part in last)
            if is_kind and all(word in layer.home.name.lower() for word in words):
                return True
        return False

    def calls(self, texts: set[CallText]) -> Iterator[UpstreamCall]:
        """Those of these calls that can reach the override."""
        release, modules = self.lineage.release, tuple(sorted({text.module for text in texts}))
        calls: list[UpstreamCall] = []
        if not self.is_constructor:
            calls += calls_within(release, self.method, modules)
        elif self.registered_for:
            calls += calls_within(release, self.registered_for.home, modules)
        elif not self.scene.hierarchy.is_built_by_plugin(self.lineage.cls):
            for module, callee in sorted({(text.module, text.callee) for text in texts}):
                calls += calls_of_variable(release, module, callee)
        return filter(self.is_reached_by, calls)

    @property
    def method(self) -> Target:
        """As the nearest base has it, so that the calls on that base's objects count."""
        nearest = next(
            layer
            for layer in self.lineage.theirs
            if any(ancestor.home == self.contract.owner for ancestor in layer.order)
        )
        return nearest.target(self.contract.name)

    def is_reached_by(self, call: UpstreamCall) -> bool:
        return reaches(self.scene, self.lineage, self.layer, call)

    @property
    def is_layers_call(self) -> bool:
        """Whether upstream calls the object itself, and torch hands the call on to this."""
        return self.node.name in ("forward", "forward_oot", "__call__")


def _refused_call(now: _Fit, before: _Fit | None) -> str | None:
    is_changed = before is None or before.theirs != now.theirs
    if now.is_constructor and not is_changed and before and not _shares_parameters(before):
        return None
    texts = {text for text in now.texts() if now.complaint(text.shape)}
    old_texts = (
        {text for text in before.texts() if before.complaint(text.shape)}
        if texts and before
        else set()
    )
    calls = list(now.calls(texts - old_texts)) if texts - old_texts else []
    if now.is_layers_call and is_changed:
        calls += filter(now.is_reached_by, calls_to(now.lineage.release, now.method))
    for call in calls:
        why = now.complaint(call.shape)
        # A call that changed together with the definition is meant for it.
        is_meant = call.is_certain or (before and refusal(before.theirs, call.shape))
        if why and is_meant and not (before and _was_refused(before, old_texts, why)):
            return f"the override cannot take the call at {call.place}: {why}"
    return None


def _shares_parameters(fit: _Fit) -> bool:
    return bool(fit.ours.parameters.keys() & fit.theirs.parameters.keys())


def _was_refused(before: _Fit, texts: set[CallText], why: str) -> bool:
    same = {text for text in texts if before.complaint(text.shape) == why}
    calls = list(before.calls(same)) if same else []
    if before.is_layers_call and not before.is_covered:
        calls += filter(before.is_reached_by, calls_to(before.lineage.release, before.method))
    return any(call.is_certain and before.complaint(call.shape) == why for call in calls)


def _refused_requirement(now: _Fit, before: _Fit | None) -> str | None:
    """Where the calls hide their arguments, or are made by name, what upstream requires decides."""
    why = _lacks_required(now)
    if not why or before is None or _lacks_required(before) or _is_placeholder(now.theirs):
        return None
    texts = {text for text in now.texts() if not refusal(now.theirs, text.shape)}
    if any(not text.shape.is_open and refusal(before.theirs, text.shape) for text in texts):
        return None  # The calls show what they pass, and have been judged.
    calls = [call for call in now.calls(texts) if call.is_certain]
    if any(not call.shape.is_open for call in calls):
        return None
    if now.is_constructor:
        is_called = bool(calls)
    else:
        is_called = now.lineage.is_called_by_upstream(now.contract.name, now.scene.patches_out)
    return f"the override takes {written(now.ours)}: {why}" if is_called else None


def _lacks_required(fit: _Fit) -> str | None:
    reasons = [misfit(fit.theirs, fit.ours, shape) for shape in sparest_calls(fit.theirs)]
    return reasons[0] if all(reasons) else None


def _is_placeholder(signature: Signature) -> bool:
    return any(p.kind is Parameter.VAR_POSITIONAL for p in signature.parameters.values())


def _worded(case: Case[OverrideContact], descent: Descent, fit: _Fit, problem: str) -> Finding:
    return case.finding(
        Verdict.SIGNATURE,
        f"{problem} (upstream takes {written(fit.theirs)})",
        "Give the override upstream's parameters.",
        change=case.change_of_parameters(origin_of(descent, fit.contract.name)),
        order=2,
    )
