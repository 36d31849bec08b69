"""Test patches in a real vLLM engine with no accelerator.

vLLM imports this module in every process, so it stays light, and inert unless asked for.
The rest is in the modules ``engine``, ``server``, ``models`` and ``fixtures``.
"""

from __future__ import annotations

import os
from typing import Any

__all__ = ["reference_engine_args", "reference_environment", "reference_platform_plugin"]

_SWITCH = "VCOMPAT_REFERENCE_PLATFORM"


def reference_platform_plugin() -> str | None:
    """The ``vllm.platform_plugins`` entry point."""
    if os.environ.get(_SWITCH) != "1":
        return None
    return "vllm_compat.testing._platform.ReferencePlatform"


def reference_environment(*, triton: bool | None = None) -> dict[str, str]:
    """The variables that put the installed vLLM on the reference platform.

    vLLM and Triton read them on import, so set them before that, or give them to a child process.

    From vLLM 0.34 the runner is made of Triton kernels. They are interpreted where Triton is
    installed. Where it is not, or with ``triton=False``, the ``portable.*`` patches stand in.
    """
    from importlib import metadata
    from importlib.util import find_spec

    from vllm_compat._declare.versions import Range, release_of
    from vllm_compat._errors import CannotRun

    try:
        release = release_of(metadata.version("vllm"))
    except metadata.PackageNotFoundError:
        raise CannotRun(
            "The reference platform needs vLLM. In the checkout, run: pip install '.[vllm]'"
        ) from None
    has_triton = find_spec("triton") is not None
    if triton and not has_triton:
        raise CannotRun(
            "triton=True needs Triton, which is not installed. Install it, or omit that."
        )
    common = {
        _SWITCH: "1",
        # Nothing leaves the machine.
        "VLLM_NO_USAGE_STATS": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        "DO_NOT_TRACK": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
    }
    # vLLM turns Triton off where it finds no device, unless the list of devices is empty.
    off = {"TRITON_INTERPRET": "0", "CUDA_VISIBLE_DEVICES": "-1"}
    interpreted = {"TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
    if release is not None and release in Range("<0.34"):
        # The V1 runner needs no Triton.
        return common | {"VLLM_USE_V2_MODEL_RUNNER": "0"} | (interpreted if triton else off)
    return common | (interpreted if has_triton and triton is not False else off)


def reference_engine_args() -> dict[str, Any]:
    """Arguments for ``vllm.LLM`` that keep an engine small and exact. Prompts are token ids."""
    return {
        "dtype": "float32",
        "enforce_eager": True,
        "compilation_config": {"custom_ops": ["none"]},
        "gpu_memory_utilization": 0.1,
        "kv_cache_memory_bytes": 128 * 2**20,
        "max_model_len": 256,
        "max_num_batched_tokens": 256,
        "max_num_seqs": 4,
        "skip_tokenizer_init": True,
    }
