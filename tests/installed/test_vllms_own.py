"""vLLM's own sampler and rope tests, from the installed release's sdist, pass on our patches."""

import os
import subprocess
import sys
from importlib import metadata
from xml.etree import ElementTree

import pytest

from checkout import ROOT
from vllm_compat._declare.versions import release_of
from vllm_compat._fetch import open_source
from vllm_compat._select.packs import load_pack
from vllms_own_tests import FILES, copy_edited

pytestmark = pytest.mark.vllm(">=0.11")


def test_all_that_are_not_excluded_pass(tmp_path):
    release = release_of(metadata.version("vllm"))
    sdist = open_source(str(release), sdist=True).folder
    patches = {patch.id: patch for patch in load_pack("vllm_compat_patches").patches}
    files = [
        file
        for file, patch_id in FILES.items()
        if any(release in variant.versions for variant in patches[patch_id].variants)
    ]
    copy_edited(sdist, files, tmp_path)
    (tmp_path / "pytest.ini").touch()
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("VCOMPAT_", "TRITON_"))}
    options = ["-q", "--tb=short", "-p", "vllms_own_tests", "--junitxml=report.xml"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *files],
        cwd=tmp_path,
        env={**variables, "PYTHONPATH": str(ROOT / "tests/support"), "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    print(done.stdout[-20_000:], done.stderr[-5_000:])
    assert done.returncode == 0

    cases = list(ElementTree.parse(tmp_path / "report.xml").iter("testcase"))
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == []
    assert {case.get("classname").replace(".", "/") + ".py" for case in cases} == set(files)
