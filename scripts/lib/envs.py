"""Build the Python environments that the scripts run in. Needs only the standard library."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def home() -> Path:
    """Where the environments live: outside the checkout, as each takes up to 9 GB."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("VCOMPAT_ENVS") or cache / "vllm-compat-envs")
    path.mkdir(parents=True, exist_ok=True)
    return path


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def uv(*args: str | Path) -> None:
    program = home() / "uv" / "bin" / "uv"
    if not program.exists():
        say("Installing uv")
        venv.create(home() / "uv", with_pip=True, clear=True)
        subprocess.run([program.with_name("pip"), "install", "-q", "uv"], check=True, stdout=2)
    subprocess.run([program, *args], check=True, cwd=ROOT, stdout=2)


def environment(release: str) -> Path:
    """The interpreter of an environment with this checkout and that vLLM ('dev': no vLLM)."""
    folder = home() / release
    python = folder / "bin" / "python"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = folder / "stamp"
    with open(home() / f"{release}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted:
            return python
        say(f"Building the {release} environment in {folder}")
        if not stamp.exists():
            shutil.rmtree(folder, ignore_errors=True)
            uv("venv", "-q", "--python", sys.executable, folder)
        needs = ["--group", "dev"] if release == "dev" else ["--group", "test", f"vllm=={release}"]
        uv("pip", "install", "-q", "--python", python, "-e", f"{ROOT}[check]", *needs)
        stamp.write_text(wanted)
    return python
