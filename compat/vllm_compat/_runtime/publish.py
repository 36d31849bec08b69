"""Leaving this process's status where `vllm-compat status` finds it: one small file, no port."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm_compat._runtime import state_folder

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
        self.pid, self.snapshot = os.getpid(), snapshot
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
            snapshot = self.snapshot()
            with self._lock:
                if snapshot and not self._stopped.is_set():
                    self._store(json.dumps({**self._header, **snapshot}))

    def _store(self, text: str) -> None:
        if self._written and self._written[1] == text:
            with contextlib.suppress(OSError), state_folder.opened(self._written[0]) as folder:
                return folder.touch(self._name)
        for path in state_folder.candidates():
            with contextlib.suppress(OSError):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                with state_folder.opened(path) as folder:
                    folder.write(self._name, text)
                    if self._written is None:
                        _prune(folder)
                self._written = path, text
                return

    def stop(self) -> None:
        self._stopped.set()
        with self._lock, contextlib.suppress(OSError):
            if self._written:
                with state_folder.opened(self._written[0]) as folder:
                    folder.delete(self._name)


def _prune(folder: state_folder.StateFolder) -> None:
    """Delete the records that killed processes left behind."""
    prefix = f"{pid_space()}."
    for name in folder.names(prefix):
        pid, _, suffix = name.removeprefix(prefix).partition(".")
        if pid.isdecimal() and suffix.startswith("json") and start_time(int(pid)) is None:
            folder.delete(name)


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


def own_record() -> dict[str, Any] | None:
    """What this process publishes, whether or not it could be written."""
    return _publisher.snapshot() if _publisher is not None else None


@atexit.register
def withdraw() -> None:
    global _publisher
    if _publisher is not None and _publisher.pid == os.getpid():
        _publisher.stop()
    _publisher = None
