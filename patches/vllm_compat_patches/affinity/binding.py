"""Carrying out the plan: in a running worker, or through vLLM's numactl launcher."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from vllm_compat_patches.affinity import settings
from vllm_compat_patches.affinity.cpulist import format_list
from vllm_compat_patches.affinity.host import Host, survey
from vllm_compat_patches.affinity.plan import Share, make_plan, why_unbound, widened

_logger = logging.getLogger("vllm.vllm_compat.affinity")


@cache
def _host() -> Host:
    """Surveyed once: npu-smi is slow, and after binding the allowed CPUs are only our own share."""
    return survey(in_use=True)


@cache
def _warn_once(message: str) -> None:
    _logger.warning("vllm-compat: CPU affinity: %s", message)


def shares_of(devices: Sequence[int] | None = None) -> list[Share]:
    """For --numa-bind: the shares of these logical IDs, or else of the visible devices."""
    plan = make_plan(_host(), devices)
    for message in plan.warnings:
        _warn_once(message)
    return [widened(_host(), share) for share in plan.shares]


def set_affinity(cpus: frozenset[int]) -> None:
    """Move every thread of this process, since the system call moves only one."""
    os.sched_setaffinity(0, cpus)
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):  # It has ended meanwhile.
            os.sched_setaffinity(int(thread), cpus)


def _limit_threads(count: int) -> None:
    """torch sized its pool for all the CPUs. A size that the user chose stays."""
    torch = sys.modules.get("torch")
    if torch and "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > count:
        torch.set_num_threads(count)


def bind_worker(rank: int, npu: int | None = None) -> None:
    """Bind this process to the CPUs of a logical ID, or else of its rank's visible device.

    Nobody has asked for this, so it happens only where it is sure to help.
    """
    plan = make_plan(_host(), None if npu is None else [npu])
    shares = plan.shares[rank : rank + 1] if npu is None else plan.shares
    reason = why_unbound(_host(), shares[0]) if shares else "its NPU was not found"
    if reason:
        _logger.info("vllm-compat: rank %d stays unbound: %s", rank, reason)
        return
    device, cpus = shares[0].device, shares[0].cpus
    set_affinity(cpus)
    _limit_threads(len(cpus))
    _logger.info(
        "vllm-compat: bound rank %d (NPU %s) to CPUs %s, from %s",
        *(rank, device.logical, format_list(cpus), device.source),
    )


def _can_launch() -> bool:
    """Before 0.24 a child whose memory policy is refused dies. Later ones go on without it."""
    from vllm.utils import numa_utils

    if hasattr(numa_utils, "_resolve_numactl_args") or numa_utils._can_set_mempolicy():
        return True
    _warn_once("the memory policy cannot be set; install libnuma, and in Docker add SYS_NICE")
    return False


def visible_nodes() -> list[int]:
    return [share.device.node or 0 for share in shares_of()] if _can_launch() else []


def _first_index(config: Any, dp_local_rank: int | None) -> int:
    """Where vLLM looks in the binding lists for this engine's first worker."""
    from vllm.utils import numa_utils

    if hasattr(config, "get_local_gpu_index"):
        return int(config.get_local_gpu_index(0, dp_local_rank))
    return int(numa_utils._get_gpu_index(config, 0, dp_local_rank))


def _engine_shares(config: Any) -> list[Share]:
    # Out of tree, vLLM narrows either this list or the visible devices to the engine's own.
    assigned = getattr(config, "assigned_physical_gpu_ids", None)
    shares = shares_of(assigned)
    return [] if assigned and len(shares) < len(assigned) else shares[: config.local_world_size]


def _launch_on(cpus: frozenset[int]) -> None:
    """Change the CPUs of the launch that vLLM has prepared. It restores the variable itself."""
    from vllm.utils.numa_utils import _NUMACTL_ARGS_ENV

    if arguments := os.environ.get(_NUMACTL_ARGS_ENV):
        option = f"--physcpubind={format_list(cpus)}"
        os.environ[_NUMACTL_ARGS_ENV] = re.sub(r"--(physcpu|cpunode)bind=\S+", option, arguments)
        _logger.info("vllm-compat: binding EngineCore to its NPUs' CPUs, %s", format_list(cpus))


@contextlib.contextmanager
def planned_launch(
    launch: contextlib.AbstractContextManager[None],
    config: Any,
    dp_local_rank: int | None,
    process_kind: str,
) -> Iterator[None]:
    """Enter vLLM's `launch` with the binding lists that the user left out filled in.

    The child inherits the lists with its config. They are taken out again afterwards, since the
    launcher uses the same config for the next data-parallel engine, which has other devices.
    """
    wanted = getattr(config, "numa_bind", False) and config.numa_bind_nodes is None
    if wanted and settings.user_binds() and not config.numa_bind_cpus:
        # torch_npu drops that setting in a process that is already bound.
        _warn_once(f"--numa-bind does nothing, since {settings.USERS_BINDING} is set")
        yield
        return
    shares = _engine_shares(config) if wanted and _can_launch() else []
    if not shares:
        with launch:
            yield
        return
    given_cpus = config.numa_bind_cpus
    entries = shares[:1] * _first_index(config, dp_local_rank) + shares
    config.numa_bind_nodes = [share.device.node or 0 for share in entries]
    config.numa_bind_cpus = given_cpus or [format_list(share.cpus) for share in entries]
    try:
        with launch:
            if process_kind == "EngineCore" and not given_cpus:
                # A lone worker runs inside this process, and others can only narrow its CPUs.
                _launch_on(frozenset().union(*(share.cpus for share in shares)))
            yield
    finally:
        config.numa_bind_nodes, config.numa_bind_cpus = None, given_cpus
