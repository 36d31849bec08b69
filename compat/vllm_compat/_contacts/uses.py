"""Collect imports of vLLM, reads and calls that go through a dotted name, and pins."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from vllm_compat._contacts.contact import (
    CallContact,
    Contact,
    ImportContact,
    PinContact,
    ReadContact,
)
from vllm_compat._contacts.evaluator.worlds import exact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.signatures import CallShape


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    """What a guard of the same function skips, or a handler catches, is no contact."""
    yield from _imports(survey, release)
    yield from _uses(survey, release)
    yield from _pins(survey, release, base)


def _imports(survey: Survey, release: Release) -> Iterator[Contact]:
    here = exact(survey.index(release))
    reached: dict[tuple[Place, Target], int] = defaultdict(int)
    eager = set()
    for (place, target, unit), worlds in survey.trace.imports.items():
        if worlds & here and not survey.supplies(release, target.dotted):
            reached[place, target] |= worlds & survey.units[unit]
            if isinstance(unit, ast.Module):  # A call at import time makes it one of the file's.
                eager.add(place)
    for (place, target), worlds in reached.items():
        reach, is_lazy = survey.reach_in(worlds, release), place not in eager
        yield ImportContact(
            place=place, name=target.dotted, target=target, reach=reach, is_lazy=is_lazy
        )


def _uses(survey: Survey, release: Release) -> Iterator[Contact]:
    reached: dict[tuple[Place, str, CallShape | None], int] = defaultdict(int)
    for (place, dotted, unit, shape), worlds in survey.trace.uses.items():
        reached[place, dotted, shape] |= worlds & survey.units[unit]
    # Where a module is gone, its import or the patch on it is what gets reported.
    imported = {(entry.place.file, entry.target.module) for entry in survey.trace.imports}
    patched = {site.place for site in survey.sites}
    for (place, dotted, shape), worlds in reached.items():
        reach = survey.reach_in(worlds, release)
        if not reach.may_run or survey.supplies(release, dotted):
            continue
        target = survey.worlds.written(release, dotted)
        if shape is not None or len(target.path) > 1:
            target = survey.worlds.followed(release, dotted)
        if shape is not None:
            yield CallContact(place=place, name=dotted, target=target, reach=reach, shape=shape)
        elif (place.file, dotted) not in imported and place not in patched:
            yield ReadContact(place=place, name=dotted, target=target, reach=reach)


def _pins(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    refusing: dict[Place, int] = defaultdict(int)
    for (place, unit), worlds in survey.trace.pins.items():
        if place not in survey.trace.caught_pins:
            refusing[place] |= worlds & survey.units[unit]
    for place, worlds in refusing.items():
        reach = survey.reach_in(worlds, release)
        if reach.may_run and not survey.reach_in(worlds, base).may_run:
            yield PinContact(place=place, name="vllm", target=Target("vllm"), reach=reach)
