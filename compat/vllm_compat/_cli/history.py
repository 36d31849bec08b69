"""``vllm-compat history``"""

from __future__ import annotations

import argparse
import textwrap
from dataclasses import asdict

from packaging.utils import canonicalize_name

from vllm_compat._cli._shared import print_json
from vllm_compat._declare.target import Target
from vllm_compat._errors import CompatError
from vllm_compat._static.check.columns import add_release_options, columns_of
from vllm_compat._static.history import history, parse_symbol
from vllm_compat._static.moves import find_move
from vllm_compat._static.render import plain, span


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("symbol", metavar="SYMBOL", help="module:Class.name, or a module")
    parser.add_argument("--diff", action="store_true", help="show each change")
    add_release_options(parser)


def run(args: argparse.Namespace) -> int:
    root = Target.parse(args.symbol, allow_module=True).root
    args.matrix = args.matrix or not (args.vllm or args.others)
    columns = [c for c in columns_of(args, {canonicalize_name(root)}) if c.holds(root)]
    if not columns:
        raise CompatError(f"No release given holds {root}. Name one with --with NAME==VERSION.")
    target = parse_symbol(args.symbol, columns)
    events, labels = history(target, columns), [column.label for column in columns]
    if not events:
        similar = find_move(columns[-1].open(), target)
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
