"""Generate with a real engine in a child process, and report what happened inside it.

A child, because vLLM reads its settings and loads its plugins once in a process.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_compat._errors import CompatError
from vllm_compat.testing import reference_engine_args
from vllm_compat.testing._processes import child_environment, process_tree, to_json

_LOG_TAIL = 60


class EngineFailed(CompatError):
    """The engine died or ran out of time. ``log`` has the output of all its processes."""

    def __init__(self, exit_status: int | None, log: str) -> None:
        self.log, self.timed_out = log, exit_status is None
        what = "ran out of time" if self.timed_out else f"exited with status {exit_status}"
        tail = "\n".join(log.splitlines()[-_LOG_TAIL:])
        super().__init__(f"The engine {what}. Its output ends:\n{tail}")


@dataclass(frozen=True)
class EngineRun:
    """What one engine did."""

    tokens: list[list[int]]
    """The greedy continuation of each prompt."""
    drafted: int
    """Speculative tokens proposed."""
    accepted: int
    """Speculative tokens kept."""
    workers: list[dict[str, Any]]
    """``gather_status`` for each rank."""
    calls: list[dict[str, int]]
    """For each rank, the calls into watched packages while it generated, by module:function."""
    status: dict[str, Any]
    """``vllm-compat status --json``, taken while the engine was up."""
    log: str


def run_engine(
    model: str | Path,
    prompts: Sequence[Sequence[int]],
    *,
    max_tokens: int = 16,
    env: Mapping[str, str] | None = None,
    watch: Sequence[str] = (),
    timeout: float = 900,
    **engine_args: Any,
) -> EngineRun:
    """Start ``vllm.LLM`` on the reference platform, continue prompts of token ids, and stop it.

    ``env`` adds variables, such as ``VCOMPAT_PACKS``. ``watch`` names the modules or packages whose
    calls the workers count. Other keywords go to ``LLM``, on top of ``reference_engine_args()``.
    """
    if not prompts or any(isinstance(prompt, str | int) or not prompt for prompt in prompts):
        raise CompatError("Give prompts as lists of token ids, such as [[1, 2, 3]].")
    request = {
        "engine": {**reference_engine_args(), "model": model, **engine_args},
        "prompts": prompts,
        "max_tokens": max_tokens,
        "watch": [watch] if isinstance(watch, str) else watch,
    }
    with tempfile.TemporaryDirectory(prefix="vcompat-") as name:
        folder = Path(name)
        log, result = folder / "log", folder / "result.json"
        (folder / "request.json").write_text(to_json(request))
        command = [sys.executable, "-m", "vllm_compat.testing._driver", name]
        with process_tree(command, child_environment(folder, env), log) as driver:
            try:
                code = driver.wait(timeout)
            except subprocess.TimeoutExpired:
                code = None
        output = log.read_text(errors="replace")
        if code != 0:
            raise EngineFailed(code, output)
        return EngineRun(**json.loads(result.read_text()), log=output)
