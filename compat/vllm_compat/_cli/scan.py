"""``vllm-compat scan``"""

from __future__ import annotations

import argparse
import gc
import os
import sys
from pathlib import Path

from vllm_compat._cli._shared import print_json
from vllm_compat._contacts.files import read_plugin
from vllm_compat._errors import CompatError
from vllm_compat._fetch import add_source_options, open_sources
from vllm_compat._fetch.source import parse_version
from vllm_compat._scan import accepted, output
from vllm_compat._scan.audit import audit
from vllm_compat._scan.findings import findings_of
from vllm_compat._scan.page import as_html
from vllm_compat._scan.starter import starter_pack
from vllm_compat._static import render
from vllm_compat._static.snapshot import without_collection


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="the plugin: a folder, wheel, sdist or name==version")
    add("--base", metavar="V", required=True, help="the vLLM that the plugin was written for")
    add(
        "--vllm",
        metavar="V",
        action="append",
        help="a release, wheel or checkout to judge it on (repeats; default: the base)",
    )
    add("--format", choices=[*output.FORMATS, "html", "json"], default="text")
    add("--detail", action="store_true", help="list every finding, with upstream's diffs")
    add("--html", metavar="FILE", type=Path, help="also write a self-contained HTML report")
    add("--strict", action="store_true", help="also exit with 1 for body and unknown")
    add("--baseline", metavar="FILE", type=Path, help="fail only on findings not in this file")
    add("--write-baseline", metavar="FILE", type=Path, help="accept today's findings into a file")
    add("--emit-pack", metavar="FILE", type=Path, help="write starter Patch declarations")
    add("--exclude", metavar="GLOB", action="append", default=[], help="skip files (repeats)")
    add("--tests", action="store_true", help="also scan tests/ folders and conftest.py")
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    _check_paths(args)
    baseline = accepted.read_baseline(args.baseline) if args.baseline else None
    is_path = os.path.exists(args.source)
    if not is_path and (parse_version(args.source) or args.source in ("latest", "installed")):
        raise CompatError("SOURCE is the plugin. Give its folder, wheel, sdist or name==version.")
    (source,) = open_sources([os.path.join(".", args.source) if is_path else args.source], args)
    base, *releases = open_sources([args.base, *(args.vllm or [args.base])], args)
    with without_collection():
        plugin = read_plugin(source, args.exclude, tests=args.tests)
        result = audit(args.source if is_path else source.label, plugin, base, releases)
        findings = findings_of(result)
        pack = starter_pack(result) if args.emit_pack else None
        gc.freeze()  # Or the collector would now spend seconds on the syntax trees.
    for place, message in dict.fromkeys(plugin.gaps):
        print(render.plain(f"warning: {place}: {message}"), file=sys.stderr)

    report = output.Report(result, findings, source.root, args.strict, args.detail)
    accepted.accept_comments(plugin, findings)
    if args.write_baseline:
        baseline = accepted.baseline_of(findings)
        _write(args.write_baseline, accepted.baseline_text(baseline))
    if baseline is not None:
        report.fixed = accepted.accept_baseline(baseline, findings)
    if pack:
        _write(args.emit_pack, pack)
    if args.html:
        _write(args.html, as_html(report))
    if args.json or args.format == "json":
        print_json(output.as_json(report))
    else:
        print({**output.FORMATS, "html": as_html}[args.format](report))
    return int(bool(report.failing))


def _check_paths(args: argparse.Namespace) -> None:
    """Refuse before the scan rather than after it."""
    paths = [path for path in (args.html, args.write_baseline, args.emit_pack) if path]
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise CompatError(f"Cannot write {path}. Give a file in a folder that exists.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise CompatError("Give --html, --write-baseline and --emit-pack a file each.")
    if args.emit_pack and args.emit_pack.exists():
        raise CompatError(f"{args.emit_pack} exists, and may hold your edits. Give a new file.")


def _write(path: Path, text: str) -> None:
    if path.exists() and not path.is_file():  # Such as /dev/stdout, which must not be replaced.
        path.write_text(text, encoding="utf-8")
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path.resolve())
    finally:
        draft.unlink(missing_ok=True)
    print(render.plain(f"Wrote {path}"), file=sys.stderr)
