"""Patch sites: the writes of a trace, each once, without the bookkeeping around them."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_compat._contacts.files import Place
from vllm_compat._scan.release import Release
from vllm_compat._scan.trace.log import Log, Write
from vllm_compat._scan.trace.values import (
    Class,
    Const,
    Function,
    Ref,
    Table,
    Value,
    atoms_of,
    join,
    only,
)
from vllm_compat._scan.trace.worlds import by_version, exact, in_vllm
from vllm_compat._scan.trace.writes import DELETED

SAVED = re.compile(r"(?i)(^|_)(orig|original|originals|old|saved|unpatched)(_|$)")
_MARKER = re.compile(r"(?i)^_|patch|applied|installed")
#: These read the target first, so they raise where it is missing.
_CHECKED_IDIOMS = {"mock", "wrapt", "table", "delete", "field", "__code__", "__defaults__"}


@dataclass(eq=False)
class Site:
    place: Place
    #: The dotted name as the plugin reaches it or, if that is not known, the code as written.
    target: str
    idiom: str
    is_resolved: bool = True
    #: The target on each release. It differs where the plugin falls back to another name.
    targets: list[str] = field(default_factory=list)
    value: Value = ()
    #: The worlds in which the plugin patches another package in its place.
    diverted: int = 0
    #: The worlds in which the site is reached.
    worlds: int = 0
    #: The worlds in which a missing target raises, because it is read and nothing catches that.
    raising: int = 0
    #: An error at the site would be caught.
    is_caught: bool = False
    #: The statement that does the writing, if that is in a helper.
    via: Place | None = None
    keys: list[str] = field(default_factory=list)
    #: The plugin also rebinds the copies that other modules hold.
    sweeps: bool = False

    def passes_guard(self, release: int) -> bool:
        return bool(self.worlds & by_version(release))

    def runs(self, release: int) -> bool:
        return bool(self.worlds & exact(release))


class _Choice(NamedTuple):
    targets: list[str]
    worlds: int
    diverted: int = 0


def find_sites(log: Log, reach: dict[ast.AST, int], releases: Sequence[Release]) -> list[Site]:
    """The sites in file order. The first release is the base."""
    sites: dict[tuple[Place, str], Site] = {}
    for write in log.writes:
        for targets, worlds, diverted in _choices(write, len(releases)):
            target = targets[0]
            if _is_bookkeeping(write, target, releases) or not _is_patch(write, target, releases):
                continue
            new = Site(write.place, target, _idiom(write, target, releases[0]), targets=targets)
            site = sites.setdefault((write.place, target), new)
            worlds &= reach[write.unit]
            site.worlds |= worlds
            site.diverted |= diverted
            site.value = join(site.value, only(write.value, write.worlds))
            if write.idiom in _CHECKED_IDIOMS and not write.caught:
                site.raising |= worlds
            for i, name in enumerate(targets):
                site.raising |= log.reads.get((write.unit, name), 0) & exact(i)
            site.is_caught |= write.caught
            if write.stack[0] != write.place:
                site.via = write.stack[0]
            if write.key and write.key not in site.keys:
                site.keys.append(write.key)
    counts = Counter(site.target for site in sites.values())
    kept = [s for s in sites.values() if not _restores(s, counts[s.target] > 1, releases[0])]
    # A table that the plugin itself hangs on one of vLLM's objects is its own state.
    own = {name for w in log.writes if w.idiom != "table" for name, _ in w.targets}
    kept = [
        s
        for s in kept
        if s.idiom != "table" or s.target not in own or not _is_new(s.target, releases)
    ]
    found = [*_merge_sweeps(kept), *_unresolved(log.writes, reach)]
    _follow_copies(found)
    return sorted(found, key=lambda site: site.place)


def _choices(write: Write, count: int) -> Iterator[_Choice]:
    """Alternatives of which each release takes one are one site. Others are a site each."""
    taken = [[name for name, where in write.targets if where & exact(i)] for i in range(count)]
    if any(len(set(names)) > 1 for names in taken):
        live = {name for names in taken for name in names}
        yield from (_Choice([n] * count, where) for n, where in write.targets if n in live)
    elif write.targets:
        options = [*(names[0] for names in taken if names), *(name for name, _ in write.targets)]
        first = next(filter(in_vllm, options), options[0])
        worlds = 0
        for _, where in write.targets:
            worlds |= where
        targets = [names[0] if names else first for names in taken]
        diverted = sum(exact(i) for i, n in enumerate(targets) if in_vllm(n) != in_vllm(first))
        targets = [first if diverted & exact(i) else n for i, n in enumerate(targets)]
        yield _Choice(targets, worlds & ~diverted, diverted)


def _is_bookkeeping(write: Write, target: str, releases: Sequence[Release]) -> bool:
    """Whether it keeps the original under a new name, or sets an "already patched" flag."""
    atoms = list(atoms_of(write.value))
    owner, _, name = target.rpartition(".")
    if write.idiom in ("table", "field"):
        return _is_new(target, releases) and bool(_MARKER.search(name)) and "patch" in name
    is_flag = all(isinstance(a, Table) or a in (Const(True), Const(False)) for a in atoms)
    is_kept = any(isinstance(a, Ref) and a.dotted.startswith(f"{owner}.") for a in atoms)
    looks_like = SAVED.search(name) or ((is_flag or is_kept) and _MARKER.search(name))
    return bool(looks_like) and _is_new(target, releases)


def _restores(site: Site, is_patched_elsewhere: bool, base: Release) -> bool:
    """Whether it only puts the original back."""
    atoms = list(atoms_of(site.value))
    if any(isinstance(atom, Function | Class) for atom in atoms) or site.idiom == "table":
        return False
    names = {atom.dotted for atom in atoms if isinstance(atom, Ref)}
    if not is_patched_elsewhere or not in_vllm(site.target):
        return site.target in names and (is_patched_elsewhere or len(atoms) == 1)
    original = base.find(site.target).definitions
    return site.target in names or any(
        original and base.find(name).definitions == original for name in filter(in_vllm, names)
    )


def _is_new(target: str, releases: Sequence[Release]) -> bool:
    return not in_vllm(target) or not any(r.find(target).definitions for r in releases)


def _is_patch(write: Write, target: str, releases: Sequence[Release]) -> bool:
    if not in_vllm(target):
        return True
    if write.idiom == "table":  # Registry.add(x) on a class is a call of vLLM's API.
        return not any(release.defines(target) for release in releases)
    if any(isinstance(atom, Function | Class) for atom in atoms_of(write.value)):
        return True
    # Data that is put on one of vLLM's shared objects is an ordinary assignment to an instance.
    owner = target.rpartition(".")[0] or target
    return any(release.defines(target) for release in releases) or not any(
        release.is_instance(owner) for release in releases
    )


def _idiom(write: Write, target: str, base: Release) -> str:
    if write.value is DELETED and write.idiom != "table":
        return "delete"
    if write.idiom == "assign" and any(isinstance(a, Class) for a in atoms_of(write.value)):
        return "class-swap" if not in_vllm(target) or base.has(target) else "assign"
    return write.idiom


def _merge_sweeps(sites: list[Site]) -> list[Site]:
    """A loop that rebinds every copy of a name belongs to the site that replaces the name."""
    direct = {(site.place.file, site.target): site for site in sites if site.idiom != "sweep"}
    kept = []
    for site in sites:
        main = direct.get((site.place.file, site.target), site) if site.idiom == "sweep" else site
        main.sweeps |= site.idiom == "sweep"
        if main is site:
            kept.append(site)
    return kept


def _follow_copies(sites: list[Site]) -> None:
    """After ``a.f = new``, ``b.f = a.f`` installs `new` too."""
    latest: dict[tuple[str, str], Value] = {}
    for site in sites:
        atom = site.value[0][0] if len(site.value) == 1 else None
        if isinstance(atom, Ref):
            site.value = latest.get((site.place.file, atom.dotted), site.value)
        latest[site.place.file, site.target] = site.value


def _unresolved(writes: list[Write], reach: dict[ast.AST, int]) -> list[Site]:
    """A helper's own statement counts only if no call of it was understood."""
    understood = {place for write in writes if write.targets for place in write.stack}
    sites: dict[Place, Site] = {}
    for write in writes:
        statement, outermost = write.stack[0], write.stack[-1]
        place = outermost if statement in understood else statement
        if write.targets or place in understood:
            continue
        via = statement if place != statement else None
        new = Site(place, _as_written(write.node), write.idiom, is_resolved=False, via=via)
        sites.setdefault(place, new).worlds |= write.worlds & reach[write.unit]
    return list(sites.values())


def _as_written(node: ast.expr | None) -> str:
    if isinstance(node, ast.Call):
        node = ast.Call(node.func, node.args[:2], [])
    try:
        return ast.unparse(node)[:200] if node else "?"
    except (RecursionError, ValueError):
        return "?"
