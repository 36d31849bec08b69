"""``vllm-compat doctor``."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
from dataclasses import asdict
from pathlib import Path

from vllm_compat._cli._diagnosis import examine, facts
from vllm_compat._cli._shared import print_json, print_table, printable


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--compilation-config", metavar="JSON", help="the value that you mean to give vLLM"
    )


def _anonymous(text: str) -> str:
    """The report is for pasting, so it leaves out the user's home folder."""
    return re.sub(rf"{re.escape(str(Path.home()))}(?=/\w|/\.)", "~", text)


def run(args: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        found = examine(args.compilation_config)
    findings = [{key: _anonymous(text) for key, text in asdict(f).items()} for f in found]
    environment = {name: value and _anonymous(value) for name, value in facts().items()}
    if args.json:
        print_json({"environment": environment, "findings": findings})
        return int(bool(findings))
    rows = [(name, "not installed" if v is None else v) for name, v in environment.items()]
    print_table(rows[0], rows[1:])
    for finding in findings:
        print(printable(f"\n[{finding['check']}] {finding['cause']}.\n  Fix: {finding['fix']}"))
    print(f"\n{len(findings)} to fix." if findings else "\nNothing is wrong.")
    return int(bool(findings))
