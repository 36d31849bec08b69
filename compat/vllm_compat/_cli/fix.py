"""``vllm-compat fix``"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

from vllm_compat._audit.scan import SHELF_LIMIT
from vllm_compat._cli._plugin_options import add_plugin_options, open_plugin, open_upgrade
from vllm_compat._cli._shared import print_json
from vllm_compat._contacts.files import read_plugin
from vllm_compat._errors import CompatError, shown
from vllm_compat._fetch import open_sources
from vllm_compat._fix.draft import EditedPlugin, Mend
from vllm_compat._fix.pruning import prune
from vllm_compat._fix.settling import Settlement
from vllm_compat._fix.timeline import Timeline
from vllm_compat._fix.upgrading import upgrade
from vllm_compat._report.escaping import plain
from vllm_compat._rules._finding import Finding
from vllm_compat._upstream.release import open_shelf
from vllm_compat._upstream.releases import vllm_release

_MAX_DIFF_LINES = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="the plugin, which is edited in place")
    goal = parser.add_mutually_exclusive_group(required=True)
    goal.add_argument("--vllm", metavar="V", help="make it work on this release too")
    goal.add_argument("--oldest", metavar="V", help="remove what only older releases need")
    parser.add_argument("--diff", action="store_true", help="print a patch, and write nothing")
    add_plugin_options(parser)


def run(args: argparse.Namespace) -> int:
    if not Path(args.folder).is_dir():
        raise CompatError(f"{shown(args.folder)} is not a folder. Give the plugin's checkout.")
    if args.oldest and args.base:
        raise CompatError("--base goes with --vllm. --oldest is the new base, and needs no other.")
    source = open_plugin(args.folder, args)
    with open_shelf(SHELF_LIMIT) as shelf:
        files = read_plugin(source, args.exclude, tests=args.tests)
        plugin = EditedPlugin(files, Path(args.folder))
        if args.oldest:
            oldest = vllm_release(shelf, open_sources([args.oldest], args)[0])
            outcome = prune(plugin, Timeline(oldest, args))
        else:
            base, reason, [release] = open_upgrade(source, [args.vllm], args, shelf)
            if reason:
                print(plain(reason), file=sys.stderr)
            outcome = upgrade(plugin, base, release)
    result = outcome.scanned.plugin
    if not args.diff:
        result.write()
    if args.json:
        print_json(_as_json(outcome, args.diff))
    elif args.diff:
        sys.stdout.buffer.write(result.diff())
        print(_as_text(outcome, "Would change"), file=sys.stderr)
    else:
        print(_as_text(outcome, "Changed"))
    return int(bool(outcome.left or outcome.notes or outcome.dropped))


def _as_json(outcome: Settlement, is_dry: bool) -> dict[str, Any]:
    def of_mend(mend: Mend) -> dict[str, Any]:
        return {**mend.place._asdict(), "fixer": mend.fixer, "detail": mend.what}

    plugin, audit = outcome.scanned.plugin, outcome.scanned.audit
    left = [{**place._asdict(), "detail": text} for place, text in outcome.notes]
    for finding in outcome.left:
        about = {"target": finding.target, "detail": finding.detail, "next_step": finding.next_step}
        left.append({**finding.place._asdict(), **about, "diff": "\n".join(_upstream(finding))})
    return {
        "version": 1,
        "releases": audit.labels,
        "written": not is_dry,
        "files": sorted(plugin.changes),
        "edits": [of_mend(mend) for mend in outcome.made],
        "dropped": [{**of_mend(mend), "reason": why} for mend, why in outcome.dropped.items()],
        "left": left,
        "diff": plugin.diff().decode("utf-8", "surrogateescape"),
    }


def _upstream(finding: Finding) -> list[str]:
    """Upstream's diff, or else the head of the definition as it was and as it is."""
    if finding.diff or not finding.change:
        return (finding.diff or "").splitlines()
    excerpts = {"-": finding.change.old, "+": finding.change.new}
    return [f"{sign}{e.text}  # {e.file}:{e.line}" for sign, e in excerpts.items() if e]


def _as_text(outcome: Settlement, verb: str) -> str:
    lines = [f"{mend.place}  {mend.what}" for mend in sorted(outcome.made, key=lambda m: m.place)]
    if outcome.dropped:
        lines += ["", "Not made"]
    for mend, why in outcome.dropped.items():
        lines += [f"  {mend.place}  {mend.what}", f"      {why}"]
    if outcome.left or outcome.notes:
        lines += ["", "To do by hand"]
    lines += [f"  {place}  {text}" for place, text in outcome.notes]
    shown_once = set()
    for finding in sorted(outcome.left, key=lambda finding: finding.place):
        lines += [f"  {finding.place}  {finding.target}", f"      {finding.detail}"]
        if finding.change not in shown_once:
            diff = _upstream(finding)
            if len(diff) > _MAX_DIFF_LINES:
                diff[_MAX_DIFF_LINES:] = ["... --json has the rest."]
            lines += [f"        {line}" for line in diff]
        shown_once |= {finding.change} - {None}
    files, count = len(outcome.scanned.plugin.changes), len(outcome.left) + len(outcome.notes)
    count = count or len(outcome.dropped)
    rest = f"{count} left to do by hand." if count else "Nothing is left to do by hand."
    lines += ["", f"{verb} {files} file{'s' * (files != 1)}. {rest}"]
    return "\n".join(plain(line).replace("\n", "\\n") for line in lines).lstrip("\n")
