"""The text of a migrated pack."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from packaging.version import Version

from vllm_compat._contacts.contact import Contact
from vllm_compat._contacts.files import Place
from vllm_compat._fix.migration.carrying import Carried, carry_companions, quoted
from vllm_compat._fix.migration.guards import ALWAYS, Guard, Ways
from vllm_compat._fix.migration.helpers import Member
from vllm_compat._fix.migration.snippets import function_of
from vllm_compat._upstream.release import Release

_HEADER = '''"""Written by `vllm-compat scan --emit-pack`.

Of the {total} sites that are or may be in vLLM, {carried} are declared here.

1. Delete the plugin's assignments that are listed at the end. Leave the code that they install,
   and the lines that save an original.
2. Give each patch its reason, and a condition in place of UNDECIDED, such as exists("module:name").
3. Run `vllm-compat check --pack THIS_MODULE --matrix`, then `vllm-compat lock`.
"""

from vllm_compat import {imports}

UNDECIDED = released(">=9999")'''


@dataclass(eq=False)
class Entry:
    site: Contact
    carried: Carried
    ways: Ways
    #: The release that it was written for, and those on which its version guards let it run.
    anchor: Release
    allowed: frozenset[Version]
    member: Member | None = None
    versions: str = ""
    #: Other sites that do the same.
    repeats: list[Contact] = field(default_factory=list)

    def may_run_with(self, other: Entry) -> bool:
        if self.allowed and self.allowed.isdisjoint(other.allowed):
            return False
        joined = (ours | theirs for ours in self.ways for theirs in other.ways)
        return any(len({guard.expression for guard in way}) == len(way) for way in joined)

    def runs_whenever(self, other: Entry) -> bool:
        is_implied = all(any(ours <= theirs for ours in self.ways) for theirs in other.ways)
        return is_implied and self.allowed >= other.allowed


def pack_text(entries: list[Entry], left: list[tuple[Contact, str]]) -> str:
    gates = _gate_names(entries)
    carried = [site for entry in entries for site in (entry.site, *entry.repeats)]
    imports = "Gate, Patch, released" if gates else "Patch, released"
    total = len(carried) + sum(not getattr(site, "is_foreign", False) for site, _ in left)
    blocks = [_HEADER.format(carried=len(carried), total=total, imports=imports)]
    for guard, name in gates.items():
        test = function_of(f"_{name}", "", guard.statements, guard.expression)
        blocks += [test, _call(f"{name} = Gate", [quoted(guard.expression), f"_{name}"])]
    groups: dict[tuple[str, Ways], list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.site.place.file, entry.ways].append(entry)
    counts: Counter[str] = Counter()
    for number, ((file, ways), own) in enumerate(groups.items(), 1):
        slug = re.sub(r"[^A-Za-z0-9.]+", "-", file.rpartition(".")[0].replace("/", "."))
        slug = re.sub(r"-?\.-?", ".", slug.removesuffix(".-init-"))
        slug = slug[-90:].strip(".-") or "patch"
        counts[slug] += 1
        arguments = [
            quoted(slug if counts[slug] == 1 else f"{slug}.{counts[slug]}"),
            f"why={quoted(f'Carried over from {file}.')}",
            "remove_when=UNDECIDED",
            *([f"when={_gate(ways, gates)}"] if ways != ALWAYS else []),
        ]
        lines = [_call(f"patch_{number} = Patch", arguments)]
        blocks.append("\n".join([*lines, *_declarations(f"patch_{number}", own)]).strip())
    notes = ["Delete these from the plugin:"]
    notes += [f"  {place}  {what}" for place, what in sorted(set(_deletions(entries)))]
    notes += ["", "Not carried over, and so to be kept:"] if left else []
    notes += [f"  {site.place}  {site.name}, as {why}" for site, why in left]
    blocks.append("\n".join(f"# {ascii(note)[1:-1]}".replace("\\'", "'").strip() for note in notes))
    return re.sub(r"\n{4,}", "\n\n\n", "\n\n\n".join(blocks)) + "\n"


def _deletions(entries: list[Entry]) -> Iterator[tuple[Place, str]]:
    for entry in entries:
        if entry.member:
            yield entry.member.call, f"the call that applies {entry.member.holder.name}"
        for site in entry.repeats if entry.member else (entry.site, *entry.repeats):
            yield site.place, site.name


def _gate_names(entries: list[Entry]) -> dict[Guard, str]:
    found: dict[Guard, str] = {}
    for guard in sorted({guard for entry in entries for way in entry.ways for guard in way}):
        words = "_".join(re.findall(r"[A-Za-z0-9]+", guard.expression)[:5]).lower()
        name, holding = f"gate_{words}", Guard(guard.expression, True, guard.statements)
        found.setdefault(holding, f"{name}_{len(found)}" if name in found.values() else name)
    return found


def _gate(ways: Ways, names: dict[Guard, str]) -> str:
    options = []
    for way in sorted(map(sorted, ways)):
        parts = ["~" * (not g.must_hold) + names[Guard(g.expression, True, ())] for g in way]
        options.append(" & ".join(parts))
    return " | ".join(options)


def _declarations(patch: str, entries: list[Entry]) -> Iterator[str]:
    declared: dict[tuple[Carried, str], None] = {}
    for entry in entries:
        companions = carry_companions(entry.site, entry.member) if entry.member else ()
        declared.update(((each, entry.versions), None) for each in (*companions, entry.carried))
    for carried, versions in declared:
        arguments = [*carried.arguments, *([f'versions="{versions}"'] * bool(versions))]
        call = _call(f"{patch}.{carried.action}", arguments)
        yield f"\n\n@{call}\n{carried.factory}\n\n" if carried.factory else call


def _call(head: str, arguments: list[str]) -> str:
    line = f"{head}({', '.join(arguments)})"
    return (
        line if len(line) < 100 else f"{head}(\n" + "".join(f"    {a},\n" for a in arguments) + ")"
    )
