"""What the rules for subclasses share."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from inspect import Signature
from itertools import takewhile
from typing import Any, NamedTuple

from vllm_compat._contacts.contact import PatchContact
from vllm_compat._contacts.evaluator.frame import Frame
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.lineage import Layer, Lineage, PluginLayer
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.subclasses import Descent, OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import DefNode, is_docstring
from vllm_compat._rules._case import Case
from vllm_compat._upstream.call_texts import RemoteCall, remote_calls
from vllm_compat._upstream.callers import UpstreamCall
from vllm_compat._upstream.members import member_of, sole_raise
from vllm_compat._upstream.signatures import CallShape, applied, implicit_arguments, signature_of

_GPU_LIBRARY = re.compile(r"(?<![a-z])(aiter|amd|deep_gemm|flashinfer|rocm)(?![a-z])")
_GPU_PLATFORMS = ("vllm.platforms.cuda", "vllm.platforms.rocm")
_PLATFORM = Target("vllm.platforms.interface", ("Platform",))


class Substitute(NamedTuple):
    """A function of the plugin's that runs in place of one of vLLM's, on both releases."""

    node: DefNode
    scope: Frame
    #: vLLM's function. The base need not have it.
    theirs: Target
    old: Target
    calls_original: bool
    #: For an override.
    descent: Descent | None = None


def substitutes(case: Case[OverrideContact] | Case[PatchContact]) -> Iterator[Substitute]:
    """Those of an override or a patch, but for overrides of what upstream left as it was."""
    contact = case.contact
    if isinstance(contact, OverrideContact):
        yield from _overriding(contact)
    elif case.base is not case.release and isinstance(case.before, PatchContact):
        yield from _patching(case.scene, contact, case.before)


def _overriding(contact: OverrideContact) -> Iterator[Substitute]:
    node, layer, name = contact.node, contact.layer, contact.node.name
    for descent in contact.descents:
        old, new = (side.upstream_defining(name) for side in descent)
        if not new or (old and old[0].members[name] == new[0].members[name]):
            continue
        if any(own.methods.get(name) is node for own in descent.before.ours):
            theirs, before = new[0].target(name), (old or new)[0].target(name)
            yield Substitute(node, layer.scope, theirs, before, name in layer.users(name), descent)
            return


def _patching(scene: Scene, patch: PatchContact, before: PatchContact) -> Iterator[Substitute]:
    if patch.is_kernel or not before.reach.may_run:
        return
    earlier = {part.node for part in before.parts}
    for part in patch.parts:
        function = scene.survey.program.functions.get(part.node) if part.node else None
        if not (function and isinstance(part.node, DefNode) and part.node in earlier):
            continue
        theirs, old = patch.target, before.target
        if part.member:
            # The methods of a subclass are overrides as well, and are judged as such.
            if function.scope.node in scene.hierarchy.subclasses:
                continue
            theirs, old = (Target(t.module, (*t.path, part.member)) for t in (theirs, old))
        hands_on = part.builds_on_original or len(part.signatures) > 1
        yield Substitute(part.node, function.scope, theirs, old, hands_on)


def descent_of(case: Case[Any], method: Substitute) -> Descent | None:
    """None for a function, and for a method of a class that is swapped in and inherits nothing."""
    if method.descent or method.theirs != case.target or not method.theirs.owner.path:
        return method.descent
    before = _as_subclass(case.base_scene, method, method.old)
    return Descent(before, _as_subclass(case.scene, method, method.theirs))


def _as_subclass(scene: Scene, copy: Substitute, method: Target) -> Lineage:
    """A class with a patched-in method works as a subclass with that method would."""
    layer = PluginLayer(
        Target(copy.scope.file.module, (copy.node.name,)),
        {method.name: member_of(copy.node)},
        [scene.hierarchy.layer_at(method.owner)],
        scope=copy.scope,
        node=copy.scope.file.tree,
        methods={method.name: copy.node},
    )
    return scene.hierarchy.lineage(layer)


def own_matches(
    case: Case[Any], own: PluginLayer | Substitute, pattern: re.Pattern[str]
) -> Iterator[tuple[Place, re.Match[str]]]:
    """In the code of a class's or a function's own body that runs on this release."""
    assert isinstance(own.node, ast.stmt)
    file = own.scope.file
    text = file.text_of(own.node)
    for match in pattern.finditer(text):
        line = own.node.lineno + text.count("\n", 0, match.start())
        statement = file.statements_at(line)[-1]
        is_remark = "#" in text[: match.start()].rpartition("\n")[2]
        if is_remark or not isinstance(statement, ast.stmt) or is_docstring(statement):
            continue
        if case.scene.survey.reach_of(file, statement, case.release).may_run:
            yield Place(file.path, line), match


def takes(method: DefNode) -> Signature:
    """What a caller passes to it, which is neither ``self`` nor ``cls``."""
    return applied(signature_of(method.args), CallShape(implicit_arguments(method)))


def only_raises(function: DefNode) -> bool:
    """Such a stub did not work on the base either, so nothing that worked calls it."""
    return sole_raise(function) is not None


def origin_of(descent: Descent, name: str) -> Target:
    """The farthest ancestor whose parameters changed as the nearest's did: they are one change."""
    before, now = (side.upstream_defining(name) for side in descent)
    old = {layer.home: layer.members[name].parameters for layer in before}
    changes = [(old.get(layer.home), layer.members[name].parameters) for layer in now]
    alike = [layer for layer, change in zip(now, changes, strict=True) if change == changes[0]]
    return alike[-1].target(name)


def swaps_of(scene: Scene, cls: Layer) -> Iterator[PatchContact]:
    """The patches that put this class in the place of one of vLLM's."""
    for patches in scene.patches.values():
        for patch in patches:
            if any(replacement.home == cls.home for replacement in patch.replacements):
                yield patch


def reaches(scene: Scene, lineage: Lineage, layer: PluginLayer, call: UpstreamCall) -> bool:
    """Whether a call that was written for an ancestor's method can get to this layer's."""
    caller = lineage.layer_at(call.caller.owner)
    if call.receiver == "class" or _is_for_other_hardware(scene, layer, call.caller):
        return False
    if call.receiver == "super" and caller not in lineage.layers[: lineage.layers.index(layer)]:
        return False
    if caller or call.receiver == "self":
        return lineage.runs(call.caller, scene.patches_out)
    holder, _, attribute = call.receiver.partition(".")
    # Where only the plugin's classes keep it as ``self.runner``, they must run this caller.
    keepers = scene.hierarchy.keepers(lineage.cls, attribute) if holder == "self" else []
    if keepers:
        return any(keeper.runs(call.caller, scene.patches_out) for keeper in keepers)
    return not scene.replaces(call.caller)


def _is_for_other_hardware(scene: Scene, layer: PluginLayer, caller: Target) -> bool:
    """A plugin can hold several platforms. A class runs on those that lie nearest to it."""
    if not _GPU_LIBRARY.search(caller.dotted):
        return False
    nearness: dict[int, list[Lineage]] = defaultdict(list)
    for platform in scene.hierarchy.heirs(scene.hierarchy.layer_at(_PLATFORM)):
        parts = zip(platform.cls.home.module.split("."), layer.home.module.split("."), strict=False)
        nearness[len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))].append(platform)
    bases = {
        base.home.module for each in nearness[max(nearness, default=0)] for base in each.theirs
    }
    return bool(bases) and bases.isdisjoint(_GPU_PLATFORMS)


def remote_calls_to(lineage: Lineage) -> tuple[RemoteCall, ...]:
    is_worker = any(layer.home.name == "WorkerBase" for layer in lineage.theirs)
    return remote_calls(lineage.release) if is_worker else ()
