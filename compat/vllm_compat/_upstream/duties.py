"""Work that one of upstream's methods used to do on its object, and now leaves to its callers."""

from __future__ import annotations

import re

from vllm_compat._declare.target import Target
from vllm_compat._upstream.index import without_remarks
from vllm_compat._upstream.members import methods_of
from vllm_compat._upstream.release import Release, fact

#: A statement that stores to an attribute of ``self``, or calls a method of one.
_EFFECT = re.compile(r"^\s+self\.(\w+)(?:(?:\[.*\])? [+|]?= |\.\w+\()", re.MULTILINE)
_CALL = re.compile(r"\bself\.(?:\w+\.)?(\w+)\(")


def _effects(text: str) -> set[str]:
    return set(_EFFECT.findall(without_remarks(text)))


@fact
def methods_called(release: Release, function: Target) -> frozenset[str]:
    """On ``self`` or on one of its attributes."""
    return frozenset(_CALL.findall(release.code.skimmed(function)))


@fact
def split_from(release: Release, name: str, base: Release) -> Target | None:
    """For the name of a new method, the one that used to do its work and does not call it."""
    defines = r"^    def {}\("
    modules = release.code.definers("vllm", name, defines)
    if len(modules) != 1 or base.code.definers("vllm", name, defines):
        return None
    before = modules[0].text.partition(f"    def {name}(")[0]
    cls = Target(modules[0].name, tuple(re.findall(r"(?m)^class (\w+)", before)[-1:]))
    new = {method: text for method, _, text in methods_of(release, cls)}
    work = _effects(new.get(name, ""))
    for method, _, text in methods_of(base, cls) if work else ():
        is_rid_of_it = not any(each in new.get(method, name) for each in (name, *work))
        if is_rid_of_it and work <= _effects(text):
            return Target(cls.module, (*cls.path, method))
    return None
