"""A replacement is sync, async or a generator where upstream's function is another of these."""

from __future__ import annotations

from collections.abc import Iterator

from vllm_compat._contacts.contact import Idiom, Part, PatchContact
from vllm_compat._declare.target import Target
from vllm_compat._resolve.flavours import can_stand_in
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, Verdict
from vllm_compat._upstream.symbols import flavour, symbol

_CONTEXT_MANAGERS = {"contextmanager", "asynccontextmanager"}
#: Any other decorator may make another kind of function.
_KNOWN = {"abstractmethod", "classmethod", "final", "override", "staticmethod", *_CONTEXT_MANAGERS}


@rule(PatchContact)
def judge(case: Case[PatchContact]) -> Iterator[Finding]:
    for part in case.contact.parts:
        subject = case.target
        if part.member:
            subject = Target(subject.module, (*subject.path, part.member))
        written, decorators = (
            flavour(case.release, subject),
            symbol(case.release, subject).decorators,
        )
        if part.flavour is None or written is None or not decorators <= _KNOWN:
            continue
        theirs = "sync" if decorators & _CONTEXT_MANAGERS else written
        if not can_stand_in(part.flavour, theirs, written, wraps=_hands_on(case, part, subject)):
            yield case.finding(
                Verdict.SIGNATURE,
                f"upstream's {subject.name} is {theirs}, and the replacement is {part.flavour}",
                "Write the same kind of function.",
                change=case.change(subject, f"is {theirs}"),
                cause=f"{part.member} {theirs}",
            )


def _hands_on(case: Case[PatchContact], part: Part, subject: Target) -> bool:
    """Whether a sync function is meant to return the coroutine or generator of another."""
    if case.contact.idiom.is_declared and not part.member:
        return case.contact.idiom is Idiom.WRAP
    is_unchanged = flavour(case.base, subject) == flavour(case.release, subject)
    return part.builds_on_original or len(part.signatures) > 1 or is_unchanged
