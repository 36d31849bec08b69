"""Collect the overrides of Triton kernels that are handed to vLLM's ``register_kernels``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from vllm_compat._contacts.contact import Contact, ContactKind, Part
from vllm_compat._contacts.evaluator.values import only
from vllm_compat._contacts.evaluator.worlds import exact
from vllm_compat._contacts.replacements import ReplacementReader
from vllm_compat._contacts.survey import Survey
from vllm_compat._upstream.release import Release


@dataclass(frozen=True, kw_only=True)
class KernelContact(Contact):
    kind = ContactKind.KERNEL
    #: The override. Empty if the source does not show it.
    parts: tuple[Part, ...]


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    found: dict[object, KernelContact] = {}
    for place, dotted, unit, worlds, value in survey.trace.kernels:
        reach = survey.reach_in(worlds & survey.units[unit], release)
        if not reach.may_run:
            continue
        value = only(value, exact(survey.index(release)))
        options = ReplacementReader(survey.program, dotted).read(value, release)
        found[place, dotted] = KernelContact(
            place=place,
            name=dotted,
            target=survey.worlds.written(release, dotted),
            reach=reach,
            parts=options[0].parts if len(options) == 1 else (),
        )
    yield from found.values()
