"""Upstream's ``__init_subclass__`` now refuses a class that has a method of some name."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.release import Release, fact

_HOOK = "__init_subclass__"


@rule(OverrideContact)
def judge(case: Case[OverrideContact]) -> Iterator[Finding]:
    name = case.contact.node.name
    if not case.contact.descents:
        return
    descent = case.contact.descents[0]
    hooks = [[layer.target(_HOOK) for layer in s.upstream_defining(_HOOK)] for s in descent]
    if any(name in _refused(case.base, hook) for hook in hooks[0]):
        return
    for hook in hooks[1]:
        if name in _refused(case.release, hook):
            yield case.finding(
                Verdict.REFUSED,
                f"this file no longer imports: {hook.owner.name} refuses this override",
                "Do as upstream's error says.",
                change=case.change(case.target, "may no longer be overridden", now=hook),
            )


@fact
def _refused(release: Release, hook: Target) -> frozenset[str]:
    """The names for which it has ``if "name" in cls.__dict__: raise``."""
    names = set()
    for _, _, function in release.code.resolve(hook).definitions:
        for node in getattr(function, "body", ()):
            match node:
                case ast.If(
                    ast.Compare(ast.Constant(str(name)), [ast.In()], [own]), [*_, ast.Raise()]
                ) if last_name(own) in ("__dict__", "vars"):
                    names.add(name)
    return frozenset(names)
