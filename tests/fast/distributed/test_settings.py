import sys

import pytest

from ascend_host import AscendHost
from vllm_compat import CompatError
from vllm_compat_patches.distributed import collectives_310p, options


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tp=400", "not JSON"),
        ("[" * 10_000, "not JSON"),
        (" " * 20_000, "longer than"),
        ("[]", "must map each group"),
        ('{"tp": 400}', "must map each group"),
        ('{"tp": {"timeout": NaN}}', "number of seconds"),
        ('{"tp": {"timeout": 1e300}}', "number of seconds"),
        ('{"tp": {"timeout": "60"}}', "number of seconds"),
        ('{"tp": {"hccl_buffer_size": 0}}', "megabytes"),
        ('{"tp": {"hccl_buffer_size": true}}', "megabytes"),
        ('{"tp": {"hccl_op_expansion_mode": "AIV"}}', "a whole number"),
        ('{"tp": {"hccl_exec_timeout": 1.5}}', "a whole number of seconds"),
        ('{"tp": {"qos_service_level": -1}}', "a whole number"),
        ('{"tp": {"hccl_retry_enable": true}}', "a string"),
        ('{"tp": {"hccl_config": {}}}', "an option's name"),
    ],
)
def test_bad_group_options_are_refused(text, cause):
    with pytest.raises(CompatError, match=f"VCOMPAT_GROUP_OPTIONS: .*{cause}.*Write it like"):
        options.parse(text)


@pytest.mark.parametrize(
    ("build_info", "torch_npu", "model", "is_open"),
    [
        ("__device_type__ = '_310P'", False, None, True),
        ("__soc_version__ = 'Ascend310p3'", False, None, True),
        ("# Not for 310P\n__device_type__ = 'A2'", True, "0xd500", False),
        ("\0garbled", True, "0xd500", True),
        (None, True, "0xd500", True),
        (None, True, "0xd802", False),
        (None, False, "0xd500", False),
    ],
)
def test_the_310p_gate_imports_nothing(
    tmp_path, monkeypatch, build_info, torch_npu, model, is_open
):
    host = AscendHost(tmp_path, monkeypatch)
    if build_info:
        host.write("site/vllm_ascend/__init__.py", "raise SystemExit")
        host.write("site/vllm_ascend/_build_info.py", build_info)
    if torch_npu:
        host.write("site/torch_npu/__init__.py", "raise SystemExit")
    if model:
        host.pci("0000:01:00.0", 0, model)
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert collectives_310p.when.is_open() is is_open
    assert not {"torch_npu", "vllm_ascend"} & set(sys.modules)
