"""Build the Python environments that the scripts run in. Needs only the standard library."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
_TOOLS = ("uv>=0.10", "packaging>=23", "PyYAML>=6")
#: After a release, names an environment that has that vLLM and no Triton.
NO_TRITON = "-no-triton"
_READ_MATRIX = """
import dataclasses, json, sys
from vllm_compat._select.matrix import CompatError, load_matrix
try:
    print(json.dumps(dataclasses.asdict(load_matrix())))
except CompatError as error:
    sys.exit(str(error))
"""


class Failed(SystemExit):
    """Ends a script with its message and no traceback, unless the script goes on without."""


class NoPython(Failed):
    """That version of Python is not on this machine, and uv cannot download it."""


def home() -> Path:
    """Where the environments live: outside the checkout, as each takes up to 9 GB."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("VCOMPAT_ENVS") or caches / "vllm-compat-envs").absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path


def say(message: str) -> None:
    sys.stderr.write(f"==> {message}\n")
    sys.stderr.flush()


@contextmanager
def _locked(name: str) -> Iterator[None]:
    with open(home() / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _holds(stamp: Path, text: str) -> bool:
    return stamp.exists() and stamp.read_text() == text


def _tool(name: str) -> Path:
    """A program of the small environment that has uv and can read the matrix."""
    folder = home() / "uv"
    with _locked("uv"):
        if not (_holds(folder / "stamp", repr(_TOOLS)) and (folder / "bin/python").exists()):
            say("Installing uv")
            venv.create(folder, with_pip=True, clear=not (folder / "bin/python").exists())
            command = [str(folder / "bin/python"), "-m", "pip", "install", "-q", *_TOOLS]
            if subprocess.run(command, stdout=2).returncode:
                raise Failed("Cannot install uv: see pip's message above.")
            (folder / "stamp").write_text(repr(_TOOLS))
    return folder / "bin" / name


def uv(*args: str | Path) -> None:
    # Of the interpreters that would do, uv is to take the one that runs this script.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    env = {"UV_PYTHON_PREFERENCE": "system", **os.environ, "PATH": path}
    if subprocess.run([_tool("uv"), *args], cwd=ROOT, env=env, stdout=2).returncode:
        raise Failed(f"'uv {' '.join(map(str, args))}' failed: see its message above.")


@cache
def matrix() -> dict[str, Any]:
    """version_matrix.yaml, as the product reads it."""
    done = subprocess.run(
        [_tool("python"), "-c", _READ_MATRIX],
        env={**os.environ, "PYTHONPATH": str(ROOT / "compat")},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise Failed(done.stderr.strip())
    return dict(json.loads(done.stdout))


def _recipe(name: str) -> tuple[str, list[list[str]]]:
    """The Python that an environment needs, and what to install, in steps."""
    project = ["-e", f"{ROOT}[check]", "--group"]
    if name == "dev":
        return sys.executable, [[*project, "dev"]]
    if re.fullmatch(r"py3\.\d+", name):
        return _python(name[2:]), [[*project, "test"]]
    release = name.removesuffix(NO_TRITON)
    if not re.fullmatch(r"\d+(\.\d+)+[\w.+]*", release):
        raise Failed(f"{name!r} is not 'dev', a vLLM release like 0.35.0 or a Python like py3.10.")
    entry: dict[str, Any] = next((r for r in matrix()["releases"] if r["vllm"] == release), {})
    python = entry.get("python") or sys.executable
    vllm = [f"vllm=={release}", *entry.get("requires", ())]
    without = list(entry.get("without") or ())
    if release != name:
        without.append("triton")
    if without:
        excludes = home() / f"{name}.without"
        excludes.write_text("\n".join(without))
        vllm += ["--excludes", str(excludes)]
    if not entry.get("resolve_as_of"):
        return python, [[*project, "test", *vllm]]
    # Old releases leave their dependencies unbounded, and break on today's. The second step keeps
    # what the first one chose wherever that will do.
    return python, [["--exclude-newer", entry["resolve_as_of"], *vllm], [*project, "test", *vllm]]


def _python(version: str) -> str:
    """An interpreter of that minor version, downloaded only if this machine has none."""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    # uv looks on the PATH, where pyenv shows only the versions that are switched on.
    for request in (version, *map(str, pyenv.glob(f"versions/{version}.*/bin/python"))):
        command = [str(_tool("uv")), "python", "find", "--system", "--no-project", request]
        found = subprocess.run(command, capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    try:
        uv("python", "install", "-q", "--no-bin", version)
    except Failed:
        raise NoPython(f"Python {version} is not installed, and uv cannot download it.") from None
    return version


def _build(name: str, folder: Path, *options: str | Path) -> Path:
    python, stamp = folder / "bin" / "python", folder / "stamp"
    interpreter, steps = _recipe(name)
    wanted = hashlib.sha256(repr(steps).encode() + (ROOT / "pyproject.toml").read_bytes())
    with _locked(name):
        if _holds(stamp, wanted.hexdigest()) and python.exists():
            return python
        say(f"Building the {name} environment in {folder}")
        if not (stamp.exists() and python.exists()):
            shutil.rmtree(folder, ignore_errors=True)
            uv("venv", "-q", "--no-project", "--python", interpreter, folder)
        for step in steps:
            with heartbeat(f"Still installing into the {name} environment"):
                uv("pip", "install", "-q", "--python", python, *options, *step)
        stamp.write_text(wanted.hexdigest())
    return python


@contextmanager
def heartbeat(message: str) -> Iterator[None]:
    """uv's own progress bars would garble the output of whatever runs beside it."""
    done, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(20):
            say(f"{message} ({time.monotonic() - started:.0f} s)")

    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def environment(name: str) -> Path:
    """The interpreter of an environment with this checkout, built if need be.

    The name is a vLLM release, or one without vLLM: 'dev', or a Python such as 'py3.10'.
    A release followed by '-no-triton' is installed without Triton.
    """
    return _build(name, home() / name)


@contextmanager
def borrowed(release: str) -> Iterator[Path]:
    """Like `environment`, but one that does not exist yet is built aside and then deleted."""
    if (home() / release / "stamp").exists():
        yield environment(release)
        return
    scratch = home() / "borrowed"
    with _locked(scratch.name):
        try:
            shutil.rmtree(scratch, ignore_errors=True)  # Left by a run that was killed.
            # uv's usual cache would keep every file, and no disk would be freed.
            yield _build(release, scratch / release, "--cache-dir", scratch / "cache")
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def variables(python: Path) -> dict[str, str]:
    """The variables for a process in that environment, with vLLM's usage reports off."""
    path = os.pathsep.join([str(python.parent), os.environ.get("PATH", "")])
    # uv compiles nothing, so without bytecode every process would compile torch and vLLM anew.
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**kept, "PATH": path, "VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1"}
