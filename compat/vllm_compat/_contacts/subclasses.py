"""Collect the plugin's subclasses of vLLM's classes, and their overrides.

What reaches a subclass is only estimated, so the rules for these contacts compare two releases.
There are none where the base itself is judged.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vllm_compat._contacts.contact import Contact, ContactKind
from vllm_compat._contacts.files import Place
from vllm_compat._contacts.hierarchy import hierarchy_of
from vllm_compat._contacts.lineage import Lineage, PluginLayer
from vllm_compat._contacts.survey import Survey
from vllm_compat._resolve.scopes import DefNode
from vllm_compat._upstream.release import Release


class Descent(NamedTuple):
    """One class of the plugin's, on the base and on the release that is judged."""

    before: Lineage
    now: Lineage

    @property
    def is_unchanged(self) -> bool:
        """Whether its ancestors in vLLM have the same methods, letter for letter."""
        return self.before.checksums == self.now.checksums


@dataclass(frozen=True, kw_only=True)
class SubclassContact(Contact):
    """Its target is its nearest base in vLLM."""

    kind = ContactKind.ABSTRACT
    descent: Descent


@dataclass(frozen=True, kw_only=True)
class OverrideContact(Contact):
    """A method that has the name of one of vLLM's, on either release."""

    kind = ContactKind.OVERRIDE
    layer: PluginLayer
    node: DefNode
    #: The classes that a call of this name takes to it. A mixin has only those that inherit it.
    descents: tuple[Descent, ...]


def collect(survey: Survey, release: Release, base: Release) -> Iterator[Contact]:
    if release is base:
        return
    earlier = hierarchy_of(survey, base).subclasses
    overrides: dict[tuple[PluginLayer, str], list[Descent]] = defaultdict(list)
    for node, lineage in hierarchy_of(survey, release).subclasses.items():
        if node not in earlier:
            continue
        descent = Descent(earlier[node], lineage)
        yield _subclass(survey, node, descent)
        for layer, name in _overrides(descent):
            overrides[layer, name].append(descent)
    for (layer, name), descents in overrides.items():
        yield _override(survey, layer, layer.methods[name], descents)


def _subclass(survey: Survey, node: ast.ClassDef, descent: Descent) -> SubclassContact:
    file = descent.now.ours[0].scope.file
    return SubclassContact(
        place=Place(file.path, node.lineno),
        name=descent.before.theirs[0].home.dotted,
        target=descent.now.theirs[0].home,
        reach=survey.reach_of(file, node, descent.now.release),
        descent=descent,
    )


def _overrides(descent: Descent) -> Iterator[tuple[PluginLayer, str]]:
    upstream = {name for side in descent for layer in side.theirs for name in layer.members}
    for layer in descent.now.ours:
        for name in layer.methods:
            if name in upstream and _is_first(descent, layer, name):
                yield layer, name


def _is_first(descent: Descent, layer: PluginLayer, name: str) -> bool:
    """Whether it comes before the plugin's other definitions, and is not hidden by vLLM's."""
    for other in descent.now.defining(name):
        if other is layer:
            return True
        if isinstance(other, PluginLayer) or name not in other.users(name):
            return False
    return False


def _override(
    survey: Survey, layer: PluginLayer, node: DefNode, descents: list[Descent]
) -> OverrideContact:
    before, now = descents[0]
    old, new = before.upstream_defining(node.name), now.upstream_defining(node.name)
    return OverrideContact(
        place=Place(layer.scope.file.path, node.lineno),
        name=(old or new)[0].target(node.name).dotted,
        target=(new or old)[0].target(node.name),
        reach=hierarchy_of(survey, now.release).reach_of(layer, node),
        layer=layer,
        node=node,
        descents=tuple(descents),
    )
