"""The options by which `check`, `lock` and `history` are given releases."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM
from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import add_source_options, open_sources
from vllm_compat._select.matrix import load_matrix
from vllm_compat._upstream.release import Release, Shelf
from vllm_compat._upstream.releases import in_order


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
    found = {change.package for patch in patches for change in patch.changes}
    for variant in (variant for patch in patches for variant in patch.variants):
        found.update(canonicalize_name(t.root) for t in (variant.target, variant.repairs) if t)
    return found


def releases_of(args: argparse.Namespace, shelf: Shelf, wanted: set[str]) -> list[Release]:
    """Open what the options name, oldest first. The matrix gives only `wanted` distributions."""
    specs: dict[str, list[str]] = {VLLM: list(args.vllm)}
    for text in args.others:
        match = re.fullmatch(r"(\w[\w.-]*)==?(.+)", text)
        if not match:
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
    sources = []
    for dist, some in specs.items():
        sources += open_sources(list(dict.fromkeys(some)), args, dist=dist)
    return in_order(shelf, sources)
