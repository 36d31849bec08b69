"""Across ranks: stopping when collective patches differ, and gathering every worker's status."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

from vllm_compat._errors import CompatError, PatchError
from vllm_compat._runtime import log, publish

STATUS_METHOD = "vllm_compat_status"
_GRACE_SECONDS = 5.0


class Patched(Protocol):
    """What the hooks into vLLM ask about this process."""

    def salt(self) -> str | None: ...

    def collective(self) -> dict[str, str]: ...

    def variables(self) -> list[str]: ...

    def snapshot(self) -> dict[str, Any]: ...


def differences(by_rank: Mapping[int, Mapping[str, str]]) -> list[str]:
    """A sentence for each collective patch that is not the same on all ranks."""
    found = []
    for patch_id in sorted({patch_id for patches in by_rank.values() for patch_id in patches}):
        ranks_with: dict[str | None, list[int]] = {}
        for rank, patches in sorted(by_rank.items()):
            ranks_with.setdefault(patches.get(patch_id), []).append(rank)
        if len(ranks_with) > 1:
            sides = (
                f"{f'present ({digest})' if digest else 'off'} on rank {', '.join(map(str, ranks))}"
                for digest, ranks in ranks_with.items()
            )
            found.append(f"{patch_id} is {' but '.join(sides)}")
    return found


def _read(store: Any, rank: int, deadline: float) -> dict[str, Any]:
    key = f"vllm_compat/{rank}"
    while not store.check([key]):
        if time.monotonic() >= deadline:
            return {"patches": {}}  # That rank runs without vllm-compat, or with the kill switch.
        time.sleep(0.05)
    posted: dict[str, Any] = json.loads(store.get(key))
    return posted


@contextmanager
def comparing_ranks(session: Patched | None) -> Iterator[None]:
    """Surround the creation of vLLM's world group, which every rank has to enter.

    Ranks post to torch's rendezvous store before it and read after it. No collective is used, so
    a rank that differs, or has no vllm-compat at all, cannot make this hang.
    """
    import torch.distributed as dist

    if session is None or not dist.is_initialized():
        yield
        return
    identity = publish.identity()
    identity.rank = rank = dist.get_rank()
    _warn_of_explicit_cache(session)
    store, ours = dist.distributed_c10d._get_default_store(), session.collective()
    store.set(f"vllm_compat/{rank}", json.dumps({"patches": ours, "world": os.urandom(16).hex()}))
    store.get(f"vllm_compat/{rank}")  # Returns once the store has it.
    yield
    deadline = time.monotonic() + (_GRACE_SECONDS if ours else 0)
    posts = {other: _read(store, other, deadline) for other in range(dist.get_world_size())}
    identity.engines.update(filter(None, [posts[0].get("world")]))
    if found := differences({other: post["patches"] for other, post in posts.items()}):
        raise PatchError(
            f"Ranks differ in collective patches, and would hang: {'; '.join(found)}. Install the "
            "same vllm-compat and packs, with the same VCOMPAT_ settings, on every node."
        )


def _warn_of_explicit_cache(session: Patched) -> None:
    import vllm.config

    module = getattr(vllm.config, "vllm", vllm.config)
    config = getattr(vars(module).get("_current_vllm_config"), "compilation_config", None)
    folder = getattr(config, "cache_dir", None)
    if folder and (salt := session.salt()):
        message = (
            f"compilation_config.cache_dir is set to {folder}, which bypasses the cache key, so "
            f"graphs from other patches may run. Leave it unset, or use a folder for digest {salt}"
        )
        publish.identity().warnings.append(message)
        log.warn(f"{message}.")


def gather_status(engine: Any) -> Any:
    """The status of every worker of an engine, on whichever node, as a list of dicts.

    `engine` is anything with vLLM's ``collective_rpc``: an ``LLM``, an ``LLMEngine`` or an
    executor. With an ``AsyncLLM``, await the result. Each dict has ``pid``, ``host``, ``rank``,
    ``digest`` and ``patches``.
    """
    if not callable(getattr(engine, "collective_rpc", None)):
        raise CompatError(
            f"{type(engine).__name__} has no collective_rpc. Pass an LLM, LLMEngine or AsyncLLM."
        )
    return engine.collective_rpc(STATUS_METHOD)
