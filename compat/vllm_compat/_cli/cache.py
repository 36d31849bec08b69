"""``vllm-compat cache``: show or clear the fetched sources, and the answers about them."""

from __future__ import annotations

import argparse
import shutil
import sys

from vllm_compat._cli._shared import print_json, print_table
from vllm_compat._fetch import cache
from vllm_compat._fetch.source import Progress, megabytes


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="delete every cached source and answer"
    )


def run(args: argparse.Namespace) -> int:
    found = [(entry, entry.load(), entry.size()) for entry in cache.entries()]
    answers = cache.size_of(cache.answers_folder())
    total = answers + sum(size for _, _, size in found)
    records = [
        {"dist": s.dist, "version": s.version, "label": s.label, "path": str(s.root), "bytes": size}
        for _, s, size in found
        if s
    ]
    if args.clear:
        for entry, _, _ in found:
            entry.remove(Progress(sys.stderr))
        shutil.rmtree(cache.answers_folder(), ignore_errors=True)
    if args.json:
        key = "removed" if args.clear else "sources"
        print_json(
            {"folder": str(cache.folder()), "bytes": total, "answer_bytes": answers, key: records}
        )
        return 0
    if records and not args.clear:
        rows = [(s.dist, s.label, megabytes(size)) for _, s, size in found if s]
        print_table(("Distribution", "Source", "Size"), rows)
        print()
    count = f"{len(records)} source{'s' * (len(records) != 1)}, {megabytes(total)}"
    if answers:
        count += f" with {megabytes(answers)} of stored answers"
    print(f"Removed {count}, from" if args.clear else f"{count}, in", cache.folder())
    return 0
