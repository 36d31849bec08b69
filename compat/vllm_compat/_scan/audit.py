"""A whole scan: trace the plugin once, then judge its sites and imports on each release."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations

from vllm_compat._contacts.files import Place, Plugin, PluginFile
from vllm_compat._declare.target import Target
from vllm_compat._fetch import Source
from vllm_compat._scan.judge import Cell, judge_lost, judge_site
from vllm_compat._scan.release import Release
from vllm_compat._scan.replacement import Style, installed, style_of
from vllm_compat._scan.sites import Site, find_sites
from vllm_compat._scan.trace.log import Import, Log
from vllm_compat._scan.trace.program import Program
from vllm_compat._scan.trace.worlds import Worlds, exact, in_vllm
from vllm_compat._static.imports import resolves
from vllm_compat._static.verdicts import Judgement, Verdict

_MAX_RIVALS = 20
#: Characters of the plugin and of vLLM together. Their syntax trees take 35 times as much memory.
_MAX_PARSED = 21_000_000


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
    for release in releases[2:]:
        release.forget()
    for index, now in enumerate(releases):
        if wanted.get(now.label) == now.source:
            _judge_release(result, log, reach, index, now)
        if now is not base:
            now.forget()
    for row in rows:
        row.cells = {name: row.cells[name] for name in wanted}
        judge_lost(row.site, row.cells, releases)
        if any(cell.verdict is Verdict.BODY for cell in row.cells.values()):
            row.style = style_of(row.site, base)
    return result


def _judge_release(
    result: Audit, log: Log, reach: dict[ast.AST, int], index: int, now: Release
) -> None:
    base, rows, files = result.base, result.rows, result.plugin.files
    size = sum(len(line) for file in files for line in file.lines)
    room = max(_MAX_PARSED - size, _MAX_PARSED // 4)

    def trim() -> None:
        base.code.trim(room // 3 if now is not base else room)
        now.code.trim(room * 2 // 3 if now is not base else room)

    made = {row.site.targets[index] for row in rows if _makes(row.site, index, base)}
    for row in sorted(rows, key=lambda row: row.site.target):  # So that each file is parsed once.
        cell = judge_site(row.site, index, now, base)
        if cell.verdict.fails() and _is_made(row.site.target.rpartition(".")[0], made):
            cell = Cell(Judgement(Verdict.NOT_VLLM, "the plugin itself supplies its owner"))
        row.cells[now.label] = cell
        trim()
    _relate(rows, {file.path: file for file in files}, index, now)
    by_target: dict[Target, list[Import]] = defaultdict(list)
    for entry in log.imports:
        if entry.worlds & exact(index) and not _is_made(entry.target.dotted, made):
            by_target[entry.target].append(entry)
    for target, entries in sorted(by_target.items()):
        if resolves(now.code, target) is False:
            why = now.presence(target)
            reached = {entry.place for entry in entries if reach[entry.unit] & exact(index)}
            # A call at import time makes a function's import one of the file's.
            eager = {entry.place for entry in entries if not entry.lazy}
            result.imports += (
                BrokenImport(at, target.dotted, now.label, why, at not in eager, at not in reached)
                for at in sorted({entry.place for entry in entries})
            )
        trim()


def _makes(site: Site, index: int, base: Release) -> bool:
    """Whether the site puts a name or a module into vLLM that the plugin can then use."""
    if not (site.is_resolved and site.runs(index)) or site.idiom in ("table", "delete", "mock"):
        return False
    return site.idiom == "module-swap" or base.has(site.target) is False


def _is_made(dotted: str, made: set[str]) -> bool:
    return any(dotted.rsplit(".", cut)[0] in made for cut in range(dotted.count(".")))


def _relate(rows: list[Row], files: dict[str, PluginFile], index: int, now: Release) -> None:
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


def _exclusive(files: dict[str, PluginFile], one: Place, other: Place) -> bool:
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
