"""Running a function on several real ranks of this machine."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

import torch
import torch.distributed as dist

T = TypeVar("T")


class RankFailed(RuntimeError):
    """A rank raised, died or hung."""


def _rank_main(
    work: Callable[[], object], device_type: str, group: dict[str, Any], pipe: Connection
) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    try:
        if device_type != "cpu":
            getattr(torch, device_type).set_device(group["rank"])
        dist.init_process_group(**group)
        pipe.send((work(), None))
    except BaseException as error:
        pipe.send((None, (f"{type(error).__name__}: {error}", traceback.format_exc())))
    # Leaving would break the connections of the ranks that are still at work.
    wait([multiprocessing.parent_process().sentinel])  # type: ignore[union-attr]


def _collect(pipes: list[Connection], seconds: float) -> list[Any]:
    deadline = time.monotonic() + seconds
    results = {}
    while waiting := [pipe for rank, pipe in enumerate(pipes) if rank not in results]:
        ready = wait(waiting, max(deadline - time.monotonic(), 0))
        if not ready:
            raise RankFailed(f"rank {pipes.index(waiting[0])} did not finish within {seconds:g} s")
        rank = next(rank for rank, pipe in enumerate(pipes) if pipe in ready)
        try:
            results[rank], failure = pipes[rank].recv()
        except EOFError:
            raise RankFailed(f"rank {rank} died") from None
        if failure:
            raise RankFailed(f"rank {rank}: {failure[0]}") from RankFailed(failure[1])
    return [results[rank] for rank in range(len(pipes))]


def on_ranks(
    work: Callable[[], T],
    size: int = 3,
    *,
    device_type: str = "cpu",
    backend: str = "gloo",
    seconds: float = 90,
) -> list[T]:
    """Each rank's result. The ranks are forks, so they have this process's imports and patches."""
    context = multiprocessing.get_context("fork")
    processes, pipes = [], []
    with tempfile.TemporaryDirectory(prefix="vllm-compat-ranks-") as folder:
        shared = {"backend": backend, "init_method": f"file://{folder}/store", "world_size": size}
        try:
            for rank in range(size):
                ours, theirs = context.Pipe(duplex=False)
                arguments = (work, device_type, {**shared, "rank": rank}, theirs)
                process = context.Process(target=_rank_main, args=arguments, daemon=True)
                process.start()
                theirs.close()
                processes.append(process)
                pipes.append(ours)
            return _collect(pipes, seconds)
        finally:
            for process in processes:
                process.kill()
                process.join()
