"""What a process costs, and the baseline that the static tools are compared with."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import NamedTuple

GRIFFE = (
    "import griffe, sys; griffe.load('vllm', search_paths=sys.argv[1:], allow_inspection=False)"
)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def measure(
    *words: str,
    cwd: str | None = None,
    repeats: int = 1,
    program: str = sys.executable,
    env: dict[str, str] | None = None,
) -> Cost:
    """The quickest of some fresh processes, start-up included.

    CPU time counts its children too. Memory is that of the largest process.
    """
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        child = subprocess.Popen([program, *words], cwd=cwd, env=env, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise SystemExit(f"{' '.join(words)} exited with {child.returncode}")
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        costs.append(Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, megabytes))
    return min(costs)
