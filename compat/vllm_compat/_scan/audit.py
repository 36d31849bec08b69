"""A whole scan: trace the plugin once, then judge its sites and imports on each release."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

from vllm_compat._scan.files import File, Place, Plugin
from vllm_compat._scan.judge import Cell, judge_site
from vllm_compat._scan.release import Release
from vllm_compat._scan.replacement import Style, installed, style_of
from vllm_compat._scan.sites import Site, find_sites
from vllm_compat._scan.trace.log import Import
from vllm_compat._scan.trace.program import Program
from vllm_compat._scan.trace.worlds import Worlds, exact, in_vllm
from vllm_compat._static.definitions import judge_presence
from vllm_compat._static.imports import resolves
from vllm_compat._static.sources import Source
from vllm_compat._static.verdicts import Judgement, Verdict

_MAX_RIVALS = 20


@dataclass
class Row:
    site: Site
    #: By release label.
    cells: dict[str, Cell] = field(default_factory=dict)
    style: Style | None = None
    #: Other sites that replace the same target on some release.
    rivals: list[Place] = field(default_factory=list)


@dataclass
class BrokenImport:
    place: Place
    dotted: str
    release: str
    judgement: Judgement
    #: It is inside a function, so the file itself still imports.
    lazy: bool
    #: A version guard keeps the plugin from importing the file, or from calling the function.
    off: bool


@dataclass
class Audit:
    label: str
    plugin: Plugin
    base: Release
    releases: list[str]
    rows: list[Row]
    imports: list[BrokenImport] = field(default_factory=list)


def audit(label: str, plugin: Plugin, base_source: Source, sources: Sequence[Source]) -> Audit:
    base = Release(base_source)
    wanted = {source.label: source for source in sources}
    releases = [base, *(Release(s, base) for s in wanted.values() if s != base_source)]
    log = Program(plugin, Worlds(releases)).trace()
    reach = log.reach()
    rows = [Row(site) for site in find_sites(log, reach, releases)]
    result = Audit(label, plugin, base, list(wanted), rows)
    files = {file.path: file for file in plugin.files}
    for index, now in enumerate(releases):
        if wanted.get(now.label) == now.source:
            made = {row.site.targets[index] for row in rows if _makes(row.site, index, base)}
            for row in rows:
                cell = judge_site(row.site, index, now, base)
                if _is_made(row.site.target.rpartition(".")[0], made) and cell.verdict.fails():
                    cell = Cell(Judgement(Verdict.NOT_VLLM, "the plugin itself supplies its owner"))
                row.cells[now.label] = cell
                _trim(now, base)
            _relate(rows, files, index, now)
            imports = [entry for entry in log.imports if not _is_made(entry.target.dotted, made)]
            result.imports += _broken_imports(imports, reach, index, now, base)
        if now is not base:
            now.forget()
    for row in rows:
        row.cells = {name: row.cells[name] for name in wanted}
        if any(cell.verdict is Verdict.BODY for cell in row.cells.values()):
            row.style = style_of(row.site, base)
    return result


def _trim(*releases: Release) -> None:
    for release in releases:
        release.trim()


def _makes(site: Site, index: int, base: Release) -> bool:
    """Whether the site puts a name or a module into vLLM that the plugin can then use."""
    if not (site.is_resolved and site.runs(index)) or site.idiom in ("table", "delete", "mock"):
        return False
    return site.idiom == "module-swap" or base.has(site.target) is False


def _is_made(dotted: str, made: set[str]) -> bool:
    return any(dotted.rsplit(".", cut)[0] in made for cut in range(dotted.count(".")))


def _broken_imports(
    imports: list[Import], reach: dict[ast.AST, int], index: int, now: Release, base: Release
) -> list[BrokenImport]:
    found: dict[tuple[Place, str], BrokenImport] = {}
    reasons: dict[str, Judgement] = {}
    for entry in sorted(imports, key=lambda entry: entry.target):
        _trim(now, base)
        dotted = entry.target.dotted
        if entry.worlds & exact(index) and resolves(now.code, entry.target) is False:
            if dotted not in reasons:
                reasons[dotted] = judge_presence(now.code, entry.target, base.code)
            off = not reach[entry.unit] & exact(index)
            new = BrokenImport(entry.place, dotted, now.label, reasons[dotted], entry.lazy, off)
            kept = found.setdefault((entry.place, dotted), new)
            kept.off &= off
    return sorted(found.values(), key=lambda broken: broken.place)


def _relate(rows: list[Row], files: dict[str, File], index: int, now: Release) -> None:
    """What sites mean for each other: fallbacks, repairs of importers, and rivals."""
    running = [r for r in rows if r.site.is_resolved and r.site.runs(index)]
    patched = {row.site.targets[index] for row in running}
    newly: dict[str, list[Site]] = defaultdict(list)
    for row in running:
        if not row.site.runs(0):
            newly[row.site.place.file].append(row.site)
    for row in rows:
        cell, place = row.cells[now.label], row.site.place
        name = row.site.target.rpartition(".")[2]
        cell.stale = [module for module in cell.stale if f"{module}.{name}" not in patched]
        if cell.silent and not row.site.runs(index):
            others = newly[place.file] if row.site.runs(0) else [r.site for r in running]
            if other := next((s for s in others if _exclusive(files, place, s.place)), None):
                cell.off, cell.silent = f"the plugin falls back to the site at {other.place}", ""
    slots: dict[object, list[Row]] = defaultdict(list)
    for row in running:
        dotted = row.site.targets[index]
        # A variable that is set in two places is state, and a mock is undone again.
        is_code = installed(row.site, index) or now.defines(dotted)
        if in_vllm(dotted) and is_code and row.site.idiom not in ("table", "mock"):
            owner, _, name = dotted.rpartition(".")
            homes = tuple(found.target for found in now.find(owner or name).definitions)
            slots[homes or owner, name].append(row)
    for sharing in slots.values():
        for row, rival in permutations(sharing[:_MAX_RIVALS], 2):
            place = rival.site.place
            if place not in row.rivals and not _exclusive(files, row.site.place, place):
                row.rivals.append(place)


def _exclusive(files: dict[str, File], one: Place, other: Place) -> bool:
    """Whether two lines are in different arms of one ``if`` or ``try``."""
    if one.file != other.file:
        return False
    ours, theirs = (files[one.file].statements_at(place.line) for place in (one, other))
    return any(
        a is b and isinstance(a, ast.If | ast.Try) and _arm(a, one.line) != _arm(a, other.line)
        for a, b in zip(ours, theirs, strict=False)
    )


def _arm(node: ast.If | ast.Try, line: int) -> int:
    starts = [arm.lineno for arm in node.orelse[:1]]
    if isinstance(node, ast.Try):
        starts = [arm.lineno for arm in node.handlers]
    return sum(start <= line for start in starts)
