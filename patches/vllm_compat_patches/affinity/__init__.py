"""Binding each worker to the CPUs near its NPU."""

from __future__ import annotations

import platform
from collections.abc import Callable
from typing import Any

from vllm_compat import Gate, Patch, current_platform, missing, out_of_tree, source_lacks
from vllm_compat_patches._vendors import ascend_source, runs_vllm_ascend
from vllm_compat_patches.affinity import settings

NUMA_UTILS = "vllm.utils.numa_utils"
ASCEND_BINDER = "vllm_ascend.cpu_binding:bind_cpus"


def _has_npu() -> bool:
    from shutil import which

    from vllm_compat_patches.affinity import sysfs

    if which("npu-smi") or sysfs.device_files(settings.root()):
        return True
    return getattr(current_platform(), "device_type", None) == "npu"


def _nobody_else_binds() -> bool:
    """vllm-ascend turns --numa-bind off from 0.23, which leaves only the hook in its binder."""
    if not (runs_vllm_ascend() and "numa_bind = False" in ascend_source("platform.py")):
        return True
    return not (settings.user_binds() or platform.machine().lower().startswith(("aarch", "arm")))


numa = Patch(
    "affinity.numa",
    why=(
        "On Ascend, vLLM's --numa-bind cannot find the NUMA nodes and stops, and vllm-ascend's own "
        "binder skips x86 hosts, so workers run on CPUs far from their NPU."
    ),
    remove_when=source_lacks(f"{NUMA_UTILS}:_is_auto_numa_available", "is_cuda_alike()")
    & (missing(ASCEND_BINDER) | source_lacks(ASCEND_BINDER, "is_arm_cpu()")),
    upstream="https://github.com/vllm-project/vllm-ascend/issues/6966",
    when=out_of_tree
    & Gate("the machine has an Ascend NPU", _has_npu)
    & Gate(f"neither vllm-ascend on ARM nor {settings.USERS_BINDING} binds", _nobody_else_binds),
    parameters=settings.parameters,
    variables=[settings.MIN_CPUS, settings.TIMEOUT],
    optional=True,
)
numa.probe(f"{__name__}.probe:workers_are_bound")


@numa.wrap(f"{NUMA_UTILS}:get_auto_numa_nodes", versions=">=0.20")
def _knowing_npus(original: Callable[..., Any]) -> Callable[..., Any]:
    from vllm_compat_patches.affinity.binding import visible_nodes

    def get_auto_numa_nodes(*args: Any, **kwargs: Any) -> Any:
        return visible_nodes() or original(*args, **kwargs)

    return get_auto_numa_nodes


@numa.wrap(f"{NUMA_UTILS}:configure_subprocess", versions=">=0.20")
def _with_cpus_of_their_own(original: Callable[..., Any]) -> Callable[..., Any]:
    from vllm_compat_patches.affinity.binding import planned_launch

    def configure_subprocess(
        vllm_config: Any,
        local_rank: int,
        dp_local_rank: int | None = None,
        process_kind: str = "worker",
        *args: Any,  # Every launch comes this way, so what a later release adds must pass.
        **kwargs: Any,
    ) -> Any:
        launch = original(vllm_config, local_rank, dp_local_rank, process_kind, *args, **kwargs)
        return planned_launch(launch, vllm_config.parallel_config, dp_local_rank, process_kind)

    return configure_subprocess


@numa.wrap(ASCEND_BINDER, versions=">=0.15", package="vllm-ascend")
def _on_any_cpu(original: Callable[..., None]) -> Callable[..., None]:
    from vllm_ascend import cpu_binding

    from vllm_compat_patches.affinity.binding import bind_worker

    def bind_cpus(rank_id: int, *args: Any, **kwargs: Any) -> None:
        if cpu_binding.is_arm_cpu():
            original(rank_id, *args, **kwargs)
        else:  # Later releases pass the device's logical ID as well.
            bind_worker(rank_id, args[0] if args else kwargs.get("npu_id"))

    return bind_cpus
