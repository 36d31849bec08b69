"""What the commands have in common."""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence

from vllm_compat._select.packs import Pack, load_packs

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def add_pack_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pack",
        action="append",
        metavar="MODULE",
        help="use only this pack (repeats); it may also lie in the current folder",
    )


def packs_of(args: argparse.Namespace) -> list[Pack]:
    if args.pack:
        sys.path.append(os.getcwd())
    with contextlib.redirect_stdout(sys.stderr):  # A pack that prints must not spoil the JSON.
        return load_packs(args.pack)


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def printable(text: str) -> str:
    """Text from elsewhere, with the characters that could steer a terminal made visible."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Aligned columns. On a terminal the last one wraps, between words only."""
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)][:-1]
    indent = sum(widths) + 2 * len(widths)
    room = max(shutil.get_terminal_size().columns - indent, 30) if sys.stdout.isatty() else 10**6
    for *cells, last in table:
        lines = textwrap.wrap(last, room, break_long_words=False, break_on_hyphens=False)
        start = "".join(cell.ljust(width + 2) for cell, width in zip(cells, widths, strict=True))
        print((start + f"\n{' ' * indent}".join(lines)).rstrip())
