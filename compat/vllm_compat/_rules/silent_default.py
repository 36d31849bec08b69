"""``getattr`` with a default hides the loss of a field that has moved, or that is still needed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from vllm_compat._contacts.files import Place
from vllm_compat._contacts.scene import Scene
from vllm_compat._contacts.typed.collect import TypedAttribute
from vllm_compat._contacts.typed.differences import How
from vllm_compat._contacts.typed.spans import function_around, nodes_around
from vllm_compat._declare.target import Target
from vllm_compat._resolve.scopes import last_name
from vllm_compat._rules._absence import absence
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.members import classes_with_field
from vllm_compat._upstream.symbols import symbol


@rule(TypedAttribute)
def judge(case: Case[TypedAttribute]) -> Iterator[Finding]:
    """Where the field went with its feature, the default is just what the code should get."""
    old = case.target
    if case.contact.difference.how is not How.DEFAULTED or not symbol(case.release, old).is_gone:
        return
    if case.scene.patches_in(old.name):
        return
    new = _new_home(case)
    if _tries_another_way(case, new or old):
        return
    if new is None:
        if need := _needs(case.scene).get(old):
            yield case.finding(
                Verdict.MISSING,
                f"`{old.owner.name}` has lost `{old.name}`, so this getattr always gives its "
                f"default, though the plugin relies on it at {need}",
                "Find its successor.",
                kind=FindingKind.NO_OP,
                change=absence(case, old).change,
            )
        return
    yield case.finding(
        Verdict.MISSING,
        f"`{old.name}` moved from `{old.owner.name}` to `{new.owner.name}`, so this getattr "
        "always gives its default",
        f"Read {new}.",
        kind=FindingKind.NO_OP,
        moved_to=str(new),
        change=case.change(old, f"moved to {new}", now=new),
    )


@lru_cache(maxsize=1)
def _needs(scene: Scene) -> dict[Target, Place]:
    """What the plugin also reads with no default. So that was never meant for such a release."""
    reads = (each for each in reversed(scene.contacts) if isinstance(each, TypedAttribute))
    return {each.target: each.place for each in reads if each.difference.how is How.GONE}


def _new_home(case: Case[TypedAttribute]) -> Target | None:
    """The one class of the same package that has gained the field."""
    old = case.target
    package = old.module.rpartition(".")[0]
    had = {cls.name for cls in classes_with_field(case.base, package, old.name)}
    homes = [c for c in classes_with_field(case.release, package, old.name) if c.name not in had]
    return Target(homes[0].module, (*homes[0].path, old.name)) if len(homes) == 1 else None


def _tries_another_way(case: Case[TypedAttribute], new: Target) -> bool:
    """Whether the function knows of the new class, or takes the name from a second object."""
    file, found = case.scene.survey.files[case.contact.place.file], case.contact.difference
    path = nodes_around(file.tree, found.start, found.end)
    scope = function_around(path) or file.tree
    holders, text = set(), ast.unparse(scope)
    for node in ast.walk(scope):
        match node:
            case ast.Attribute(holder, new.name, ast.Load()) | ast.Call(
                ast.Name("getattr" | "hasattr"), [holder, ast.Constant(new.name), *_]
            ):
                holders.add(last_name(holder))
    is_named = new != case.target and new.owner.name.lower() in text.replace("_", "").lower()
    return is_named or len(holders) > 1
