"""The probe of affinity.numa."""

from __future__ import annotations

import inspect
import os
from importlib import import_module
from importlib.util import find_spec

from vllm_compat import CannotRun, current_platform
from vllm_compat_patches.affinity.binding import set_affinity
from vllm_compat_patches.affinity.cpulist import format_list
from vllm_compat_patches.affinity.host import survey
from vllm_compat_patches.affinity.plan import Share, make_plan, why_unbound


def _vllm_finds_nodes(shares: list[Share]) -> None:
    nodes = import_module("vllm.utils.numa_utils").get_auto_numa_nodes()
    if not nodes or len(nodes) != len(shares):
        raise AssertionError(f"--numa-bind finds the nodes {nodes} for {len(shares)} NPUs")
    for node, share in zip(nodes, shares, strict=True):
        if share.device.source.startswith("sysfs") and node != share.device.node:
            raise AssertionError(f"NPU {share.device.logical} is not on node {node}")


def _ascend_binds(share: Share, allowed: frozenset[int]) -> None:
    bind_cpus = import_module("vllm_ascend.cpu_binding").bind_cpus
    takes_device = "npu_id" in inspect.signature(bind_cpus).parameters
    try:
        bind_cpus(0, **({"npu_id": share.device.logical} if takes_device else {}))
        bound = os.sched_getaffinity(0)
    finally:
        set_affinity(allowed)
    if bound == allowed:
        raise AssertionError(f"bind_cpus left the worker on all of {format_list(allowed)}")


def _ascend_would_skip() -> bool:
    """On ARM its own binder runs, and that one also moves interrupts: nothing for a probe."""
    if not find_spec("vllm_ascend"):
        return False
    is_arm_cpu = getattr(import_module("vllm_ascend.cpu_binding"), "is_arm_cpu", None)
    return is_arm_cpu is not None and not is_arm_cpu()


def workers_are_bound() -> None:
    host = survey(in_use=getattr(current_platform(), "device_type", None) == "npu")
    shares = make_plan(host).shares
    if not shares:
        raise CannotRun("no Ascend NPU is visible")
    has_numa_bind = hasattr(import_module("vllm.utils"), "__path__") and find_spec(
        "vllm.utils.numa_utils"
    )
    can_show_binding = _ascend_would_skip() and not why_unbound(host, shares[0])
    if not has_numa_bind and not can_show_binding:
        raise CannotRun("this vLLM has no --numa-bind, and vllm-ascend has no binding to skip here")
    if can_show_binding:
        _ascend_binds(shares[0], host.allowed)
    if has_numa_bind:
        _vllm_finds_nodes(shares)
