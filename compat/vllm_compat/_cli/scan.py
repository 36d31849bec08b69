"""``vllm-compat scan``"""

from __future__ import annotations

import argparse
import os
import sys
from pathlib import Path

from vllm_compat._audit import accepted
from vllm_compat._audit.scan import SHELF_LIMIT, Scan, mark_failures
from vllm_compat._cli._plugin_options import add_plugin_options, open_plugin, open_upgrade
from vllm_compat._contacts.files import read_plugin
from vllm_compat._errors import CompatError
from vllm_compat._fix.migration import migrated_pack
from vllm_compat._fix.upgrading import mark_fixable
from vllm_compat._fix.writing import write_whole
from vllm_compat._report.escaping import plain
from vllm_compat._report.formats import FORMATS, print_report
from vllm_compat._upstream.release import open_shelf


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the plugin: a folder, wheel, sdist or name==version")
    add(
        "--vllm",
        metavar="V",
        action="append",
        help="a release, wheel or checkout (repeats; default: latest, or the base if given)",
    )
    add(
        "--format",
        choices=list(FORMATS),
        default="text",
        help="markdown is for a pull request, github for a workflow, sarif for code scanning",
    )
    add("--detail", action="store_true", help="also list what does not fail, with upstream's diffs")
    add("--html", metavar="FILE", type=Path, help="also write a self-contained HTML report")
    add("--sarif", metavar="FILE", type=Path, help="also write SARIF, for code scanning")
    add("--strict", action="store_true", help="also exit with 1 for body, unknown and on_base")
    add("--baseline", metavar="FILE", type=Path, help="fail only on findings not in this file")
    add("--write-baseline", metavar="FILE", type=Path, help="accept today's findings into a file")
    add("--emit-pack", metavar="FILE", type=Path, help="write the patches as a pack")
    add_plugin_options(parser)


def run(args: argparse.Namespace) -> int:
    _check_paths(args)
    baseline = accepted.read_baseline(args.baseline) if args.baseline else None
    source = open_plugin(args.source, args)
    subject = args.source if os.path.exists(args.source) else source.label
    with open_shelf(SHELF_LIMIT) as shelf:
        plugin = read_plugin(source, args.exclude, tests=args.tests)
        base, reason, releases = open_upgrade(source, args.vllm, args, shelf)
        scan = Scan(plugin, base, releases)
        audit = scan.audit(subject, strict=args.strict)
        audit.base_reason = reason
        accepted.accept_comments(plugin, audit.findings)
        mark_fixable(scan, audit)
        pack = migrated_pack(scan, args) if args.emit_pack else None
    form = "json" if args.json else args.format
    if not (form == "text" and sys.stdout.isatty()):  # There the report itself says it.
        for place, message in dict.fromkeys(plugin.gaps):
            print(plain(f"warning: {place}: {message}"), file=sys.stderr)

    if args.write_baseline:
        baseline = accepted.baseline_of(audit.findings)
        _write(args.write_baseline, accepted.baseline_text(baseline))
    if baseline is not None:
        audit.fixed = accepted.accept_baseline(baseline, audit.findings)
    mark_failures(audit)
    if pack:
        _write(args.emit_pack, pack)
    if args.html:
        _write(args.html, FORMATS["html"](audit, True))
    if args.sarif:
        _write(args.sarif, FORMATS["sarif"](audit, True))
    print_report(audit, form, detail=args.detail)
    return int(audit.fails)


def _check_paths(args: argparse.Namespace) -> None:
    """Refuse before the scan rather than after it."""
    paths = [path for path in (args.html, args.sarif, args.write_baseline, args.emit_pack) if path]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise CompatError(f"Cannot write {path}. Give a file in a folder that exists.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise CompatError("Give --html, --sarif, --write-baseline and --emit-pack a file each.")
    if args.emit_pack and args.emit_pack.exists():
        raise CompatError(f"{args.emit_pack} exists, and may hold your edits. Give a new file.")


def _write(path: Path, text: str) -> None:
    write_whole(path, text.encode("utf-8", "backslashreplace"))
    print(plain(f"Wrote {path}"), file=sys.stderr)
