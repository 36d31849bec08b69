"""Run commands in their environments, side by side, going on past a failure."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from lib.envs import ROOT, Failed, NoPython, environment, say, variables

PASSED, FAILED, EMPTY, SKIPPED = "passed", "FAILED", "no tests", "skipped"
#: A stage that hangs must not take the others' results with it.
TIME_LIMIT = 20 * 60
_SECONDS_TO_TIDY_UP = 10
_PYTEST_FOUND_NOTHING = 5
_COUNTS = re.compile(r"^=* ?(\d+ \w+.*) in [\d.]+s", re.MULTILINE)


@dataclass
class Stage:
    name: str
    #: The environment, as scripts/env names it, and the arguments for its Python.
    env: str
    args: Sequence[str]
    result: str = ""
    note: str = ""
    seconds: float = 0.0


def cores() -> int:
    """At most four: an engine test takes gigabytes."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, 4)


def pytest_stage(name: str, env: str, args: Sequence[str]) -> Stage:
    cache = f"cache_dir=.pytest_cache/{name.replace(' ', '-')}"
    return Stage(name, env, ["-m", "pytest", "-q", "-o", cache, *args])


class _Running:
    def __init__(self, stage: Stage, python: Path, log: IO[bytes] | None) -> None:
        """Without a log, the stage has the terminal, as a debugger needs."""
        say(f"Running {stage.name}")
        self.stage, self._log, self._started = stage, log, time.monotonic()
        self._process = subprocess.Popen(
            [python, *stage.args],
            cwd=ROOT,
            env={"OMP_NUM_THREADS": "1", **variables(python)},
            stdin=log and subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=bool(log),
        )

    def stop(self) -> None:
        """End the stage with whatever it started, such as an engine's workers."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._log:  # On the terminal, Ctrl-C has reached it already.
                self._process.send_signal(signal.SIGINT)
            self._process.wait(_SECONDS_TO_TIDY_UP)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._log:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def finished(self) -> bool:
        stage, code = self.stage, self._process.poll()
        stage.seconds = time.monotonic() - self._started
        if code is None and not (self._log and stage.seconds > TIME_LIMIT):
            return False
        empty = code == _PYTEST_FOUND_NOTHING and "pytest" in stage.args
        stage.result = PASSED if code == 0 else EMPTY if empty else FAILED
        if self._log:
            self.stop()
            self._log.seek(0)
            output = self._log.read().decode(errors="replace")
            counts = _COUNTS.findall(output)
            stage.note = "out of time" if code is None else "".join(counts[-1:])
            print(f"\n---- {stage.name}\n{output}", flush=True)
        say(f"{stage.name}: {stage.result}")
        return True


def run(stages: Sequence[Stage], build: Callable[[str], Path] = environment) -> None:
    """Fill in each stage's result. Later environments are built while earlier stages run."""
    waiting = list(stages)
    running: list[_Running] = []
    reported = time.monotonic()
    builder = ThreadPoolExecutor(1)
    pythons: dict[str, Future[Path]] = {
        env: builder.submit(build, env) for env in dict.fromkeys(stage.env for stage in stages)
    }
    with contextlib.ExitStack() as logs:
        try:
            while waiting or running:
                running = [job for job in running if not job.finished()]
                ready = [stage for stage in waiting if pythons[stage.env].done()]
                for stage in ready[: cores() - len(running)]:
                    waiting.remove(stage)
                    try:
                        python = pythons[stage.env].result()
                    except (Failed, OSError) as error:
                        say(f"{stage.name}: {error}")
                        stage.result = SKIPPED if isinstance(error, NoPython) else FAILED
                        stage.note = f"no {stage.env} environment"
                        continue
                    log = logs.enter_context(tempfile.TemporaryFile()) if stages[1:] else None
                    running.append(_Running(stage, python, log))
                if running and stages[1:] and time.monotonic() - reported > 30:
                    reported = time.monotonic()
                    say("Still running: " + ", ".join(job.stage.name for job in running))
                time.sleep(0.05)
        finally:
            for job in running:
                job.stop()
            builder.shutdown(cancel_futures=True)


def print_grid(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def exit_with(main: Callable[[list[str]], int]) -> None:
    """Ctrl-C and SIGTERM both unwind, so that stages are stopped and borrowed disk is freed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
