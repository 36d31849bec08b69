"""The runtime's own hooks into vLLM: cache salt, Ray settings, rank agreement and worker status.

They are declared as a pack, so ``check --pack vllm_compat._runtime.engine_hooks`` covers them.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.conditions import released
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM
from vllm_compat._runtime.entry import PatchRecord
from vllm_compat._runtime.ranks import STATUS_METHOD, Patched, comparing_ranks
from vllm_compat._select.packs import Pack
from vllm_compat._select.selection import Environment, Selection

AnyCallable = Callable[..., Any]
_NEWEST = Version("999")


def _hook(name: str, without_it: str) -> Patch:
    outermost = 1_000_000
    return Patch(f"vllm-compat.{name}", why=without_it, remove_when=released("<0"), order=outermost)


@dataclass
class Callbacks:
    """The way back from the hooks to whoever installs them, who fills it in."""

    session: Callable[[], Patched | None] = lambda: None
    plugins_loading: Callable[[], None] = lambda: None


callbacks = Callbacks()


def _salt() -> str | None:
    session = callbacks.session()
    return session.salt() if session else None


salt = _hook("cache-salt", "A warm compile cache may run unpatched: VLLM_DISABLE_COMPILE_CACHE=1.")
ray = _hook("ray-settings", "Set the VCOMPAT_ variables on each Ray node.")
checkpoint = _hook("checkpoint", "Forked processes will be missing from 'vllm-compat status'.")
agreement = _hook("rank-agreement", "Ranks with different collective patches may hang.")
rpc = _hook("worker-status", "gather_status() will not work.")


@salt.wrap("vllm.envs:compile_factors", versions=">=0.12")
def _salted_factors(original: AnyCallable) -> AnyCallable:
    def compile_factors(*args: Any, **kwargs: Any) -> Any:
        factors, digest = original(*args, **kwargs), _salt()
        return factors if digest is None else {**factors, "VCOMPAT_PATCHES": digest}

    return compile_factors


@salt.wrap("vllm.envs:compute_hash", versions=">=0.11,<0.12")
@salt.wrap("vllm.config:VllmConfig.compute_hash", versions=">=0.7,<0.11")
def _salted_hash(original: AnyCallable) -> AnyCallable:
    def compute_hash(*args: Any, **kwargs: Any) -> Any:
        stock, digest = original(*args, **kwargs), _salt()
        if digest is None:
            return stock
        return hashlib.sha256(f"{stock}{digest}".encode()).hexdigest()[: len(stock)]

    return compute_hash


@ray.wrap("vllm.ray.ray_env:get_env_vars_to_copy", versions=">=0.11")
def _with_our_settings(original: AnyCallable) -> AnyCallable:
    def get_env_vars_to_copy(*args: Any, **kwargs: Any) -> Any:
        ours = {name for name in os.environ if name.startswith(_settings.PREFIX)}
        return original(*args, **kwargs) | ours

    return get_env_vars_to_copy


@checkpoint.wrap("vllm.plugins:load_general_plugins")
def _also_when_forked(original: AnyCallable) -> AnyCallable:
    # vLLM calls plugins once, and a forked child inherits the flag that says so.
    def load_general_plugins(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        callbacks.plugins_loading()
        return result

    return load_general_plugins


@agreement.wrap("vllm.distributed.parallel_state:init_world_group")
def _agreeing(original: AnyCallable) -> AnyCallable:
    def init_world_group(*args: Any, **kwargs: Any) -> Any:
        with comparing_ranks(callbacks.session()):
            return original(*args, **kwargs)

    return init_world_group


def _worker_status(self: object) -> dict[str, Any] | None:
    session = callbacks.session()
    return session.snapshot() if session else None


rpc.add(
    f"vllm.v1.worker.worker_base:WorkerBase.{STATUS_METHOD}", _worker_status, versions=">=0.11.1"
)
rpc.add(f"vllm.worker.worker_base:WorkerBase.{STATUS_METHOD}", _worker_status, versions="<0.11.1")


def entries(subject: Environment) -> list[PatchRecord]:
    """The hooks for this release. The kill switch leaves those that carry it and report it."""
    hooks = [ray, checkpoint, rpc]
    if not _settings.kill_switch():
        hooks += [salt, agreement]
    release = subject.version(VLLM) or _NEWEST
    pack = Pack(__name__, None, tuple(hooks))
    return [
        PatchRecord(Selection(hook, pack, "selected", "", fitting), internal=True)
        for hook in hooks
        if (fitting := tuple(v for v in hook.variants if release in v.versions))
    ]
