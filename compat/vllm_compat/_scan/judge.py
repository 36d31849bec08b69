"""The verdict on one site on one release."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from vllm_compat._declare.target import Target
from vllm_compat._fetch.source import parse_version
from vllm_compat._resolve import canonical
from vllm_compat._scan.release import Release
from vllm_compat._scan.replacement import judge_fit
from vllm_compat._scan.sites import Site
from vllm_compat._scan.trace.worlds import exact, in_vllm
from vllm_compat._static.definitions import diff, judge_definition
from vllm_compat._static.verdicts import OK, Judgement, Verdict, combined

_UNREAD = "the assignment still succeeds, and nothing reads the name"


@dataclass
class Cell:
    judgement: Judgement
    #: Why the plugin itself leaves this site out on this release, if it does.
    off: str = ""
    #: How it comes to do nothing without an error, if it does.
    silent: str = ""
    #: A call that the replacement cannot take here, and could not take on the base either.
    misfit: str = ""
    #: Upstream modules whose from-import can keep the old object.
    stale: list[str] = field(default_factory=list)
    #: Of upstream's definition, so that a baseline accepts one change and not the next.
    fingerprint: str = ""

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict


def judge_site(site: Site, index: int, now: Release, base: Release) -> Cell:
    cell = Cell(_judge(site, index, now, base))
    is_there = site.is_resolved and now.find(site.targets[index]).is_defined
    if is_there and cell.verdict is not Verdict.NOT_VLLM:
        fit = judge_fit(site, index, now, base)
        cell.misfit = fit.detail if fit.verdict is Verdict.OK else ""
        cell.judgement = combined([cell.judgement, fit])
    is_absent = cell.verdict in (Verdict.MISSING, Verdict.ADDS)
    if not site.passes_guard(index):
        cell.off = "the plugin's version guard turns it off"
    elif site.diverted & exact(index):
        cell.off = "the plugin falls back to another package"
    elif site.runs(index):
        if cell.verdict is Verdict.MISSING:
            cell.silent = _silence(site, index, now)
    elif is_absent and (site.runs(0) or cell.verdict is Verdict.ADDS):
        cell.silent = "a hasattr guard or an except clause skips it without a word"
    else:
        cell.off = "a feature test or a constant turns it off"
    if cell.verdict is Verdict.BODY:
        cell.fingerprint = now.code.fingerprint(now.target(site.targets[index])) or ""
    if cell.verdict in (Verdict.OK, Verdict.BODY) and not cell.off and _rebinds(site):
        cell.stale = _stale_importers(now, now.split(site.targets[index]))
    return cell


def judge_lost(site: Site, cells: dict[str, Cell], releases: Sequence[Release]) -> None:
    """A site that is off on the base was written for a later release, and may outlive its target.

    The base alone would take it for an addition. The first release is the base.
    """
    if not site.is_resolved or site.runs(0):
        return
    running = [
        (version, release.label, index)
        for index, release in enumerate(releases)
        if site.runs(index) and (version := parse_version(release.version or ""))
    ]
    last_seen: dict[str, str] = {}
    for _, label, index in sorted(running):
        cell, name = cells[label], site.targets[index]
        if cell.verdict in (Verdict.OK, Verdict.BODY, Verdict.SIGNATURE):
            last_seen[name] = label
        elif cell.verdict is Verdict.ADDS and name in last_seen:
            detail = f"{cell.judgement.detail}, which {last_seen[name]} has"
            cell.judgement = Judgement(Verdict.MISSING, detail)
            cell.silent = _UNREAD


def _silence(site: Site, index: int, now: Release) -> str:
    if site.raising & exact(index):
        return ""
    if site.is_caught:
        return "an except clause hides any error"
    owner = site.targets[index].rpartition(".")[0]
    if now.find(owner).is_defined or site.idiom == "module-swap":
        return _UNREAD
    return ""


def _rebinds(site: Site) -> bool:
    return not site.sweeps and site.idiom not in ("table", "module-swap", "__code__")


def _stale_importers(now: Release, target: Target) -> list[str]:
    module = now.code.module(target.module)
    homes = {definition.target.module for definition in now.code.resolve(target).definitions}
    if target.module not in homes and not (module and module.folders):
        return []  # The site is itself the repair of one importer.
    return [importer.name for importer in now.code.importers(target)]


def _judge(site: Site, index: int, now: Release, base: Release) -> Judgement:
    if not site.is_resolved:
        return Judgement(Verdict.UNKNOWN, "the source does not show which object this changes")
    name = site.targets[index]
    if not in_vllm(name) or _is_foreign(name, now) or _is_foreign(site.target, base):
        return Judgement(Verdict.NOT_VLLM)
    if site.idiom == "module-swap":
        return _judge_module(name, now, base)
    target, was = now.target(name), base.target(site.target)
    found, before = now.find(name), base.find(site.target)
    if not found.definitions:
        return _judge_absent(site, index, now, base)
    if not before.definitions:
        body = OK if before.exists is None else _appeared(found.definitions[0].place, base)
    elif found.exists is False or before.exists is False:
        body = _judge_instance_attribute(now, target, base, was)
    elif target == was:
        body = judge_definition(now.code, target, base.code)
    elif now.code.fingerprint(target) == base.code.fingerprint(was):
        body = Judgement(Verdict.OK, f"here the plugin patches {name}")
    else:
        detail = f"here the plugin patches {name}, which differs from {site.target} on {base.label}"
        body = Judgement(Verdict.BODY, detail, diff=diff(base.code, now.code, target, was))
    return body


def _appeared(place: str, base: Release) -> Judgement:
    return Judgement(
        Verdict.BODY, f"{base.label} lacks it, and upstream now has its own at {place}"
    )


def _is_foreign(name: str, release: Release) -> bool:
    """Whether the owner is another package's, which vLLM merely imports."""
    owners = release.find(name.rpartition(".")[0] or name).definitions
    return any(owner.target.root != "vllm" for owner in owners)


def _judge_absent(site: Site, index: int, now: Release, base: Release) -> Judgement:
    name = site.targets[index]
    target, found = now.target(name), now.find(name)
    if found.exists is None:
        return Judgement(Verdict.UNKNOWN, found.reason)
    has_owner = now.code.resolve(target.owner).is_defined
    needed = site.idiom in ("mock", "wrapt", "table", "delete") or (
        site.raising & exact(index) and not site.runs(0)
    )
    if has_owner and not needed and not base.find(site.target).definitions:
        return Judgement(Verdict.ADDS, found.reason)
    missing = now.presence(target)
    if has_owner or missing.moved_to:
        return missing
    return replace(missing, detail=now.presence(target.owner).detail)


def _judge_instance_attribute(now: Release, new: Target, base: Release, old: Target) -> Judgement:
    nodes = [
        release.code.resolve(t).definitions[0].node for release, t in ((now, new), (base, old))
    ]
    if len({node and canonical.fingerprint([node]) for node in nodes}) == 1:
        return OK
    return Judgement(Verdict.BODY, f"changed since {base.label}")


def _judge_module(name: str, now: Release, base: Release) -> Judgement:
    if not now.is_module(name) and not base.is_module(name):
        return Judgement(Verdict.ADDS, f"there is no module {name}")
    if not base.is_module(name):
        return _appeared(name, base)
    return judge_definition(now.code, Target(name), base.code)
