"""show which CPUs each NPU's worker is bound to, and why"""

from __future__ import annotations

import argparse
import json
import os
import sys
from typing import Any

from vllm_compat import CompatError
from vllm_compat_patches.affinity.cpulist import format_list, parse_list
from vllm_compat_patches.affinity.host import survey
from vllm_compat_patches.affinity.plan import make_plan, why_unbound

_HEADINGS = {
    "rank": "RANK",
    "npu": "NPU",
    "physical": "PHYSICAL",
    "pcie": "PCIE",
    "node": "NODE",
    "cpus": "CPUS",
    "source": "FROM",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpus",
        metavar="LIST",
        help="plan for this CPU set, such as 0-47, and not the current one",
    )


def _allowed(text: str | None) -> frozenset[int] | None:
    if text is None:
        if not hasattr(os, "sched_getaffinity"):
            raise CompatError("CPU affinity needs Linux. To see a plan here, give --cpus.")
        return None
    try:
        if cpus := parse_list(text):
            return cpus
        raise ValueError("the list is empty")
    except ValueError as error:
        raise CompatError(f"--cpus: {error}. Write it like 0-23,48-71.") from None


def _print(report: dict[str, Any]) -> None:
    for warning in report["warnings"]:
        print(f"vllm-compat: warning: {warning}", file=sys.stderr)
    print(f"Allowed CPUs: {report['allowed_cpus']}")
    if not report["devices"]:
        print("No NPU to bind.")
        return
    print(f"NPUs: {report['host_npus']} on the host, from {report['devices_from']}")
    print(f"Visible: {len(report['devices'])}, by {report['visible_from']}\n")
    table = [
        ["-" if row[key] is None else str(row[key]) for key in _HEADINGS]
        for row in (_HEADINGS, *report["devices"])
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for device in report["devices"]:
        if device["unbound"]:
            print(f"Without --numa-bind, rank {device['rank']} stays unbound: {device['unbound']}.")


def run(args: argparse.Namespace) -> int:
    host = survey(allowed=_allowed(args.cpus))
    plan = make_plan(host)
    report = {
        "allowed_cpus": format_list(host.allowed),
        "host_npus": len(host.devices),
        "devices_from": host.source if host.devices else None,
        "visible_from": plan.chosen_by,
        "devices": [
            {
                "rank": rank,
                "npu": share.device.logical,
                "physical": share.device.physical,
                "pcie": share.device.address,
                "node": share.device.node,
                "cpus": format_list(share.cpus),
                "source": share.device.source,
                "unbound": why_unbound(host, share),
            }
            for rank, share in enumerate(plan.shares)
        ],
        "warnings": plan.warnings,
    }
    if args.json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)
    return 0
