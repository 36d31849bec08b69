"""What a rule is given, and how it is declared."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar, cast

from vllm_compat._contacts.contact import Contact
from vllm_compat._contacts.scene import Scene
from vllm_compat._declare.target import Target
from vllm_compat._rules._finding import Change, Finding, FindingKind, Verdict
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import difference
from vllm_compat._upstream.symbols import callees, excerpt, symbol

C = TypeVar("C", bound=Contact)
_KINDS = {
    Verdict.MISSING: FindingKind.CRASH,
    Verdict.COLLIDES: FindingKind.CRASH,
    Verdict.REFUSED: FindingKind.CRASH,
    Verdict.SIGNATURE: FindingKind.CRASH,
    Verdict.OBSOLETE: FindingKind.OBSOLETE,
    Verdict.BODY: FindingKind.CHANGED,
    Verdict.UNKNOWN: FindingKind.UNKNOWN,
}


class Review(NamedTuple):
    """What a lock says of a target: the code that was reviewed, and the nearest such release."""

    fingerprints: frozenset[str]
    since: str


@dataclass(frozen=True)
class Case(Generic[C]):
    contact: C
    scene: Scene
    #: The release that the code was written for. It can be the one that is judged.
    base_scene: Scene
    review: Review | None = None
    #: It is judged only to learn what the base already had, so slow advice can be left out.
    is_background: bool = False
    #: For a contact that a rule has derived, and that no scene holds: the same on the base.
    twin: C | None = None

    @property
    def release(self) -> Release:
        return self.scene.release

    @property
    def base(self) -> Release:
        return self.base_scene.release

    @property
    def target(self) -> Target:
        return self.contact.target

    @property
    def before(self) -> C | None:
        """The same contact on the base, if it is there at all."""
        return self.twin or cast("C | None", self.base_scene.twin(self.contact))

    @property
    def old_target(self) -> Target:
        """It differs from `target` where the plugin falls back to another name."""
        return (self.before or self.contact).target

    def finding(self, verdict: Verdict, detail: str = "", step: str = "", **more: Any) -> Finding:
        """At the contact's place and of the verdict's usual kind, unless `more` says otherwise."""
        contact = self.contact
        usual = {"kind": _KINDS.get(verdict), "place": contact.place, "through": contact.kind}
        return Finding(
            verdict=verdict,
            detail=detail,
            next_step=step,
            contact=contact,
            **{"target": contact.name, **usual, **more},
        )

    def change(self, target: Target, what: str, *, now: Target | None = None) -> Change:
        """Upstream's change to a symbol, with its old and new line. `now` is its new name."""
        origins = symbol(self.base, target).origins or symbol(self.release, target).origins
        old, new = excerpt(self.base, target), excerpt(self.release, now or target)
        is_new = self.base is not self.release
        return Change(str(origins[0].target if origins else target), what, is_new, old, new)

    def change_of_parameters(self, target: Target) -> Change:
        """For a function, or a class's constructor, that some call no longer fits."""
        old, new = callees(self.base, target), callees(self.release, target)
        what = difference(old[0].signature, new[0].signature) if old and new else ""
        if symbol(self.release, target).is_a("class"):
            constructor = Target(target.module, (*target.path, "__init__"))
            if symbol(self.release, constructor).is_a("function"):
                target = constructor
        if what or (new and not old):
            return self.change(target, what or "is new")
        found = self.change(target, "is called in a way that does not fit")
        return Change(found.symbol, found.what, False, None, found.new)


Rule = Callable[[Case[Any]], Iterable[Finding]]
RULES: dict[type[Contact], list[Rule]] = defaultdict(list)


def rule(
    *contacts: type[C],
) -> Callable[[Callable[[Case[C]], Iterable[Finding]]], Callable[[Case[C]], Iterable[Finding]]]:
    """Declare a function as a rule for these classes of contact. Its file gives it its name."""

    def declare(judge: Rule) -> Rule:
        for contact in contacts:
            RULES[contact].append(judge)
        return judge

    return declare
