"""An inherited attribute held one of vLLM's objects, and now holds a tensor.

The type checker has no torch, and lets a tensor have any attribute.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from vllm_compat._contacts.contact import ContactKind, PatchContact
from vllm_compat._contacts.lineage import PluginLayer
from vllm_compat._contacts.subclasses import Descent, SubclassContact
from vllm_compat._declare.target import Target
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._rules._subclassing import Substitute, descent_of, own_matches, substitutes
from vllm_compat._upstream.members import attribute_use_of
from vllm_compat._upstream.state import class_made, made_by
from vllm_compat._upstream.symbols import symbol

#: What a wrapper may have in common with the tensor in it.
_SHARED = {
    *("clone", "contiguous", "copy_", "cpu", "cuda", "data", "detach", "device", "dim", "dtype"),
    *("fill_", "ndim", "numel", "numpy", "shape", "size", "to", "tolist", "view", "zero_"),
}


@rule(SubclassContact, PatchContact)
def judge(case: Case[Any]) -> Iterator[Finding]:
    for own, attribute, old in _suspects(case):
        uses = re.compile(rf"self\.{attribute.name}\.(\w+)")
        for place, match in own_matches(case, own, uses):
            member = Target(old.module, (*old.path, match[1]))
            if member.name not in _SHARED and symbol(case.base, member).origins:
                what = f"is now a tensor, and was a `{old.name}`"
                yield case.finding(
                    Verdict.SIGNATURE,
                    f"`{'.'.join(attribute.path)}` {what}: the code uses its `{member.name}`",
                    "Use it as upstream now does.",
                    place=place,
                    target=attribute.dotted,
                    through=ContactKind.ATTRIBUTE,
                    change=case.change(attribute, what),
                )


def _suspects(case: Case[Any]) -> Iterator[tuple[PluginLayer | Substitute, Target, Target]]:
    if isinstance(case.contact, SubclassContact):
        descent = case.contact.descent
        yield from ((descent.now.ours[0], *found) for found in _unwrapped(case, descent))
        return
    for method in substitutes(case):
        patched = descent_of(case, method)
        for attribute, old in _unwrapped(case, patched) if patched else ():
            if not case.scene.hierarchy.spells(attribute.name, r"\bself\.{} = "):
                yield method, attribute, old


def _unwrapped(case: Case[Any], descent: Descent) -> Iterator[tuple[Target, Target]]:
    """Each such attribute that the plugin does not always set itself, with its old class."""
    before, now = descent
    for layer in () if descent.is_unchanged else now.upstream_defining("__init__"):
        old = before.layer_at(layer.home)
        if old is None or old.members.get("__init__") == layer.members["__init__"]:
            continue
        earlier = made_by(case.base, old.home)
        for name, maker in made_by(case.release, layer.home).items():
            if maker != "torch" or earlier.get(name, maker) == maker:
                continue
            methods = [
                node for own in now.ours if own.may_set(name) for node in own.methods.values()
            ]
            is_own = any(name in attribute_use_of(node).always_sets for node in methods)
            if not is_own and (cls := class_made(case.base, old.home, earlier[name])):
                yield layer.target(name), cls
