"""``vllm-compat check``"""

from __future__ import annotations

import argparse

from vllm_compat._cli._shared import add_pack_option, packs_of, print_json
from vllm_compat._errors import CompatError
from vllm_compat._fetch import open_sources
from vllm_compat._static.check import output
from vllm_compat._static.check.columns import add_release_options, columns_of, distributions
from vllm_compat._static.check.run import check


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
        choices=[*output.FORMATS, "json"],
        default="text",
        help="markdown is for a pull request, and github gives workflow annotations",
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
    columns = columns_of(args, distributions(patches))
    report = check(packs, columns, lambda dist, name: open_sources([name], args, dist=dist)[0])
    if args.json or args.format == "json":
        print_json(output.as_json(report))
    else:
        print(output.FORMATS[args.format](report, args.strict))
    return int(report.fails(args.strict))
