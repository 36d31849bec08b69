"""Each patch's state and the digest, at the API server's ``/metrics``.

vLLM collects no Prometheus metrics in workers. So at each scrape the API server reads the records
that the processes of its engine keep for `vllm-compat status`. No worker is asked anything.
"""

from __future__ import annotations

import os
from typing import Any
from weakref import WeakSet

from vllm_compat._runtime import fleet, log

_PROCESS = ["role", "rank", "pid"]
_exported: WeakSet[Any] = WeakSet()


def _families() -> list[Any]:
    from prometheus_client.core import GaugeMetricFamily as Gauge

    processes = fleet.own_engine()
    info = Gauge(
        "vllm_compat_info",
        "1 for each process, with the digest of its patches.",
        labels=[*_PROCESS, "digest", "vllm"],
    )
    states = Gauge(
        "vllm_compat_patch_state",
        "1 for the state that a patch has in a process.",
        labels=[*_PROCESS, "patch", "state"],
    )
    for process in processes:
        rank = "" if process["rank"] is None else str(process["rank"])
        labels = [process["role"], rank, str(process["pid"])]
        info.add_metric([*labels, process["digest"], process.get("vllm") or ""], 1)
        for patch_id, state in {p["id"]: p["state"] for p in process["patches"]}.items():
            states.add_metric([*labels, patch_id, state], 1)
    problems = Gauge(
        "vllm_compat_problems",
        "How many problems 'vllm-compat status' reports for this engine.",
        value=len(fleet.problems(processes)),
    )
    return [info, states, problems] if processes else []


class _Collector:
    def __init__(self) -> None:
        self._has_warned = False

    def describe(self) -> list[Any]:
        return []  # Otherwise registering would collect.

    def collect(self) -> list[Any]:
        try:
            return _families()
        except Exception as error:  # vLLM's own metrics are in the same response.
            if not self._has_warned:
                log.warn(f"/metrics goes without the patches: {type(error).__name__}: {error}")
            self._has_warned = True
            return []


collector = _Collector()


def export(registry: Any) -> None:
    """Add our metrics to a Prometheus registry, once.

    With several API servers each scrape gets a new registry, and a hook adds them to its collector.
    """
    if registry not in _exported and "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
        _exported.add(registry)
        registry.register(collector)
