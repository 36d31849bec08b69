"""The probes. Each runs on up to three ranks, one for each of the user's devices."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
import torch.distributed as dist

from vllm_compat import CannotRun, current_platform
from vllm_compat_patches.distributed import ASCEND_310P, options
from vllm_compat_patches.distributed.ranks import on_ranks


def _device_type() -> str:
    return getattr(current_platform(), "device_type", None) or "cpu"


def _on_devices(work: Callable[[str], None]) -> None:
    device = _device_type()
    if device == "cpu":
        size, backend = 3, "gloo"
    else:
        module = getattr(torch, device, None)
        size = min(module.device_count(), 3) if hasattr(module, "set_device") else 0  # type: ignore[union-attr]
        backend = getattr(current_platform(), "dist_backend", None) or (
            dist.Backend.default_device_backend_map.get(device)
        )
        if not size or not backend:
            raise CannotRun(f"torch has no {device} device with a distributed backend")
        if getattr(module, "is_initialized", bool)():
            raise CannotRun(f"{device} is already initialised, so ranks cannot be forked")
    on_ranks(lambda: work(device), size, device_type=device, backend=backend)


def coordinator(name: str, groups: list[list[int]] | None = None, backend: str = "") -> Any:
    """A real GroupCoordinator with no device communicator, whatever this release calls that."""
    kind = import_module("vllm.distributed.parallel_state").GroupCoordinator
    switches = {p: False for p in inspect.signature(kind).parameters if p.startswith("use_")}
    return kind(
        group_ranks=groups or [list(range(dist.get_world_size()))],
        local_rank=dist.get_rank(),
        torch_distributed_backend=backend or dist.get_backend(),
        group_name=name,
        **switches,
    )


def load_coordinator() -> None:
    """Import what making a coordinator imports, so that the ranks do not each have to."""
    import_module("vllm.distributed.parallel_state")
    import_module("vllm.distributed.device_communicators.shm_broadcast")


def _expect(what: str, tensor: torch.Tensor, wanted: torch.Tensor) -> None:
    if tensor.tolist() != wanted.tolist():
        raise AssertionError(f"{what} gave {tensor.tolist()}, not {wanted.tolist()}")


def all_to_all_exchanges() -> None:
    def work(device: str) -> None:
        group = coordinator("probe")
        rank, size = group.rank_in_group, group.world_size
        for sizes in ([2] * size, list(range(1, size + 1))):
            whole = torch.arange(float(sum(sizes) ** 2)).view(sum(sizes), -1)
            columns = whole.split(sizes, dim=1)[rank].to(device)
            given = (sizes, sizes) if sizes[0] == 1 else ()
            _expect("all_to_all", group.all_to_all(columns, 0, 1, *given), whole.split(sizes)[rank])

    load_coordinator()
    _on_devices(work)


def options_reach_their_group() -> None:
    def work(device: str) -> None:
        is_hccl = "hccl" in dist.get_backend()
        wanted = {"hccl_buffer_size": 77} if is_hccl else {"timeout": 777}
        os.environ[options.VARIABLE] = json.dumps({"probe": wanted})
        for name in ("probe", "other"):
            found = coordinator(name).device_group._get_backend(torch.device(device)).options
            if is_hccl:
                arrived = found.hccl_config.get("hccl_buffer_size") == 77
            else:
                arrived = found._timeout == timedelta(seconds=777)
            if arrived != (name == "probe"):
                raise AssertionError(f"group {name!r} {'has' if arrived else 'lacks'} {wanted}")

    load_coordinator()
    _on_devices(work)


def _reductions(device: str) -> None:
    # Values above 2**53 show a detour through floating point.
    values = torch.tensor([[rank + 2, 2**60 - rank] for rank in range(dist.get_world_size())])
    results = {"SUM": values.sum(0), "MIN": values.amin(0), "MAX": values.amax(0)}
    for name, wanted in {**results, "PRODUCT": values.prod(0)}.items():
        for async_op in (False, True):
            tensor = values[dist.get_rank()].to(device, copy=True)
            work = dist.all_reduce(tensor, getattr(dist.ReduceOp, name), async_op=async_op)
            if async_op:
                work.wait()
            _expect(f"int64 all_reduce {name}", tensor, wanted)


def _broadcasts(device: str) -> None:
    size = dist.get_world_size()
    ranks = list(range(size))[-2:]
    group = dist.new_group(ranks)
    if dist.get_rank() not in ranks:
        return
    for index, source in enumerate(ranks):
        roots = [{"src": source}]
        if torch.__version__ >= "2.6":
            roots.append({"group_src": index})
        for root in roots:
            tensor = torch.full((3,), float(dist.get_rank()), device=device)
            dist.broadcast(tensor, group=group, **root)
            _expect(f"broadcast with {root}", tensor, torch.full((3,), float(source)))


def collectives_are_right() -> None:
    def work(device: str) -> None:
        _reductions(device)
        _broadcasts(device)

    ascend = ASCEND_310P.partition(":")[0]
    device = _device_type()
    if find_spec("vllm_ascend"):
        import_module(ascend)
    elif device != "npu":
        raise CannotRun("it needs an Ascend NPU or vllm-ascend")
    _on_devices(work)
