"""A platform that is out of tree, as an NPU's is, and computes on the CPU."""

from __future__ import annotations

from typing import Any

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import PlatformEnum

from vllm_compat.testing import _ops


class ReferencePlatform(CpuPlatform):
    _enum = PlatformEnum.OOT
    # vLLM's Ray executor asks Ray for device ids, which it keeps only for accelerators it knows.
    ray_device_key = "NPU"

    @classmethod
    def import_kernels(cls) -> None:
        _ops.install()

    @classmethod
    def uses_standalone_cpu_model_runner(cls) -> bool:
        """An accelerator's platform has only the V2 runner, on ARM as on x86."""
        return False

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "vllm_compat.testing._worker.ReferenceWorker"
        super().check_and_update_config(vllm_config)
