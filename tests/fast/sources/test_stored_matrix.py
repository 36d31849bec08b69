"""A matrix file as the first release wrote it."""

import shutil
from pathlib import Path

import yaml

from vllm_compat._fetch.matrix_update import add_releases
from vllm_compat._select.matrix import TrackedRelease, load_matrix

STORED = Path(__file__).parents[2] / "data/v1/version_matrix.yaml"


def test_it_opens_whole():
    written, matrix = yaml.safe_load(STORED.read_text()), load_matrix(STORED)
    assert (matrix.pinned, matrix.track_from) == ("0.35.0", "0.11")
    assert {name: list(v) for name, v in matrix.companions.items()} == written["companions"]
    assert len(matrix.releases) == 31
    for entry, release in zip(written["releases"], matrix.releases, strict=True):
        for key, value in entry.items():
            assert getattr(release, key) == (tuple(value) if isinstance(value, list) else value)


def test_an_update_only_adds_a_line(tmp_path):
    path = Path(shutil.copy(STORED, tmp_path))
    add_releases(path, [TrackedRelease("0.36.0", "static")])
    added = '  - {vllm: "0.36.0", tier: static}\n'
    assert added in path.read_text()
    assert path.read_text().replace(added, "") == STORED.read_text()
