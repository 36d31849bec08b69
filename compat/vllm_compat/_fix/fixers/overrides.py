"""An override of a method that was renamed. It gets the new name too, and so serves both."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from vllm_compat._contacts.subclasses import OverrideContact
from vllm_compat._fix import branching
from vllm_compat._fix.draft import Mend
from vllm_compat._fix.job import Job, Move
from vllm_compat._fix.text import TextEdit
from vllm_compat._rules._finding import Verdict
from vllm_compat._upstream.symbols import callees, symbol


def propose(job: Job) -> Iterator[Mend]:
    for finding in job.findings:
        contact = finding.contact
        if finding.verdict is not Verdict.MISSING or not isinstance(contact, OverrideContact):
            continue
        old, (before, now) = contact.node.name, contact.descents[0]
        hooks = before.upstream_defining(old)
        move = job.move_of(hooks[-1].target(old)) if hooks else None
        if move is None or move.old.name != old or not _is_only_renamed(job, move):
            continue
        new, document = move.new.name, job.document(finding)
        holder = document.parents.get(contact.node)
        is_free = not before.defining(new) and now.upstream_defining(new)
        if is_free and isinstance(holder, ast.ClassDef):
            # A property's setter comes after its getter.
            last = [node for node in holder.body if getattr(node, "name", "") == old][-1]
            end = branching.line_end(document, last)
            alias = f"\n\n{document.indent(last.lineno)}{new} = {old}"
            yield Mend(
                finding.place, f"overrides {move.new}", [TextEdit(end, end, alias)], [finding]
            )


def _is_only_renamed(job: Job, move: Move) -> bool:
    sides = (job.base, move.old), (job.release, move.new)
    old, new = ((callees(*side), symbol(*side).decorators) for side in sides)
    return bool(old[0]) and old == new
