"""The patches against real vLLM: the defect, the callers and the Triton kernels."""

import json
import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from one_patch import applied, on_platform
from vllm_compat_patches.rejection_sampler import V2
from vllm_compat_patches.rejection_sampler._routing import route


def test_the_probe_fails_without_the_patch_and_passes_with_it(unpatched):
    probe = getattr(import_module("vllm_compat_patches.rejection_sampler._probes"), unpatched)
    no_triton = pytest.raises((TypeError, AttributeError), match=r"subscriptable|triton|kernel")
    with no_triton:
        probe()
    with applied(f"rejection-sampler.{unpatched}"):
        probe()
    with no_triton:
        probe()


@pytest.mark.vllm(">=0.11")
def test_results_equal_those_of_the_triton_kernels(batches, tmp_path):
    spans = {"v1": "<0.34", "v2": ">=0.22"}
    runners = [name for name, span in spans.items() if batches.RELEASE in batches.Range(span)]
    output = tmp_path / "results.json"
    child = subprocess.run(
        [sys.executable, find_spec("sampler_interpreted").origin, output, *runners],
        env=os.environ | {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert child.returncode == 0, child.stderr[-4000:]
    report = json.loads(output.read_text())
    for name in runners:
        upstream = report[name]["upstream"]
        assert report[name]["patched"] == upstream
        assert {len(row) for rows in upstream.values() for row in rows} == {1, 2, 3, 4}
        assert {len(row) for row in upstream["perfect drafter"]} == {4}


def test_it_leaves_the_cpu_build_to_its_native_kernels_v1(unpatched):
    with on_platform("cpu", "CPU"), applied("rejection-sampler.v1", expect="skipped"):
        pass
    with on_platform("cpu", "OOT"), applied("rejection-sampler.v1"):
        pass


def test_callers_that_imported_the_function_get_the_patch_v2(unpatched):
    caller = import_module(V2.removesuffix("_utils"))
    original = caller.rejection_sample
    with applied("rejection-sampler.v2"):
        assert caller.rejection_sample is import_module(V2).rejection_sample is not original


@pytest.mark.vllm(">=0.11")
def test_a_parameter_from_a_later_release_is_never_dropped(monkeypatch):
    def later(logits, lenience=1.0):
        return "upstream"

    def routed(has_triton, original=later):
        monkeypatch.setitem(
            sys.modules, "vllm.triton_utils", SimpleNamespace(HAS_TRITON=has_triton)
        )
        return route("id", original, lambda logits: "portable")

    assert routed(False)(0, 1.0) == routed(True)(logits=0) == "portable"
    assert routed(True)(0, 0.5) == "upstream"
    with pytest.raises(NotImplementedError, match="the option lenience"):
        routed(False)(0, lenience=0.5)
    with pytest.raises(TypeError, match="does not know the parameters tree"):
        routed(False, lambda logits, tree: None)
