"""Leaving this process's status where `vllm-compat status` finds it: one small file, no port."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import stat
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_compat import _settings

FORMAT = 1
INTERVAL_SECONDS = 1.0
_ROLES = {
    "vllm.v1.worker.worker_base": "worker",
    "vllm.worker.worker_base": "worker",
    "vllm.v1.engine.core": "engine core",
    "vllm.model_executor.models.registry": "model registry",
    "vllm.entrypoints.llm": "driver",
    "vllm.entrypoints": "API server",
}


def folders() -> list[Path]:
    """Where records may be. Not TMPDIR: a server and an operator's shell rarely share it."""
    if chosen := os.environ.get(_settings.STATE_DIR):
        return [Path(chosen)]
    return [Path(base, f"vllm-compat-{os.getuid()}") for base in ("/tmp", "/dev/shm")]


def is_ours(folder: Path) -> bool:
    """Whether it is a real folder that nobody else can write to."""
    try:
        info = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.getuid() and not info.st_mode & 0o022


def pid_space() -> str:
    """Names the set of processes in which a pid means something: this boot, this container."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{boot}-{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return os.uname().nodename


def start_time(pid: int) -> str | None:
    """Tells a process from a later one with its pid. None if it is dead, or a zombie."""
    try:
        if not os.path.isdir("/proc/self"):
            os.kill(pid, 0)
            return "unknown"
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] in (b"Z", b"X") else fields[19].decode()


@dataclass
class Identity:
    """Who this process is within an engine."""

    pid: int
    roles: list[str] = field(default_factory=list)
    rank: int | None = None
    #: Ids that the processes of one engine share.
    engines: set[str] = field(default_factory=set)
    warnings: list[str] = field(default_factory=list)
    announced: bool = False

    @property
    def role(self) -> str:
        return " + ".join(self.roles) or "process"

    def learn_from_stack(self) -> None:
        """Take the role from whoever is loading plugins. The nearest known caller decides."""
        frame: Any = sys._getframe()
        while frame is not None:
            module = getattr(frame.f_globals.get("__spec__"), "name", "")
            role = next((role for at, role in _ROLES.items() if module.startswith(at)), None)
            if role:
                # A library's driver loads plugins again from helpers that servers also use.
                if role not in self.roles and not (role == "API server" and self.roles):
                    self.roles.append(role)
                if engine := getattr(frame.f_locals.get("vllm_config"), "instance_id", None):
                    self.engines.add(str(engine))
                return
            frame = frame.f_back

    def as_dict(self) -> dict[str, Any]:
        return {
            "pid": self.pid,
            "parent": os.getppid(),
            "host": os.uname().nodename,
            "role": self.role,
            "rank": self.rank,
            "engines": sorted(self.engines),
            "warnings": list(self.warnings),
        }


class _Publisher:
    """Rewrites the record on a change, and otherwise touches it to show that it is current."""

    def __init__(self, snapshot: Callable[[], dict[str, Any] | None]) -> None:
        self.pid, self._snapshot = os.getpid(), snapshot
        self._name = f"{pid_space()}.{self.pid}.json"
        self._header = {"format": FORMAT, "started": start_time(self.pid)}
        self._written: tuple[Path, str] | None = None
        self._stopped, self._lock = threading.Event(), threading.Lock()
        with contextlib.suppress(RuntimeError):  # No thread to be had: the first record stands.
            threading.Thread(target=self._watch, name="vllm-compat-status", daemon=True).start()

    def _watch(self) -> None:
        while not self._stopped.wait(INTERVAL_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        # Whatever goes wrong here, a full or read-only disk above all, the server must go on.
        with contextlib.suppress(Exception):
            snapshot = self._snapshot()
            with self._lock:
                if snapshot and not self._stopped.is_set():
                    self._store(json.dumps({**self._header, **snapshot}))

    def _store(self, text: str) -> None:
        if self._written and self._written[1] == text:
            with contextlib.suppress(OSError):
                return os.utime(self._written[0])
        for folder in folders():
            path, draft = folder / self._name, folder / f"{self._name}.draft"
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if is_ours(folder):
                    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
                    with open(os.open(draft, flags, 0o600), "w") as file:
                        file.write(text)
                    draft.replace(path)
                    if self._written is None:
                        _prune(folder)
                    self._written = path, text
                    return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()

    def stop(self) -> None:
        self._stopped.set()
        with self._lock, contextlib.suppress(OSError):
            if self._written:
                self._written[0].unlink()


def _prune(folder: Path) -> None:
    """Delete the records that killed processes left behind."""
    prefix = f"{pid_space()}."
    for path in folder.glob(f"{prefix}*.json*"):
        pid = path.name.removeprefix(prefix).partition(".")[0]
        if pid.isdigit() and start_time(int(pid)) is None:
            path.unlink(missing_ok=True)


_identity = Identity(os.getpid())
_publisher: _Publisher | None = None


def identity() -> Identity:
    global _identity
    if _identity.pid != os.getpid():
        _identity = Identity(os.getpid())
    return _identity


def keep_current(snapshot: Callable[[], dict[str, Any] | None]) -> None:
    global _publisher
    if identity().roles == ["model registry"]:  # It inspects one model class and exits.
        return
    if _publisher is None or _publisher.pid != os.getpid():
        _publisher = _Publisher(snapshot)
    _publisher.refresh()


@atexit.register
def withdraw() -> None:
    global _publisher
    if _publisher is not None and _publisher.pid == os.getpid():
        _publisher.stop()
    _publisher = None
