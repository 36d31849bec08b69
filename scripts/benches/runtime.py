"""What the runtime costs: per call, at vLLM's start, on import, and with many patches or edits."""

from __future__ import annotations

import argparse
import ast
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

ENV = "0.35.0"
LIBRARIES = "wrapt, yaml, packaging.specifiers, packaging.version, importlib.metadata"
TIMED = "import time; t = time.process_time()\n{}\nprint(time.process_time() - t)"
DECLARE = 'Patch({!r}, why="A benchmark.", remove_when=exists("{}:fixed"))'
Row = dict[str, Any]


def _row(name: str, ours: float, baseline: float, unit: str, target: float | None) -> Row:
    ratio = ours / baseline
    return {"name": name, "ours": ours, "baseline": baseline, "unit": unit, "ratio": ratio} | {
        "target": target,
        "met": None if target is None else round(ratio, 3 if target < 1 else 1) <= target,
    }


def _python(*arguments: str, **env: str) -> str:
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout.splitlines()[-1]


def _race(first: tuple[str, dict[str, str]], second: tuple[str, dict[str, str]]) -> list[float]:
    """Median CPU milliseconds of two programs, in fresh processes that take turns."""
    rounds = [
        [float(_python("-c", TIMED.format(code), **env)) * 1e3 for code, env in (first, second)]
        for _ in range(11)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def calls(folder: Path) -> list[Row]:
    import wrapt

    import vllm_compat

    names = ("direct", "assigned", "replaced", "edited", "wrapped", "proxied")
    (folder / "callee.py").write_text("".join(f"def {name}(x, y): return x\n" for name in names))
    (folder / "call_pack.py").write_text(
        f"from vllm_compat import Patch, exists\np = {DECLARE.format('calls', 'callee')}\n"
        "p.replace('callee:replaced', lambda x, y: x)\n"
        "p.edit('callee:edited', old='return x', new='return y')\n"
        "p.wrap('callee:wrapped')(lambda original: lambda x, y: original(x, y))\n"
    )
    sys.path.insert(0, str(folder))
    os.environ["VCOMPAT_PACKS"] = "call_pack"
    vllm_compat.apply()
    callee = __import__("callee")
    states = {record.id: record.state for record in vllm_compat.status()}
    del os.environ["VCOMPAT_PACKS"]
    if states["calls"] != "active":
        raise SystemExit(f"The benchmark's own patch is {states['calls']}.")
    callee.assigned = lambda x, y: x
    wrapt.wrap_function_wrapper(callee, "proxied", lambda call, _, args, kw: call(*args, **kw))
    timers = {
        name: timeit.Timer(f"m.{name}(1, 2)", timer=time.thread_time, globals={"m": callee})
        for name in names
    }
    rounds = [{name: timer.timeit(100_000) for name, timer in timers.items()} for _ in range(25)]
    best = {name: min(one[name] for one in rounds) * 1e4 for name in names}
    vllm_compat.revert()
    return [
        _row(f"call, {name}", best[name], best["direct"], "ns", target)
        for name, target in zip(names[1:], (None, 1.0, 1.0, 2.0, None), strict=True)
    ]


def start_up(folder: Path) -> list[Row]:
    from vllm_compat.testing import reference_environment

    script, modules = ("-m", "benches._start_up"), folder / "modules.json"
    env = reference_environment() | {"PYTHONDONTWRITEBYTECODE": ""}
    stock = json.loads(_python(*script, **env, VLLM_PLUGINS="vllm_compat_reference"))
    modules.write_text(json.dumps(stock["modules"]))
    env["VLLM_PLUGINS"] = "vllm_compat_reference,vllm_compat"
    runs = [json.loads(_python(*script, str(modules), **env)) for _ in range(3)]
    run = sorted(runs, key=lambda one: one["ours"] / one["theirs"])[1]
    extra = sorted(m for m in {*run["modules"]} - {*stock["modules"]} if m.startswith("vllm."))
    row = _row("vLLM import and plugins", run["ours"] * 1e3, run["theirs"] * 1e3, "ms", 0.01)
    row |= {"extra_vllm_modules": extra, "met": row["met"] and not extra}

    def with_edits(name: str, target: float | None) -> Row:
        edited = json.loads(_python(*script, str(modules), **env))
        if edited["active"] != run["active"] + len(edits):
            raise SystemExit("Some of the benchmark's own edits are not active.")
        # Against the share that the runtime has without them, as whole runs differ too much.
        added = edited["ours"] - edited["theirs"] * run["ours"] / run["theirs"]
        return _row(name, added * 1e3, edited["theirs"] * 1e3, "ms", target)

    edits = _draw_edits(stock["modules"], 50)
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))
    env |= {"VCOMPAT_PACKS": "edit_pack", "VLLM_CACHE_ROOT": str(folder), "PYTHONPATH": path}
    (folder / "edit_pack.py").write_text(_edit_pack(edits))
    first = with_edits("50 edits, first start", None)
    later = sorted((with_edits("50 edits", 0.03) for _ in range(3)), key=lambda r: r["ratio"])
    return [first, later[1], row]


def _draw_edits(modules: list[str], count: int) -> list[tuple[str, str]]:
    """Functions from all that vLLM has loaded, so large modules get more, each with one line."""
    from vllm_compat._resolve import Codebase

    code, candidates = Codebase.installed(lambda package: None), []
    for name in sorted(name for name in modules if name.startswith("vllm.")):
        module = code.module(name)
        if module is None or module.tree is None:
            continue
        lines = module.text.split("\n")
        scopes = [("", module.tree.body)]
        scopes += [(f"{c.name}.", c.body) for c in module.tree.body if isinstance(c, ast.ClassDef)]
        for prefix, body in scopes:
            for node in body:
                if isinstance(node, ast.FunctionDef):
                    last = lines[node.body[-1].lineno - 1].strip()
                    if last.startswith("return ") and module.text.count(last) == 1:
                        candidates.append((f"{name}:{prefix}{node.name}", last))
    return random.Random(0).sample(candidates, count)


def _edit_pack(edits: list[tuple[str, str]]) -> str:
    """With no lock, and with conditions on source, which are the slowest."""
    condition = "source_contains(target, 'fixed')"
    return (
        "from vllm_compat import Patch, source_contains\n"
        f"for n, (target, line) in enumerate({edits!r}):\n"
        f"    patch = Patch(f'edit.{{n}}', why='A benchmark.', remove_when={condition})\n"
        "    patch.edit(target, old=line, new=f'edited = True\\n{line}')\n"
    )


def auto_import() -> list[Row]:
    ours, theirs = _race(("import vllm_compat.auto", {}), (f"import {LIBRARIES}", {}))
    return [_row("import vllm_compat.auto", ours, theirs, "ms", 1.5)]


def scaling(folder: Path) -> list[Row]:
    programs = []
    for count in (1000, 100):
        modules = [f"many{count}_{n}" for n in range(count // 10)]
        lines = ["from vllm_compat import Patch, exists", "patches = []"]
        for module in modules:
            (folder / f"{module}.py").write_text("".join(f"def f{n}(x): 0\n" for n in range(10)))
            for n in range(10):
                lines.append(f"patches.append({DECLARE.format(f'{module}.{n}', module)})")
                lines.append(f"patches[-1].wrap('{module}:f{n}')(lambda f: lambda x: f(x))")
        (folder / f"pack{count}.py").write_text("\n".join(lines))
        # The clock restarts after the runtime is loaded, so a fixed cost cannot flatter the ratio.
        code = (
            "import os, vllm_compat.auto; t = time.process_time()\n"
            f"os.environ['VCOMPAT_PACKS'] = 'pack{count}'; vllm_compat.apply()\n"
            f"import {', '.join(modules)}\n"
            f"assert sum(r.state == 'active' for r in vllm_compat.status()) == {count}"
        )
        programs.append((code, {"PYTHONPATH": str(folder)}))
    return [_row("1,000 patches against 100", *_race(*programs), "ms", 10.0)]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench runtime", description=__doc__)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["VCOMPAT_STATE_DIR"] = str(folder / "state")
        rows = [*calls(folder), *auto_import(), *scaling(folder), *start_up(folder)]
    if args.json:
        print(json.dumps({"rows": rows}, indent=2))
        return 0
    print(f"{'':28}{'ours':>10}{'baseline':>13}{'ratio':>9}  target")
    for row in rows:
        verdict = f"{row['target']}, {'met' if row['met'] else 'MISSED'}" if row["target"] else ""
        times = f"{row['ours']:10.1f}{row['baseline']:10.1f} {row['unit']}"
        print(f"{row['name']:28}{times}{row['ratio']:9.3f}  {verdict}")
    print("vLLM modules that only we import:", ", ".join(rows[-1]["extra_vllm_modules"]) or "none")
    return 0
