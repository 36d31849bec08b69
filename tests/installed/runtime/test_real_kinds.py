"""On the real vLLM, a patch that is `active` takes effect, and one that could not is refused."""

import json
import subprocess
import sys

import pytest

import real_kinds

pytestmark = pytest.mark.vllm(">=0.35")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    output = tmp_path_factory.mktemp("kinds") / "seen.json"
    subprocess.run([sys.executable, real_kinds.__file__, output], check=True, timeout=600)
    return json.loads(output.read_text())


@pytest.mark.parametrize(("patch_id", "cause"), real_kinds.REFUSED.items())
def test_refused_with_a_pointer_to_edits(seen, patch_id, cause):
    record = seen["status"][patch_id]
    assert record["state"] == "failed"
    assert cause in record["reason"]
    assert "Patch.edit()" in record["reason"]


def test_a_constant_that_is_read_late_takes_effect(seen):
    assert (seen["status"]["test.block"]["state"], seen["block"]) == ("active", 48)


def test_a_cache_keeps_its_contents(seen):
    assert (seen["status"]["test.cache"]["state"], seen["recomputed"]) == ("active", 0)


def test_a_class_from_a_factory_pickles(seen):
    assert seen["class"] == "Made"


def test_a_patch_runs_beneath_a_tracer_and_leaves_it_in_place(seen):
    assert seen["status"]["test.traced"]["state"] == "active"
    assert seen["traced"] == [[-2, 2], 1]
    assert seen["reverted"] == [[-1, 1], 1]
