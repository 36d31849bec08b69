"""Edits and diffs on real releases, with the real Triton and compiler."""

import difflib
import json
import os
import subprocess
import sys

import pytest

import real_edits
from checkout import ROOT
from manual import blocks
from vllm_compat._fetch import open_source

pytestmark = pytest.mark.vllm(">=0.35")


@pytest.fixture(scope="module", params=["before", "after"], ids="imported {}".format)
def seen(request, tmp_path_factory):
    output = tmp_path_factory.mktemp("edits") / "seen.json"
    command = [sys.executable, real_edits.__file__, output, request.param]
    subprocess.run(command, check=True, timeout=600)
    result = json.loads(output.read_text())
    assert [record["state"] for record in result["status"]] == ["active"]
    assert result.get("stock", result["reverted"]) == result["reverted"]
    return result


def test_an_edited_kernel_runs_under_the_interpreter(seen):
    assert (seen["edited"]["kernel"], seen["reverted"]["kernel"]) == (16, 4)


def test_tritons_compiler_reads_the_edited_text(seen):
    assert "logits * temperature" in seen["edited"]["source"]
    assert "logits / temperature" in seen["reverted"]["source"]
    assert seen["edited"]["kernel key"] != seen["reverted"]["kernel key"]


def test_torch_compiles_the_edited_function_under_a_key_of_its_own(seen):
    assert seen["edited"]["eager"] == seen["edited"]["compiled"] == [-1, 3]
    assert seen["reverted"]["compiled"] == [-1, 1]
    assert seen["edited"]["cache key"] != seen["reverted"]["cache key"]


def test_the_manuals_edit_applies(tmp_path):
    [example] = blocks(ROOT / "docs/hotfixes.md", "python")
    (tmp_path / "manual_pack.py").write_text(example)
    command = [sys.executable, "-m", "vllm_compat", "explain", "acme.long-ids"]
    env = {"PYTHONPATH": str(tmp_path), "VCOMPAT_PACKS": "manual_pack"}
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    assert '+    return f"{uuid.uuid4().hex}"' in done.stdout, done.stderr


# 0.34 keeps the first chunk's metrics when it merges the chunks of a request's output.
MERGE = """
import runpy, vllm.outputs

def merged(Output):
    first, second = (Output("id", None, None, None, [], False, metrics=m) for m in ("old", "new"))
    first.add(second, aggregate=True)
    return first.metrics

on_disk = runpy.run_path(vllm.outputs.__file__)
print(merged(on_disk["RequestOutput"]), merged(vllm.outputs.RequestOutput))
"""
STATE = "import vllm_compat; print(*(record.state for record in vllm_compat.apply()))"


def test_an_upstream_fix_is_active_on_the_release_before_it_and_obsolete_after(tmp_path):
    folders = {release: open_source(release).root for release in ("0.34.0", "0.35.0")}
    path = "vllm/outputs.py"
    texts = ((folder / path).read_text().splitlines(keepends=True) for folder in folders.values())
    (tmp_path / "fix.diff").write_text("".join(difflib.unified_diff(*texts, path, path)))

    def run(release, program):
        env = {
            "PYTHONPATH": str(folders[release]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "VCOMPAT_VLLM_VERSION": release,
            "VCOMPAT_DIFFS": str(tmp_path),
            "VCOMPAT_DISABLE": "pack:builtin",
        }
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    assert run("0.34.0", MERGE + STATE)[-3:] == ["old", "new", "active"]
    assert run("0.35.0", STATE) == ["obsolete"]
