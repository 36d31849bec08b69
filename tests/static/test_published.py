"""Sources and the matrix, against what is really published."""

import argparse

from vllm_compat._fetch import open_sources
from vllm_compat._fetch.matrix_update import release_from
from vllm_compat._select.matrix import load_matrix


def test_the_matrix_says_what_each_wheel_asks_for():
    releases = load_matrix().releases
    options = argparse.Namespace(offline=False, index_url=None)
    sources = open_sources([release.vllm for release in releases], options)
    found = [(r.vllm, r.python, r.torch) for r in map(release_from, sources)]
    assert found == [(r.vllm, r.python, r.torch) for r in releases]
    assert all((source.root / "vllm/__init__.py").is_file() for source in sources)
