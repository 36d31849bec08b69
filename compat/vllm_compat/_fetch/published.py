"""A published release: from the cache where that is certain to be right, else from an index."""

from __future__ import annotations

from packaging.version import Version

from vllm_compat._errors import CompatError
from vllm_compat._fetch import cache
from vllm_compat._fetch.indexes import Indexes
from vllm_compat._fetch.source import Progress, Source


def open_published(
    dist: str, version: Version | None, indexes: Indexes, sdist: bool, progress: Progress
) -> Source:
    """Without a version, the newest final release."""
    cached = _cached(dist, version, indexes, sdist) if version else None
    if cached and cached.digest:
        return cached
    from vllm_compat._fetch.client import IndexClient, NotPublished  # Warm runs skip HTTP's stack.

    try:
        with IndexClient(indexes, dist, progress) as client:
            return client.fetch(version, sdist)
    except CompatError as error:
        stand_in = cached  # It lacks only stubs, diffs and pin files.
        if version and not (stand_in or isinstance(error, NotPublished)):
            stand_in = _stand_in(dist, version, indexes, sdist)
        if stand_in is None:
            raise
        if not indexes.offline_by:
            progress.say(f"warning: using the cached {dist} {stand_in.version}. {error}")
        return stand_in


def _cached(dist: str, version: Version, indexes: Indexes, sdist: bool) -> Source | None:
    for index in indexes.all:
        source = cache.release_entry(dist, version, indexes.route_to(index), sdist).load()
        if source and not index.barred_by:
            return source
    return None


def _stand_in(dist: str, version: Version, indexes: Indexes, sdist: bool) -> Source | None:
    """What will do when no index can be asked: the release itself for a build such as ``+cpu``."""
    for wanted in (version, Version(version.public)):
        for index in indexes.all:
            for route in (indexes.route_to(index), [index.url]):
                if source := cache.release_entry(dist, wanted, route, sdist).load():
                    return source
    return None
