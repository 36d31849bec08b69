"""``vllm-compat list``."""

from __future__ import annotations

import argparse
import shutil
import sys
import textwrap
from collections import Counter
from typing import Any

from vllm_compat import _settings
from vllm_compat._cli._describe import (
    about_vllm,
    add_release_option,
    record,
    subject_for,
    version_note,
)
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json, print_table, printable
from vllm_compat._errors import CompatError, shown
from vllm_compat._select.selection import select

_HEADER = ("PATCH", "STATE", "DETAIL")
_Row = tuple[str, str, str]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="ids or globs (default: every patch)")
    view = parser.add_mutually_exclusive_group()
    add_release_option(view)
    view.add_argument(
        "--apply", action="store_true", help="really apply them in a child process, importing vLLM"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="show every detail of every patch"
    )
    add_pack_option(parser)


def _applied(args: argparse.Namespace) -> dict[str, Any]:
    from vllm_compat._cli._child import run_job

    print("Applying the patches in a child process...", file=sys.stderr)
    outcome = run_job(["apply"], args.pack, {}, timeout=900)
    if not outcome.report and outcome.crash:
        raise CompatError(f"Could not apply: {outcome.crash}. Try 'vllm-compat doctor'.")
    return outcome.report


def _matching(patches: list[dict[str, Any]], patterns: list[str]) -> list[dict[str, Any]]:
    for pattern in patterns:
        if not any(_settings.matches(pattern, patch["id"]) for patch in patches):
            raise CompatError(
                f"No patch matches {shown(pattern)}. 'vllm-compat list' shows the ids."
            )
    wanted = patterns or ["all"]
    return [p for p in patches if any(_settings.matches(pattern, p["id"]) for pattern in wanted)]


def run(args: argparse.Namespace) -> int:
    subject = subject_for(args.vllm)
    vllm = about_vllm(subject)
    patches = [record(selection) for selection in select(packs_of(args), subject)]
    patches = _matching(patches, args.ids)
    if args.apply:
        live = _applied(args)
        patches = [{**patch, **live.get(patch["id"], {})} for patch in patches]
    notes = [note] if (note := version_note(subject)) else []
    if args.json:
        print_json({"vllm": vllm, "patches": patches, "notes": notes})
    else:
        counts = Counter(patch["state"] for patch in patches)
        totals = ", ".join(f"{count} {state}" for state, count in counts.most_common())
        print(f"vLLM {vllm['version'] or '-'} ({vllm['source']}): {totals or 'no patches'}\n")
        print_table(_HEADER, _details(patches) if args.verbose else _summaries(patches))
        for note in notes:
            print(f"\n{printable(note)}")
    return int(any(patch["state"] == "failed" for patch in patches))


def _summaries(patches: list[dict[str, Any]]) -> list[_Row]:
    """One line for each patch. On a terminal, what would wrap is cut."""
    rows = []
    for patch in patches:
        detail = patch["reason"].partition("\n")[0]
        if count := len(patch.get("warnings", ())):
            detail = f"{count} warning{'s' * (count > 1)}, see -v; {detail}"
        rows.append((patch["id"], patch["state"], detail))
    if not sys.stdout.isatty():
        return rows
    taken = sum(max(len(row[column]) for row in (_HEADER, *rows)) + 2 for column in (0, 1))
    room = max(shutil.get_terminal_size().columns - taken, 30)
    return [
        (id, state, textwrap.shorten(text, room, placeholder=" ...")) for id, state, text in rows
    ]


def _details(patches: list[dict[str, Any]]) -> list[_Row]:
    rows = []
    for patch in patches:
        first, *lines = patch["reason"].split("\n")
        lines += [f"warning: {warning}" for warning in patch.get("warnings", ())]
        lines.append(f"why: {patch['why']}")
        lines += [f"on {target}" for target in patch["targets"]]
        lines += [f"skips {path}" for path in patch["skipped_files"]]
        lines.append(f"until {patch['remove_when']}")
        rows.append((patch["id"], patch["state"], first))
        rows += [("", "", line) for line in lines]
    return rows
