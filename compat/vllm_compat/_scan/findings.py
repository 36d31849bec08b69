"""What a scan asks its reader to look at, in order of urgency."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum

from vllm_compat._contacts.files import Place
from vllm_compat._scan.audit import Audit, BrokenImport, Row
from vllm_compat._scan.judge import Cell
from vllm_compat._static.verdicts import Verdict


class Kind(Enum):
    """Each with its heading."""

    CRASH = "Crashes"
    NO_OP = "Silent no-ops"
    UNREAD = "Code that was not scanned"
    CHANGED = "Changed upstream bodies"
    UNKNOWN = "Not decided"
    MISFIT = "Already unable to take a call on the base"
    STALE = "Importers that can keep the old object"
    RIVAL = "Two sites on one target"
    OFF = "Turned off by the plugin"

    @property
    def key(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass
class Finding:
    kind: Kind
    place: Place
    target: str
    #: A verdict, or "import" for an import that fails.
    verdict: str
    detail: str
    next_step: str
    releases: list[str] = field(default_factory=list)
    moved_to: str | None = None
    diff: str | None = None
    fingerprint: str = ""
    #: Lower comes first within its kind.
    order: int = 0
    #: "comment" or "baseline", if the project has accepted it.
    accepted: str = ""

    def fails(self, strict: bool) -> bool:
        if self.accepted:
            return False
        if self.kind is Kind.NO_OP and self.verdict == Verdict.ADDS:
            return strict
        urgent = (Kind.CRASH, Kind.NO_OP, Kind.UNREAD)
        return self.kind in urgent or (strict and self.kind in (Kind.CHANGED, Kind.UNKNOWN))


_REVIEW = {
    "copy": ("the patch copies the old body", "Carry upstream's change over to the copy."),
    "replacement": ("the patch replaces it", "Check that the replacement needs no such change."),
    "wrapper": ("the patch builds on it", "Check that the patch is still right, and needed."),
}


def findings_of(audit: Audit) -> list[Finding]:
    """One for each thing to do. The same problem on several releases is one finding."""
    found = [
        *(_of_import(broken) for broken in audit.imports),
        *(finding for row in audit.rows for finding in _of_row(row)),
        *(
            Finding(Kind.UNREAD, place, place.file, "unknown", message, "Fix it, or --exclude it.")
            for place, message in dict.fromkeys(audit.plugin.gaps)
        ),
    ]
    merged: dict[object, Finding] = {}
    for finding in found:
        key = finding.kind, finding.place, finding.target, finding.verdict, finding.fingerprint
        if earlier := merged.get(key):
            finding.releases = [
                r for r in audit.releases if r in earlier.releases + finding.releases
            ]
        merged[key] = finding
    return sorted(merged.values(), key=lambda f: (list(Kind).index(f.kind), f.order, f.place))


def _of_import(broken: BrokenImport) -> Finding:
    judgement = broken.judgement
    effect = "this function fails when called" if broken.lazy else "this file no longer imports"
    step = f"Import {judgement.moved_to}." if judgement.moved_to else "Drop or guard the import."
    if broken.off:
        effect, step = "a version guard keeps the plugin from reaching this import", ""
    return Finding(
        Kind.OFF if broken.off else Kind.CRASH,
        broken.place,
        broken.dotted,
        "import",
        f"{effect}: {judgement.detail}",
        step,
        [broken.release],
        judgement.moved_to,
        order=3 if broken.lazy else 2,
    )


def _of_row(row: Row) -> Iterator[Finding]:
    site = row.site
    for label, cell in row.cells.items():
        for kind, detail, step in _of_cell(row, cell):
            finding = Finding(kind, site.place, site.target, cell.verdict.value, detail, step)
            finding.releases, finding.order = [label], 1
            if kind in (Kind.STALE, Kind.MISFIT, Kind.OFF):
                finding.verdict = cell.verdict.value if kind is Kind.OFF else kind.key
            else:
                finding.moved_to, finding.diff = cell.judgement.moved_to, cell.judgement.diff
            if kind is Kind.CHANGED:
                finding.fingerprint = cell.fingerprint
                finding.order = list(_REVIEW).index(row.style or "replacement")
            yield finding
    if row.rivals:
        detail = f"also patched at {', '.join(map(str, row.rivals))}"
        step = "Keep one, or make sure that they run in the order meant."
        yield Finding(Kind.RIVAL, site.place, site.target, Kind.RIVAL.key, detail, step)


def _of_cell(row: Row, cell: Cell) -> Iterator[tuple[Kind, str, str]]:
    verdict, detail, moved_to = cell.verdict, cell.judgement.detail, cell.judgement.moved_to
    retarget = (
        f"Patch {moved_to} instead." if moved_to else "Find its successor, or drop the patch."
    )
    if cell.off:
        if verdict is not Verdict.NOT_VLLM:
            yield Kind.OFF, cell.off, ""
        return
    if cell.silent:
        yield Kind.NO_OP, f"{detail}; {cell.silent}", retarget
    elif verdict is Verdict.MISSING:
        yield Kind.CRASH, detail, retarget
    elif verdict is Verdict.SIGNATURE:
        yield Kind.CRASH, detail, "Give the replacement upstream's parameters."
    elif verdict is Verdict.BODY:
        why, step = _REVIEW[row.style or "replacement"]
        yield Kind.CHANGED, f"{detail}; {why}", step
    elif verdict is Verdict.UNKNOWN:
        yield Kind.UNKNOWN, detail, "Check it yourself, then mark it '# vllm-compat: ignore'."
    if cell.misfit:
        yield Kind.MISFIT, cell.misfit, "Take the arguments, unless that call is never reached."
    if cell.stale:
        step = "Patch before they are imported, or patch their copies too."
        yield Kind.STALE, f"imported by name in {', '.join(cell.stale)}", step
