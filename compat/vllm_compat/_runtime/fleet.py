"""Reading the records of this user's live vLLM processes, and finding where they disagree."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from vllm_compat._runtime import publish, state_folder

Process = dict[str, Any]
_KEYS = {"pid": int, "parent": int, "role": str, "digest": str, "engines": list, "patches": list}
_HELPERS = ("worker", "engine core", "process")


def _read(folder: state_folder.StateFolder, name: str) -> Process | None:
    """A record, if it is whole and its process is still the one that wrote it."""
    try:
        text, updated = folder.read(name)
        record = json.loads(text)
    except (OSError, ValueError, RecursionError):
        return None
    if not isinstance(record, dict) or record.pop("format", None) != publish.FORMAT:
        return None
    if not all(isinstance(record.get(key), kind) for key, kind in _KEYS.items()):
        return None
    started = record.pop("started", None)
    if started is None or started != publish.start_time(record["pid"]):
        return None
    return {**record, "updated": updated}


def _records() -> list[Process]:
    records: list[Process] = []
    for path in state_folder.candidates():
        with contextlib.suppress(OSError), state_folder.opened(path) as folder:
            names = [n for n in folder.names(f"{publish.pid_space()}.") if n.endswith(".json")]
            records += filter(None, (_read(folder, name) for name in names))
    records.sort(key=lambda record: record["updated"])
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


def own_engine() -> list[Process]:
    """This process and the others of its engine, as they last wrote. It does not wait."""
    own = publish.own_record()
    if own is None:
        return []
    processes = [own, *(record for record in _records() if record["pid"] != own["pid"])]
    _number_engines(processes)
    return [process for process in processes if process["engine"] == own["engine"]]


def _number_engines(processes: list[Process]) -> None:
    """Group processes by engine, since separate servers on one host may well differ.

    Processes belong together if they share an engine's id, or if one started the other. Those with
    no sign of any engine form one group.
    """
    roles = {process["pid"]: process["role"] for process in processes}
    pids = set(roles)
    groups: list[set[object]] = []
    for process in sorted(processes, key=lambda process: process["pid"]):
        links: set[object] = {process["pid"], *process.pop("engines")}
        # With --api-server-count, one API server starts the others.
        is_twin = process["role"] == roles.get(process["parent"]) == "API server"
        if is_twin or (process["parent"] in pids and process["role"].startswith(_HELPERS)):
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
    folders = state_folder.candidates()
    objections = list(map(state_folder.objection, folders))
    if all(objections):
        found.append(f"No process can leave its status in {folders[0]}: {objections[0]}.")
    for engine in sorted({process["engine"] for process in processes}):
        peers = [process for process in processes if process["engine"] == engine]
        found += [f"Processes disagree: {text}" for text in _disagreements(peers)]
    return found
