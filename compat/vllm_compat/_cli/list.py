"""``vllm-compat list``."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from typing import Any

from vllm_compat._cli._describe import (
    about_vllm,
    add_release_option,
    record,
    subject_for,
    version_note,
)
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json, print_table, printable
from vllm_compat._errors import CompatError
from vllm_compat._select.selection import select


def configure(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
    subject = subject_for(args.vllm)
    vllm = about_vllm(subject)
    patches = [record(selection) for selection in select(packs_of(args), subject)]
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
        print_table(("PATCH", "STATE", "DETAIL"), [r for p in patches for r in _rows(p, args)])
        for note in notes:
            print(f"\n{printable(note)}")
    return int(any(patch["state"] == "failed" for patch in patches))


def _rows(patch: dict[str, Any], args: argparse.Namespace) -> list[tuple[str, str, str]]:
    details = [f"warning: {warning}" for warning in patch.get("warnings", ())]
    if args.verbose:
        details.append(f"why: {patch['why']}")
    if args.verbose or patch["state"] not in ("skipped", "obsolete"):
        details += [f"on {target}" for target in patch["targets"]]
        details.append(f"until {patch['remove_when']}")
    return [(patch["id"], patch["state"], patch["reason"]), *(("", "", d) for d in details)]
