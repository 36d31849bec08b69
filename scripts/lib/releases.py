"""Test tracked releases, one after the other, and print one grid."""

from __future__ import annotations

import argparse
from contextlib import ExitStack
from pathlib import Path

from lib import stages
from lib.envs import borrowed, environment, matrix
from lib.stages import PASSED, Stage, pytest_stage

TIERS = ("static", "installed", "engine")


def _test(release: str, tier: str, keep: bool) -> list[Stage]:
    check = ["-m", "vllm_compat", "check", "--vllm", release]
    planned = [Stage(f"static {release}", "dev", check)]
    for name in TIERS[1 : TIERS.index(tier) + 1]:
        planned.append(pytest_stage(f"{name} {release}", release, [f"tests/{name}"]))
    with ExitStack() as loans:

        def build(name: str) -> Path:
            kept = keep or name == "dev"
            return environment(name) if kept else loans.enter_context(borrowed(name))

        stages.run(planned, build)
    return planned


def _cell(stage: Stage) -> str:
    return f"{stage.result} ({stage.note})" if stage.note else stage.result


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/matrix", description=__doc__)
    parser.add_argument("release", nargs="*", help="default: every one in version_matrix.yaml")
    parser.add_argument("--tier", choices=TIERS, help="test this far, whatever the file says")
    parser.add_argument(
        "--keep", action="store_true", help="keep the environments that this run builds"
    )
    args = parser.parse_intermixed_args(argv)
    tiers = {release["vllm"]: release["tier"] for release in matrix()["releases"]}
    for release in args.release:
        if release not in tiers and not args.tier:
            parser.error(f"{release} is not in version_matrix.yaml. To try it anyway, give --tier.")
    results = {
        release: _test(release, args.tier or tiers[release], args.keep)
        for release in dict.fromkeys(args.release or tiers)
    }
    rows = [
        (release, *map(_cell, done), *["-"] * (len(TIERS) - len(done)))
        for release, done in results.items()
    ]
    stages.print_grid([("vLLM", *TIERS), *rows])
    return 0 if all(stage.result == PASSED for done in results.values() for stage in done) else 1
