"""`vllm serve` with two ranks and the whole pack on, watched by `status` and at /metrics."""

import os
import re
import signal
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from engine_case import MAX_TOKENS, PROMPTS, states
from vllm_compat.testing.server import serve

pytest_plugins = ["vllm_compat.testing.fixtures"]
pytestmark = pytest.mark.vllm(">=0.35")


def start(model, draft_model):
    return serve(
        model,
        env={"VCOMPAT_ENABLE": "all"},
        tensor_parallel_size=2,
        speculative_config={
            "method": "draft_model",
            "model": draft_model,
            "num_speculative_tokens": 3,
        },
    )


def metric(server, name):
    return float(re.search(rf"^vllm:{name}{{.*}} (\S+)$", server.request("/metrics"), re.M)[1])


def samples(server, name):
    families = text_string_to_metric_families(server.request("/metrics"))
    return [sample for family in families for sample in family.samples if sample.name == name]


def pids(server):
    return {process["pid"] for process in server.status()["processes"]}


# One test, as each step needs the server that the one before it left.
def test_a_two_rank_server_answers_agrees_and_loses_a_killed_worker(
    tiny_model, tiny_draft_model, expected_tokens
):
    with start(tiny_model, tiny_draft_model) as server:
        assert server.complete(PROMPTS, MAX_TOKENS) == expected_tokens
        accepted = metric(server, "spec_decode_num_accepted_tokens_total")
        assert 0 < accepted < metric(server, "spec_decode_num_draft_tokens_total")

        status = server.status()
        processes = status["processes"]
        assert status["problems"] == []
        roles = sorted(process["role"] for process in processes)
        assert roles == ["API server", "engine core", "worker", "worker"]
        assert len({process["digest"] for process in processes}) == 1
        workers = {p["rank"]: p for p in processes if p["role"] == "worker"}
        assert states(workers[0]) == states(workers[1])
        active = {patch for patch, state in states(workers[0]).items() if state == "active"}
        assert active >= {
            "distributed.all-to-all",
            "distributed.collectives-310p",
            "distributed.group-options",
            "rejection-sampler.v2",
            "rope.in-place",
        }
        assert server.log.count(processes[0]["digest"]) == 4, "one start-up line for each process"

        exported = {int(s.labels["pid"]): s.labels for s in samples(server, "vllm_compat_info")}
        assert {pid: labels["digest"] for pid, labels in exported.items()} == {
            process["pid"]: process["digest"] for process in processes
        }
        patches = [sample.labels for sample in samples(server, "vllm_compat_patch_state")]
        for rank, worker in workers.items():
            of_rank = {p["patch"]: p["state"] for p in patches if p["rank"] == str(rank)}
            assert of_rank == states(worker)
        assert [sample.value for sample in samples(server, "vllm_compat_problems")] == [0]

        # Stopped, the others cannot notice and shut down, so only the killed one may drop out.
        victim = workers[1]["pid"]
        survivors = {process["pid"] for process in processes} - {victim}
        try:
            for pid in survivors:
                os.kill(pid, signal.SIGSTOP)
            os.kill(victim, signal.SIGKILL)
            deadline = time.monotonic() + 30
            while victim in (seen := pids(server)) and time.monotonic() < deadline:
                time.sleep(0.2)
        finally:
            for pid in survivors:
                os.kill(pid, signal.SIGCONT)
        assert seen == survivors
