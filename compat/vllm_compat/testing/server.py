"""Run ``vllm serve`` on the reference platform, on 127.0.0.1."""

from __future__ import annotations

import json
import socket
import sysconfig
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from vllm_compat._errors import CompatError
from vllm_compat.testing import reference_engine_args
from vllm_compat.testing._processes import child_environment, live_status, process_tree, to_json
from vllm_compat.testing.engine import EngineFailed

_HOST = "127.0.0.1"


@dataclass(frozen=True)
class Server:
    """A running ``vllm serve``."""

    pid: int
    port: int
    log_file: Path
    env: Mapping[str, str] = field(repr=False)

    @property
    def log(self) -> str:
        """The output of all its processes so far."""
        return self.log_file.read_text(errors="replace")

    def request(self, path: str, body: Mapping[str, Any] | None = None) -> str:
        """GET a path, or POST a JSON body to it."""
        with closing(HTTPConnection(_HOST, self.port, timeout=300)) as connection:
            if body is None:
                connection.request("GET", path)
            else:
                headers = {"Content-Type": "application/json"}
                connection.request("POST", path, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read().decode()
        if response.status != 200:
            raise CompatError(f"The server answered {path} with status {response.status}: {text}")
        return text

    def complete(self, prompts: Sequence[Sequence[int]], max_tokens: int = 16) -> list[list[int]]:
        """The greedy continuation of each prompt, from /v1/completions."""
        body = {
            "prompt": prompts,
            "max_tokens": max_tokens,
            "temperature": 0,
            "return_token_ids": True,
        }
        choices = json.loads(self.request("/v1/completions", body))["choices"]
        return [choice["token_ids"] for choice in sorted(choices, key=lambda c: c["index"])]

    def status(self) -> dict[str, Any]:
        """``vllm-compat status --json`` for this server's processes alone."""
        return live_status(self.env)


@contextmanager
def serve(
    model: str | Path,
    *,
    env: Mapping[str, str] | None = None,
    timeout: float = 900,
    **engine_args: Any,
) -> Iterator[Server]:
    """Start a server, wait until it answers, and stop it on the way out.

    Other keywords become its flags, on top of ``reference_engine_args()``.
    """
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    flags = {**reference_engine_args(), **engine_args, "host": _HOST, "port": port}
    program = Path(sysconfig.get_path("scripts"), "vllm")
    command = [str(program), "serve", str(model), *(_flag(*item) for item in flags.items())]
    with tempfile.TemporaryDirectory(prefix="vcompat-") as name:
        log, environment = Path(name, "log"), child_environment(Path(name), env)
        with process_tree(command, environment, log) as process:
            server = Server(process.pid, port, log, environment)
            deadline = time.monotonic() + timeout
            while not _is_up(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise EngineFailed(process.returncode, server.log)
                time.sleep(0.5)
            yield server


def _flag(name: str, value: object) -> str:
    name = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"--{name}={value if isinstance(value, str | Path) else to_json(value)}"


def _is_up(server: Server) -> bool:
    try:
        server.request("/health")
    except (OSError, CompatError):
        return False
    return True
