"""The gate of patches that matter on vLLM's other built-in platforms too."""

from vllm_compat import Gate, current_platform

neither_cuda_nor_rocm = Gate(
    "the platform is neither CUDA nor ROCm", lambda: not current_platform().is_cuda_alike()
)
