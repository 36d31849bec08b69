"""vLLM looks a ``register_oot`` class up by the exact name of the layer that it is building."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.release import Release, fact


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, survey = case.contact.descent.before, case.scene.survey
    own = before.cls.home.name
    for layer, place in case.base_scene.hierarchy.registrations(before):
        name, file = layer.home.name, survey.files[place.file]
        if _is_built(case.release, name) or not _is_built(case.base, name):
            continue
        around = [each for each in file.statements_at(place.line) if isinstance(each, ast.stmt)]
        if all(survey.reach_of(file, each, case.release).may_run for each in around[-1:]):
            yield case.finding(
                Verdict.MISSING,
                f"vLLM no longer builds a {name}, so it never puts {own} in its place",
                "Register it under the name of the class that vLLM now builds.",
                kind=FindingKind.NO_OP,
                place=place,
                target=layer.home.dotted,
                through=ContactKind.PATCH,
                change=case.change(layer.home, "is no longer built"),
            )


@fact
def _is_built(release: Release, cls: str) -> bool:
    """Whether vLLM calls the class, or picks it to call later."""
    use = re.compile(rf"(?<!class )\b{cls}\(|(?:=|return|else|_cls:) {cls}\b(?![.\[])")
    return any(use.search(without_remarks(each.text)) for each in release.code.search("vllm", cls))
