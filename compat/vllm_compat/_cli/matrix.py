"""``vllm-compat matrix``: the tracked releases."""

from __future__ import annotations

import argparse
from dataclasses import asdict
from pathlib import Path

import vllm_compat
from vllm_compat._cli._shared import print_json, print_table
from vllm_compat._errors import CompatError
from vllm_compat._fetch import add_source_options, open_sources, published_releases
from vllm_compat._fetch.matrix_update import add_releases, release_from, untracked
from vllm_compat._select.matrix import (
    FORMAT,
    TIERS,
    Matrix,
    TrackedRelease,
    default_path,
    load_matrix,
)

_COLUMNS = {
    "vllm": "vLLM",
    "tier": "Tested",
    "python": "Python",
    "torch": "torch",
    "vllm_ascend": "vllm-ascend",
    "ascend_python": "its Python",
    "ascend_torch": "its torch",
    "torch_npu": "torch_npu",
    "cann": "CANN",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--file", type=Path, help="a matrix file other than vllm-compat's own")
    parser.add_argument(
        "--tier", choices=TIERS, default=TIERS[0], help="only releases tested at least this far"
    )
    parser.add_argument(
        "--update", action="store_true", help="add newly published releases to the file"
    )
    add_source_options(parser)


def run(args: argparse.Namespace) -> int:
    path = args.file or default_path()
    added = _update(path, args) if args.update else None
    matrix = load_matrix(path)
    releases = [release for release in matrix.releases if release.reaches(args.tier)]
    if args.json:
        data = {"format": FORMAT, **asdict(matrix), "releases": list(map(_record, releases))}
        print_json(data if added is None else {**data, "added": added})
    elif added:
        print(f"Added {', '.join(added)} to {path}. Next, run 'vllm-compat check --matrix'.")
    elif args.update:
        print(f"{path} is up to date.")
    else:
        _print(matrix, releases)
    return 0


def _update(path: Path, args: argparse.Namespace) -> list[str]:
    if not args.file and path.parent == Path(vllm_compat.__file__).resolve().parent:
        raise CompatError(
            "This matrix is part of the installed package. Run --update in a checkout that is "
            "installed with 'pip install -e', or name a file with --file."
        )
    matrix = load_matrix(path)
    versions = untracked(matrix, published_releases("vllm", args))
    if versions:
        add_releases(path, [release_from(source) for source in open_sources(versions, args)])
    return versions


def _record(release: TrackedRelease) -> dict[str, object]:
    return {key: value for key, value in asdict(release).items() if key != "lines"}


def _print(matrix: Matrix, releases: list[TrackedRelease]) -> None:
    rows = [[getattr(release, key) or "" for key in _COLUMNS] for release in releases]
    print_table(list(_COLUMNS.values()), rows)
    print(f"\nPinned: {matrix.pinned}")
    for name, versions in matrix.companions.items():
        print(f"Patches for {name} are checked on: {', '.join(versions)}")
