"""The portable patches against real vLLM with Triton off: the defect, the gate and the refusals."""

import gc
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import reduce
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vllm_compat
from checkout import ROOT
from manual import blocks
from one_patch import on_platform, platform_class
from vllm_compat._select.packs import load_pack
from vllm_compat.testing import reference_environment
from vllm_compat_patches.portable._coverage import RUNNER, SPECULATORS

pytestmark = pytest.mark.vllm(">=0.34")
PACK = load_pack("vllm_compat_patches").patches
PATCHES = {patch.id: patch for patch in PACK if patch.id.startswith("portable.")}


@pytest.fixture(scope="module", autouse=True)
def imported():
    """Modules keep the platform that they first saw, so they come before any test's."""
    for patch in PATCHES.values():
        for target in patch.targets:
            import_module(target.module)
    vllm_compat.revert()
    gc.freeze()  # Patching late searches the heap, for each target and in every test.
    yield
    gc.unfreeze()


@contextmanager
def running(disabled="", **variables):
    """The state of each portable patch."""
    others = [p.id for p in PACK if p.id not in (*PATCHES, "rejection-sampler.v2")]
    with mock.patch.dict(os.environ, variables, VCOMPAT_DISABLE=",".join([*others, disabled])):
        try:
            yield {
                record.id: record.state for record in vllm_compat.apply() if record.id in PATCHES
            }
        finally:
            vllm_compat.revert()


@pytest.fixture
def cpu():
    from vllm import platforms
    from vllm.platforms.cpu import CpuArchEnum, CpuPlatform
    from vllm.v1.worker.cpu.buffer_utils import UvaBuffer

    with (
        mock.patch.object(CpuPlatform, "get_cpu_architecture", lambda *_: CpuArchEnum.X86),
        mock.patch.object(platforms, "_current_platform", CpuPlatform()),
        mock.patch(f"{RUNNER}.buffer_utils.is_pin_memory_available", lambda: False),
        mock.patch("vllm.utils.torch_utils.PIN_MEMORY", False),
        mock.patch("vllm_compat_patches.portable._probes.current_platform", CpuPlatform()),
        mock.patch(f"{RUNNER}.buffer_utils.UvaBuffer", UvaBuffer),
    ):
        yield


def probe(patch_id):
    target = PATCHES[patch_id].probe_function
    reduce(getattr, target.path, import_module(target.module))()


def test_every_probe_passes_with_the_patches(cpu):
    with running() as states:
        assert set(states.values()) == {"active"}
        for patch_id in PATCHES:
            probe(patch_id)


@pytest.mark.parametrize("patch_id", PATCHES)
def test_each_probe_fails_without_its_own_patch(cpu, patch_id):
    basics = {f"portable.{name}" for name in ("start-up", "buffers", "sampling")} - {patch_id}
    defect = "subscriptable|requires Triton|drew noise|It gave"
    with (
        running(",".join(PATCHES.keys() - basics)),
        pytest.raises(Exception, match=defect) as error,
    ):
        probe(patch_id)
    assert not isinstance(error.value, vllm_compat.CannotRun)


def test_each_function_equals_its_interpreted_kernel():
    tests = Path(__file__).with_name("interpreted")
    child = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", tests],
        env=os.environ | reference_environment(triton=True),
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert child.returncode == 0, child.stdout[-8000:] + child.stderr[-2000:]


def test_it_stands_down_where_triton_works_unless_forced(cpu):
    with mock.patch("vllm.triton_utils.importing.HAS_TRITON", True):
        with running() as states:
            assert set(states.values()) == {"skipped"}
        with running(VCOMPAT_ENABLE="portable.*") as states:
            assert set(states.values()) == {"active"}


def test_it_stands_down_beside_vllm_ascend_and_vllms_own_arm_runner():
    ascend = platform_class("npu", __module__="vllm_ascend.platform")
    with mock.patch("vllm.platforms._current_platform", ascend()), running() as states:
        assert set(states.values()) == {"skipped"}
    with (
        on_platform("cpu", "CPU", uses_standalone_cpu_model_runner=lambda _: True),
        running() as states,
    ):
        assert set(states.values()) == {"skipped"}


@pytest.mark.parametrize("platform_first", [False, True])
def test_a_kernel_that_the_platform_registers_stays(platform_first):
    import torch
    from vllm.triton_utils import dispatcher

    gumbel, logit_bias = (import_module(f"{RUNNER}.sample.{n}") for n in ("gumbel", "logit_bias"))

    def own(logits, *rest, **options):
        logits.fill_(7)

    def register():
        names = f"{gumbel.__name__}._temperature_kernel", f"{logit_bias.__name__}._bias_kernel"
        dispatcher.register_kernels(dict.fromkeys(names, own))

    with mock.patch.dict(vars(gumbel)), mock.patch.dict(vars(logit_bias)):
        if platform_first:
            register()
        with running():
            if not platform_first:
                register()
            records = {record.id: record for record in vllm_compat.status()}
            logits, slots = torch.zeros(1, 4), torch.zeros(1, dtype=torch.int64)
            gumbel.apply_temperature(logits, slots, torch.ones(1))
            assert logits.tolist() == [[7] * 4]
            logits[0, 2] = 9
            drawn = gumbel.gumbel_sample(logits, slots, torch.zeros(1), slots, slots, False, False)
            assert drawn.tolist() == [2]
    assert records["portable.sampling"].state == "active"
    assert records["portable.bias"].state == "superseded"
    assert not any(record.overwritten for record in records.values())


def test_the_example_in_the_docs_replaces_its_kernel(tmp_path, monkeypatch):
    (example,) = blocks(ROOT / "docs/portable.md", "python")
    (tmp_path / "min_p_pack.py").write_text(example)
    monkeypatch.syspath_prepend(tmp_path)
    min_p, torch = import_module(f"{RUNNER}.sample.min_p"), import_module("torch")
    logits = torch.tensor([[0.0, 3.0]])
    with running("portable.*", VCOMPAT_PACKS="min_p_pack"):
        min_p.apply_min_p(logits, torch.tensor([0]), torch.tensor([0.5]))
    assert logits.tolist() == [[-torch.inf, 3]]


def config(speculator=None, **changes):
    """What the refusals read of a VllmConfig, with upstream's defaults."""
    from vllm.config import ModelConfig, ParallelConfig, SpeculativeConfig, VllmConfig

    class Defaults:
        def __init__(self, kind, **values):
            self.kind = kind
            vars(self).update(values)

        def __getattr__(self, name):
            fields = self.kind.__dataclass_fields__
            assert name in fields or hasattr(self.kind, name), f"upstream has no {name}"
            default = fields[name].default if name in fields else False
            return changes.get(name, getattr(default, "default", default))

    speculation = speculator and Defaults(
        SpeculativeConfig,
        method="some",
        speculator_config=SimpleNamespace(speculator_class=f"{RUNNER}.spec_decode.{speculator}"),
    )
    parts = {"model_config": Defaults(ModelConfig), "parallel_config": Defaults(ParallelConfig)}
    return Defaults(VllmConfig, speculative_config=speculation, **parts)


def refusal(given):
    from vllm_compat_patches.portable._features import features_of, refuse

    try:
        probe("portable.start-up")  # It takes a worker past vLLM's own check.
        refuse(features_of(given))
    except ValueError as error:
        return str(error)
    return ""


NGRAM = "ngram.speculator.NgramGPUSpeculator"
EAGLE = "eagle.speculator.EagleSpeculator"


REFUSED = {
    "Mamba": (None, {"is_hybrid": True}),
    "diffusion": (None, {"is_diffusion": True}),
    "_apply_prompt_embeds_kernel": (None, {"enable_prompt_embeds": True}),
    "--enable-trace-replay": (None, {"enable_trace_replay": True}),
    "--return-sampling-mask": (None, {"return_sampling_mask": True}),
    "watermarking": (None, {"watermark_config": object()}),
    "batch-sharded": (None, {"enable_batch_sharded_sampling": True}),
    "decode context": (None, {"decode_context_parallel_size": 2}),
    "prefill context": (None, {"prefill_context_parallel_size": 2}),
    "block verification": (NGRAM, {"rejection_sample_method": "block"}),
    "FLy": (NGRAM, {"fly_window_size": 2}),
    "adaptive verification": (EAGLE, {"enable_adaptive_verification": True}),
    "_prepare_dflash_inputs_kernel": ("dspark.speculator.DSparkSpeculator", {}),
}


def test_a_feature_without_its_kernels_is_refused_by_name_and_no_other():
    with running():
        for speculator in (None, NGRAM, EAGLE):
            assert not refusal(config(speculator, uses_mrope=True, reasoning_config=object()))
        for named, (speculator, changes) in REFUSED.items():
            assert named in refusal(config(speculator, **changes))


@pytest.mark.parametrize("patch_id", ["portable.bad-words", "rejection-sampler.v2"])
def test_an_engine_does_not_start_with_a_needed_patch_off(patch_id):
    with running(patch_id):
        assert f"{patch_id} not in place" in refusal(config(NGRAM))


def test_the_runner_and_the_block_zeroer_refuse_before_they_are_built():
    with running():
        probe("portable.start-up")
        with pytest.raises(ValueError, match="--enable-trace-replay"):
            import_module(f"{RUNNER}.model_runner").GPUModelRunner(
                config(enable_trace_replay=True), None
            )
        with pytest.raises(ValueError, match="_zero_kv_blocks_kernel"):
            import_module("vllm.v1.worker.utils").KVBlockZeroer(None, [], [], {}, 1)


def test_an_eager_worker_takes_a_trial_step_that_names_an_absent_kernel():
    from vllm.v1.worker.gpu.model_runner import GPUModelRunner
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    warmup, replay = (import_module(f"{RUNNER}.{n}") for n in ("warmup", "sample.trace_replay"))

    def step(*_):
        replay._trace_replay_kernel[(1,)]()

    wrapper = mock.MagicMock()
    wrapper.worker.model_runner.__class__ = GPUModelRunner
    wrapper.worker.vllm_config.kernel_config.enable_jit_warmup = False
    wrapper.worker.vllm_config.cache_config.enable_extensible_kv_cache = False
    with running(), mock.patch.object(warmup, "_warmup_kernels", step):
        probe("portable.start-up")
        with pytest.raises(ValueError, match=r"trial step failed in .*_trace_replay_kernel\["):
            WorkerWrapperBase.initialize_from_config(wrapper, mock.MagicMock())


def test_a_platform_with_a_port_of_its_own_is_only_warned():
    from vllm_compat_patches.portable import _features, _start_up

    _start_up.lifted.clear()
    with mock.patch.object(_features.logging, "getLogger") as logger:
        _features.refuse([_features.ZEROED_BLOCKS])
    assert "_zero_kv_blocks_kernel" in logger().warning.call_args.args[1]


def test_a_platform_that_supplies_the_kernels_gets_the_feature():
    from vllm.triton_utils import dispatcher

    dflash = import_module(f"{RUNNER}.spec_decode.dflash.speculator")
    kernels = [name.replace(":", ".") for name in SPECULATORS if dflash.__name__ in name]
    with mock.patch.dict(vars(dflash)), running():
        dispatcher.register_kernels(dict.fromkeys(kernels, print))
        assert not refusal(config("dflash.speculator.DFlashSpeculator"))


def test_a_device_with_pinned_memory_copies_its_buffers():
    """vLLM would try to map them, which it can do only on CUDA, ROCm and XPU."""
    buffers = import_module(f"{RUNNER}.buffer_utils")
    with (
        on_platform("cpu"),
        mock.patch("vllm.utils.platform_utils.is_pin_memory_available", lambda: True),
    ):
        assert buffers.is_uva_available()
        with running():
            assert not buffers.is_uva_available()


@given(
    st.integers(0, 2**32),
    st.lists(
        st.tuples(st.sampled_from([1, 7, 300, 5000]), st.floats(0.01, 1)), min_size=1, max_size=4
    ),
    st.sampled_from([0.01, 1, 30]),
)
def test_top_k_and_top_p_keep_the_fewest_tokens_and_the_first_of_a_tie(seed, rows, spread):
    import torch

    from vllm_compat_patches.portable._truncation import top_k_top_p

    logits = torch.randn(len(rows), 5000, generator=torch.Generator().manual_seed(seed))
    logits = (logits * spread).bfloat16().float()
    logits[:, ::7] = -torch.inf
    k, p = (torch.tensor(column) for column in zip(*rows, strict=True))
    kept = top_k_top_p(logits.clone(), k, p, bool((k == 5000).any())).isfinite()
    for row, (best, share) in enumerate(rows):
        ordered, tokens = logits[row].double().sort(descending=True, stable=True)
        count, mass = int(kept[row].sum()), ordered[:best].softmax(0).cumsum(0)
        assert 0 < count <= best and kept[row, tokens[:count]].all()
        assert mass[count - 1] >= share - 1e-5
        assert count == 1 or mass[count - 2] < share + 1e-5


@pytest.mark.parametrize("value", ["nan", "inf", "-inf"])
def test_a_broken_row_harms_no_other_and_nothing_is_read_on_the_host(value):
    import torch

    from kernel_twins import on_meta
    from vllm_compat_patches.portable._drawing import greedy_argmax
    from vllm_compat_patches.portable._truncation import top_k_top_p

    logits, k, p = torch.arange(600.0).repeat(2, 1), torch.tensor([5, 5]), torch.tensor([0.8, 0.8])
    logits[0] = float(value)
    for options in ((k, p, False), (k, p, True), (None, p), (k, None)):
        assert top_k_top_p(logits.clone(), *options)[1].isfinite().sum() == (
            5 if options[1] is None else 2
        )
        on_meta(top_k_top_p, logits, *options)
    on_meta(greedy_argmax, logits)
