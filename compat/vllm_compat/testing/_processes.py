"""Run a process tree on the reference platform, and leave nothing of it behind."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from vllm_compat._errors import CompatError, shown
from vllm_compat.testing import reference_environment


def to_json(arguments: object) -> str:
    """Engine arguments, written for another process."""

    def as_text(value: object) -> str:
        if not isinstance(value, Path):
            raise CompatError(f"{shown(value)} cannot go to the engine. Use paths and JSON values.")
        return str(value)

    return json.dumps(arguments, default=as_text)


def child_environment(folder: Path, env: Mapping[str, str] | None) -> dict[str, str]:
    """The environment of an engine whose status records are kept apart, in ``folder``."""
    inherited = dict(os.environ)
    # Otherwise each of an engine's processes compiles torch and vLLM anew, in twice the time.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    own = {"VCOMPAT_STATE_DIR": str(folder / "state")}
    return {**inherited, **reference_environment(), **own, **(env or {})}


@contextmanager
def process_tree(
    command: Sequence[str], env: Mapping[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a command in a process group of its own, and end the whole group on the way out."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        # A gentle end first, so that vLLM frees its shared memory.
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def live_status(env: Mapping[str, str]) -> dict[str, Any]:
    """What ``vllm-compat status --json`` says in this environment."""
    command = [sys.executable, "-m", "vllm_compat", "status", "--json"]
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, timeout=120)
    if done.returncode not in (0, 1):  # 1 is a report with problems in it.
        done.check_returncode()
    return dict(json.loads(done.stdout))
