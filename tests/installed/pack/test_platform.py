import importlib
import json
import os
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

from one_patch import applied, on_platform, platform_class

pytestmark = pytest.mark.vllm(">=0.7")
KEY, LOGS = "platform.dispatch-key", "platform.device-name-logs"


def start_on_fake_npu(folder, *options, **environment):
    info = folder / "fake_npu-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: fake-npu\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vllm.platform_plugins]\nnpu = fake_npu:plugin\n")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("VCOMPAT_", "VLLM_"))}
    script = Path(find_spec("fake_npu").origin)
    done = subprocess.run(
        [sys.executable, script, *options],
        env={**inherited, "PYTHONPATH": str(folder), **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_the_entry_points_set_the_key_before_any_op_is_registered(tmp_path):
    seen = start_on_fake_npu(tmp_path, "--attention")
    assert seen.pop("probe") in ("passed", "no fake device")
    assert seen == {"first": "PrivateUse1", "attention": ["PrivateUse1"], "reverted": "CPU"}


def test_without_the_patch_ops_are_registered_for_the_cpu(tmp_path):
    seen = start_on_fake_npu(tmp_path, VCOMPAT_DISABLE=KEY)
    assert seen.pop("probe") in ("NotImplementedError", "no fake device")
    assert seen == {"first": "CPU", "reverted": "CPU"}


@pytest.mark.parametrize(
    ("device_type", "kind", "attributes"),
    [
        ("cpu", "OOT", {}),
        ("xpu", "OOT", {}),
        ("only_a_name", "OOT", {}),
        ("npu", "OOT", {"dispatch_key": "CPU"}),
        ("npu", "OOT", {"dispatch_key": "XLA"}),
        ("cuda", "CUDA", {"dispatch_key": "CUDA"}),
        ("", "UNSPECIFIED", {}),
    ],
)
def test_other_platforms_keep_their_key(device_type, kind, attributes):
    key = attributes.get("dispatch_key", "CPU")
    with on_platform(device_type, kind, **attributes) as platform, applied(KEY, expect="skipped"):
        assert platform.dispatch_key == key
    with on_platform("npu") as npu, applied(KEY):
        assert npu.dispatch_key == type(npu).dispatch_key == "PrivateUse1"
        assert platform_class(device_type, kind, **attributes).dispatch_key == key


@pytest.fixture
def probes():
    from vllm_compat_patches.platform import device_name_logs

    for target in device_name_logs.targets:
        with suppress(ModuleNotFoundError):  # Each release has only some of them.
            importlib.import_module(target.module)
    return importlib.import_module("vllm_compat_patches.platform.probes")


@pytest.fixture
def npu(probes):
    with on_platform("npu"):
        yield


@pytest.mark.vllm("<0.30")
def test_the_usage_line_names_the_device(probes):
    with on_platform("hpu"):  # The probe's VllmConfig needs a device that torch knows.
        with applied(LOGS):
            probes.device_name_logs()
        with pytest.raises(AssertionError, match="GPU KV cache usage"):
            probes.device_name_logs()


@pytest.mark.vllm(">=0.30")
def test_device_name_logs_is_obsolete(probes):
    with on_platform("hpu"), applied(LOGS, expect="obsolete"):
        probes.device_name_logs()


@pytest.mark.vllm("<0.30")
def test_device_name_logs_leaves_cuda_alone(probes):
    with on_platform("cuda", "CUDA"), applied(LOGS, expect="skipped"):
        probes.device_name_logs()


@pytest.mark.vllm(">=0.11.1,<0.30")
def test_the_size_line_names_the_device_and_keeps_its_origin(probes, npu):
    import torch
    from vllm.config import VllmConfig
    from vllm.v1 import kv_cache_interface
    from vllm.v1.core import kv_cache_utils

    spec = kv_cache_interface.FullAttentionSpec(
        block_size=16, num_kv_heads=1, head_size=64, dtype=torch.float16
    )

    def size_record(blocks):
        with on_platform("cpu"):
            config = VllmConfig()
        config.model_config = mock.Mock(max_model_len=16, original_max_model_len=16)
        with probes.recording(kv_cache_utils.__name__) as records:
            (cache,) = kv_cache_utils.get_kv_cache_configs(
                config, [{"layer": spec}], [blocks * spec.page_size_bytes]
            )
            if hasattr(kv_cache_utils, "update_kv_cache_capacity"):
                kv_cache_utils.update_kv_cache_capacity(config, cache)
        (record,) = (record for record in records if "KV cache size" in record.msg)
        return record

    with applied(LOGS):
        patched = size_record(3)
    plain = size_record(4)
    assert patched.getMessage().startswith("NPU KV cache size: 48 tokens")
    assert plain.getMessage().startswith("GPU KV cache size: 64 tokens")
    assert (patched.pathname, patched.lineno) == (plain.pathname, plain.lineno)


@pytest.mark.vllm("<0.7.3")
def test_the_block_count_names_the_device(probes, npu):
    from vllm.executor.executor_base import ExecutorBase

    executor = mock.Mock(
        cache_config=mock.Mock(block_size=16), model_config=mock.Mock(max_model_len=16)
    )

    def block_line():
        with probes.recording(ExecutorBase.__module__) as records:
            ExecutorBase.initialize_cache(executor, 7, 3)
        return records[0].getMessage()

    assert block_line() == "# CPU blocks: 7, # CPU blocks: 3"
    with applied(LOGS):
        assert block_line() == "# NPU blocks: 7, # CPU blocks: 3"
