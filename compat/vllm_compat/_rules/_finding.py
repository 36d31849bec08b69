"""What a rule says about a contact."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum

from vllm_compat._contacts.contact import Contact, ContactKind, Word
from vllm_compat._contacts.files import Place
from vllm_compat._upstream.symbols import Excerpt


class Verdict(Word):
    """What happens if the code runs, from the mildest to the worst."""

    OK = "ok"
    NOT_VLLM = "not-vllm"
    ADDS = "adds"
    UNKNOWN = "unknown"
    BODY = "body"
    OBSOLETE = "obsolete"
    SIGNATURE = "signature"
    COLLIDES = "collides"
    MISSING = "missing"
    REFUSED = "refused"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def is_break(self) -> bool:
        return self.rank >= Verdict.SIGNATURE.rank


class FindingKind(Enum):
    """What it means for the reader, the most urgent first. Each with its heading."""

    CRASH = "Crashes"
    NO_OP = "Silent no-ops"
    UNREAD = "Code that was not scanned"
    CHANGED = "Changed upstream bodies"
    UNKNOWN = "Not decided"
    MISFIT = "Already unable to take a call on the base"
    OBSOLETE = "No longer needed"
    STALE = "Importers that can keep the old object"
    RIVAL = "Two sites on one target"
    OFF = "Turned off by the plugin"

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Change:
    """What upstream did. All the findings that it causes hold an equal one."""

    #: As ``module:name``, where it is defined.
    symbol: str
    #: Reads on from the symbol: "gained `bar`", "is gone".
    what: str
    #: False if upstream is as it was, and the plugin never fitted it.
    is_new: bool = field(default=True, compare=False)
    old: Excerpt | None = field(default=None, compare=False)
    new: Excerpt | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        return f"{self.symbol} {self.what}"


@dataclass
class Finding:
    verdict: Verdict
    #: None for a remark that only explains a verdict, and is not listed.
    kind: FindingKind | None
    place: Place
    target: str
    detail: str
    next_step: str = ""
    #: None for code that could not be read.
    contact: Contact | None = None
    #: The kind of contact that it counts as, which is nearly always that of `contact`.
    through: ContactKind | None = None
    change: Change | None = None
    #: Where a missing name probably is now, as ``module:name``.
    moved_to: str | None = None
    #: A unified diff of the definition, without docstrings and comments.
    diff: str | None = None
    #: Of upstream's definition, so that a baseline accepts one change and not the next.
    fingerprint: str = ""
    #: Names the fault without a release or a line. If the base has the same, it is `on_base`.
    cause: str = ""
    #: Lower comes first among the findings of one kind, through one kind of contact.
    order: int = 0
    #: The modules or places that a `STALE` or `RIVAL` finding is about.
    related: tuple[str, ...] = ()

    # The engine fills these in.
    rule: str = ""
    releases: list[str] = field(default_factory=list)
    on_base: bool = False

    # The command does.
    #: The id of the declared patch that it belongs to.
    patch: str = ""
    #: "comment" or "baseline", if the project has accepted it.
    accepted: str = ""
    fails: bool = False
    fixable: bool = False

    @property
    def label(self) -> str:
        """The verdict as a scan reports it, and as baselines and comments name it."""
        if self.kind in (FindingKind.STALE, FindingKind.MISFIT, FindingKind.RIVAL):
            return self.kind.key
        return "import" if self.through is ContactKind.IMPORT else self.verdict.value


def worst(findings: Iterable[Finding]) -> Verdict:
    return max((finding.verdict for finding in findings), key=lambda v: v.rank, default=Verdict.OK)
