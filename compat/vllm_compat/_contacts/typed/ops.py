"""Collect calls of ``torch.ops.vllm.name``: the functions that vLLM registers with torch."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from vllm_compat._contacts.contact import CallContact, Contact, ContactKind
from vllm_compat._contacts.files import Place, PluginFile
from vllm_compat._contacts.survey import Survey
from vllm_compat._contacts.typed.spans import matches_in
from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.signatures import CallShape

_PREFIX = "torch.ops.vllm."
_USE = re.compile(re.escape(_PREFIX).encode() + rb"(\w+)")
_QUOTED = r"""["'](?:vllm::)?{}["']"""
_ANY_QUOTED = re.compile(_QUOTED.format(r"(\w+)"))


@dataclass(frozen=True, kw_only=True)
class LostOp(Contact):
    """`target` is the function that the base registers."""

    kind = ContactKind.CALL


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    for file, name, node, call in _uses(survey):
        before = registered(base, name)
        reach = survey.reach_of(file, node, release)
        if before is None or not reach.may_run:
            continue
        place, now = Place(file.path, node.lineno), registered(release, name)
        if now is None:
            if not survey.catches(file, node, "AttributeError"):
                yield LostOp(place=place, name=_PREFIX + name, target=before, reach=reach)
        elif call and now.path and not survey.catches(file, node, "RuntimeError"):
            shape = CallShape.of(call)
            yield CallContact(
                place=place, name=_PREFIX + name, target=now, reach=reach, shape=shape
            )


@lru_cache(maxsize=1)
def _uses(survey: Survey) -> list[tuple[PluginFile, str, ast.expr, ast.Call | None]]:
    """An op whose name the plugin has in quotes is its own, or is one that it asks for first."""
    users = [file for file in survey.plugin.files if _PREFIX in file.text]
    if not users:
        return []
    quoted = set()
    for file in survey.plugin.files:
        if "_op" in file.text or "torch.ops" in file.text or "torch.library" in file.text:
            quoted.update(_ANY_QUOTED.findall(file.text))
    uses = []
    for file in users:
        for name, node, call in _uses_in(file):
            if name not in quoted:
                uses.append((file, name, node, call))
    return uses


def _uses_in(file: PluginFile) -> Iterator[tuple[str, ast.expr, ast.Call | None]]:
    for _, _, path in matches_in(file, _PREFIX, _USE):
        if len(path) > 1 and isinstance(path[-1], ast.Attribute):
            outer, node = path[-2], path[-1]
            call = outer if isinstance(outer, ast.Call) and outer.func is node else None
            yield node.attr, node, call


@fact
def registered(release: Release, name: str) -> Target | None:
    """The function behind an op. Only its module, if the registration does not show which."""
    for module in release.code.search("vllm", name, _QUOTED):
        if "custom_op" not in module.text and "torch.library" not in module.text:
            continue
        function = re.search(_QUOTED.format(name) + r",\s*(?:op_func=)?(\w+)\s*[,)]", module.text)
        if function and f"def {function[1]}(" in module.text:
            return Target(module.name, (function[1],))
        if re.search(
            rf"""op_name=["']{name}["']|(?:custom_op|define)\(\s*["']vllm::{name}\b""", module.text
        ):
            return Target(module.name)
    return None
