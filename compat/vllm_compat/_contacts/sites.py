"""The writes of a trace that are patches: each once, without the bookkeeping around them."""

from __future__ import annotations

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vllm_compat._contacts.contact import Idiom
from vllm_compat._contacts.evaluator.program import Program
from vllm_compat._contacts.evaluator.trace import Trace, Write
from vllm_compat._contacts.evaluator.values import (
    ClassValue,
    Const,
    FunctionValue,
    Ref,
    Table,
    Value,
    atoms_of,
    join,
    only,
)
from vllm_compat._contacts.evaluator.worlds import Worlds, by_version, exact, in_vllm
from vllm_compat._contacts.evaluator.writes import DELETED
from vllm_compat._contacts.files import Place, Plugin
from vllm_compat._declare.target import Target
from vllm_compat._upstream.symbols import symbol

SAVED = re.compile(r"(?i)(^|_)(orig|original|originals|old|saved|unpatched)(_|$)")
_MARKER = re.compile(r"(?i)^_|patch|applied|installed")
_MENTIONS_VLLM = re.compile(r"\bvllm\b")
#: These raise where the target is missing. The others assign it anew.
_CHECKED = {
    *(Idiom.MOCK, Idiom.WRAPT, Idiom.TABLE, Idiom.DELETE, Idiom.FIELD, Idiom.CODE, Idiom.DEFAULTS),
    *(Idiom.WRAP, Idiom.REPLACE),
}


@dataclass(eq=False)
class TracedSite:
    place: Place
    #: The dotted name as the plugin reaches it or, if that is not known, the code as written.
    name: str
    idiom: Idiom
    #: The name on each release, which differs where the plugin falls back. Empty if not known.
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
    #: It does nothing on the base, and is there to put the name back once upstream drops it.
    is_shim: bool = False

    def runs(self, release: int) -> bool:
        return bool(self.worlds & exact(release))


class _Choice(NamedTuple):
    targets: list[str]
    worlds: int
    diverted: int = 0


def find_sites(
    plugin: Plugin, trace: Trace, units: Mapping[ast.AST, int], worlds: Worlds
) -> list[TracedSite]:
    """The sites in file order."""
    sites = _without_own_state(_resolved(trace, units, worlds), trace, worlds)
    found = [*_merge_sweeps(sites), *_unresolved(plugin, trace.writes, units)]
    _follow_copies(found)
    _mark_shims(found, trace, worlds)
    return sorted(found, key=lambda site: site.place)


def supplied_names(sites: list[TracedSite], program: Program, index: int) -> set[str]:
    """The names and modules that the plugin puts into vLLM, and can then use."""
    trace, worlds = program.trace, program.worlds
    release, names = worlds.releases[index], set[str]()
    base = worlds.releases[0]
    for write in trace.writes:  # Saved originals and flags are no sites, and are read back too.
        for name, where in write.targets if write.value is not DELETED else ():
            if where & exact(index) and in_vllm(name) and worlds.find(base, name).is_gone:
                names.add(name)
    for site in sites:
        if not site.targets or not site.runs(index) or site.idiom in (Idiom.DELETE, Idiom.MOCK):
            continue
        name = site.targets[index]
        if site.idiom is Idiom.TABLE:
            # A module with a __getattr__ serves the keys of its table, as vllm.envs does.
            module = worlds.written(release, name).module
            if symbol(release, Target(module, ("__getattr__",))).is_defined:
                names.update(f"{module}.{key}" for key in site.keys)
        elif site.idiom is Idiom.MODULE_SWAP and release.has_module(name):
            # Whatever else the stand-in has, it has taken from the module that it replaces.
            own = {each for atom in atoms_of(site.value) for each in program.names_of(atom)}
            names.update([f"{name}.{each}" for each in own] or [name])
        elif site.is_shim or site.idiom is Idiom.MODULE_SWAP:
            names.add(name)
    return names


def _resolved(trace: Trace, units: Mapping[ast.AST, int], worlds: Worlds) -> list[TracedSite]:
    reads: dict[tuple[ast.AST, str], int] = defaultdict(int)
    for use, where in trace.uses.items():
        if use.shape is None:
            reads[use.unit, use.dotted] |= where
    sites: dict[tuple[Place, str], TracedSite] = {}
    for write in trace.writes:
        for targets, where, diverted in _choices(write, len(worlds.releases)):
            name = targets[0]
            if _is_bookkeeping(write, name, worlds) or not _is_patch(write, name, worlds):
                continue
            new = TracedSite(write.place, name, _idiom(write, name, worlds), targets)
            site = sites.setdefault((write.place, name), new)
            where = worlds.marked(where) & write.worlds & units[write.unit]
            site.worlds |= where
            site.diverted |= diverted
            site.value = join(site.value, only(write.value, write.worlds))
            if write.idiom in _CHECKED and not write.caught:
                site.raising |= where
            for index, target in enumerate(targets):
                site.raising |= reads[write.unit, target] & exact(index)
            site.is_caught |= write.caught
            if write.stack[0] != write.place:
                site.via = write.stack[0]
            if write.key and write.key not in site.keys:
                site.keys.append(write.key)
    return list(sites.values())


def _choices(write: Write, count: int) -> Iterator[_Choice]:
    """Alternatives of which each release takes one are one site. Others are a site each."""
    taken = [[name for name, where in write.targets if where & exact(i)] for i in range(count)]
    if any(len(set(names)) > 1 for names in taken):
        live = {name for names in taken for name in names}
        for name, where in write.targets:
            if name in live:
                yield _Choice([name] * count, where)
    elif write.targets:
        options = [*(names[0] for names in taken if names), *(name for name, _ in write.targets)]
        first = next(filter(in_vllm, options), options[0])
        worlds = diverted = 0
        for _, where in write.targets:
            worlds |= where
        targets = [first] * count
        for index, names in enumerate(taken):
            if names and in_vllm(names[0]) != in_vllm(first):
                diverted |= exact(index)
            elif names:
                targets[index] = names[0]
        yield _Choice(targets, worlds & ~diverted, diverted)


def _is_code(value: Value) -> bool:
    return any(isinstance(atom, FunctionValue | ClassValue) for atom in atoms_of(value))


def _is_new(name: str, worlds: Worlds) -> bool:
    return not in_vllm(name) or not any(worlds.find(r, name).origins for r in worlds.releases)


def _is_bookkeeping(write: Write, target: str, worlds: Worlds) -> bool:
    """Whether it keeps the original under a new name, or sets an "already patched" flag."""
    atoms = list(atoms_of(write.value))
    owner, _, name = target.rpartition(".")
    if write.idiom.is_declared:
        return False
    if write.idiom in (Idiom.TABLE, Idiom.FIELD):
        return "patch" in name and _is_new(target, worlds)
    is_flag = all(isinstance(a, Table) or a in (Const(True), Const(False)) for a in atoms)
    is_kept = any(isinstance(a, Ref) and a.dotted.startswith(f"{owner}.") for a in atoms)
    looks_like = SAVED.search(name) or ((is_flag or is_kept) and _MARKER.search(name))
    return bool(looks_like) and _is_new(target, worlds)


def _is_patch(write: Write, target: str, worlds: Worlds) -> bool:
    if not in_vllm(target) or write.idiom.is_declared:
        return True
    if write.idiom is Idiom.TABLE:  # Registry.add(x) on a class is a call of vLLM's API.
        return not worlds.defined(target)
    if _is_code(write.value) or worlds.defined(target):
        return True
    # Data that is put on one of vLLM's shared objects is an ordinary assignment to an instance.
    for release in worlds.releases:
        owner = worlds.written(release, target.rpartition(".")[0] or target)
        if symbol(release, Target(owner.module, owner.path[:1])).is_a("variable"):
            return False
    return True


def _idiom(write: Write, target: str, worlds: Worlds) -> Idiom:
    if write.value is DELETED and write.idiom is not Idiom.TABLE:
        return Idiom.DELETE
    is_class = any(isinstance(atom, ClassValue) for atom in atoms_of(write.value))
    is_there = not in_vllm(target) or worlds.find(worlds.releases[0], target).exists
    return (
        Idiom.CLASS_SWAP if write.idiom is Idiom.ASSIGN and is_class and is_there else write.idiom
    )


def _without_own_state(sites: list[TracedSite], trace: Trace, worlds: Worlds) -> list[TracedSite]:
    """Leave out what restores an original, and tables that the plugin itself hangs on vLLM."""
    counts = Counter(site.name for site in sites)
    own = {name for w in trace.writes if w.idiom is not Idiom.TABLE for name, _ in w.targets}
    kept = []
    for site in sites:
        if site.idiom is Idiom.TABLE:
            is_own = site.name in own and _is_new(site.name, worlds)
        else:
            is_own = not site.idiom.is_declared and _restores(site, counts[site.name] > 1, worlds)
        if not is_own:
            kept.append(site)
    return kept


def _restores(site: TracedSite, is_patched_elsewhere: bool, worlds: Worlds) -> bool:
    if _is_code(site.value):
        return False
    names = {atom.dotted for atom in atoms_of(site.value) if isinstance(atom, Ref)}
    if site.name in names:
        return is_patched_elsewhere or len(site.value) == 1
    if not is_patched_elsewhere or not in_vllm(site.name):
        return False
    base = worlds.releases[0]
    original = worlds.find(base, site.name).homes
    return any(original and worlds.find(base, n).homes == original for n in filter(in_vllm, names))


def _merge_sweeps(sites: list[TracedSite]) -> list[TracedSite]:
    """A loop that rebinds every copy of a name belongs to the site that replaces the name."""
    direct = {(s.place.file, s.name): s for s in sites if s.idiom is not Idiom.SWEEP}
    kept = []
    for site in sites:
        main = site
        if site.idiom is Idiom.SWEEP:
            main = direct.get((site.place.file, site.name), site)
            main.sweeps = True
        if main is site:
            kept.append(site)
    return kept


def _follow_copies(sites: list[TracedSite]) -> None:
    """After ``a.f = new``, ``b.f = a.f`` installs `new` too."""
    latest: dict[tuple[str, str], Value] = {}
    for site in sites:
        atom = site.value[0][0] if len(site.value) == 1 else None
        if isinstance(atom, Ref):
            site.value = latest.get((site.place.file, atom.dotted), site.value)
        latest[site.place.file, site.name] = site.value


def _mark_shims(sites: list[TracedSite], trace: Trace, worlds: Worlds) -> None:
    imported = {entry.target.dotted for entry in trace.imports}
    imported |= {entry.target.module for entry in trace.imports}
    # What saves the original under any of its names wraps it, and is no stand-in for it.
    read = {(use.place.file, use.dotted.rpartition(".")[2]) for use in trace.uses if not use.shape}
    for site in sites:
        name = site.name.rpartition(".")[2]
        is_wanted = site.name in imported and (site.place.file, name) not in read
        is_feature_tested = bool(site.worlds & by_version(0))
        is_idle = not site.runs(0) and not site.raising and not site.idiom.is_declared
        site.is_shim = (
            is_idle and bool(site.worlds & worlds.exact) and (is_feature_tested or is_wanted)
        )


def _unresolved(
    plugin: Plugin, writes: list[Write], units: Mapping[ast.AST, int]
) -> list[TracedSite]:
    """A helper's own statement counts only if no call of it was understood."""
    understood = {place for write in writes if write.targets for place in write.stack}
    lines = {file.path: file.lines for file in plugin.files}
    sites: dict[Place, TracedSite] = {}
    for write in writes:
        statement, outermost = write.stack[0], write.stack[-1]
        place = outermost if statement in understood else statement
        if write.targets or place in understood:
            continue
        if not any(_MENTIONS_VLLM.search(line) for at in write.stack for line in lines[at.file]):
            continue
        via = statement if place != statement else None
        new = TracedSite(place, _as_written(write.node), write.idiom, via=via)
        sites.setdefault(place, new).worlds |= write.worlds & units[write.unit]
    return list(sites.values())


def _as_written(node: ast.expr | None) -> str:
    if isinstance(node, ast.Call):
        node = ast.Call(node.func, node.args[:2], [])
    try:
        return ast.unparse(node)[:200] if node else "?"
    except (RecursionError, ValueError):
        return "?"
