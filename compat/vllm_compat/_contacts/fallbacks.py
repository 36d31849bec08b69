"""Collect the imports of vLLM whose failure the plugin swallows, with no other import to try."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.evaluator.worlds import by_version
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol


@dataclass(frozen=True, kw_only=True)
class SwallowedImport(Contact):
    """It works on the base, and fails here."""

    kind = ContactKind.IMPORT


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    for (place, target, unit), worlds in survey.trace.caught_imports.items():
        worlds &= survey.units[unit]
        # An import before it may have failed already, so only the version decides that it is tried.
        if not (
            survey.reach_in(worlds, base).may_run and worlds & by_version(survey.index(release))
        ):
            continue
        is_lost = symbol(base, target).exists and symbol(release, target).exists is False
        if is_lost and not survey.supplies(release, target.dotted) and _is_last_try(survey, place):
            yield SwallowedImport(place=place, name=target.dotted, target=target)


def _is_last_try(survey: Survey, place: Place) -> bool:
    """A loss of a patch behind the import is reported there."""
    path = survey.files[place.file].statements_at(place.line)
    guards = [node for node in path if isinstance(node, ast.Try | ast.With)]
    for guard in guards[-1:]:
        lines = range(guard.lineno, (guard.end_lineno or 0) + 1)
        if any(site.place.file == place.file and site.place.line in lines for site in survey.sites):
            return False
    handlers = [clause for guard in guards for clause in getattr(guard, "handlers", ())]
    others = (node for clause in handlers if clause not in path for node in ast.walk(clause))
    return bool(guards) and not any(isinstance(n, ast.Import | ast.ImportFrom) for n in others)
