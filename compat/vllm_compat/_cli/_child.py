"""Running a job in a child process, where patches are really applied and vLLM really imported."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vllm_compat import _settings


@dataclass(frozen=True)
class Outcome:
    #: What the job last reported. A job reports as it goes, so this survives a crash.
    report: dict[str, Any]
    #: How the child ended, if not well.
    crash: str | None


def run_job(
    job: Sequence[str], packs: Sequence[str] | None, env: Mapping[str, str], timeout: float
) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="vllm-compat-") as folder:
        report, output = Path(folder, "report.json"), Path(folder, "output")
        settings = {**os.environ, **env, _settings.ON_ERROR: "warn", _settings.STATE_DIR: folder}
        command = [
            sys.executable,
            "-m",
            "vllm_compat._cli._jobs",
            str(report),
            ",".join(packs or ()),
        ]
        with output.open("wb") as log:
            child = subprocess.Popen(
                [*command, *job],
                env=settings,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                code = child.wait(timeout)
                last = output.read_text(errors="replace").strip().rpartition("\n")[2]
                crash = f"the child process ended with status {code}: {last}" if code else None
            except subprocess.TimeoutExpired:
                crash = f"no answer within {timeout:g} s"
            finally:
                with contextlib.suppress(ProcessLookupError):  # Also ends what the job started.
                    os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        return Outcome(json.loads(report.read_text()) if report.exists() else {}, crash)
