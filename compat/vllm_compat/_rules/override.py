"""An override cannot take a call that upstream now makes, and that can reach the subclass."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from inspect import Parameter, Signature

from vllm_compat._contacts.lineage import Lineage, PluginLayer, UpstreamLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import Descent, OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import (
    only_raises,
    origin_of,
    reaches,
    remote_calls_to,
    swaps_of,
    takes,
)
from vllm_compat._upstream.call_texts import CallText, calls_named, calls_of_chosen_classes
from vllm_compat._upstream.callers import (
    UpstreamCall,
    calls_of_instances,
    calls_of_variable,
    calls_within,
)
from vllm_compat._upstream.signatures import (
    CallShape,
    applied,
    covers,
    lacking,
    misfit,
    refusal,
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
        above = lineage.layers[lineage.layers.index(layer) :]
        definers = [other for other in lineage.upstream_defining(model) if other in above]
        if not definers or name not in layer.methods:
            return None
        ours, theirs = layer.members[name], definers[0].members[model]
        if {ours.kind, theirs.kind} & {"property", "value"}:
            return None
        is_alike = (ours.kind, ours.parameters) == (theirs.kind, theirs.parameters)
        return cls(scene, lineage, layer, layer.methods[name], definers[0].target(model), is_alike)

    @cached_property
    def ours(self) -> Signature:
        return takes(self.node)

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

    @property
    def is_chosen(self) -> bool:
        """Whether it is a constructor that vLLM can only call through a variable."""
        return self.is_constructor and not self.registered_for

    def texts(self) -> Iterable[CallText]:
        """The calls that may be to it, going by their names alone."""
        release = self.lineage.release
        if not self.is_constructor:
            return calls_named(release, self.node.name, True)
        if self.registered_for:
            return calls_named(release, self.registered_for.home.name, False)
        kinds = [layer.home.name for layer in self.lineage.theirs]
        texts = calls_of_chosen_classes(release)
        return [text for text in texts if any(_is_named_after(text.callee, k) for k in kinds)]

    def calls(self, texts: set[CallText]) -> Iterator[UpstreamCall]:
        """Those of these calls that can reach the override."""
        release, modules = self.lineage.release, tuple(sorted({text.module for text in texts}))
        calls: list[UpstreamCall] = []
        if not texts:
            return iter(calls)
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
        name, owner = self.contract.name, self.lineage.layer_at(self.contract.owner)
        for layer in self.lineage.theirs:
            if owner in layer.order and (layer is owner or name not in layer.members):
                return layer.target(name)
        return self.contract

    def calls_on_layers(self) -> Iterator[UpstreamCall]:
        return filter(self.is_reached_by, calls_of_instances(self.lineage.release, self.method))

    def is_reached_by(self, call: UpstreamCall) -> bool:
        return reaches(self.scene, self.lineage, self.layer, call)

    @property
    def is_layers_call(self) -> bool:
        """Whether upstream calls the object itself, and torch hands the call on to this."""
        return self.node.name in ("forward", "forward_oot", "__call__")


@cache
def _is_named_after(variable: str, cls: str) -> bool:
    """As ``impl_cls`` is after `AttentionImpl`, and ``device_comm_cls`` after its communicator."""
    words = [word for word in variable.lower().split("_") if word not in _FILLERS]
    parts = re.findall(r"[A-Z][a-z]+", re.sub("Base|Interface", "", cls)) or [cls]
    if not words or not parts[-1].lower().startswith(words[-1]):
        return False
    return all(word in cls.lower() for word in words)


def _refused_call(now: _Fit, before: _Fit | None) -> str | None:
    is_changed = before is None or before.theirs != now.theirs
    if not is_changed and (_lacks_required(now) or not lacking(now.ours, now.theirs)):
        return None  # It never stood in for upstream's, or it only names its parameters otherwise.
    calls = list(now.calls(_newly_refused(now, before)))
    if now.is_layers_call and is_changed:
        calls += now.calls_on_layers()
    # A function that builds the class in two ways has looked at what it takes.
    fitting = (call for call in calls if not (call.shape.is_open or refusal(now.ours, call.shape)))
    lenient = {call.caller for call in fitting} if now.is_chosen else ()
    for call in calls:
        why = None if call.caller in lenient else now.complaint(call.shape)
        if why and _is_meant(call, before) and not (before and _was_refused(before, call, why)):
            return f"the override cannot take the call at {call.place}: {why}"
    return None


def _newly_refused(now: _Fit, before: _Fit | None) -> set[CallText]:
    """By the raw text, which leaves few files to parse."""
    texts = {text for text in now.texts() if now.complaint(text.shape)}
    if not texts or before is None:
        return texts
    old = set(before.texts())
    if not now.is_chosen:
        return {text for text in texts if text not in old or not before.complaint(text.shape)}
    # A variable's name is a weak sign. The call must have fitted, and have changed.
    fitted = {text[:2] for text in old if not refusal(before.ours, text.shape)}
    return {text for text in texts - old if text[:2] in fitted}


def _is_meant(call: UpstreamCall, before: _Fit | None) -> bool:
    """A call on an object of unknown class counts if it names a parameter that was just added."""
    if call.is_certain or before is None:
        return call.is_certain
    return not set(call.shape.keywords) <= before.theirs.parameters.keys()


def _was_refused(before: _Fit, call: UpstreamCall, why: str) -> bool:
    """Whether the base has a call with the same fault, or the same caller did not fit there."""
    if before.is_covered:
        return False
    texts = set()
    for text in before.texts():
        complaint = before.complaint(text.shape)
        if complaint == why or (complaint and text.module == call.caller.module):
            texts.add(text)
    calls = list(before.calls(texts))
    if before.is_layers_call:
        calls += before.calls_on_layers()
    for old in calls:
        complaint, is_meant = before.complaint(old.shape), old.is_certain or old.shape.keywords
        if complaint and is_meant and (complaint == why or old.caller == call.caller):
            return True
    return False


def _refused_requirement(now: _Fit, before: _Fit | None) -> str | None:
    """Where the calls hide their arguments, or are made by name, what upstream requires decides."""
    why = _lacks_required(now)
    if not why or before is None or _lacks_required(before) or _is_placeholder(now.theirs):
        return None
    if any(call.method == now.node.name for call in remote_calls_to(now.lineage)):
        return None  # The rule `remote_call` sees what they pass.
    texts = {text for text in now.texts() if not refusal(now.theirs, text.shape)}
    shapes = [text.shape for text in texts if not text.shape.is_open]
    is_changed = any(refusal(before.theirs, shape) for shape in shapes)
    if is_changed and not (all(map(now.complaint, shapes)) and any(now.calls(texts))):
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
    origin = origin_of(descent, fit.contract.name)
    change = case.change_of_parameters(origin)
    return case.finding(
        Verdict.SIGNATURE,
        f"{problem} (upstream takes {written(fit.theirs)})",
        "Give the override upstream's parameters.",
        change=change if change.is_new else case.change(origin, "is called with other arguments"),
    )
