"""Time and memory of `vllm-compat scan` on all of vllm-ascend, against loading vLLM with griffe."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benches._cost import GRIFFE, measure

ENV = "dev"
_PACKAGE = "vllm_ascend"
_COPIES = 10


def _copy(root: Path, into: Path, name: str) -> None:
    """The plugin under another name, so that the copies do not import each other."""
    for file in (root / _PACKAGE).rglob("*.py"):
        copy = into / name / file.relative_to(root / _PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes().replace(_PACKAGE.encode(), name.encode()))


def main(argv: list[str]) -> int:
    from vllm_compat._fetch import open_source
    from vllm_compat._select.matrix import load_matrix

    parser = argparse.ArgumentParser(prog="scripts/bench scan", description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--plugin", default="0.23.0", help="the version of vllm-ascend")
    parser.add_argument("--base", default="0.23.0", help="the vLLM that it was written for")
    args = parser.parse_args(argv)
    pinned = load_matrix().pinned
    plugin = open_source(args.plugin, dist="vllm-ascend").root
    open_source(args.base)  # Fills the cache.
    costs = {"griffe": measure("-c", GRIFFE, str(open_source(pinned).root))}
    with tempfile.TemporaryDirectory() as folder:
        # With its findings accepted, a scan that works exits with 0.
        options = "--base", args.base, "--vllm", pinned, "--write-baseline", f"{folder}/known.json"
        scan = "-m", "vllm_compat", "scan", "--json", *options
        costs["scan"] = measure(*scan, str(plugin))
        for number in range(_COPIES):
            _copy(plugin, Path(folder), f"copy_{number}")
        costs["10x the files"] = measure(*scan, folder)

    once, tenfold = costs["scan"], costs["10x the files"]
    results = {
        "scan / griffe": (once.seconds / costs["griffe"].seconds, 0.5),
        "peak MB": (once.megabytes, 1000),
        "10x / 1x time": (tenfold.seconds / once.seconds, _COPIES),
        "10x / 1x memory": (tenfold.megabytes / once.megabytes, _COPIES),
    }
    met = {name: value <= limit for name, (value, limit) in results.items()}
    if args.json:
        targets = {k: {"value": v, "limit": top, "met": met[k]} for k, (v, top) in results.items()}
        runs = {name: cost._asdict() for name, cost in costs.items()}
        print(json.dumps({"plugin": args.plugin, "vllm": pinned, "runs": runs, "targets": targets}))
    else:
        for name, cost in costs.items():
            print("{:18}{:7.1f} s{:7.1f} s CPU{:6.0f} MB".format(name, *cost))
        for name, (value, limit) in results.items():
            print(f"{name:18}{value:9.2f}  limit {limit:<5g} {'met' if met[name] else 'MISSED'}")
    return int(not all(met.values()))
