"""``vllm-compat verify``: is each patch needed on this machine, and does it work?"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from vllm_compat import _settings
from vllm_compat._cli._child import run_job
from vllm_compat._cli._describe import about_vllm
from vllm_compat._cli._shared import add_pack_option, packs_of, print_json, print_table
from vllm_compat._errors import CompatError, shown
from vllm_compat._select.environment import Environment
from vllm_compat._select.selection import STOOD_DOWN, Selection, select

LABELS = {
    "needed": "needed and working",
    "not-needed": "no longer needed",
    "broken": "broken",
    "cannot-run": "cannot run here",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ids", nargs="*", metavar="ID", help="ids or globs (default: every patch)")
    parser.add_argument(
        "--timeout", type=float, default=300, metavar="S", help="seconds for one probe (300)"
    )
    parser.add_argument("--strict", action="store_true", help="also exit 1 for an unneeded patch")
    add_pack_option(parser)


def _probe(patch_id: str, side: str, args: argparse.Namespace) -> dict[str, Any]:
    print(f"{patch_id}: {side}...", file=sys.stderr, flush=True)
    disabled = _settings.words(_settings.DISABLE) + [patch_id] * (side == "unpatched")
    env = {_settings.DISABLE: ",".join(disabled)}
    outcome = run_job(["probe", patch_id, side], args.pack, env, args.timeout)
    if not outcome.report:
        return {"result": "cannot-run", "detail": f"the probe did not start: {outcome.crash}"}
    return {"detail": outcome.crash, **outcome.report}


def _judge_obsolete(
    selection: Selection, subject: Environment, args: argparse.Namespace
) -> tuple[str, str]:
    patch = selection.patch
    removal = selection.reason.removeprefix("no longer needed: ")
    releases = ((variant, subject.version(variant.package)) for variant in patch.changes)
    # A probe is written for the releases in the patch's ranges, and means nothing outside them.
    if patch.probe_function and any(not v.versions or (r and r in v.versions) for v, r in releases):
        unpatched = _probe(patch.id, "unpatched", args)
        if unpatched["result"] == "failed":
            return "broken", f"{removal}, yet the defect remains: {unpatched['detail']}"
        if unpatched["result"] == "passed":
            return "not-needed", f"{removal}, and the probe passes without the patch"
    return "not-needed", f"{removal} (not probed)"


def judge(selection: Selection, subject: Environment, args: argparse.Namespace) -> tuple[str, str]:
    patch = selection.patch
    if selection.state == "obsolete":
        return _judge_obsolete(selection, subject, args)
    if selection.state != "selected":
        return "broken" if selection.refusal else "cannot-run", selection.reason
    if patch.probe_function is None and not selection.edits:
        return "cannot-run", "it has no probe"

    patched = _probe(patch.id, "patched", args)
    status = patched.get("status", {})
    if status.get("state") == "failed" or status.get("reason", "").startswith(STOOD_DOWN):
        return "broken", status["reason"]
    if status.get("state") == "obsolete":
        return "not-needed", status["reason"]
    if status.get("state") == "skipped":
        return "cannot-run", f"{status['reason']}; {_settings.ENABLE}={patch.id} overrides that"
    if status.get("state") == "superseded":
        return "cannot-run", status["reason"]
    if patch.probe_function is None and status:
        return "cannot-run", f"it has no probe, and is {status['state']}: {status['reason']}"
    if patched["result"] != "passed":
        if patched["result"] == "failed":
            return "broken", f"with the patch: {patched['detail']}"
        return "cannot-run", patched["detail"]

    unpatched = _probe(patch.id, "unpatched", args)
    if unpatched["result"] == "failed":
        return "needed", f"without the patch: {unpatched['detail']}"
    if unpatched["result"] == "passed":
        return "not-needed", "the probe passes without the patch"
    return "cannot-run", f"without the patch: {unpatched['detail']}"


def run(args: argparse.Namespace) -> int:
    if not args.timeout > 0:
        raise CompatError("--timeout is a positive number of seconds.")
    subject = Environment()
    selections = select(packs_of(args), subject)
    for pattern in args.ids:
        if not any(_settings.matches(pattern, s.patch.id) for s in selections):
            raise CompatError(
                f"No patch matches {shown(pattern)}. 'vllm-compat list' shows the ids."
            )
    results = []
    for selection in selections:
        if any(_settings.matches(pattern, selection.patch.id) for pattern in args.ids or ["all"]):
            verdict, detail = judge(selection, subject, args)
            results.append({"id": selection.patch.id, "verdict": verdict, "detail": detail})
    if args.json:
        print_json({"vllm": about_vllm(subject), "results": results})
    else:
        rows = [(r["id"], LABELS[r["verdict"]], r["detail"][:400]) for r in results]
        print_table(("PATCH", "VERDICT", "DETAIL"), rows)
    failing = ("broken", "not-needed") if args.strict else ("broken",)
    return int(any(result["verdict"] in failing for result in results))
