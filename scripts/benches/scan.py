"""CPU time and memory of `vllm-compat scan` on whole plugins, against `ty` on both releases."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

from benches._cost import Cost, measure

ENV = "dev"
_PACKAGE = "vllm_ascend"
_EDITED = "worker/worker.py"
_COPIES = 10
_OMNI = "vllm-omni==0.28.0", "0.28.0", "0.29.0"


def _copy(root: Path, into: Path, name: str) -> None:
    """The plugin under another name, so that the copies do not import each other."""
    for file in (root / _PACKAGE).rglob("*.py"):
        copy = into / name / file.relative_to(root / _PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes().replace(_PACKAGE.encode(), name.encode()))


def _ty(plugin: Path, releases: list[Path]) -> Cost:
    """As a maintainer would run it, with no environment in its sight."""
    from ty import find_ty_bin

    costs = []
    for release in releases:
        words = ["check", _PACKAGE, "--extra-search-path", str(release), "--exit-zero"]
        words += ["--python-version", "3.11", "--output-format", "concise"]
        costs.append(measure(*words, cwd=str(plugin), program=find_ty_bin(), env={}))
    seconds, cpu_seconds, megabytes = zip(*costs, strict=True)
    return Cost(sum(seconds), sum(cpu_seconds), max(megabytes))


def main(argv: list[str]) -> int:
    from vllm_compat._fetch import answers_folder, open_source
    from vllm_compat._select.matrix import load_matrix

    parser = argparse.ArgumentParser(prog="scripts/bench scan", description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--plugin", default="0.23.0", help="the version of vllm-ascend")
    parser.add_argument("--base", default="0.23.0", help="the vLLM that it was written for")
    parser.add_argument("--vllm", default=load_matrix().pinned, help="the vLLM to judge it on")
    parser.add_argument("--quick", action="store_true", help="leave out vllm-omni and the copies")
    args = parser.parse_args(argv)
    published = open_source(args.plugin, dist="vllm-ascend").root
    releases = [open_source(version).root for version in (args.base, args.vllm)]
    for spec in () if args.quick else _OMNI:
        open_source(spec)  # Fills the cache.

    with tempfile.TemporaryDirectory() as scratch:
        # A cache with the sources in it, and no answers.
        cache, plugin, copies = (Path(scratch, name) for name in ("cache", "plugin", "copies"))
        answers = cache / answers_folder().parent.name / answers_folder().name
        answers.parent.mkdir(parents=True)
        for entry in set(answers_folder().parent.iterdir()) - {answers_folder()}:
            (answers.parent / entry.name).symlink_to(entry)

        def scan(source: object, base: str, vllm: str, *, is_first: bool) -> Cost:
            if is_first:
                shutil.rmtree(answers, ignore_errors=True)
            # With its findings accepted, a scan that works exits with 0.
            words = ["-m", "vllm_compat", "scan", str(source), "--base", base, "--vllm", vllm]
            words += ["--json", "--write-baseline", f"{scratch}/known.json"]
            return measure(*words, env={**os.environ, "VCOMPAT_CACHE": str(cache)})

        _copy(published, plugin, _PACKAGE)
        costs = {"ty, both releases": _ty(plugin, releases)}
        costs["first scan"] = scan(plugin, args.base, args.vllm, is_first=True)
        costs["repeat"] = scan(plugin, args.base, args.vllm, is_first=False)
        edited = plugin / _PACKAGE / _EDITED
        edited.write_text(f"import os\n{edited.read_text()}\n\ndef added(a):\n    return a\n")
        costs["after an edit"] = scan(plugin, args.base, args.vllm, is_first=False)
        if not args.quick:
            costs["vllm-omni"] = scan(*_OMNI, is_first=True)
            for number in range(_COPIES):
                _copy(published, copies, f"copy_{number}")
            costs["10x the files"] = scan(copies, args.base, args.vllm, is_first=True)

    cpu = {name: cost.cpu_seconds for name, cost in costs.items()}
    results = {
        "first / ty": (cpu["first scan"] / cpu["ty, both releases"], 1.5),
        "after an edit / ty": (cpu["after an edit"] / cpu["ty, both releases"], 0.5),
        "repeat / first": (cpu["repeat"] / cpu["first scan"], 0.25),
        "repeat, MB": (costs["repeat"].megabytes, 400),
    }
    if not args.quick:
        results["vllm-omni, MB"] = costs["vllm-omni"].megabytes, 1500
        results["10x / 1x time"] = cpu["10x the files"] / cpu["first scan"], _COPIES
        tenfold = costs["10x the files"].megabytes / costs["first scan"].megabytes
        results["10x / 1x memory"] = tenfold, _COPIES
    met = {name: value <= limit for name, (value, limit) in results.items()}
    if args.json:
        targets = {k: {"value": v, "limit": top, "met": met[k]} for k, (v, top) in results.items()}
        runs = {name: cost._asdict() for name, cost in costs.items()}
        print(
            json.dumps({"plugin": args.plugin, "vllm": args.vllm, "runs": runs, "targets": targets})
        )
    else:
        for name, cost in costs.items():
            print("{:20}{:7.1f} s{:7.1f} s CPU{:6.0f} MB".format(name, *cost))
        for name, (value, limit) in results.items():
            print(f"{name:20}{value:9.2f}  limit {limit:<5g} {'met' if met[name] else 'MISSED'}")
    return int(not all(met.values()))
