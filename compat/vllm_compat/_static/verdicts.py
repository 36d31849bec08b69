"""What check and scan can say about a target."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum


class Verdict(str, Enum):
    """From the mildest to the worst."""

    OK = "ok"
    NOT_VLLM = "not-vllm"
    ADDS = "adds"
    UNKNOWN = "unknown"
    BODY = "body"
    OBSOLETE = "obsolete"
    SIGNATURE = "signature"
    COLLIDES = "collides"
    MISSING = "missing"

    def __str__(self) -> str:
        return self.value

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    def fails(self, strict: bool = False) -> bool:
        """Whether it makes the command exit with 1."""
        return self.rank >= (Verdict.UNKNOWN if strict else Verdict.SIGNATURE).rank


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    detail: str = ""
    #: Where a missing name probably is now, as ``module:name``.
    moved_to: str | None = None
    #: A unified diff of the definition, without docstrings and comments.
    diff: str | None = None


OK = Judgement(Verdict.OK)


def combined(judgements: Iterable[Judgement]) -> Judgement:
    """The worst verdict, with every detail, the worst first."""
    ordered = sorted(judgements, key=lambda j: j.verdict.rank, reverse=True) or [OK]
    return Judgement(
        ordered[0].verdict,
        "; ".join(dict.fromkeys(j.detail for j in ordered if j.detail)),
        next((j.moved_to for j in ordered if j.moved_to), None),
        next((j.diff for j in ordered if j.diff), None),
    )
