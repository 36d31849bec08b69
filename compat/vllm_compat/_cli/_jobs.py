"""The jobs that `_child` runs. Arguments: report file, packs, job name, the job's own."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
import os
import sys
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from vllm_compat import _settings
from vllm_compat._declare.target import Target
from vllm_compat._errors import CannotRun, CompatError
from vllm_compat._runtime import session
from vllm_compat._runtime.entry import PatchRecord
from vllm_compat._runtime.session import Session
from vllm_compat._select.packs import load_pack, pack_names

JobResult = dict[str, Any]


def _limit_to(chosen: list[str]) -> None:
    ours = {patch.id for name in chosen for patch in load_pack(name).patches}
    others = _settings.words(_settings.DISABLE)
    for name in set(pack_names()) - set(chosen):
        with contextlib.suppress(CompatError):
            others += [patch.id for patch in load_pack(name).patches if patch.id not in ours]
    os.environ[_settings.PACKS] = ",".join(chosen)
    os.environ[_settings.DISABLE] = ",".join(others)


def _start() -> Session:
    """Start as a vLLM process does, so that other plugins take the symbols that they own."""
    started = session.start(raises=False)
    assert started is not None
    if started.subject.code.has_module("vllm.plugins"):
        import_module("vllm.plugins").load_general_plugins()
    return session.start(raises=False, all_gates=True) or started


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip().rstrip(":")


def _import_targets(entry: PatchRecord) -> JobResult:
    """The patch's status once every target has had its chance."""
    targets = [variant.target.module for variant in entry.selection.variants]
    for module in (*targets, *entry.edited_modules):
        try:
            if not entry.ended:
                import_module(module)
        except Exception as error:
            cause = f"{module} does not import here: {_described(error)}"
            return {**entry.status().as_dict(), "state": "failed", "reason": cause}
    return {}


def apply() -> Iterator[JobResult]:
    started = _start()
    unimportable = {entry.selection.patch.id: _import_targets(entry) for entry in started.entries}
    session.start(raises=False)
    yield {
        record.id: unimportable.get(record.id) or record.as_dict() for record in started.status()
    }


def _run_probe(function: Any) -> None:
    if isinstance(function, Target):
        function = reduce(getattr, function.path, import_module(function.module))
    result = function()
    if inspect.iscoroutine(result):
        result = asyncio.run(result)
    if result is False:
        raise AssertionError("the probe returned False")


def probe(patch_id: str, side: str) -> Iterator[JobResult]:
    entry = next(entry for entry in _start().entries if entry.selection.patch.id == patch_id)
    _import_targets(entry)  # One that does not import here is for the probe to judge.
    report: JobResult = {"status": entry.status().as_dict()}
    if side == "patched" and (entry.ended or entry.selection.patch.probe_function is None):
        yield report
        return
    yield {**report, "result": "failed"}  # What stands if the probe kills the process.
    try:
        _run_probe(entry.selection.patch.probe_function)
        report["result"] = "passed"
    except CannotRun as error:
        report.update(result="cannot-run", detail=str(error))
    except (Exception, SystemExit) as error:
        report.update(result="failed", detail=_described(error))
    yield {**report, "status": entry.status().as_dict()}


def main(path: str, packs: str, job: str, *arguments: str) -> None:
    if packs:
        _limit_to(packs.split(","))
    for report in apply() if job == "apply" else probe(*arguments):
        Path(path).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
