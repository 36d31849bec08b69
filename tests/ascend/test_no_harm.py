"""With no settings, the pack leaves a vllm-ascend server healthy, and its patches alone."""

import inspect
import json
import os
import re
import sys
from types import FunctionType
from unittest import mock

import pytest

from ascend_processes import statuses

#: All that a built-in patch may take from vllm-ascend.
REPAIRED = ("bind_cpus", "broadcast", "all_reduce")


def test_all_three_kinds_of_vllm_ascends_patches_ran(server, worker):
    loaded = worker.run(lambda: set(sys.modules))
    assert worker.started == ("NPUWorker310" if server.chip == "310P" else "NPUWorker")
    wanted = {"vllm_ascend.patch.platform", "vllm_ascend.patch.worker"}
    if server.release == "0.35.0rc1" and server.chip == "310P":
        wanted.add("vllm_ascend._310p.worker.v2.sample.dispatch")
    elif server.release == "0.35.0rc1":
        wanted.add("vllm_ascend.triton_kernel_overrides")
    assert wanted <= loaded
    assert loaded >= {m for m in server.control.run(lambda: set(sys.modules)) if "ascend" in m}


def test_status_and_doctor_find_nothing(worker):
    status = worker.command("status", "--json")
    report = json.loads(status.stdout)
    assert (status.returncode, report["problems"]) == (0, [])
    assert [process["role"] for process in report["processes"]] == ["worker"]
    doctor = worker.command("doctor")
    assert doctor.returncode == 0, doctor.stdout + doctor.stderr


def test_nothing_fails_is_overwritten_or_warns(server):
    for process in (server.front_end, *server.workers.values()):
        for status in process.run(statuses).values():
            assert status.state in ("active", "pending", "skipped", "obsolete"), status
            assert not (status.warnings or status.missed), status
        assert not re.findall(r".*vllm-compat: .*", process.start_up_log)


def test_the_front_end_and_its_worker_agree(server):
    def digests(process):
        report = json.loads(process.command("status", "--json").stdout)
        return [record["digest"] for record in report["processes"]]

    assert digests(server.front_end) == digests(server.workers["x86"]) != []


def definitions():
    """For each function, method and class of vLLM and its peers, where its code was written."""

    def origin(value):
        if type(value) in (staticmethod, classmethod):
            value = value.__func__
        elif type(value).__name__ == "KernelOverride":
            value = value.func
        if type(value) is FunctionType:
            return f"{value.__code__.co_filename}:{value.__code__.co_firstlineno}"
        return (value if issubclass(type(value), type) else type(value)).__module__

    found = {}
    for name, module in list(sys.modules.items()):
        if not re.match(r"(vllm|vllm_ascend|torch\.distributed)\b", name):
            continue
        for attribute, value in list(vars(module).items()):
            found[name, attribute] = origin(value)
            if issubclass(type(value), type) and value.__module__ == name:
                found |= {(name, attribute, key): origin(v) for key, v in vars(value).items()}
    return found


@pytest.fixture(scope="module")
def without(server):
    return server.control.run(definitions)


def test_whatever_differs_is_ours_and_took_nothing_from_vllm_ascend(without, worker):
    beside = worker.run(definitions)
    assert sum("vllm_ascend" in origin for key, origin in without.items() if "vllm." in key[0]) > 50
    assert not any("vllm_compat" in origin for origin in without.values())
    changed = {key for key in without.keys() & beside.keys() if without[key] != beside[key]}
    assert ("vllm._custom_ops", "rotary_embedding") in changed
    assert {key: beside[key] for key in changed if "vllm_compat" not in beside[key]} == {}
    taken = {key[-1] for key in changed if "vllm_ascend" in without[key]}
    assert taken <= set(REPAIRED)


def bind(allowed=range(32), **variables):
    """Bind as the worker does after warming up: who is asked to, and the CPUs that result."""
    from vllm_ascend import cpu_binding
    from vllm_ascend.worker import worker

    os.environ.update(variables)
    os.sched_getaffinity = lambda pid: set(allowed)
    # vllm-ascend's own binder would move this machine's interrupts.
    cpu_binding.CpuAlloc, os.sched_setaffinity = mock.Mock(), mock.Mock()
    is_new = "npu_id" in inspect.signature(worker.bind_cpus).parameters
    worker.bind_cpus(0, **({"npu_id": 0, "migrate_memory": True} if is_new else {}))
    return cpu_binding.CpuAlloc.called, {call.args[1] for call in os.sched_setaffinity.mock_calls}


def test_only_an_x86_worker_is_bound_by_us(server):
    assert server.control.run(bind) == (False, set())
    assert server.workers["x86"].run(bind) == (False, {frozenset(range(16, 32))})
    assert server.workers["ARM"].run(bind) == (True, set())


@pytest.mark.parametrize(
    "how", [{"allowed": range(12, 20)}, {"allowed": range(16, 32)}, {"CPU_AFFINITY_CONF": "1"}]
)
def test_a_worker_with_few_cpus_or_a_binding_of_its_own_stays_as_it_is(server, how):
    assert server.workers["x86"].run(lambda: bind(**how)) == (False, set())


def test_a_bound_worker_keeps_no_more_threads_than_cpus(server):
    def threads():
        import torch

        os.environ.pop("OMP_NUM_THREADS", None)
        torch.set_num_threads(32)
        bind()
        return torch.get_num_threads()

    assert server.workers["x86"].run(threads) == 16
