"""Collect imports of vLLM whose failure the plugin catches, with no working import to try."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.evaluator.worlds import by_version, exact
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.survey import Survey
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol


@dataclass(frozen=True, kw_only=True)
class CaughtImport(Contact):
    """It works on the base, and fails here."""

    kind = ContactKind.IMPORT
    #: The fallback imports what neither release has.
    is_fatal: bool


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    on_base = exact(survey.index(base))
    for (place, target, unit), worlds in survey.trace.caught_imports.items():
        worlds &= survey.units[unit]
        # An import before it may have failed already, so only the version decides that it is tried.
        if not (
            survey.reach_in(worlds, base).may_run and worlds & by_version(survey.index(release))
        ):
            continue
        is_lost = symbol(base, target).exists and symbol(release, target).exists is False
        if not is_lost or survey.supplies(release, target.dotted):
            continue
        path = survey.files[place.file].statements_at(place.line)
        guards = [node for node in path if isinstance(node, ast.Try | ast.With)]
        # The loss of a patch behind the import is reported at the patch.
        if not guards or any(_holds(guards[-1], place, site.place) for site in survey.sites):
            continue
        clauses = [each for guard in guards for each in getattr(guard, "handlers", ())]
        clauses = [clause for clause in clauses if clause not in path]
        # Nothing else shows such an import to be new, where the base might run that clause too.
        is_fatal = any(
            all(symbol(each, other).exists is False for each in (base, release))
            for (at, other, _), where in survey.trace.imports.items()
            if where & on_base and any(_holds(clause, place, at) for clause in clauses)
        )
        nodes = (node for clause in clauses for node in ast.walk(clause))
        if is_fatal or not any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes):
            yield CaughtImport(place=place, name=target.dotted, target=target, is_fatal=is_fatal)


def _holds(node: ast.stmt | ast.ExceptHandler, own: Place, other: Place) -> bool:
    return own.file == other.file and node.lineno <= other.line <= (node.end_lineno or 0)
