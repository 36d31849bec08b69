"""The runtime's own hooks into vLLM: cache salt, Ray settings, rank agreement and worker status.

They are declared as a pack, so ``check --pack vllm_compat._runtime.engine_hooks`` covers them.
"""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from packaging.version import Version

from vllm_compat import _settings
from vllm_compat._declare.conditions import released
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM
from vllm_compat._runtime.entry import PatchRecord
from vllm_compat._runtime.ranks import STATUS_METHOD, Patched, comparing_ranks
from vllm_compat._select.environment import Environment
from vllm_compat._select.packs import Pack
from vllm_compat._select.selection import Selection

AnyCallable = Callable[..., Any]
_NEWEST = Version("999")


def _hook(name: str, without_it: str) -> Patch:
    outermost = 1_000_000
    return Patch(f"vllm-compat.{name}", why=without_it, remove_when=released("<0"), order=outermost)


@dataclasses.dataclass
class Callbacks:
    """The way back from the hooks to whoever installs them, who fills it in."""

    session: Callable[[], Patched | None] = lambda: None
    plugins_loading: Callable[[], None] = lambda: None
    catch_up: Callable[[], None] = lambda: None


callbacks = Callbacks()


def _salt() -> str | None:
    session = callbacks.session()
    return session.salt() if session else None


salt = _hook("cache-salt", "A warm compile cache may run unpatched: VLLM_DISABLE_COMPILE_CACHE=1.")
ray = _hook("ray-settings", "Set the VCOMPAT_ variables on each Ray node.")
checkpoint = _hook("checkpoint", "Forked processes will be missing from 'vllm-compat status'.")
agreement = _hook("rank-agreement", "Ranks with different collective patches may hang.")
rpc = _hook("worker-status", "gather_status() will not work.")
metrics = _hook("metrics", "/metrics will not show the patches' states.")
before_model = _hook("before-model", "What a plugin assigns in a worker may displace a patch.")
ray_early = _hook("ray-early", "Set the VCOMPAT_ variables on each Ray node.")
traced_edits = _hook("traced-edits", "A model that runs edited code is compiled at every start.")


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
        # vLLM takes out what it is told not to copy, and logs the rest.
        call = inspect.signature(original).bind(*args, **kwargs)
        theirs = call.arguments.get("additional_vars") or ()
        call.arguments["additional_vars"] = {*theirs, *_settings_that_are_set()}
        return original(*call.args, **call.kwargs)

    return get_env_vars_to_copy


def _settings_that_are_set() -> list[str]:
    session = callbacks.session()
    names = session.variables() if session else _settings.VARIABLES
    return [name for name in names if name in os.environ]


@ray_early.wrap(
    "vllm.v1.executor.ray_executor_v2:RayExecutorV2._build_runtime_env", versions=">=0.20"
)
def _with_settings_from_the_start(original: AnyCallable) -> AnyCallable:
    # vLLM sets the driver's variables once the actor has imported most of it: too late for edits.
    def _build_runtime_env(*args: Any, **kwargs: Any) -> Any:
        from urllib.parse import urlencode

        from vllm.ray.ray_env import RAY_NON_CARRY_OVER_ENV_VARS

        runtime_env = original(*args, **kwargs)
        names = [n for n in _settings_that_are_set() if n not in RAY_NON_CARRY_OVER_ENV_VARS]
        if _settings.EARLY in names:
            variables = runtime_env.setdefault("env_vars", {})
            variables[_settings.FROM_DRIVER] = urlencode({n: os.environ[n] for n in names})
            variables.setdefault(_settings.EARLY, os.environ[_settings.EARLY])
        return runtime_env

    return _build_runtime_env


@traced_edits.wrap("vllm.compilation.decorators:_verify_source_unchanged", versions=">=0.11.1")
def _against_the_edited_text(original: AnyCallable) -> AnyCallable:
    # vLLM compares the text that was traced with the file on disk.
    def _verify_source_unchanged(source_info: Any, *args: Any, **kwargs: Any) -> Any:
        from vllm_compat._runtime.loader import running

        sources = set()
        for source in source_info.inlined_sources:
            edition = running(source.module) if source.module in sys.modules else None
            if edition is None or source.content != edition.file.after:
                sources.add(source)
            elif edition.file.before is not None:
                sources.add(dataclasses.replace(source, content=edition.file.before))
        return original(dataclasses.replace(source_info, inlined_sources=sources), *args, **kwargs)

    return _verify_source_unchanged


@before_model.wrap("vllm.v1.worker.worker_base:WorkerWrapperBase.init_device", versions=">=0.11.1")
@before_model.wrap(
    "vllm.worker.worker_base:WorkerWrapperBase.init_device", versions=">=0.8,<0.11.1"
)
@before_model.wrap("vllm.model_executor.model_loader.utils:initialize_model", versions=">=0.11")
def _between_checkpoints(original: AnyCallable) -> AnyCallable:
    # A plugin's worker patches as it is made, as it sets up its device, and as it loads the model.
    def step(*args: Any, **kwargs: Any) -> Any:
        callbacks.catch_up()
        result = original(*args, **kwargs)
        callbacks.catch_up()
        return result

    return step


@metrics.wrap("vllm.v1.metrics.prometheus:get_prometheus_registry", versions=">=0.11")
def _with_our_metrics(original: AnyCallable) -> AnyCallable:
    def get_prometheus_registry(*args: Any, **kwargs: Any) -> Any:
        from vllm_compat._runtime.metrics import export

        registry = original(*args, **kwargs)
        export(registry)
        return registry

    return get_prometheus_registry


@metrics.wrap("prometheus_client.multiprocess:MultiProcessCollector.collect", versions=">=0.11")
def _also_with_several_api_servers(original: AnyCallable) -> AnyCallable:
    def collect(*args: Any, **kwargs: Any) -> Any:
        from vllm_compat._runtime.metrics import collector

        return [*original(*args, **kwargs), *collector.collect()]

    return collect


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


def entries(subject: Environment, patches: Sequence[PatchRecord]) -> list[PatchRecord]:
    """The hooks for this release. The kill switch leaves those that carry it and report it."""
    hooks = [ray, checkpoint, rpc, metrics]
    if not _settings.kill_switch():
        hooks += [salt, agreement]
    if not all(entry.ended for entry in patches):
        hooks.append(before_model)
    if any(entry.is_editing for entry in patches):
        hooks += [ray_early, traced_edits]
    release = subject.version(VLLM) or _NEWEST
    pack = Pack(__name__, None, tuple(hooks))
    return [
        PatchRecord(Selection(hook, pack, "selected", "", fitting), internal=True)
        for hook in hooks
        if (fitting := tuple(v for v in hook.variants if release in v.versions))
    ]
