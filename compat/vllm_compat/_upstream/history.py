"""What happened to a symbol from release to release."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vllm_compat._declare.target import Target
from vllm_compat._upstream.moves import moved_to
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import written
from vllm_compat._upstream.symbols import callees, diff, fingerprint, symbol


@dataclass(frozen=True)
class Event:
    vllm: str
    #: present (in the oldest release), appeared, signature, body, moved, vanished or unknown.
    event: str
    #: Its name on that release.
    target: str
    detail: str
    moved_to: str | None = None
    diff: str | None = None


def parse_symbol(text: str, releases: Sequence[Release]) -> Target:
    """Also take ``a.b.C.name``, where the longest module that any release has comes first."""
    target = Target.parse(text, allow_module=True)
    if target.path:
        return target
    parts = target.module.split(".")
    for end in range(len(parts), 0, -1):
        if any(release.has_module(".".join(parts[:end])) for release in releases):
            return Target(".".join(parts[:end]), tuple(parts[end:]))
    return target


def _earlier_names(target: Target, releases: Sequence[Release]) -> dict[Release, Target]:
    """What it was called before it got this name. Looking for a move works backwards too."""
    having = (i for i, release in enumerate(releases) if symbol(release, target).is_defined)
    first = next(having, 0)
    later, names = releases[first], {}
    for release in reversed(releases[:first]):
        found = symbol(release, target)
        if not found.is_defined:
            older = moved_to(release, target, later) if found.exists is False else None
            if older is None:
                break
            target = older
        names[release], later = target, release
    return names


def history(target: Target, releases: Sequence[Release]) -> list[Event]:
    """The changes, oldest first. The symbol is followed through its moves."""
    events: list[Event] = []
    name, before, is_first, unknown = target, None, True, ""
    earlier = _earlier_names(target, releases)
    for release in releases:
        was = name
        name = target if symbol(release, target).is_defined else earlier.get(release, name)
        found = symbol(release, name)
        if found.exists is None and not found.is_defined:
            if found.reason != unknown:
                events.append(Event(release.label, "unknown", str(name), found.reason))
            unknown, is_first = found.reason, False
            continue
        if before and not found.is_defined:
            name = moved_to(release, was, before) or was
            if name == was:
                events.append(Event(release.label, "vanished", str(was), found.reason))
        found = symbol(release, name)
        if found.is_defined and before:
            events += _changes(before, was, release, name)
        elif found.is_defined:
            kind = "present" if is_first or unknown else "appeared"
            detail = f"{found.origins[0].place} {_signature(release, name)}".strip()
            events.append(Event(release.label, kind, str(name), detail))
        before, is_first, unknown = release if found.is_defined else None, False, ""
    return events


def _signature(release: Release, target: Target) -> str:
    return " or ".join(written(callee.signature) for callee in callees(release, target))


def _changes(before: Release, old: Target, release: Release, new: Target) -> Iterator[Event]:
    event = Event(release.label, "", str(new), "")
    home = symbol(release, new).origins[0].target
    if new != old:
        yield replace(event, event="moved", detail=f"probably to {new}", moved_to=str(new))
    elif home != symbol(before, old).origins[0].target:
        detail = f"now defined as {home}; this name still works"
        yield replace(event, event="moved", detail=detail, moved_to=str(home))
    changes = None
    if fingerprint(before, old) != fingerprint(release, new):
        changes = diff(before, old, release, new)
    signatures = _signature(before, old), _signature(release, new)
    if signatures[0] != signatures[1]:
        yield replace(event, event="signature", detail=" -> ".join(signatures), diff=changes)
    elif changes:
        marks = [line[:1] for line in changes.split("\n")[2:]]
        detail = f"+{marks.count('+')} -{marks.count('-')} lines"
        yield replace(event, event="body", detail=detail, diff=changes)
