"""The options by which `scan` and `fix` are given a plugin, its base and other releases."""

from __future__ import annotations

import argparse
import os
from typing import NamedTuple

from vllm_compat._errors import CompatError
from vllm_compat._fetch import Source, add_source_options, infer_base, open_sources
from vllm_compat._fetch.source import parse_version
from vllm_compat._upstream.release import Release, Shelf
from vllm_compat._upstream.releases import vllm_release


class OpenedReleases(NamedTuple):
    base: Release
    #: Where the base was read from. Empty if it was given.
    reason: str
    releases: list[Release]


def add_plugin_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--base", metavar="V", help="the vLLM that the plugin was written for (default: inferred)")
    add("--exclude", metavar="GLOB", action="append", default=[], help="skip files (repeats)")
    add("--tests", action="store_true", help="also read tests/ folders and conftest.py")
    add_source_options(parser)


def open_plugin(spec: str, args: argparse.Namespace) -> Source:
    if os.path.exists(spec):
        spec = os.path.join(".", spec)
    elif parse_version(spec) or spec in ("latest", "installed"):
        raise CompatError("SOURCE is the plugin. Give its folder, wheel, sdist or name==version.")
    return open_sources([spec], args)[0]


def open_upgrade(
    plugin: Source, wanted: list[str] | None, args: argparse.Namespace, shelf: Shelf
) -> OpenedReleases:
    """With no release wanted, that is the base if it was given, and else the newest."""
    base, reason = (args.base, "") if args.base else infer_base(plugin)
    try:
        sources = open_sources([base, *(wanted or [args.base or "latest"])], args)
    except CompatError as error:
        if not reason:
            raise
        raise CompatError(f"{reason} {error}") from error  # A wrong guess explains its own error.
    by_label: dict[str, Release] = {}
    for source in sources:
        by_label.setdefault(source.label, vllm_release(shelf, source))
    releases = [by_label[label] for label in dict.fromkeys(s.label for s in sources[1:])]
    return OpenedReleases(by_label[sources[0].label], reason, releases)
