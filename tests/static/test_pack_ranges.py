"""Ranges and removal conditions, against the releases around each defect."""

import pytest

from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import open_source
from vllm_compat._resolve import Codebase
from vllm_compat._select.packs import load_pack

PATCHES = {patch.id: patch for patch in load_pack("vllm_compat_patches").patches}
EXPECTED = {
    "rope.cos-sin": {"applies": "0.11.0 0.11.2", "obsolete": "0.12.0 0.35.0"},
    "rope.in-place": {"applies": "0.11.0 0.35.0", "outside": "0.7.2"},
    "attention.get-name": {
        "applies": "0.6.4.post1 0.11.0 0.14.1",
        "obsolete": "0.7.2 0.15.1 0.35.0",
    },
    "attention.backend-enum": {
        "applies": "0.11.2 0.14.1 0.15.1 0.17.1 0.35.0",
        "outside": "0.11.0 0.12.0",
    },
    "graph.full-mode-padding": {
        "applies": "0.12.0 0.17.1",
        "obsolete": "0.18.0 0.35.0",
        "outside": "0.11.2",
    },
    "graph.uniform-decode-capture": {"applies": "0.26.0 0.28.0", "obsolete": "0.30.0"},
    "platform.dispatch-key": {"applies": "0.7.2 0.35.0", "outside": "0.6.4.post1"},
    "platform.device-name-logs": {
        "applies": "0.7.2 0.11.0 0.29.0",
        "obsolete": "0.30.0 0.35.0",
        "outside": "0.6.4.post1",
    },
}


def verdict(patch, version):
    release = release_of(version)
    root = open_source(version, dist=patch.package).root
    code = Codebase.from_folders([root], {patch.package: release})
    obsolete = patch.remove_when.holds(code, patch.package)
    assert obsolete is not None
    if obsolete:
        return "obsolete"
    variants = [variant for variant in patch.variants if release in variant.versions]
    for variant in variants:
        assert code.exists(variant.target.owner if variant.action == "add" else variant.target)
    edits = [edit for edit in patch.edits if release in edit.versions]
    for edit in edits:
        assert code.exists(edit.target)
    return "applies" if variants or edits else "outside"


@pytest.mark.parametrize("patch_id", EXPECTED)
def test_range_and_removal_condition_follow_the_defect(patch_id):
    expected = {v: state for state, text in EXPECTED[patch_id].items() for v in text.split()}
    assert {version: verdict(PATCHES[patch_id], version) for version in expected} == expected
