"""Whether one variant's code fits one release."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from vllm_compat._declare.patch import Variant
from vllm_compat._declare.target import Target
from vllm_compat._resolve import Codebase
from vllm_compat._resolve.scopes import last_name
from vllm_compat._static.calls import (
    judge_calls,
    judge_class,
    judge_forwarding,
    upstream_signatures,
)
from vllm_compat._static.check.needs import Need, needs_of
from vllm_compat._static.check.replacements import Replacement, locate, read_replacements
from vllm_compat._static.definitions import judge_presence
from vllm_compat._static.snapshot import Snapshot
from vllm_compat._static.verdicts import OK, Judgement, Verdict, combined


class Fit:
    """The pack's side is read once, and then held against each release."""

    def __init__(self, variant: Variant, code: Codebase) -> None:
        self._variant, self._code = variant, code
        implementation = variant.implementation
        self._named = implementation if isinstance(implementation, Target) else None

    @cached_property
    def _replacements(self) -> list[Replacement]:
        try:
            return read_replacements(self._code, self._variant)
        except RecursionError:
            return [Replacement(is_known=False)]

    @cached_property
    def _needs(self) -> list[Need]:
        start = locate(self._code, self._variant.implementation)
        return needs_of(self._code, start, self._named.module if self._named else None)

    def imports(self, now: Snapshot) -> Iterator[tuple[Need, Target]]:
        """The names that the patch's code uses and this release lacks."""
        reported = set()
        for need in sorted(self._needs, key=lambda need: (need.is_attribute, need.entry.line)):
            if (gone := need.unmet(now)) and gone not in reported:
                reported.add(gone)
                yield need, gone

    def calls(self, now: Snapshot) -> Judgement:
        target, named = self._variant.target, self._named
        is_upstreams = named is not None and bool(now.has_module(named.root))
        if (
            named
            and (found := (now if is_upstreams else self._code).resolve(named)).exists is False
        ):
            return Judgement(Verdict.MISSING, f"the replacement is not there: {found.reason}")
        if not upstream_signatures(now, target):
            return OK
        options = read_replacements(now, self._variant) if is_upstreams else self._replacements
        if named and not is_upstreams and not found.definitions:
            return Judgement(Verdict.UNKNOWN, f"the replacement cannot be read: {found.reason}")
        results = [_judge(now, target, option) for option in options]
        worst = combined(results)
        if worst.verdict is Verdict.SIGNATURE and any(
            r.verdict is not worst.verdict for r in results
        ):
            detail = f"the factory chooses at run time, and for one choice {worst.detail}"
            return Judgement(Verdict.UNKNOWN, detail)
        return worst


def _judge(now: Snapshot, target: Target, replacement: Replacement) -> Judgement:
    if not replacement.is_known:
        return Judgement(Verdict.UNKNOWN, "the source does not show what the replacement takes")
    if replacement.cls:
        return judge_class(now, target, replacement.cls)
    nodes = [definition.node for definition in now.resolve(target).definitions]
    if replacement.is_async and all(_is_plainly_sync(node) for node in nodes):
        return Judgement(Verdict.SIGNATURE, "the replacement is async, and upstream's is not")
    implicit = 0 if any(isinstance(node, ast.ClassDef) for node in nodes) else None
    return combined(
        [
            *(judge_calls(now, target, s, implicit=implicit) for s in replacement.signatures),
            judge_forwarding(now, target, replacement.calls_to_original),
        ]
    )


def _is_plainly_sync(node: ast.AST | None) -> bool:
    if not isinstance(node, ast.FunctionDef):
        return False
    return last_name(node.returns) not in ("Awaitable", "Coroutine", "Future", "Task")


def judge_addition(now: Snapshot, target: Target, base: Codebase | None) -> Judgement:
    """Whether there is still room for a name that a patch adds."""
    owner = judge_presence(now, target.owner, base)
    if owner.verdict is not Verdict.OK:
        return owner
    found = now.resolve(target)
    if not found.definitions:
        return OK if found.exists is False else Judgement(Verdict.UNKNOWN, found.reason)
    first = found.definitions[0]
    is_abstract = "abstractmethod" in map(last_name, getattr(first.node, "decorator_list", ()))
    if is_abstract and not any(
        isinstance(cls.node, ast.ClassDef) and first.node in cls.node.body
        for cls in now.resolve(target.owner).definitions
    ):
        return OK
    return Judgement(Verdict.COLLIDES, f"upstream has it now, at {first.place}")
