"""VCOMPAT_GROUP_OPTIONS reaches the groups that vllm-ascend's own coordinator makes."""

import json

import pytest

import ascend_processes
from ascend_processes import statuses
from ascend_stack import HCCL_GROUPS, RELEASES

OPTIONS = {
    "*": {"hccl_buffer_size": 64},
    "tp": {"hccl_buffer_size": 400, "qos_service_level": 4, "timeout": 111},
}


@pytest.fixture(scope="module", params=RELEASES)
def worker(request, worker_with):
    with worker_with(request.param, VCOMPAT_GROUP_OPTIONS=json.dumps(OPTIONS)) as process:
        yield process


def groups_at_start_and_after_sleep():
    from vllm.distributed.parallel_state import get_tp_group

    def made():
        groups = {config.pop("group_name", None): (config, wait) for config, wait in HCCL_GROUPS}
        HCCL_GROUPS.clear()
        return groups

    ascend_processes.WORKER._init_worker_distributed_environment()
    at_start = made()
    get_tp_group().destroy_hccl()
    get_tp_group().restore_hccl()
    return at_start, made()


def test_each_group_gets_its_options_on_top_of_vllm_ascends(worker):
    at_start, after_sleep = worker.run(groups_at_start_and_after_sleep)
    assert at_start["tp"] == ({"hccl_buffer_size": 400, "qos_service_level": 4}, 111)
    assert at_start["pp"] == ({"hccl_buffer_size": 64}, 1800)
    assert at_start["mc2"] == ({}, 1800)
    assert after_sleep == {"tp": at_start["tp"]}


def test_it_is_active_and_the_worker_is_healthy(worker):
    assert worker.run(statuses)["distributed.group-options"].state == "active"
    assert worker.command("status").returncode == 0
