"""Reading the records of this user's live vLLM processes, and finding where they disagree."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from vllm_compat import _settings
from vllm_compat._runtime import publish

Process = dict[str, Any]
MAX_RECORD_BYTES = 4 << 20
_KEYS = {"pid": int, "parent": int, "role": str, "digest": str, "engines": list, "patches": list}
_HELPERS = ("worker", "engine core", "process")


def _read(path: Path) -> Process | None:
    """A record, if it is whole and its process is still the one that wrote it."""
    try:
        info = path.stat()
        record = json.loads(path.read_bytes()) if info.st_size <= MAX_RECORD_BYTES else None
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.pop("format", None) != publish.FORMAT:
        return None
    if not all(isinstance(record.get(key), kind) for key, kind in _KEYS.items()):
        return None
    started = record.pop("started", None)
    if started is None or started != publish.start_time(record["pid"]):
        return None
    return {**record, "updated": info.st_mtime}


def _records() -> list[Process]:
    folders = filter(publish.is_ours, publish.folders())
    paths = [path for folder in folders for path in folder.glob(f"{publish.pid_space()}.*.json")]
    records = sorted(filter(None, map(_read, paths)), key=lambda record: record["updated"])
    return list({record["pid"]: record for record in records}.values())


def live_processes() -> list[Process]:
    """Every live process, as it is now: this waits for each to look at itself once more."""
    asked = time.time()
    deadline = time.monotonic() + 3 * publish.INTERVAL_SECONDS
    processes = _records()
    while any(p["updated"] < asked for p in processes) and time.monotonic() < deadline:
        time.sleep(0.05)
        processes = _records()
    for process in processes:
        if (age := asked - process.pop("updated")) > 0:
            process["warnings"].append(f"busy, stopped or unable to write: this is {age:.0f} s old")
    _number_engines(processes)
    return sorted(
        processes, key=lambda p: (p["engine"], p["rank"] is not None, p["rank"], p["pid"])
    )


def _number_engines(processes: list[Process]) -> None:
    """Group processes by engine, since separate servers on one host may well differ.

    Processes belong together if they share an engine's id, or if one started the other. Those with
    no sign of any engine form one group.
    """
    pids = {process["pid"] for process in processes}
    groups: list[set[object]] = []
    for process in sorted(processes, key=lambda process: process["pid"]):
        links: set[object] = {process["pid"], *process.pop("engines")}
        if process["parent"] in pids and process["role"].startswith(_HELPERS):
            links.add(process["parent"])
        joined = links.union(*(group for group in groups if group & links))
        groups = [group for group in groups if not group & links] + [joined]
    nameless = [group for group in groups if group <= pids]
    groups = [group for group in groups if group not in nameless] + [set().union(*nameless)]
    for process in processes:
        process["engine"] = next(n for n, group in enumerate(groups, 1) if process["pid"] in group)


def name_of(process: Process) -> str:
    rank = "" if process["rank"] is None else f" {process['rank']}"
    return f"{process['role']}{rank} (pid {process['pid']})"


def _disagreements(peers: Sequence[Process]) -> Iterator[str]:
    def sides(view: dict[int, str]) -> str | None:
        holders: dict[str, list[str]] = {}
        for process in peers:
            if process["pid"] in view:
                holders.setdefault(view[process["pid"]], []).append(name_of(process))
        parts = (f"{value} in {', '.join(names)}" for value, names in holders.items())
        return "; ".join(parts) if len(holders) > 1 else None

    states = {p["pid"]: {patch["id"]: patch["state"] for patch in p["patches"]} for p in peers}
    ranks = {process["pid"] for process in peers if process["rank"] is not None}
    if found := sides({process["pid"]: str(process.get("vllm")) for process in peers}):
        yield f"vLLM is {found}"
    digests = sides({p["pid"]: p["digest"] for p in peers if p.get("settled")})
    digests = digests or sides({p["pid"]: p["digest"] for p in peers if not p.get("settled")})
    if digests:
        yield f"the digest is {digests}"
    for patch_id in sorted({patch_id for own in states.values() for patch_id in own}):
        view = {pid: own.get(patch_id, "not installed") for pid, own in states.items()}
        # Processes import different modules, so `pending` beside `active` is no disagreement.
        compared = {
            pid: state
            for pid, state in view.items()
            if digests or (pid in ranks and state != "pending")
        }
        if len({"active" if s == "pending" else s for s in compared.values()}) > 1:
            yield f"{patch_id} is {sides(compared)}"


def problems(processes: Sequence[Process]) -> list[str]:
    found = [
        f"{name_of(process)}: {patch['id']} is {patch['state']}: {patch['reason']}"
        for process in processes
        for patch in process["patches"]
        if patch["state"] == "failed" or patch.get("overwritten")
    ]
    if all(os.path.lexists(f) and not publish.is_ours(f) for f in publish.folders()):
        found.append(
            f"No process can leave its status in {publish.folders()[0]}: it must be a folder of "
            f"yours that others cannot write to. Use chmod 700, or set {_settings.STATE_DIR}."
        )
    for engine in sorted({process["engine"] for process in processes}):
        peers = [process for process in processes if process["engine"] == engine]
        found += [f"Processes disagree: {text}" for text in _disagreements(peers)]
    return found
