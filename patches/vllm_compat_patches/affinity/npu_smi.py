"""Asking npu-smi, which may be missing, hang, fail or print anything."""

from __future__ import annotations

import contextlib
import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

from vllm_compat_patches.affinity import settings, tables
from vllm_compat_patches.affinity.tables import Chip

T = TypeVar("T")
PROGRAM = "npu-smi"
MAX_OUTPUT = 1 << 20


class _Failed(Exception):
    """This call gave no answer, though another may."""


def _read(process: subprocess.Popen[bytes], deadline: float) -> bytes:
    assert process.stdout is not None
    output = b""
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while time.monotonic() < deadline and selector.select(deadline - time.monotonic()):
            chunk = os.read(process.stdout.fileno(), 1 << 16)
            if not chunk:
                break
            output += chunk
            if len(output) > MAX_OUTPUT:
                raise _Failed("printed more than 1 MiB")
        else:
            raise subprocess.TimeoutExpired(PROGRAM, 0)
    if process.wait(max(deadline - time.monotonic(), 0.1)):
        raise _Failed(f"ended with status {process.returncode}")
    return output


def _run(arguments: list[str], deadline: float) -> str:
    process = subprocess.Popen(
        [PROGRAM, *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "LC_ALL": "C"},
        start_new_session=True,
    )
    try:
        return _read(process, deadline).decode(errors="replace")
    finally:
        if process.returncode is None:
            # subprocess.run() would wait for ever on a process that is stuck in the driver.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(0.5)
        if process.stdout:
            process.stdout.close()


class NpuSmi:
    """A series of calls under one time limit. What goes wrong is added to `warnings`."""

    def __init__(self, warnings: list[str]) -> None:
        self._warnings = warnings
        self._seconds = settings.timeout(warnings)
        self._deadline = time.monotonic() + self._seconds
        self._given_up = False

    def _ask(self, words: str, parse: Callable[[str], T], *, optional: bool = False) -> T:
        if self._given_up:
            return parse("")
        try:
            answer = parse(_run(words.split(), self._deadline))
            if answer:
                return answer
            problem = "printed nothing that can be read"
        except _Failed as error:
            problem = str(error)
        except subprocess.TimeoutExpired:
            self._given_up = True
            problem = f"gave no answer within {self._seconds} s (see {settings.TIMEOUT})"
        except OSError as error:
            self._given_up = True
            problem = f"cannot be run: {error.strerror}"
        if self._given_up or not optional:
            self._warnings.append(f"'{PROGRAM} {words}' {problem}")
        return parse("")

    def chips(self) -> tuple[list[Chip], str]:
        """Every chip with its logical ID and, where known, its address; and what listed them."""
        mapped = self._ask("info -m", tables.parse_map)
        listed = {chip[:2]: chip for chip in self._ask("info", tables.parse_info)}
        if mapped:
            chips = [
                chip._replace(address=listed.get(chip[:2], chip).address or self._board(chip))
                for chip in mapped
            ]
            return chips, f"{PROGRAM} info -m"
        chips = [listed[key] for key in sorted(listed)]
        if any(chip.logical is None for chip in chips):  # The driver numbers them in this order.
            chips = [chip._replace(logical=index) for index, chip in enumerate(chips)]
        chips = [chip._replace(address=chip.address or self._board(chip)) for chip in chips]
        return chips, f"{PROGRAM} info"

    def _board(self, chip: Chip) -> str | None:
        words = f"info -t board -i {chip.card}"
        # Ascend 950 refuses -c.
        return self._ask(f"{words} -c {chip.chip}", tables.parse_board, optional=True) or self._ask(
            words, tables.parse_board, optional=True
        )

    def affinities(self, chips: list[Chip]) -> list[frozenset[int]]:
        """The CPUs that the topology table gives for each chip. Empty where it gives none."""
        rows = self._ask("info -t topo", tables.parse_topo, optional=True)
        # Rows are named by logical ID, except that a container may show the host's card numbers.
        logical = [chip.logical for chip in chips]
        cards = [chip.card for chip in chips]
        by_card = set(logical) != set(rows) and len(rows.keys() & cards) == len(chips)
        return [rows.get(key or 0, frozenset()) for key in (cards if by_card else logical)]
