"""What vLLM assumes about a platform that it does not know."""

from __future__ import annotations

from logging import Logger

from vllm_compat import Gate, Patch, released, source_lacks
from vllm_compat_patches._vendors import neither_cuda_nor_rocm
from vllm_compat_patches.platform.keys import DefaultKey, inherits_wrong_key
from vllm_compat_patches.platform.logs import naming_device

_KEY = "vllm.platforms.interface:Platform.dispatch_key"

dispatch_key = Patch(
    "platform.dispatch-key",
    why=(
        'An out-of-tree accelerator that sets no dispatch_key inherits "CPU", so vLLM registers '
        'its torch ops for the wrong device. It gets "PrivateUse1" instead. A platform is left '
        "alone if it sets a key, derives from a built-in one such as CpuPlatform, or names a "
        "device type that torch has built in or that no library adds to torch."
    ),
    remove_when=released(">=0.7") & source_lacks(_KEY, '"CPU"'),
    upstream="https://github.com/vllm-project/vllm-ascend/pull/17",
    when=Gate('an out-of-tree accelerator inherits the dispatch key "CPU"', inherits_wrong_key),
    optional=True,
)
dispatch_key.probe(f"{__name__}.probes:dispatch_key")


@dispatch_key.wrap(_KEY, versions=">=0.7")
def key_by_device(original: str) -> DefaultKey:
    return DefaultKey(original)


device_name_logs = Patch(
    "platform.device-name-logs",
    why=(
        'The log lines on block counts and KV-cache size and usage say "GPU", or give the dispatch '
        'key, on every device. They now name the device type, such as "NPU", as 0.30 does. Metric '
        "names stay as they are."
    ),
    remove_when=source_lacks("vllm.v1.metrics.loggers:LoggingStatLogger", "GPU KV cache"),
    upstream="https://github.com/vllm-project/vllm/blob/v0.30.0/vllm/v1/metrics/loggers.py",
    when=neither_cuda_nor_rocm,
    optional=True,
)
device_name_logs.probe(f"{__name__}.probes:device_name_logs")


@device_name_logs.wrap("vllm.executor.executor_base:logger", versions=">=0.7,<0.7.3")
@device_name_logs.wrap("vllm.engine.metrics:logger", versions=">=0.7,<0.11.1")
@device_name_logs.wrap("vllm.v1.core.kv_cache_utils:logger", versions=">=0.7,<0.30")
@device_name_logs.wrap("vllm.v1.metrics.loggers:logger", versions=">=0.7.1,<0.30")
def logger_naming_device(original: Logger) -> Logger:
    return naming_device(original)
