"""The releases that a command was given: each once, in order, and with the vLLM that it needs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source
from vllm_compat._upstream.index import version_of
from vllm_compat._upstream.release import Release, Shelf


def vllm_release(shelf: Shelf, source: Source) -> Release:
    override = os.environ.get(_settings.VLLM_VERSION, "").strip()
    if override and version_of(source) is None and release_of(override):
        source = replace(source, version=override)
    release = Release(shelf, source)
    if not release.holds(VLLM):
        raise CompatError(
            f"{source.label} holds no vllm package. Give a release, a wheel or the root of a "
            "checkout. Another distribution goes with --with NAME=PATH."
        )
    return release


def in_order(shelf: Shelf, sources: Sequence[Source]) -> list[Release]:
    """vLLM's first, then each other distribution's, the oldest first."""
    distinct = _distinct([_named(source) for source in sources])
    vllms = [vllm_release(shelf, source) for source in distinct if source.dist == VLLM]
    vllms.sort(key=lambda release: _age(release.source))
    others = sorted((source for source in distinct if source.dist != VLLM), key=_age)
    return [*vllms, *(Release(shelf, source, _nearest(source, vllms)) for source in others)]


def _named(source: Source) -> Source:
    if source.dist != VLLM and source.label in (source.version, "installed"):
        return replace(source, label=f"{source.dist}=={source.label}")
    return source


def _distinct(sources: list[Source]) -> list[Source]:
    """Each source once, under a label of its own: two wheels can have one file name."""
    labels, found = [], []
    for source in {(s.root, s.dist): s for s in sources}.values():
        labels.append(source.label)
        count = labels.count(source.label)
        found.append(replace(source, label=f"{source.label} ({count})") if count > 1 else source)
    return found


def _age(source: Source) -> tuple[str, bool, Version]:
    """A checkout without a version is taken for the newest."""
    version = version_of(source)
    return source.dist, version is None, version or Version("0")


def _nearest(source: Source, vllms: list[Release]) -> Source | None:
    """Plugins number their releases after the vLLM minor that they are for."""
    version = version_of(source)
    if not vllms or version is None:
        return vllms[-1].source if vllms else None
    nearest = vllms[0]
    for vllm in vllms:
        if vllm.version and vllm.version.release[:2] <= version.release[:2]:
            nearest = vllm
    return nearest.source
