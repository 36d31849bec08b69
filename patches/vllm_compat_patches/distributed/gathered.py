"""broadcast and int64 all_reduce, built on all_gather.

This module is loaded while torch is half imported, so its top level uses only distributed_c10d.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch.distributed import distributed_c10d as c10d

Function = Callable[..., Any]
_ASCEND = "vllm_ascend.patch.platform.patch_distributed"
_REDUCTIONS = (
    (c10d.ReduceOp.SUM, "add"),
    (c10d.ReduceOp.MIN, "minimum"),
    (c10d.ReduceOp.MAX, "maximum"),
    (c10d.ReduceOp.PRODUCT, "mul"),
    (c10d.ReduceOp.BAND, "bitwise_and"),
    (c10d.ReduceOp.BOR, "bitwise_or"),
    (c10d.ReduceOp.BXOR, "bitwise_xor"),
)


def _below_ascend(function: Function) -> Function:
    """The function that vllm-ascend wrapped. Its wrapper gets even CPU tensors wrong."""
    while getattr(function, "__globals__", {}).get("__name__") == _ASCEND:
        inner = inspect.getclosurevars(function).nonlocals.get("fn")
        if inner is None:
            raise LookupError(f"{_ASCEND} no longer keeps torch's {function.__name__} as 'fn'")
        function = inner
    return function


class _Pending(c10d.Work):
    """A running all_gather, and the write that finishes the collective once it is there."""

    def __init__(self, gather: Any, write: Callable[[], None], tensor: torch.Tensor) -> None:
        super().__init__()
        self._gather, self._tensor = gather, tensor
        self._write: Callable[[], None] | None = write
        self._lock = threading.Lock()  # A future's callback runs on another thread.

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        self._gather.wait(*args, **kwargs)
        self._finish()
        return True

    def is_completed(self) -> bool:
        return bool(self._gather.is_completed()) and self.wait()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return [self._tensor]

    def get_future(self) -> Any:
        def finish(gathered: Any) -> list[torch.Tensor]:
            gathered.value()  # Raises if the gather failed.
            self._finish()
            return [self._tensor]

        return self._gather.get_future().then(finish)

    def _finish(self) -> None:
        with self._lock:
            if self._write is not None:
                self._write()
                self._write = None


def _gather_into(
    tensor: torch.Tensor,
    combine: Callable[[list[torch.Tensor]], torch.Tensor] | None,
    group: Any,
    async_op: bool,
) -> _Pending | None:
    """Gather every rank's tensor and write `combine` of them in place. None writes nothing."""
    sent = tensor.detach().contiguous()
    parts = [torch.empty_like(sent) for _ in range(c10d.get_world_size(group))]
    gather = c10d.all_gather(parts, sent, group=group, async_op=async_op)

    def write() -> None:
        if combine is not None:
            with torch.inference_mode():  # Like torch's own, write to parameters too.
                tensor.copy_(combine(parts))

    if async_op:
        return _Pending(gather, write, tensor)
    write()
    return None


def _is_for_torch(tensor: torch.Tensor, group: Any) -> bool:
    return (
        not isinstance(tensor, torch.Tensor)
        or tensor.device.type == "cpu"
        or group == c10d.GroupMember.NON_GROUP_MEMBER
    )


def _root(src: int | None, group_src: int | None, group: Any) -> int:
    """The source's index in the group."""
    if src is not None and group_src is None:
        root = src if group is None else c10d.get_group_rank(group, src)
    elif src is None and group_src is not None:
        root = group_src
    else:
        raise ValueError("broadcast needs either src (a global rank) or group_src, and not both.")
    if not 0 <= root < (size := c10d.get_world_size(group)):
        raise ValueError(f"broadcast: there is no rank {root} in a group of {size}.")
    return root


def broadcast_over(original: Function) -> Function:
    native = _below_ascend(original)

    def broadcast(
        tensor: torch.Tensor,
        src: int | None = None,
        group: Any = None,
        async_op: bool = False,
        group_src: int | None = None,
    ) -> Any:
        if _is_for_torch(tensor, group):
            if group_src is None:  # torch has had that parameter only since 2.6.
                return native(tensor, src, group, async_op)
            return native(tensor, src, group, async_op, group_src)
        root = _root(src, group_src, group)
        # Asked of the group itself, since torch does not know vLLM's stateless groups.
        is_root = root == (c10d.get_rank() if group is None else group.rank())
        return _gather_into(tensor, None if is_root else lambda parts: parts[root], group, async_op)

    return broadcast


def _reduction(op: Any) -> Callable[[list[torch.Tensor]], torch.Tensor]:
    for known, name in _REDUCTIONS:
        if op == known:
            step = getattr(torch, name)
            if name == "add":
                return lambda parts: torch.stack(parts).sum(0)
            # vllm-ascend trusts the device with int64 sums alone, and takes even MAX on the host.
            return lambda parts: reduce(step, torch.stack(parts).cpu().unbind())
    raise ValueError(f"all_reduce cannot apply {op} to int64 here. Use a floating-point tensor.")


def all_reduce_over(original: Function) -> Function:
    native = _below_ascend(original)

    def all_reduce(
        tensor: torch.Tensor, op: Any = c10d.ReduceOp.SUM, group: Any = None, async_op: bool = False
    ) -> Any:
        if not _is_for_torch(tensor, group) and tensor.dtype == torch.int64:
            return _gather_into(tensor, _reduction(op), group, async_op)
        if op == c10d.ReduceOp.SUM:  # Dynamo translates `op` only for torch.distributed.all_reduce.
            return native(tensor, group=group, async_op=async_op)
        return native(tensor, op, group, async_op)

    return all_reduce
