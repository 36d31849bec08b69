from typing import Any

import torch
from vllm.platforms.interface import Platform, PlatformEnum

from acme_platform import COLLECTIVES, DEVICE


class AcmePlatform(Platform):
    _enum = PlatformEnum.OOT
    device_name = DEVICE
    device_type = DEVICE
    dispatch_key = "CPU" if DEVICE == "cpu" else "PrivateUse1"
    dist_backend = COLLECTIVES
    simple_compile_backend = "eager"

    @classmethod
    def check_and_update_config(cls, vllm_config: Any) -> None:
        vllm_config.parallel_config.worker_cls = "acme_platform.worker.AcmeWorker"
        vllm_config.parallel_config.disable_custom_all_reduce = True

    @classmethod
    def get_attn_backend_cls(cls, *args: Any, **kwargs: Any) -> str:
        return "acme_platform.attention.AcmeBackend"

    @classmethod
    def import_kernels(cls) -> None:
        """vLLM's layers run their PyTorch code."""

    @classmethod
    def is_pin_memory_available(cls) -> bool:
        return False

    @classmethod
    def set_device(cls, device: torch.device) -> None:
        torch.get_device_module(DEVICE).set_device(device)

    @classmethod
    def manual_seed_all(cls, seed: int) -> None:
        torch.manual_seed(seed)

    @classmethod
    def get_current_memory_usage(cls, device: Any = None) -> float:
        return 0.0
