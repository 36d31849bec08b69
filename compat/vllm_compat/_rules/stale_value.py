"""A subclass compares an inherited attribute with a string that upstream has stopped using."""

from __future__ import annotations

import re
from collections.abc import Iterator

from vllm_compat._contacts.contact import ContactKind
from vllm_compat._contacts.lineage import Lineage
from vllm_compat._contacts.subclasses import SubclassContact
from vllm_compat._rules._case import Case, rule
from vllm_compat._rules._finding import Finding, FindingKind, Verdict
from vllm_compat._rules._subclassing import own_matches
from vllm_compat._upstream.state import quotes, values_of

_COMPARED = re.compile(r"""self\.(\w+) [=!]= ["']([\w.-]+)["']""")


@rule(SubclassContact)
def judge(case: Case[SubclassContact]) -> Iterator[Finding]:
    before, now = case.contact.descent
    for place, match in () if case.contact.descent.is_unchanged else own_matches(case, _COMPARED):
        name, value = match.groups()
        old, new = _values(before, name), _values(now, name)
        if value not in old or not new - old or any(own.may_set(name) for own in now.ours):
            continue
        if any(f"{q}{each}{q}" in now.ours[0].text for each in new - old for q in "\"'"):
            continue  # It serves both releases.
        if not any(quotes(case.release, layer.home.module, value) for layer in now.theirs):
            attribute = next(layer for layer in now.theirs if layer.users(name)).target(name)
            yield case.finding(
                Verdict.MISSING,
                f"upstream no longer uses '{value}' for {name}, and now uses '{min(new - old)}'",
                "Compare it with the new value.",
                kind=FindingKind.NO_OP,
                place=place,
                target=attribute.dotted,
                through=ContactKind.ATTRIBUTE,
                change=case.change(attribute, f"is no longer '{value}'"),
            )


def _values(lineage: Lineage, name: str) -> set[str]:
    layers = [layer for layer in lineage.theirs if layer.users(name)]
    return {each for layer in layers for each in values_of(lineage.release, layer.home, name)}
