"""Time, memory and download size of `vllm-compat check`, against loading vLLM with griffe."""

from __future__ import annotations

import argparse
import ast
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benches._cost import GRIFFE, measure

ENV = "dev"
_COLD = """
import sys
from vllm_compat._fetch import open_source
source = open_source(sys.argv[1])
print(source.fetched_bytes / source.archive_bytes)
"""
_PATCH = """
p{n} = Patch("p{n}", why="To be timed.", remove_when=exists("{target}_fixed"))
p{n}.replace("{target}", lambda {names}: None)
"""


def _patches(root: Path, count: int) -> list[str]:
    """Replacements of methods drawn at random, each in a module of its own: the worst case."""
    chance, found = random.Random(0), []
    files = sorted(root.glob("vllm/**/[!_]*.py"))
    for file in chance.sample(files, len(files)):
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        methods = [
            (f"{module}:{cls.name}.{node.name}", [argument.arg for argument in node.args.args])
            for cls in ast.parse(file.read_bytes()).body
            if isinstance(cls, ast.ClassDef)
            for node in cls.body
            if isinstance(node, ast.FunctionDef) and not node.decorator_list
        ]
        if methods and module.replace(".", "").isidentifier():
            target, names = chance.choice(methods)
            names = [*(f"{name}=None" for name in names), "*args_", "**kwargs_"]
            found.append(_PATCH.format(n=len(found), target=target, names=", ".join(names)))
        if len(found) == count:
            break
    return found


def main(argv: list[str]) -> int:
    from vllm_compat._fetch import open_source
    from vllm_compat._select.matrix import load_matrix

    parser = argparse.ArgumentParser(prog="scripts/bench check", description=__doc__)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    pinned = load_matrix().pinned
    root, check = open_source(pinned).root, ("-m", "vllm_compat", "check")
    measure(*check, "--matrix")  # Fills the cache.
    costs = {
        "griffe": measure("-c", GRIFFE, str(root)),
        "one release": measure(*check, "--vllm", pinned, repeats=3),
        "matrix": measure(*check, "--matrix"),
    }
    with tempfile.TemporaryDirectory() as folder:
        patches = _patches(root, 200)
        for count in (20, 200):
            text = "from vllm_compat import Patch, exists\n" + "".join(patches[:count])
            Path(folder, f"pack_{count}.py").write_text(text)
            words = (*check, "--vllm", pinned, "--pack", f"pack_{count}")
            costs[f"{count} patches"] = measure(*words, cwd=folder, repeats=2)
        env = {**os.environ, "VCOMPAT_CACHE": folder}
        moved = float(subprocess.check_output([sys.executable, "-c", _COLD, pinned], env=env))

    seconds = {name: cost.seconds for name, cost in costs.items()}
    peak = max(cost.megabytes for name, cost in costs.items() if name != "griffe")
    results = {
        "one release / griffe": (seconds["one release"] / seconds["griffe"], 1 / 20),
        "matrix / griffe": (seconds["matrix"] / seconds["griffe"], 1),
        "cold bytes / wheel": (moved, 0.15),
        "peak MB": (peak, 500),
        "200 patches / 20": (seconds["200 patches"] / seconds["20 patches"], 10),
    }
    if args.json:
        targets = {
            k: {"value": v, "limit": top, "met": v <= top} for k, (v, top) in results.items()
        }
        runs = {name: cost._asdict() for name, cost in costs.items()}
        print(json.dumps({"vllm": pinned, "runs": runs, "targets": targets}, indent=2))
    else:
        for name, cost in costs.items():
            print("{:22}{:7.2f} s{:7.2f} s CPU{:6.0f} MB".format(name, *cost))
        for name, (value, limit) in results.items():
            print(
                f"{name:22}{value:9.3f}  limit {limit:<5g} {'met' if value <= limit else 'MISSED'}"
            )
    return int(any(value > limit for value, limit in results.values()))
