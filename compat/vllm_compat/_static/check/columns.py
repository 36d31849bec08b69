"""The releases that a command was given."""

from __future__ import annotations

import argparse
import gc
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name
from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM, release_of
from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import Source, add_source_options, open_sources
from vllm_compat._resolve.modules import find_in
from vllm_compat._select.matrix import load_matrix
from vllm_compat._static.snapshot import Snapshot, release_in, without_collection


@dataclass(frozen=True)
class Column:
    """One release of one distribution. Another distribution comes with the vLLM nearest to it."""

    source: Source
    vllm: Source | None = None

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def dist(self) -> str:
        return self.source.dist

    @property
    def release(self) -> Version | None:
        return release_in(self.source)

    def holds(self, root: str) -> bool:
        """Whether this top-level package belongs to the column's own distribution."""
        source = self.source
        found = find_in([source.root], root) if root in (source.packages or [root]) else None
        return found is not None and (found.path is not None or root == self.dist.replace("-", "_"))

    def open(self) -> Snapshot:
        return Snapshot(self.source, *([self.vllm] if self.vllm else []))


def one_by_one(columns: Sequence[Column]) -> Iterator[Column]:
    """Free each release's syntax trees before the next one is read."""
    with without_collection():
        for index, column in enumerate(columns):
            if index:
                gc.collect()
            yield column


def add_release_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--vllm",
        action="append",
        default=[],
        metavar="V",
        help="a release, wheel, sdist, checkout, 'latest' or 'installed' (repeats)",
    )
    parser.add_argument("--matrix", action="store_true", help="every tracked release")
    parser.add_argument(
        "--with",
        dest="others",
        action="append",
        default=[],
        metavar="NAME=V",
        help="the same for another distribution, as in vllm-omni==0.28.0 (repeats)",
    )
    add_source_options(parser)


def distributions(patches: Sequence[Patch]) -> set[str]:
    """The distributions that these patches name, taking a package's name for its own."""
    variants = [variant for patch in patches for variant in patch.variants]
    targets = [target for v in variants for target in (v.target, v.repairs) if target]
    return {*(v.package for v in variants), *(canonicalize_name(t.root) for t in targets)}


def columns_of(args: argparse.Namespace, wanted: set[str]) -> list[Column]:
    """Open what the options name, oldest first. The matrix gives only `wanted` distributions."""
    specs: dict[str, list[str]] = {VLLM: list(args.vllm)}
    for text in args.others:
        if not (match := re.fullmatch(r"(\w[\w.-]*)==?(.+)", text)):
            raise CompatError(
                f"--with {shown(text)} names no distribution. Write it like "
                "vllm-omni==0.28.0 or vllm-omni=./checkout."
            )
        specs.setdefault(canonicalize_name(match[1]), []).append(match[2])
    if args.matrix:
        matrix = load_matrix()
        specs[VLLM] += [release.vllm for release in matrix.releases]
        for dist in sorted(wanted & set(matrix.companions)):
            specs.setdefault(dist, []).extend(matrix.companions[dist])
    opened = [
        _prepared(source)
        for dist, some in specs.items()
        for source in open_sources(list(dict.fromkeys(some)), args, dist=dist)
    ]
    sources = sorted(_distinct(opened), key=_age)
    vllms = [source for source in sources if source.dist == VLLM]
    return [Column(s, None if s.dist == VLLM else _nearest(s, vllms)) for s in sources]


def _prepared(source: Source) -> Source:
    if source.dist != VLLM:
        is_bare = source.label in (source.version, "installed")
        return replace(source, label=f"{source.dist}=={source.label}") if is_bare else source
    if not Column(source).holds(VLLM):
        raise CompatError(
            f"{source.label} holds no vllm package. Give the root of a vLLM checkout, or name "
            "another distribution with --with NAME=PATH."
        )
    override = os.environ.get(_settings.VLLM_VERSION, "").strip()
    if override and release_in(source) is None and release_of(override):
        return replace(source, version=override)
    return source


def _distinct(sources: list[Source]) -> Iterator[Source]:
    """Each source once, under a label of its own: two wheels can have one file name."""
    labels: list[str] = []
    for source in {(s.root, s.dist): s for s in sources}.values():
        repeats = labels.count(source.label)
        labels.append(source.label)
        yield replace(source, label=f"{source.label} ({repeats + 1})") if repeats else source


def _age(source: Source) -> tuple[bool, str, bool, Version]:
    """vLLM first. A checkout without a version is taken for the newest."""
    release = release_in(source)
    return source.dist != VLLM, source.dist, release is None, release or Version("0")


def _nearest(source: Source, vllms: list[Source]) -> Source | None:
    """Plugins number their releases after the vLLM minor that they are for."""
    if not vllms or (release := release_in(source)) is None:
        return vllms[-1] if vllms else None
    earlier = [v for v in vllms if (r := release_in(v)) and r.release[:2] <= release.release[:2]]
    return earlier[-1] if earlier else vllms[0]
