"""``vllm-compat history``"""

from __future__ import annotations

import argparse
import textwrap
from dataclasses import asdict

from packaging.utils import canonicalize_name

from vllm_compat._audit.check import SHELF_LIMIT
from vllm_compat._audit.ranges import span
from vllm_compat._cli._releases import add_release_options, releases_of
from vllm_compat._cli._shared import print_json
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._report.escaping import plain
from vllm_compat._upstream.history import history, parse_symbol
from vllm_compat._upstream.moves import moved_to
from vllm_compat._upstream.release import open_shelf


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("symbol", metavar="SYMBOL", help="module:Class.name, or a module")
    parser.add_argument("--diff", action="store_true", help="show each change")
    add_release_options(parser)


def run(args: argparse.Namespace) -> int:
    root = Target.parse(args.symbol, allow_module=True).root
    args.matrix = args.matrix or not (args.vllm or args.others)
    with open_shelf(SHELF_LIMIT) as shelf:
        releases = [r for r in releases_of(args, shelf, {canonicalize_name(root)}) if r.holds(root)]
        if not releases:
            raise CompatError(f"No release given holds {root}. Name one with --with NAME==VERSION.")
        target = parse_symbol(args.symbol, releases)
        events, labels = history(target, releases), [release.label for release in releases]
        if not events:
            similar = moved_to(releases[-1], target, None)
            advice = f"Did you mean {similar}?" if similar else "Check its spelling."
            raise CompatError(plain(f"{target} is not in {span(labels)}. {advice}"))
    if args.json:
        print_json({"symbol": str(target), "releases": labels, "events": [*map(asdict, events)]})
        return 0
    print(plain(f"{target} in {span(labels)}"))
    width = max(len(event.vllm) for event in events)
    for event in events:
        print(plain(f"{event.vllm:{width}}  {event.event:9}  {event.detail}"))
        if args.diff and event.diff:
            print(plain(textwrap.indent(event.diff, "    ")))
    return 0
