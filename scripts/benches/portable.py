"""The portable kernels beside Triton's interpreter, vllm-ascend's 310P port and one argmax."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lib.stages import print_grid

ENV = "0.35.0"
#: The least speed-up over the interpreter, and the most of a real model's step that may be ours.
SPEEDUP, SHARE = {"greedy": 4, "random": 20}, 0.05
Row = dict[str, Any]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench portable", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument("--only", choices=("functions", "engine"), help="measure one of the two")
    args = parser.parse_args(argv)
    report: dict[str, list[Row]] = {}
    if args.only != "engine":
        report |= child("_portable_functions", triton=False)
    if args.only != "functions":
        report |= {"steps": list(steps()), "shares": list(shares())}
    if args.json:
        print(json.dumps(report, indent=2))
        return 0
    for rows in report.values():
        print_grid([list(rows[0]), *([str(value) for value in row.values()] for row in rows)])
    print("\nCPU time of one thread. The vocabulary is 151,936, but for SmolLM2's own of 49,152.")
    return 0


def child(module: str, *arguments: str, triton: bool) -> Any:
    """vLLM decides about Triton on import, so each measurement has a process of its own."""
    from vllm_compat.testing import reference_environment

    in_process = {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_LEVEL": "ERROR"}
    env = os.environ | reference_environment(triton=triton) | in_process
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.json")
        command = [sys.executable, "-m", f"benches.{module}", str(result), *arguments]
        if subprocess.run(command, env=env, stdout=sys.stderr).returncode:
            raise SystemExit(f"benches.{module} failed: see its message above.")
        return json.loads(result.read_text())


def steps() -> Iterator[Row]:
    interpreted, portable = (child("_portable_engine", "tiny", triton=t) for t in (True, False))
    for theirs, ours in zip(interpreted, portable, strict=True):
        if theirs["tokens"] != ours["tokens"]:
            raise SystemExit(f"The interpreter gives other tokens for {ours['case']} requests.")
        speedup = round(theirs["ms"] / ours["ms"], 1)
        yield {
            "step of a two-layer model": ours["case"],
            "requests": ours["requests"],
            "ms": ours["ms"],
            "interpreted_ms": theirs["ms"],
            "speedup": speedup,
            "meets_target": speedup >= SPEEDUP[ours["case"]],
        }


def shares() -> Iterator[Row]:
    for row in child("_portable_engine", "SmolLM2", triton=False):
        share = round(row["our_ms"] / row["ms"], 3)
        yield {
            "step of SmolLM2": row["case"],
            **{key: row[key] for key in ("requests", "ms", "our_ms")},
            "share": share,
            "meets_target": share <= SHARE,
        }
