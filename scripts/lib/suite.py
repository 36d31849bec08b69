"""Usage: scripts/test [WHAT...] [pytest options]

Builds the environments that it needs, runs the tests side by side, and ends with a summary.
WHAT is any of these. The default is the first six.

  fast       tests/fast: no vLLM, torch or network
  static     tests/static: fetches published sources, installs no vLLM
  installed  tests/installed, on real vLLM releases
  engine     tests/engine: a real engine on the CPU
  ascend     tests/ascend: beside the whole of vllm-ascend, with device libraries mocked
  pythons    the runtime's tests on the oldest and newest supported Python
  lint       ruff, mypy and import-linter
  check      vllm-compat check --matrix
  all        everything above, as CI runs it
  PATH       a folder, file or test under tests/
  RELEASE    run installed and engine on this vLLM release

Everything from the first option on goes to pytest: scripts/test fast -k matrix -x
"""

from __future__ import annotations

import itertools
import os
import re
import sys
from pathlib import Path

from lib import stages
from lib.envs import ROOT, matrix
from lib.stages import EMPTY, FAILED, PASSED, Stage, pytest_stage

#: Beside the pinned release: one that still has the V1 model runner and runs without Triton.
V1_RELEASE = "0.28.0"
OTHER_PYTHONS = ("3.10", "3.13")
#: The long ones start as soon as their environments are there, so that the cores finish together.
TIERS = ("fast", "static", "engine", "ascend", "installed")
ON_VLLM = ("engine", "installed")
DEFAULT = (*TIERS, "pythons")
GROUPS = ("lint", "check", *DEFAULT)
#: import-linter has no module to run.
_LINT_IMPORTS = "from importlinter.cli import lint_imports_command; lint_imports_command()"


def _select(words: list[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The groups to run, each with its paths, and the releases to run on."""
    groups: dict[str, list[str]] = {}
    releases = []
    for word in words:
        path, colons, test = word.partition("::")
        inside = Path(os.path.relpath(Path(path).resolve(), ROOT))
        if word == "all" or word in GROUPS:
            groups.update({name: [] for name in (GROUPS if word == "all" else [word])})
        elif re.fullmatch(r"\d+(\.\d+)+(\.?[a-z]+\d+)*", word):
            releases.append(word)
        elif os.path.exists(path) and inside.parts[:2] in [("tests", tier) for tier in TIERS]:
            groups.setdefault(inside.parts[1], []).append(f"{inside}{colons}{test}")
        else:
            raise ValueError(f"{word!r} is not a group of tests, a release or a path in a tier.")
    if not groups:
        groups = {name: [] for name in (ON_VLLM if releases else DEFAULT)}
    if releases and not groups.keys() & ON_VLLM:
        raise ValueError("A release goes only with the installed and engine tests.")
    return groups, list(dict.fromkeys(releases))


def plan(words: list[str], options: list[str]) -> list[Stage]:
    groups, releases = _select(words)
    planned = []
    if "lint" in groups:
        for command in ("ruff check", "ruff format --check", "mypy"):
            planned.append(Stage(command, "dev", ["-m", *command.split()]))
        planned.append(Stage("lint-imports", "dev", ["-c", _LINT_IMPORTS]))
    if "check" in groups:
        planned.append(Stage("check --matrix", "dev", ["-m", "vllm_compat", "check", "--matrix"]))
    for tier in filter(groups.__contains__, TIERS):
        args = [*(groups[tier] or [f"tests/{tier}"]), *options]
        if tier in ON_VLLM:
            for release in releases or (matrix()["pinned"], V1_RELEASE):
                planned.append(pytest_stage(f"{tier} {release}", release, args))
        else:  # tests/ascend brings its own vLLMs, and needs only their dependencies.
            env = matrix()["pinned"] if tier == "ascend" else "dev"
            planned.append(pytest_stage(tier, env, args))
    if "pythons" in groups:
        for version in OTHER_PYTHONS:
            args = ["tests/fast/runtime", *options]
            planned.append(pytest_stage(f"Python {version}", f"py{version}", args))
    if not options and words in (["fast"], ["static"]):
        planned[0].args = [*planned[0].args, "-n", str(stages.cores())]
    return planned


def succeeded(planned: list[Stage], filtered: bool) -> bool:
    """A filter such as -k may leave some stages empty, but not all."""
    results = {stage.result for stage in planned}
    return PASSED in results and FAILED not in results and (filtered or EMPTY not in results)


def main(argv: list[str]) -> int:
    if argv[:1] in (["-h"], ["--help"]):
        print(__doc__)
        return 0
    words = list(itertools.takewhile(lambda word: not word.startswith("-"), argv))
    options = argv[len(words) :]
    options = options[1:] if options[:1] == ["--"] else options
    try:
        planned = plan(words, options)
    except ValueError as error:
        print(f"{error} See scripts/test --help.", file=sys.stderr)
        return 2
    stages.run(planned)
    stages.print_grid([(s.name, s.result, f"{s.seconds:4.0f} s", s.note) for s in planned])
    filtered = bool(options) or any("/" in word for word in words)
    return 0 if succeeded(planned, filtered) else 1
