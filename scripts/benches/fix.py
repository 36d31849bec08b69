"""CPU time of `vllm-compat fix --diff` on a published plugin, against that of its scan."""

from __future__ import annotations

import argparse
import json
import os
import tempfile
from pathlib import Path

from benches._cost import Cost, measure

ENV = "dev"
_LIMIT = 2.0
#: Exit status 1 only says that there are findings.
_RUN = "import sys; from vllm_compat._cli import main; sys.exit(main() == 2)"


def main(argv: list[str]) -> int:
    from vllm_compat._fetch import answers_folder, open_source

    parser = argparse.ArgumentParser(prog="scripts/bench fix", description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--plugin", default="vllm-ascend==0.26.0rc1", help="as name==version")
    parser.add_argument("--base", default="0.26.0", help="the vLLM that it was written for")
    parser.add_argument("--vllm", default="0.27.1", help="the vLLM to fix it for")
    args = parser.parse_args(argv)
    plugin = open_source(args.plugin).root
    for version in (args.base, args.vllm):
        open_source(version)  # Fills the cache.

    costs: dict[str, Cost] = {}
    for command in (["scan"], ["fix", "--diff"]):
        with tempfile.TemporaryDirectory() as cache:
            # A cache with the sources in it, and no answers.
            sources = Path(cache, answers_folder().parent.name)
            sources.mkdir()
            for entry in set(answers_folder().parent.iterdir()) - {answers_folder()}:
                (sources / entry.name).symlink_to(entry)
            env = {**os.environ, "VCOMPAT_CACHE": cache}
            words = [*command, str(plugin), "--json", "--offline"]
            words += ["--base", args.base, "--vllm", args.vllm]
            for run in ("first", "repeat"):
                costs[f"{run} {command[0]}"] = measure("-c", _RUN, *words, env=env)

    ratios = {}
    for run in ("first", "repeat"):
        ratios[run] = costs[f"{run} fix"].cpu_seconds / costs[f"{run} scan"].cpu_seconds
    if args.json:
        runs = {name: cost._asdict() for name, cost in costs.items()}
        print(json.dumps({"plugin": args.plugin, "runs": runs, "ratios": ratios, "limit": _LIMIT}))
    else:
        for name, cost in costs.items():
            print("{:18}{:7.1f} s{:7.1f} s CPU{:6.0f} MB".format(name, *cost))
        for run, ratio in ratios.items():
            verdict = "met" if ratio <= _LIMIT else "MISSED"
            print(f"{run + ' fix / scan':18}{ratio:9.2f}  limit {_LIMIT:<5g} {verdict}")
    return int(max(ratios.values()) > _LIMIT)
