"""What happened to a symbol from release to release."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from vllm_compat._declare.target import Target
from vllm_compat._static.calls import upstream_signatures
from vllm_compat._static.check.columns import Column, one_by_one
from vllm_compat._static.definitions import diff
from vllm_compat._static.moves import find_move
from vllm_compat._static.signatures import written
from vllm_compat._static.snapshot import Snapshot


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


def parse_symbol(text: str, columns: Sequence[Column]) -> Target:
    """Also take ``a.b.C.name``, where the longest module that any release has comes first."""
    target = Target.parse(text, allow_module=True)
    parts = target.module.split(".")
    for end in range(len(parts), 0, -1) if not target.path else ():
        if any(column.open().has_module(".".join(parts[:end])) for column in columns):
            return Target(".".join(parts[:end]), tuple(parts[end:]))
    return target


def _earlier_names(target: Target, columns: Sequence[Column]) -> dict[Column, Target]:
    """What it was called before it got this name. Looking for a move works backwards too."""
    having = (i for i, column in enumerate(columns) if column.open().resolve(target).is_defined)
    first, names = next(having, 0), {}
    later = columns[first].open()
    for column in one_by_one(columns[:first][::-1]):
        now = column.open()
        found = now.resolve(target)
        if not found.is_defined:
            if found.exists is None or (older := find_move(now, target, later)) is None:
                break
            target = older
        names[column], later = target, now
    return names


def history(target: Target, columns: Sequence[Column]) -> list[Event]:
    """The changes, oldest first. The symbol is followed through its moves."""
    events: list[Event] = []
    name, before, is_first, unknown = target, None, True, ""
    earlier = _earlier_names(target, columns)
    for column in one_by_one(columns):
        now = column.open()
        was = name
        name = target if now.resolve(target).is_defined else earlier.get(column, name)
        found = now.resolve(name)
        if found.exists is None and not found.is_defined:
            if found.reason != unknown:
                events.append(Event(now.label, "unknown", str(name), found.reason))
            unknown, is_first = found.reason, False
            continue
        if before and not found.is_defined:
            name = find_move(now, was, before) or was
            if name == was:
                events.append(Event(now.label, "vanished", str(was), found.reason))
        is_there = now.resolve(name).is_defined
        if is_there and before:
            events += _changes(before, was, now, name)
        elif is_there:
            kind = "present" if is_first or unknown else "appeared"
            detail = f"{now.resolve(name).definitions[0].place} {_signature(now, name)}".strip()
            events.append(Event(now.label, kind, str(name), detail))
        before, is_first, unknown = now if is_there else None, False, ""
    return events


def _signature(snapshot: Snapshot, target: Target) -> str:
    return " or ".join(written(s) for s, _ in upstream_signatures(snapshot, target))


def _changes(before: Snapshot, old: Target, now: Snapshot, new: Target) -> Iterator[Event]:
    event = Event(now.label, "", str(new), "")
    homes = before.resolve(old).definitions[0].target, now.resolve(new).definitions[0].target
    if new != old:
        yield replace(event, event="moved", detail=f"probably to {new}", moved_to=str(new))
    elif homes[0] != homes[1]:
        detail = f"now defined as {homes[1]}; this name still works"
        yield replace(event, event="moved", detail=detail, moved_to=str(homes[1]))
    signatures = _signature(before, old), _signature(now, new)
    changes = (
        diff(before, now, new, old) if before.fingerprint(old) != now.fingerprint(new) else None
    )
    if signatures[0] != signatures[1]:
        yield replace(event, event="signature", detail=" -> ".join(signatures), diff=changes)
    elif changes:
        marks = [line[:1] for line in changes.split("\n")[2:]]
        detail = f"+{marks.count('+')} -{marks.count('-')} lines"
        yield replace(event, event="body", detail=detail, diff=changes)
