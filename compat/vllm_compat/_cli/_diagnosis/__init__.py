"""What is wrong with this installation. Imports neither vLLM nor torch: either may be broken."""

from __future__ import annotations

import ctypes.util
import difflib
import json
import os
import platform
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path

from vllm_compat import _settings
from vllm_compat._cli._diagnosis.problem import Problem
from vllm_compat._cli._diagnosis.runners import unused_runners
from vllm_compat._cli._diagnosis.search_path import early_start, hidden_entry_points, shadows
from vllm_compat._declare.patch import Patch
from vllm_compat._declare.versions import VLLM
from vllm_compat._errors import CompatError
from vllm_compat._runtime import fleet
from vllm_compat._runtime.refusals import changes_capability
from vllm_compat._select.installation import InstalledVersion, from_metadata
from vllm_compat._select.matrix import TrackedRelease, load_matrix
from vllm_compat._select.packs import Pack, known_packs, load_pack, pack_names, without_repeats
from vllm_compat._select.selection import OVERRIDE, STOOD_DOWN, Environment, Selection, select

_STACK = ("vllm-compat", VLLM, "torch", "triton", "torch-npu", "vllm-ascend", "vllm-omni", "ray")
#: Code that is running, or has run, when vLLM loads general plugins.
_BEFORE_PLUGINS = (
    "vllm.engine.arg_utils:*EngineArgs.__post_init__",
    "vllm.engine.arg_utils:*EngineArgs.add_cli_args",
    "vllm.entrypoints.cli.main:*",
    "vllm.entrypoints.llm:LLM.__init__",
    "vllm.env_override:*",
    "vllm.platforms:*",
    "vllm.plugins:*",
    "vllm.v1.engine.core:*EngineCore*.__init__",
    "vllm.v1.engine.core:*.run_engine_core",
    "vllm.v1.executor.multiproc_executor:WorkerProc.__init__",
    "vllm.v1.executor.multiproc_executor:WorkerProc.worker_main",
    "vllm.*worker_base:WorkerWrapperBase.__init__",
    "vllm.*worker_base:WorkerWrapperBase.init_worker",
)


def facts() -> dict[str, str | None]:
    """Versions, and only those variables that steer patching: nothing here is a secret."""
    steering = (*_settings.VARIABLES, "VLLM_PLUGINS", "VLLM_TARGET_DEVICE", "TRITON_INTERPRET")
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        **{name: from_metadata(name).version for name in _STACK},
        **{name: os.environ[name] for name in steering if name in os.environ},
    }


def _vllm(found: InstalledVersion, tracked: TrackedRelease | None) -> Iterator[Problem]:
    if not found.present or find_spec(VLLM) is None:
        fix = "Install your platform's build, or the pinned release: pip install '.[vllm]'"
        yield Problem("vllm", "vLLM is not installed for this Python", fix)
    elif found.release is None:
        cause = f"vLLM's version ({found.version or 'none'}) is unknown, as in a clone without tags"
        yield Problem("vllm", cause, f"{OVERRIDE}.")
    elif tracked is None:
        yield Problem(
            "vllm",
            f"vLLM {found.version} is not tracked, so patches are matched by fingerprint",
            f"Run 'vllm-compat check --vllm installed'. {OVERRIDE} to choose by range.",
        )
    yield from shadows()


def _plugins() -> Iterator[Problem]:
    if not _settings.vllm_loads_us():
        names = dict.fromkeys([*_settings.words("VLLM_PLUGINS"), _settings.PLUGIN])
        yield Problem(
            "plugins",
            f"VLLM_PLUGINS leaves out {_settings.PLUGIN} (spaces count), so vLLM will not load it",
            f"Set VLLM_PLUGINS={','.join(names)}",
        )


def _has_cann() -> bool:
    folders = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    on_path = any(Path(folder, "libascendcl.so").exists() for folder in folders if folder)
    return on_path or ctypes.util.find_library("ascendcl") is not None


def _stack(tracked: TrackedRelease | None) -> Iterator[Problem]:
    have = {name: from_metadata(name) for name in ("torch", "torch-npu", "vllm-ascend")}
    on_ascend = have["torch-npu"].present or have["vllm-ascend"].present
    expected: dict[str, tuple[str | None, str]] = {}
    if tracked and on_ascend:
        stack = f"the Ascend stack for vLLM {tracked.vllm}"
        expected["torch"] = tracked.ascend_torch, stack
        expected["torch-npu"] = tracked.torch_npu, stack
        expected["vllm-ascend"] = tracked.vllm_ascend, stack
    elif tracked:
        expected["torch"] = tracked.torch, f"vLLM {tracked.vllm}"
    if have["torch"].present and not expected.get("torch-npu", (None,))[0]:
        expected["torch-npu"] = have["torch"].version, "the installed torch"
    for name, (version, source) in expected.items():
        wanted = InstalledVersion(version, source).release
        if have[name].present and wanted and have[name].release != wanted:
            cause = f"{name} is {have[name].version}, but {source} goes with {version}"
            yield Problem("stack", cause, f"Install {name} {wanted}; see 'vllm-compat matrix'.")
    autoloads = os.environ.get("TORCH_DEVICE_BACKEND_AUTOLOAD") != "0"
    if have["torch-npu"].present and autoloads and not _has_cann():
        yield Problem(
            "cann",
            "torch_npu is installed but CANN's libraries are not found, so 'import torch' fails",
            "Source CANN's set_env.sh, or with no NPU set TORCH_DEVICE_BACKEND_AUTOLOAD=0.",
        )


def _did_you_mean(word: str, choices: Sequence[str], otherwise: str, cutoff: float = 0.6) -> str:
    similar = difflib.get_close_matches(word, choices, n=1, cutoff=cutoff)
    return f"Did you mean {similar[0]}?" if similar else otherwise


def _names_in_lists(ids: Sequence[str]) -> Iterator[Problem]:
    for variable in (_settings.DISABLE, _settings.ENABLE):
        for pattern in _settings.words(variable):
            if variable == _settings.DISABLE and pattern.lower().startswith("pack:"):
                continue
            if pattern.lower() != "all" and not any(_settings.matches(pattern, i) for i in ids):
                fix = _did_you_mean(pattern, ids, "'vllm-compat list' shows the ids.")
                yield Problem("settings", f"{variable} names {pattern}, which is no patch", fix)
    packs = sorted(name for names in known_packs().values() for name in names)
    for pattern in _settings.disabled_packs():
        if not any(_settings.matches(pattern, name) for name in packs):
            fix = _did_you_mean(pattern, packs, f"The packs are {', '.join(packs) or 'none'}.")
            yield Problem("settings", f"{_settings.DISABLE} names {pattern}, which is no pack", fix)


def _variables(patches: Sequence[Patch]) -> Iterator[Problem]:
    yield from _names_in_lists([patch.id for patch in patches])
    known = [*_settings.VARIABLES, _settings.FROM_DRIVER]
    known += [name for patch in patches for name in patch.variables]
    for name in sorted(os.environ):
        # Packs and the static tools have variables of their own, so only a near miss counts.
        if name.startswith(("VCOMPAT", "VLLM_COMPAT")) and name not in known:
            spelled = name.replace("VLLM_COMPAT", "VCOMPAT")
            if fix := _did_you_mean(spelled, _settings.VARIABLES, "", cutoff=0.85):
                yield Problem("settings", f"{name} is not a setting", fix)
    try:
        _settings.warn_only()
    except CompatError as error:
        yield _from_error("settings", error)


def _from_error(check: str, error: object) -> Problem:
    """Our errors give the cause and then, in their last sentence, the way out."""
    cause, _, fix = str(error).rpartition(". ")
    return Problem(check, cause, fix)


def _stood_down(patch: str, reason: str) -> Problem:
    way_out = "vLLM runs as it would without that patch."
    return Problem("patch", f"{patch} {reason.rstrip('.')}", way_out, is_note=True)


def _patches(selections: Sequence[Selection]) -> Iterator[Problem]:
    for selection in selections:
        if selection.state == "failed":
            yield _from_error("patch", selection.reason)
        elif selection.reason.startswith(STOOD_DOWN):
            yield _stood_down(selection.patch.id, selection.reason)
        for variant in selection.variants:
            about = f"{selection.patch.id} targets {variant.target}"
            if any(fnmatchcase(str(variant.target), pattern) for pattern in _BEFORE_PLUGINS):
                yield Problem(
                    "too-early",
                    f"{about}, which runs before vLLM loads plugins",
                    "Import vllm_compat.auto before vLLM in the launching script, or patch "
                    "something that the target calls later.",
                )
            if changes_capability(variant.target):
                fix = "Delete the modelinfos folder in VLLM_CACHE_ROOT when toggling the patch."
                yield Problem("model-cache", f"{about}, a flag that vLLM caches on disk", fix)


def _running() -> Iterator[Problem]:
    processes = fleet.live_processes()
    for problem in fleet.problems(processes):
        yield Problem("running", problem, "See 'vllm-compat status -v', and restart once fixed.")
    for process in processes:
        name = fleet.name_of(process)
        for warning in process["warnings"]:
            if ". " in warning:
                yield _from_error("running", f"{name}: {warning}.")
        for patch in process["patches"]:
            if patch["reason"].startswith(STOOD_DOWN):
                yield _stood_down(f"{name}: {patch['id']}", patch["reason"])
            if patch.get("missed"):
                cause, _, fix = patch["reason"].rpartition(": ")
                yield Problem("pending", f"{name}: {patch['id']} is pending: {cause}", f"{fix}.")


def _compile_cache(config: str | None) -> Iterator[Problem]:
    try:
        folder = json.loads(config or "{}").get("cache_dir")
    except (ValueError, AttributeError):
        raise CompatError(
            "--compilation-config takes a JSON object, as vLLM's flag does."
        ) from None
    if folder:
        yield Problem(
            "compile-cache",
            f"the explicit cache_dir {folder} bypasses the cache key, so it outlives patch changes",
            "Leave cache_dir unset and move the cache with VLLM_CACHE_ROOT.",
        )


def examine(compilation_config: str | None = None) -> list[Problem]:
    findings = [
        *_compile_cache(compilation_config),
        *_plugins(),
        *hidden_entry_points(),
        *early_start(),
    ]
    packs: list[Pack] = []
    for name in pack_names():
        try:
            packs = without_repeats([*packs, load_pack(name)])
        except CompatError as error:
            findings.append(_from_error("pack", error))
    findings += _variables([patch for pack in packs for patch in pack.patches])
    try:
        subject = Environment()
        found = subject.found(VLLM)
    except CompatError as error:
        findings += [_from_error("settings", error), *_stack(None)]
    else:
        releases = load_matrix().releases
        tracked = next(
            (r for r in releases if InstalledVersion(r.vllm, "").release == found.release), None
        )
        selections = select(packs, subject)
        findings += [*_vllm(found, tracked), *_stack(tracked), *_patches(selections)]
        findings += unused_runners(selections, subject)
    return [*findings, *_running()]
