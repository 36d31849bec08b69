"""Which patches, and which of their variants, fit a release. Nothing is imported or changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.gates import Gate
from vllm_compat._declare.patch import Patch, Variant
from vllm_compat._declare.sources import Diff, SourceChange
from vllm_compat._declare.target import Target
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._errors import CompatError
from vllm_compat._resolve import Codebase
from vllm_compat._select.environment import OVERRIDE as OVERRIDE
from vllm_compat._select.environment import Environment as Environment
from vllm_compat._select.environment import is_tracked, package_of, pinned_release
from vllm_compat._select.lock import Lock, read_lock
from vllm_compat._select.packs import Pack

PatchState = Literal["selected", "pending", "active", "skipped", "obsolete", "superseded", "failed"]
ALREADY_THERE = "no longer needed: the source already has this change"
STOOD_DOWN = "stood down"


@dataclass(frozen=True)
class Selection:
    patch: Patch
    pack: Pack
    state: PatchState
    reason: str
    variants: tuple[Variant, ...] = ()
    #: The gate that has yet to open. None if there is none, or VCOMPAT_ENABLE overrides it.
    gate: Gate | None = None
    #: How the patch ends, should its gate open.
    refusal: tuple[PatchState, str] | None = None
    #: Variants chosen for upstream code that nobody has reviewed them against.
    unreviewed: tuple[Variant, ...] = ()
    #: Whether source could not decide the removal condition.
    undecided: bool = False
    #: The edits and diffs whose ranges cover the release, and the modules that they change.
    edits: tuple[SourceChange, ...] = ()
    modules: tuple[str, ...] = ()

    @property
    def first(self) -> Target | SourceChange:
        """What stands for the whole patch in a message."""
        change = (*self.variants, *self.edits, *self.patch.changes)[0]
        return change.target if isinstance(change, Variant) else change


def is_optional(patch: Patch) -> bool:
    """Whoever asks for a patch by name wants to hear if it does not apply."""
    return patch.optional and not _settings.names(_settings.ENABLE, patch.id)


def failure(patch: Patch, target: object, cause: str) -> tuple[PatchState, str]:
    """The one form that every failure takes: patch, target, cause and way out."""
    problem = f"cannot apply to {target}: {cause}"
    problem = f"{problem}\n" if "\n" in cause else f"{problem.rstrip('.')}. "
    if is_optional(patch):
        return "skipped", f"{STOOD_DOWN}, as it {problem.rstrip()}"
    way_out = f"To run without it, set {_settings.DISABLE}={patch.id}."
    return "failed", f"Patch {patch.id} {problem}{way_out}"


def conflict(other: Patch) -> str:
    return (
        f"patch {other.id} also replaces or adds it. Disable one of the two, or make one a wrap, "
        "since wraps stack"
    )


class _PackSelector:
    def __init__(self, pack: Pack, subject: Environment) -> None:
        self.pack, self.subject = pack, subject
        path = pack.lock_path
        self.lock: Lock | None = read_lock(path) if path and path.is_file() else None
        self._locked: dict[str, dict[Version, str]] = {}
        if self.lock:
            subject.locked.append(self.locked(VLLM))

    def locked(self, package: str) -> dict[Version, str]:
        if package not in self._locked:
            names = self.lock.releases(package) if self.lock else []
            self._locked[package] = {r: name for name in names if (r := release_of(name))}
        return self._locked[package]

    def is_obsolete(self, patch: Patch) -> bool | None:
        subject, release = self.subject, self.subject.version(patch.package)
        name = release and self.locked(patch.package).get(release)
        if self.lock and name:
            answer = (
                self.lock.obsolete_as_installed(patch, subject.code, name)
                if all(map(subject.can_read, patch.remove_when.targets()))
                else self.lock.obsolete(patch, name)
            )
            if answer is not None:
                return answer
        return patch.remove_when.holds(subject, patch.package)

    def choose(self, variants: list[Variant]) -> tuple[Variant | None, bool]:
        """The variant of one target that fits, and whether it is known to."""
        target, package = variants[0].target, variants[0].package
        release, locked = self.subject.version(package), self.locked(package)

        def covering(version: Version | None) -> Variant | None:
            fits = (v for v in variants if not v.versions or (version and version in v.versions))
            return next(fits, None)

        by_range, code, lock = covering(release), self.subject.code, self.lock
        if release in locked or not self.subject.can_read(target):
            return by_range, True
        recorded = {r: lock.fingerprint(target, name) for r, name in locked.items()} if lock else {}
        if release and (not any(recorded.values()) or (package == VLLM and is_tracked(release))):
            return by_range, True
        if by_range and not any(recorded.values()):
            return by_range, True

        current = code.fingerprint(target) if recorded else None
        alike = sorted(r for r, known in recorded.items() if current and known == current)
        if by_range and any(r in by_range.versions for r in alike):
            return by_range, True
        if alike:
            earlier = [r for r in alike if release is None or r <= release]
            return covering(earlier[-1] if earlier else alike[0]) or by_range, True
        if release is None:  # A build without a version is most likely of recent source.
            by_range = covering(max(locked, default=None) or pinned_release())
        return by_range, False

    def select(self, patch: Patch) -> Selection:
        def settled(state: PatchState, reason: str) -> Selection:
            return Selection(patch, self.pack, state, reason)

        by_target: dict[Target, list[Variant]] = {}
        for variant in patch.variants:
            if not self.subject.lacks(variant):
                by_target.setdefault(variant.target, []).append(variant)
        present = [change for change in patch.changes if not self.subject.lacks(change)]
        if not present:
            return settled("skipped", f"{patch.changes[0].package} is not installed")
        obsolete = self.is_obsolete(patch)
        if obsolete:
            return settled("obsolete", f"no longer needed: {patch.removal}")

        choices = [self.choose(variants) for variants in by_target.values()]
        edits = tuple(edit for edit in patch.edits if edit in present and self.covers(edit))
        if patch.edits:  # Its edits go by range, and would be missing from a variant outside it.
            choices = [(v, known) for v, known in choices if v and self.covers(v)]
        chosen = tuple(variant for variant, _ in choices if variant)
        if not (chosen or edits or patch.required):
            return settled("skipped", self.out_of_range(present))
        unreviewed = tuple(variant for variant, known in choices if variant and not known)
        gate = None if _settings.names(_settings.ENABLE, patch.id) else patch.when
        reason = f"applies where {gate}" if gate is not None else "applies"
        if unreviewed:
            reason += f", but {self.subject.not_reviewed(unreviewed[0])}"
        selection = Selection(
            patch, self.pack, "selected", reason, chosen, gate, None, unreviewed, obsolete is None
        )
        if not (chosen or edits):
            gap = f"it is required and not yet obsolete, but {self.out_of_range(present)}"
            return _refused(selection, selection.first, f"{gap}. Review it, and widen its range")
        selection = replace(selection, edits=edits)
        for variant in chosen:
            if cause := self.obstacle(variant, variant in unreviewed):
                return _refused(selection, variant.target, cause)
        return selection

    def covers(self, change: Variant | SourceChange) -> bool:
        if not change.versions:
            return True
        release = self.subject.version(change.package)
        if release is None:  # A build without a version is most likely of recent source.
            release = max(self.locked(change.package), default=None) or pinned_release()
        return release is not None and release in change.versions

    def out_of_range(self, changes: Sequence[Variant | SourceChange]) -> str:
        package = changes[0].package
        ranges = dict.fromkeys(str(c.versions) for c in changes if c.package == package)
        reason = f"no range covers {self.subject.label(package)}"
        if len(ranges) <= 2:
            reason += f" (it is for {' or '.join(ranges)})"
        release = self.subject.version(package)
        if package == VLLM and release not in self.locked(VLLM) and not is_tracked(release):
            reason += f". {OVERRIDE}"
        return reason

    def obstacle(self, variant: Variant, unreviewed: bool) -> str | None:
        module = variant.target.module
        if self.subject.can_read(variant.target) and self.subject.code.has_module(module) is False:
            return (
                f"this installation has no module {module}. See where it went with "
                "'vllm-compat check', or narrow the patch's range"
            )
        if unreviewed and variant.action == "replace":
            return self.subject.not_reviewed(variant)
        return None


def _disabled(patch: Patch, pack: Pack) -> Selection | None:
    if _settings.names(_settings.DISABLE, patch.id):
        return Selection(patch, pack, "skipped", f"disabled by {_settings.DISABLE}")
    return None


def _refused(selection: Selection, target: object, cause: str) -> Selection:
    refusal = state, reason = failure(selection.patch, target, cause)
    if selection.gate is None:
        return replace(selection, state=state, reason=reason, refusal=refusal)
    verb = "fails" if state == "failed" else "stands down"
    return replace(selection, reason=f"{verb} where {selection.gate}: {reason}", refusal=refusal)


def _with_conflicts(selections: list[Selection]) -> list[Selection]:
    """Fail the ungated patches that replace one target. The runtime finds the other conflicts."""
    claims: dict[Target, list[int]] = {}
    for index, selection in enumerate(selections):
        if selection.state == "selected" and selection.gate is None:
            for variant in selection.variants:
                if variant.action != "wrap":
                    claims.setdefault(variant.target, []).append(index)
    for target, rivals in claims.items():
        insisting = [index for index in rivals if not is_optional(selections[index].patch)]
        for index in rivals:
            others = [at for at in (insisting or rivals) if at != index]
            if others:
                other = selections[others[0]].patch
                selections[index] = _refused(selections[index], target, conflict(other))
    return selections


def _plain_homes(edits: Sequence[SourceChange], code: Codebase) -> tuple[str, ...]:
    """The modules that some edits change, where that is plain without matching them."""
    homes = []
    for edit in edits:
        module = None if isinstance(edit, Diff) else code.module(edit.target.module)
        if module is None or isinstance(edit, Diff):
            return ()
        defined = "".join(f"(class|def) {name}\\b" for name in edit.target.path[:1])
        if not re.search(f"\n{defined}", f"\n{module.text}"):
            return ()
        homes.append(module.name)
    return tuple(dict.fromkeys(homes))


def _with_edits_matched(
    selections: list[Selection], subject: Environment, lazily: bool
) -> list[Selection]:
    """Match the ungated patches' edits together. A gated one meets the others if its gate opens."""
    editing = {}
    for index, selection in enumerate(selections):
        is_at_hand = all(subject.can_read(package_of(edit)) for edit in selection.edits)
        if selection.state != "selected" or not selection.edits or not is_at_hand:
            continue
        if is_optional(selection.patch):
            subject.optional.add(selection.patch.id)
        can_wait = lazily and selection.gate is not None
        if can_wait and (homes := _plain_homes(selection.edits, subject.code)):
            selections[index] = replace(selection, modules=homes)
        else:
            editing[index] = selection
    if not editing:
        return selections
    from vllm_compat._resolve.edits import module_of, rewrite

    ungated = {s.patch.id: s.edits for s in editing.values() if s.gate is None}
    together = subject.rewrite(ungated).outcomes
    for index, selection in editing.items():
        name = selection.patch.id
        outcome = together.get(name)
        if outcome is None:
            alone = rewrite(subject.code, {name: selection.edits}, lambda path, text: None)
            outcome = alone.outcomes[name]
            if outcome.mismatches and ungated:  # It may build on a diff.
                outcome = subject.rewrite({**ungated, name: selection.edits}).outcomes[name]
        if outcome.mismatches:
            selections[index] = _refused(selection, outcome.mismatches[0].change, outcome.reason)
        elif outcome.verdict == "upstream" and not selection.variants:
            selections[index] = replace(selection, state="obsolete", reason=ALREADY_THERE)
        else:
            selections[index] = replace(selection, modules=tuple(map(module_of, outcome.files)))
    return selections


def select(packs: Sequence[Pack], subject: Environment, *, lazily: bool = False) -> list[Selection]:
    """`lazily` leaves a gated edit to be matched once its gate opens, so that it costs nothing."""
    selections = []
    for pack in packs:
        try:
            selector = _PackSelector(pack, subject)
        except CompatError as error:  # Its lock file is damaged.
            for patch in pack.patches:
                unjudged = Selection(patch, pack, "selected", "")
                refused = _refused(unjudged, unjudged.first, str(error))
                selections.append(_disabled(patch, pack) or refused)
            continue
        selections += [_disabled(p, pack) or selector.select(p) for p in pack.patches]
    return _with_edits_matched(_with_conflicts(selections), subject, lazily)
