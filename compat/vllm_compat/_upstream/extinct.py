"""Attributes that vLLM had, and that none of its objects has any more."""

from __future__ import annotations

import ast
import re

from vllm_compat._declare.target import Target
from vllm_compat._resolve import foreign
from vllm_compat._upstream.release import Release, fact
from vllm_compat._upstream.symbols import DEFINES_ATTRIBUTE, defines_attribute

#: One word, such as "size", is an attribute in every library.
_ATTRIBUTE = re.compile(rb"\.(_*[a-z][a-z\d]*_\w+)")
#: What is defined there mirrors another library, whose own objects may still have the name.
_MIRRORS = ("vllm.third_party.", "vllm.transformers_utils.")


def _attributes(release: Release) -> set[bytes]:
    found: set[bytes] = set()
    for data in release.code.files("vllm").values():
        found.update(_ATTRIBUTE.findall(data))
    return found


@fact
def no_longer_used(release: Release, base: Release) -> frozenset[str]:
    """The names that follow a dot in the base's text, and nowhere in this release's."""
    return frozenset(name.decode() for name in _attributes(base) - _attributes(release))


@fact
def last_owner(release: Release, name: str, base: Release) -> Target | None:
    """One of the base's classes with this attribute, if it was vLLM's own and all have lost it."""
    code, found = base.code, []
    modules = code.search("vllm", name, DEFINES_ATTRIBUTE)
    if any(module.name.startswith(_MIRRORS) for module in modules):
        return None
    for module in modules:
        for node in getattr(module.tree, "body", ()):
            if not isinstance(node, ast.ClassDef):
                continue
            for cls in code.resolve(Target(module.name, (node.name,))).definitions:
                homes = [each.target for each in code.classes.member(cls, name).definitions]
                outside = [each.target for each in code.classes.mro(cls) if each.node is None]
                if homes and any(foreign.has_member(each, name) is not False for each in outside):
                    return None
                found += homes
    # A class that went as a whole is one change, which its import shows.
    found = [home for home in found if release.code.definers("vllm", home.owner.name, "class {}")]
    if not found or defines_attribute(release, name):
        return None
    return min(found, key=lambda home: (home.module.count("."), home))
