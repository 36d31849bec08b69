"""Collect the patches that a trace found: assignments, helpers' calls and declarations."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from vllm_compat._contacts.contact import (
    Contact,
    DeclarationContact,
    Idiom,
    OnFailure,
    PatchContact,
    Reach,
    Site,
    StraySite,
)
from vllm_compat._contacts.edits import collect_diffs
from vllm_compat._contacts.evaluator.program import Program
from vllm_compat._contacts.evaluator.values import only
from vllm_compat._contacts.evaluator.worlds import Worlds, exact, in_vllm
from vllm_compat._contacts.replacements import ReplacementReader
from vllm_compat._contacts.sites import TracedSite
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    sites = {site: _contact(survey, site, release) for site in survey.sites}
    running = defaultdict(list)
    for site, contact in sites.items():
        if isinstance(contact, PatchContact) and contact.reach.may_run:
            running[site.place.file].append((site, contact))
    for site, contact in sites.items():
        if isinstance(contact, PatchContact) and contact.reach is Reach.SKIPPED:
            for other_site, other in running[site.place.file]:
                # What ran beside it on the base is no stand-in for it.
                if contact.excludes(other) and not (site.runs(0) and other_site.runs(0)):
                    contact = replace(contact, reach=Reach.DIVERTED)
        yield contact
    yield from collect_diffs(survey, release)
    for place, patch_id, condition, package, unmet, watched in survey.trace.conditions:
        yield DeclarationContact(
            place=place,
            name=patch_id,
            target=Target(""),
            condition=condition,
            package=package,
            watched=tuple(watched),
            is_unmet=bool(unmet() & exact(survey.index(release))),
        )


def _contact(survey: Survey, site: TracedSite, release: Release) -> Site:
    worlds, index = survey.worlds, survey.index(release)
    reach = survey.reach_in(site.worlds, release)
    if reach is Reach.SKIPPED and site.diverted & exact(index):
        reach = Reach.DIVERTED
    common = Site(
        place=site.place,
        name=site.name,
        target=Target(""),
        reach=reach,
        idiom=site.idiom,
        via=site.via,
        keys=tuple(site.keys),
    )
    if not site.targets:
        why = "the source does not show which object this changes"
        return StraySite(**vars(common), is_foreign=False, why=why)
    name = site.targets[index]
    if _is_foreign(worlds, release, name) or _is_foreign(worlds, worlds.releases[0], site.name):
        return StraySite(**vars(common), is_foreign=True)
    if survey.supplies(release, name.rpartition(".")[0]) and worlds.find(release, name).is_gone:
        return StraySite(
            **vars(common), is_foreign=True, why="the plugin itself supplies its owner"
        )

    target = Target(name) if site.idiom is Idiom.MODULE_SWAP else worlds.target(release, name)
    common = replace(common, target=target, on_failure=_on_failure(site, index))
    value = only(site.value, exact(index)) or site.value
    has_code = site.idiom not in (Idiom.TABLE, Idiom.FIELD, Idiom.DELETE)
    reader = _reader(survey.program, site, name)
    read = reader.read_module if site.idiom is Idiom.MODULE_SWAP else reader.read
    return PatchContact(
        **vars(common),
        replacements=read(value, release) if has_code else (),
        is_on_instance=bool(target.path) and target != worlds.written(release, name),
        sweeps=site.sweeps or site.idiom.is_declared,
        is_kernel=site.idiom is Idiom.REPLACE and name in survey.trace.replaced_kernels,
        is_shim=site.is_shim,
        arms=_arms(survey, site),
    )


@lru_cache(maxsize=4096)
def _reader(program: Program, site: TracedSite, name: str) -> ReplacementReader:
    return ReplacementReader(program, name)


def _is_foreign(worlds: Worlds, release: Release, name: str) -> bool:
    """Whether the owner is another package's, even if vLLM imports it."""
    if not in_vllm(name):
        return True
    owners = worlds.find(release, name.rpartition(".")[0] or name).origins
    return any(owner.target.root != "vllm" for owner in owners)


def _on_failure(site: TracedSite, index: int) -> OnFailure:
    if site.raising & exact(index):
        return OnFailure.RAISES
    return OnFailure.CAUGHT if site.is_caught else OnFailure.SILENT


def _arms(survey: Survey, site: TracedSite) -> frozenset[tuple[int, int]]:
    if site.idiom.is_declared:
        return frozenset()
    arms, line = set(), site.place.line
    for node in survey.files[site.place.file].statements_at(line):
        if isinstance(node, ast.If | ast.Try):
            others = node.handlers if isinstance(node, ast.Try) else node.orelse[:1]
            arms.add((node.lineno, sum(other.lineno <= line for other in others)))
    return frozenset(arms)
