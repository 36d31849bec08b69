"""The Python files of a distribution, as a plain folder. Nothing that is fetched is ever run."""

from __future__ import annotations

import argparse
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import local
from vllm_compat._fetch.base import InferredBase, infer_base
from vllm_compat._fetch.cache import answers_folder
from vllm_compat._fetch.indexes import configured_indexes, redacted
from vllm_compat._fetch.published import open_published
from vllm_compat._fetch.source import Progress, Source, parse_version

__all__ = [
    "InferredBase",
    "Source",
    "add_source_options",
    "answers_folder",
    "infer_base",
    "open_source",
    "open_sources",
    "published_releases",
]

_PARALLEL = 4


def add_source_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--offline", action="store_true", help="use only what is cached or on disk")
    parser.add_argument(
        "--index-url",
        metavar="URL",
        help="the package index to fetch from (default: the one that pip or uv is set to)",
    )


def open_source(
    spec: str | os.PathLike[str],
    *,
    dist: str = "vllm",
    offline: bool = False,
    index_url: str | None = None,
    progress: Progress | None = None,
    sdist: bool = False,
) -> Source:
    """Open a version of `dist`, ``name==version``, ``latest``, ``installed``, or a path.

    A path is a wheel, an sdist or a folder, and may hold another distribution than `dist`.
    With `sdist`, a release is taken from its sdist, which unlike a wheel holds its tests.
    """
    if not isinstance(spec, str):
        return local.open_path(Path(spec), dist)
    name, equals, wanted = map(str.strip, spec.rpartition("=="))
    version = parse_version(wanted)
    if "/" in name or not (version or wanted in ("latest", local.INSTALLED)):
        return local.open_path(_existing_path(spec), dist)
    dist = _canonical(name if equals else dist, spec)
    if wanted == local.INSTALLED:
        return local.open_installed(dist)
    indexes = configured_indexes(index_url, offline)
    source = open_published(dist, version, indexes, sdist, progress or Progress())
    return replace(source, label=f"{dist}=={source.version}") if equals else source


def _existing_path(spec: str) -> Path:
    if not os.path.exists(os.path.expanduser(spec)):
        raise CompatError(
            f"{shown(redacted(spec))} is neither a release nor a path that exists. Give a version "
            "such as 0.35.0, name==version, 'latest', 'installed', a wheel, an sdist or a folder."
        )
    return Path(spec).expanduser()


def _canonical(name: str, spec: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        raise CompatError(
            f"{shown(spec)} does not name a distribution. Write it like vllm-ascend==0.23.0."
        ) from None


def published_releases(dist: str, args: argparse.Namespace) -> list[Version]:
    """What the configured indexes offer and have not yanked, oldest first."""
    from vllm_compat._fetch.client import IndexClient

    indexes = configured_indexes(args.index_url, args.offline)
    with IndexClient(indexes, dist, Progress(sys.stderr)) as client:
        return client.releases()


def open_sources(
    specs: Sequence[str], args: argparse.Namespace, *, dist: str = "vllm"
) -> list[Source]:
    """Open several sources at once, in the order given, with progress on stderr."""
    progress = Progress(sys.stderr)
    options = {"offline": args.offline, "index_url": args.index_url}

    def fill(spec: str, result: Future[Source]) -> None:
        try:
            with slots:
                progress.stop_if_cancelled()
                result.set_result(open_source(spec, dist=dist, progress=progress, **options))
        except BaseException as error:
            result.set_exception(error)

    slots = threading.Semaphore(_PARALLEL)
    results: list[Future[Source]] = [Future() for _ in specs]
    for spec, result in zip(specs, results, strict=True):
        # Not a pool: its threads would hold up Ctrl-C for as long as a server stays silent.
        threading.Thread(target=fill, args=(spec, result), daemon=True).start()
    try:
        return [result.result() for result in results]
    finally:
        progress.cancel()
