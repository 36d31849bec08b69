"""The runtime against the real compiler, compile-cache key, ops, kernels and validators."""

import json
import subprocess
import sys

import pytest

import real_runtime

pytestmark = pytest.mark.vllm(">=0.28")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    output = tmp_path_factory.mktemp("runtime") / "seen.json"
    subprocess.run([sys.executable, real_runtime.__file__, output], check=True, timeout=600)
    return json.loads(output.read_text())


def test_patched_functions_give_the_same_eager_and_compiled(seen):
    expected = [4 * value for value in seen["stock"]["eager"]]
    assert seen["on"]["eager"] == expected
    assert seen["on"]["compiled"] == pytest.approx(expected)
    assert seen["off"]["compiled"] == pytest.approx(seen["stock"]["eager"])


def test_toggling_a_patch_changes_the_compile_cache_key(seen):
    assert seen["stock"]["key"] != seen["on"]["key"] != seen["off"]["key"]
    assert seen["on again"]["key"] == seen["on"]["key"]


def test_with_no_patch_the_stock_cache_stays_usable(seen):
    assert seen["killed"]["key"] == seen["stock"]["key"]


def test_patching_after_compilation_warns(seen):
    assert "compiled before now" in " ".join(seen["on"]["status"]["test.doubled"]["warnings"])


def test_a_worker_knows_its_rank_and_warns_of_an_explicit_cache_folder(seen):
    assert seen["worker"]["rank"] == 0
    assert "/my/cache, which bypasses the cache key" in seen["worker"]["warnings"][0]


def test_even_the_kill_switch_is_forwarded_to_ray(seen):
    assert {"VCOMPAT_DISABLE", "VCOMPAT_PACKS"} <= set(seen["forwarded"])


@pytest.mark.parametrize(
    ("patch_id", "cause"),
    [
        ("test.op", "registered as a torch op"),
        ("test.validator", "pydantic validator"),
        ("test.kernel", "Triton kernel"),
    ],
)
def test_what_would_silently_do_nothing_is_refused(seen, patch_id, cause):
    record = seen["on"]["status"][patch_id]
    assert record["state"] == "failed"
    assert cause in record["reason"]
