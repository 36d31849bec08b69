import ast
import importlib
import sys
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from one_patch import applied, on_platform
from vllm_compat._fetch import open_source
from vllm_compat_patches.graph import probes

MODES = st.sampled_from(["FULL", "PIECEWISE", "FULL_DECODE_ONLY", "FULL_AND_PIECEWISE"])
SIZES = st.sets(st.integers(1, 24), min_size=1, max_size=6)
RUNNER = "vllm_omni.platforms.npu.worker.npu_ar_model_runner"
CAPTURE = "graph.uniform-decode-capture"


@pytest.fixture
def out_of_tree():
    import vllm.v1.cudagraph_dispatcher  # noqa: F401

    with on_platform("cpu"):
        yield


def dispatcher_for(mode, sizes, drafts, max_num_seqs):
    if "_" in mode:  # For separate decode graphs the runner rounds the sizes up to whole requests.
        sizes = {-(-size // (drafts + 1)) * (drafts + 1) for size in sizes}
    return probes.make_dispatcher(mode, sizes, drafts, max_num_seqs)


@given(sizes=SIZES, drafts=st.integers(0, 4), max_num_seqs=st.integers(1, 16))
def full_mode_finds_the_next_graph(sizes, drafts, max_num_seqs):
    dispatcher = dispatcher_for("FULL", sizes, drafts, max_num_seqs)
    for tokens in range(drafts + 1, max(sizes) + 1, drafts + 1)[:max_num_seqs]:
        mode, key = dispatcher.dispatch(tokens, uniform_decode=True, has_lora=False)
        assert mode.name == "FULL" and key in dispatcher.cudagraph_keys[mode]
        assert key.num_tokens == min(size for size in sizes if size >= tokens)


@pytest.mark.vllm(">=0.12,<0.18")
def test_full_mode_pads_to_a_captured_key(out_of_tree):
    with applied("graph.full-mode-padding"):
        probes.full_mode_padding()
        full_mode_finds_the_next_graph()
        separate = dispatcher_for("FULL_AND_PIECEWISE", [3, 6], 2, 8)
        assert separate.dispatch(3, uniform_decode=True, has_lora=False)[1].uniform
    with pytest.raises(AssertionError):
        probes.full_mode_padding()


@pytest.mark.vllm(">=0.18,<0.34")
def test_full_mode_padding_is_obsolete(out_of_tree):
    with applied("graph.full-mode-padding", expect="obsolete"):
        probes.full_mode_padding()
        full_mode_finds_the_next_graph()


# The two published methods run as they are. Around them stands what would need an NPU.
RUNNER_MODULE = """
from __future__ import annotations
from contextlib import contextmanager, nullcontext
import numpy as np, torch
from vllm.config import CUDAGraphMode
from vllm.forward_context import BatchDescriptor
from vllm.logger import logger

context = None
graph_capture = lambda device: nullcontext()
enable_sp = lambda config: False

@contextmanager
def set_ascend_forward_context(metadata, config, aclgraph_runtime_mode, batch_descriptor):
    global context
    context = aclgraph_runtime_mode, batch_descriptor
    yield

class ACLGraphWrapper(set):
    def __call__(self, *args):
        if context[0] == CUDAGraphMode.FULL:
            self.add(context[1])

class NPUModelRunner:
{determine}

class NPUARModelRunner(NPUModelRunner):
{capture}
"""


def published_method(dist, version, path, name):
    text = (open_source(version, dist=dist).root / path).read_text()
    (node,) = (n for n in ast.walk(ast.parse(text)) if getattr(n, "name", None) == name)
    return "\n".join(text.splitlines()[node.lineno - 1 : node.end_lineno])


@contextmanager
def omni_installed(folder, version, ascend="0.28.0rc1"):
    import torch

    path = RUNNER.replace(".", "/") + ".py"
    (folder / path).parent.mkdir(parents=True)
    (folder / "vllm_omni/__init__.py").touch()
    (folder / path).write_text(
        RUNNER_MODULE.format(
            capture=published_method("vllm-omni", version, path, "_capture_talker_mtp_graphs"),
            determine=published_method(
                "vllm-ascend",
                ascend,
                "vllm_ascend/worker/model_runner_v1.py",
                "_determine_batch_execution_and_padding",
            ),
        )
    )
    info = folder / f"vllm_omni-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: vllm-omni\nVersion: {version}\n")
    with (
        mock.patch.object(sys, "path", [str(folder), *sys.path]),
        mock.patch.object(torch, "npu", SimpleNamespace(synchronize=lambda: None), create=True),
    ):
        try:
            yield importlib.import_module(RUNNER)
        finally:
            for name in [name for name in sys.modules if name.startswith("vllm_omni")]:
                del sys.modules[name]


def make_runner(omni, mode="FULL_DECODE_ONLY", sizes=(1, 2, 4), drafts=0, max_num_seqs=4):
    import numpy as np

    dispatcher = dispatcher_for(mode, sizes, drafts, max_num_seqs)
    config, buffer = dispatcher.vllm_config, SimpleNamespace(gpu=[])
    config.compilation_config.cudagraph_num_of_warmups = 1
    config.parallel_config = SimpleNamespace(data_parallel_size=1)
    config.observability_config = SimpleNamespace(cudagraph_metrics=False)
    runner = omni.NPUARModelRunner()
    vars(runner).update(
        vars(config),
        vllm_config=config,
        cudagraph_dispatcher=dispatcher,
        uniform_decode_query_len=drafts + 1,
        has_talker_mtp=True,
        talker_mtp=omni.ACLGraphWrapper(),
        talker_mtp_input_ids=buffer,
        talker_mtp_inputs_embeds=buffer,
        last_talker_hidden=buffer,
        text_step=buffer,
        device="npu",
        use_dcp=False,
        model_config=SimpleNamespace(is_encoder_decoder=False),
        input_batch=SimpleNamespace(
            num_computed_tokens_cpu=np.zeros(32), lora_id_to_lora_request={}
        ),
        _pad_for_sequence_parallelism=lambda tokens: tokens,
    )
    return runner


def talker_key(runner, requests):
    return runner._determine_batch_execution_and_padding(requests, requests, None, 1, False)[:2]


def uncaptured_keys(runner):
    """Capture, then serve every batch size. The talker has a graph only in FULL mode."""
    runner._capture_talker_mtp_graphs()
    runner.input_batch.num_computed_tokens_cpu[:] = 7
    served = [talker_key(runner, n + 1) for n in range(runner.scheduler_config.max_num_seqs)]
    return {key for mode, key in served if mode.name == "FULL"} - runner.talker_mtp


@pytest.mark.vllm(">=0.18,<0.34")
class TestTalkerCapture:
    @pytest.mark.parametrize("version", ["0.26.0", "0.28.0"])
    def test_every_key_dispatched_at_run_time_was_captured(self, out_of_tree, tmp_path, version):
        @given(MODES, SIZES, st.sampled_from([0, 0, 1, 2]), st.integers(1, 24))
        @example("FULL_DECODE_ONLY", {1, 2, 4}, 0, 4)
        @example("FULL_AND_PIECEWISE", {3, 6}, 2, 4)
        def holds(mode, sizes, drafts, max_num_seqs):
            assert not uncaptured_keys(make_runner(omni, mode, sizes, drafts, max_num_seqs))

        with omni_installed(tmp_path, version) as omni:
            with applied(CAPTURE):
                probes.uniform_decode_capture()
                holds()
            assert len(uncaptured_keys(make_runner(omni))) == 3
            with pytest.raises(AssertionError, match="captured with uniform=False"):
                probes.uniform_decode_capture()

    def test_only_capture_is_forced(self, out_of_tree, tmp_path):
        with omni_installed(tmp_path, "0.28.0") as omni, applied(CAPTURE):
            runner = make_runner(omni)
            runner._capture_talker_mtp_graphs()
            runner.input_batch.num_computed_tokens_cpu[:] = 0
            assert not talker_key(runner, 2)[1].uniform  # One-token prefills.

    def test_harmless_with_an_ascend_that_lacks_the_trigger(self, out_of_tree, tmp_path):
        with omni_installed(tmp_path, "0.26.0", ascend="0.23.0") as omni:
            probes.uniform_decode_capture()
            with applied(CAPTURE):
                assert not uncaptured_keys(make_runner(omni))

    def test_obsolete_on_omni_0_30(self, out_of_tree, tmp_path):
        with omni_installed(tmp_path, "0.30.0") as omni, applied(CAPTURE, expect="obsolete"):
            probes.uniform_decode_capture()
            assert not uncaptured_keys(make_runner(omni))
