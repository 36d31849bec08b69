"""``vllm-compat check``"""

from __future__ import annotations

import argparse

from vllm_compat._audit.check import SHELF_LIMIT, check
from vllm_compat._cli._releases import add_release_options, distributions, releases_of
from vllm_compat._cli._shared import add_pack_option, packs_of
from vllm_compat._errors import CompatError
from vllm_compat._fetch import open_sources
from vllm_compat._report.formats import FORMATS, print_report
from vllm_compat._upstream.release import open_shelf


def configure(parser: argparse.ArgumentParser) -> None:
    add_release_options(parser)
    add_pack_option(parser)
    parser.add_argument(
        "--strict",
        action="store_true",
        help="also exit with 1 for body, obsolete, unknown, a gap or a deletable patch",
    )
    parser.add_argument(
        "--format",
        choices=list(FORMATS),
        default="text",
        help="markdown is for a pull request, github for a workflow, sarif for code scanning",
    )


def run(args: argparse.Namespace) -> int:
    if not (args.vllm or args.matrix or args.others):
        raise CompatError("Say what to check against: --vllm 0.35.0, --vllm PATH or --matrix.")
    packs = packs_of(args)
    patches = [patch for pack in packs for patch in pack.patches]
    if not patches:
        raise CompatError(
            "The packs hold no patch. Name the module that declares them with --pack."
        )
    with open_shelf(SHELF_LIMIT) as shelf:
        releases = releases_of(args, shelf, distributions(patches))
        audit = check(
            packs,
            releases,
            lambda dist, name: open_sources([name], args, dist=dist)[0],
            strict=args.strict,
        )
    print_report(audit, "json" if args.json else args.format, detail=True)
    return int(audit.fails)
