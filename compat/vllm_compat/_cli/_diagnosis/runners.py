"""Patches for a model runner that the installed vLLM does not use."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from vllm_compat._cli._diagnosis.problem import Problem
from vllm_compat._declare.versions import VLLM
from vllm_compat._resolve import Codebase
from vllm_compat._select.selection import Environment, Selection

#: Each runner's own module, and then others that nothing else uses.
_MODULES = {
    "V0": ("vllm.worker.model_runner", "vllm.worker.*model_runner*"),
    "V1": (
        "vllm.v1.worker.gpu_model_runner",
        "vllm.v1.worker.cpu_model_runner",
        "vllm.v1.worker.gpu_input_batch",
        "vllm.v1.worker.gpu_ubatch_wrapper",
        "vllm.v1.sample.sampler",
        "vllm.v1.sample.rejection_sampler",
        "vllm.v1.spec_decode.eagle",
        "vllm.v1.spec_decode.draft_model",
        "vllm.v1.spec_decode.*_proposer*",
    ),
    "V2": ("vllm.v1.worker.gpu.model_runner", "vllm.v1.worker.gpu.*"),
}
#: The variable that chooses where a release has two runners: the one for 0, and the one for 1.
_SWITCHES = {"VLLM_USE_V1": ("V0", "V1"), "VLLM_USE_V2_MODEL_RUNNER": ("V1", "V2")}


def _runner_of(module: str) -> str | None:
    for runner, patterns in _MODULES.items():
        if any(fnmatchcase(module, pattern) for pattern in patterns):
            return runner
    return None


def _runners(selection: Selection) -> set[str]:
    modules = [*(variant.target.module for variant in selection.variants), *selection.modules]
    modules = modules or [target.module for target in selection.patch.targets]
    return set(filter(None, map(_runner_of, modules)))


def _in_use(code: Codebase) -> tuple[list[str], str | None]:
    """The runners that may run, and the variable that chooses if the release has two."""
    present = [runner for runner, modules in _MODULES.items() if code.has_module(modules[0])]
    envs = code.module("vllm.envs")
    for variable, pair in _SWITCHES.items():
        if tuple(present) != pair:
            continue
        value = os.environ.get(variable, "").strip()
        if value.isdecimal():
            return [pair[int(value) != 0]], variable
        is_off_by_default = envs is not None and f"{variable}: bool = False" in envs.text
        return present[:1] if is_off_by_default else present, variable
    return present, None


def unused_runners(selections: Sequence[Selection], subject: Environment) -> Iterator[Problem]:
    used, variable = _in_use(subject.code)
    wanted = [s for s in selections if s.state in ("selected", "failed")]
    for selection in wanted if used else ():
        runners = _runners(selection)
        # A pack with a patch for each runner is ready for either.
        covered = {r for other in wanted if other.pack is selection.pack for r in _runners(other)}
        if not runners or (variable and covered.issuperset(used)) or runners.issuperset(used):
            continue
        about = f"{selection.patch.id} targets the {' and '.join(sorted(runners))} model runner"
        release, other = subject.label(VLLM), " or ".join(sorted(set(used) - runners))
        fix = f"Port it to the {other} runner, " + (
            f"or choose the runner with {variable}." if variable else "or narrow its range."
        )
        if runners.isdisjoint(used):
            cause = f"{about}, but {release} uses {other}"
            yield Problem("runner", cause, fix, is_note=selection.patch.optional)
        else:
            cause = f"{about}, but {release} chooses one for each model, and may choose {other}"
            yield Problem("runner", cause, fix, is_note=True)
