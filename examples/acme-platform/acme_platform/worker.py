from contextlib import AbstractContextManager, nullcontext
from importlib import import_module

import torch

from acme_platform import COLLECTIVES, DEVICE

# The runner asks torch.cuda for streams and events, whatever the device.
if DEVICE == "cpu":
    import_module("vllm.v1.worker.cpu.shm")  # vLLM's own stand-ins for a device that has none.
else:
    for name in ("Event", "Stream", "current_stream", "stream"):
        setattr(torch.cuda, name, getattr(torch.get_device_module(DEVICE), name))

from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_random_seed
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.warmup import warmup_kernels
from vllm.v1.worker.gpu_worker import Worker, init_worker_distributed_environment
from vllm.v1.worker.worker_base import CompilationTimes


class AcmeWorker(Worker):
    def init_device(self) -> None:
        self.device = torch.device(DEVICE, None if DEVICE == "cpu" else self.local_rank)
        current_platform.set_device(self.device)
        init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, COLLECTIVES
        )
        set_random_seed(self.model_config.seed)
        self.model_runner = GPUModelRunner(self.vllm_config, self.device)

    def determine_available_memory(self) -> int:
        return self.cache_config.kv_cache_memory_bytes or 2**30

    def compile_or_warm_up_model(self) -> CompilationTimes:
        # Real steps with every sampling setting: what the device cannot run fails now, not later.
        warmup_kernels(self.model_runner, self.execute_model, self.sample_tokens)
        return CompilationTimes(language_model=0.0, encoder=0.0)

    def _maybe_get_memory_pool_context(self, tag: str) -> AbstractContextManager[None]:
        return nullcontext()  # vLLM would give an out-of-tree platform the CUDA allocator.
