"""``vllm-compat doctor``."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
from pathlib import Path

from vllm_compat._cli._diagnosis import examine, facts
from vllm_compat._cli._diagnosis.problem import Problem
from vllm_compat._cli._shared import print_json, print_table, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compilation-config", metavar="JSON", help="the value that you mean to give vLLM"
    )


def _anonymous(text: str) -> str:
    """The report is for pasting, so it leaves out the user's home folder."""
    return re.sub(rf"{re.escape(str(Path.home()))}(?=/\w|/\.)", "~", text)


def _plain(problem: Problem) -> dict[str, str]:
    return {
        "check": problem.check,
        "cause": _anonymous(problem.cause),
        "fix": _anonymous(problem.fix),
    }


def run(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        found = examine(args.compilation_config)
    findings = [_plain(problem) for problem in found if not problem.is_note]
    notes = [_plain(problem) for problem in found if problem.is_note]
    environment = {name: value and _anonymous(value) for name, value in facts().items()}
    if args.json:
        print_json({"environment": environment, "findings": findings, "notes": notes})
        return int(bool(findings))
    rows = [(name, "not installed" if v is None else v) for name, v in environment.items()]
    print_table(rows[0], rows[1:])
    for note in notes:
        print(printable(f"\nNote: {note['cause']}.\n  {note['fix']}"))
    for finding in findings:
        print(printable(f"\n[{finding['check']}] {finding['cause']}.\n  Fix: {finding['fix']}"))
    print(f"\n{len(findings)} to fix." if findings else "\nNothing is wrong.")
    return int(bool(findings))
