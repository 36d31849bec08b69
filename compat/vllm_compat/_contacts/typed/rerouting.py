"""Imports that give another definition on each release: by a move, a fallback or a version guard.

The checker would take such a name for unknown, and say nothing of its uses.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from vllm_compat._contacts.evaluator.trace import TracedImport
from vllm_compat._contacts.evaluator.worlds import exact
from vllm_compat._contacts.survey import Survey
from vllm_compat._declare.target import Target
from vllm_compat._upstream.release import Release
from vllm_compat._upstream.symbols import symbol


class Reroute(NamedTuple):
    """The checker gets the name from a module that gives each release's own."""

    line: int
    #: As the import binds it.
    name: str
    old: Target
    new: Target

    @property
    def alias(self) -> str:
        return f"{self.old.dotted}..{self.new.dotted}".replace(".", "_")


def reroutes(survey: Survey, release: Release, base: Release) -> dict[str, set[Reroute]]:
    """By the path of the file."""
    found = defaultdict(set)
    for name, imports in _bindings(survey):
        old, new = (_holding(survey, imports, side) for side in (base, release))
        is_plain = len(imports) == 1 and old == new
        for entry in imports if len(old) == len(new) == 1 and not is_plain else ():
            found[entry.place.file].add(Reroute(entry.place.line, name, *old, *new))
    return found


def _bindings(survey: Survey) -> Iterator[tuple[str, dict[TracedImport, int]]]:
    """Each name of a module or function, with the from-imports that bind it and their worlds."""
    found: dict[tuple[object, str], dict[TracedImport, int]] = defaultdict(lambda: defaultdict(int))
    traced = (*survey.trace.imports.items(), *survey.trace.caught_imports.items())
    for entry, worlds in (*traced, *survey.trace.typing_imports.items()):
        file = survey.files[entry.place.file]
        scope = survey.unit_at(entry.place) or file.tree
        for statement in file.statements_at(entry.place.line)[-1:]:
            for alias in statement.names if isinstance(statement, ast.ImportFrom) else ():
                if (alias.name,) == entry.target.path:
                    found[scope, alias.asname or alias.name][entry._replace(unit=scope)] |= worlds
    return ((name, imports) for (_, name), imports in found.items())


def _holding(survey: Survey, imports: dict[TracedImport, int], release: Release) -> set[Target]:
    """What those of them give that run on a release."""
    here = exact(survey.index(release))
    tried = [entry.target for entry, worlds in imports.items() if worlds & here]
    working = {target for target in tried if symbol(release, target).exists is not False}
    moved = (survey.worlds.followed(release, target.dotted) for target in tried)
    return working or {target for target in moved if len(target.path) == 1 and target not in tried}
