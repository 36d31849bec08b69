"""affinity.numa, through vLLM's launcher. tests/ascend has vllm-ascend's binder."""

import multiprocessing.spawn
import os
import shutil
import subprocess
from importlib import import_module
from types import SimpleNamespace

import pytest

from ascend_host import AscendHost
from one_patch import applied, on_platform
from vllm_compat import CannotRun
from vllm_compat_patches.affinity.cpulist import format_list
from vllm_compat_patches.affinity.probe import workers_are_bound

PATCH = "affinity.numa"
CPUS = sorted(os.sched_getaffinity(0))
needs_two_cpus = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    host = AscendHost(tmp_path, monkeypatch)
    monkeypatch.setenv("VCOMPAT_AFFINITY_MIN_CPUS", "1")
    return host


@pytest.fixture
def numa_utils(host, monkeypatch):
    """On a host with four NPUs, two nodes and sixteen CPUs."""
    module = import_module("vllm.utils.numa_utils")
    import_module("vllm.config")
    host.nodes({0: "0-7", 1: "8-15"})
    host.cards([1, 1, 0, 0])
    host.program("numactl", "exit 0")
    host.allow(range(16))
    monkeypatch.setattr(module, "_can_set_mempolicy", lambda: True, raising=False)
    return module


def config(**fields):
    from vllm.config import ParallelConfig

    parallel = ParallelConfig(distributed_executor_backend="mp")
    for name, value in {"numa_bind": True, **fields}.items():
        setattr(parallel, name, value)
    return SimpleNamespace(parallel_config=parallel)


def launched(numa_utils, vllm_config, *arguments):
    with on_platform("npu"), numa_utils.configure_subprocess(vllm_config, *arguments):
        return os.environ.get(numa_utils._NUMACTL_ARGS_ENV)


@pytest.mark.vllm(">=0.20")
class TestNumaBind:
    @pytest.fixture
    def patched(self, numa_utils):
        with on_platform("npu"):
            context = applied(PATCH)
            context.__enter__()
        yield numa_utils
        context.__exit__(None, None, None)

    def test_it_stops_without_the_patch(self, numa_utils):
        with pytest.raises(RuntimeError, match="could not detect"):
            launched(numa_utils, config(), 0)

    def test_the_probe_fails_without_and_passes_with(self, numa_utils):
        with on_platform("npu"):
            with pytest.raises(AssertionError, match="finds the nodes None"):
                workers_are_bound()
            with applied(PATCH):
                workers_are_bound()

    def test_cuda_is_left_alone(self, numa_utils):
        with on_platform("cuda", "CUDA"), applied(PATCH, expect="skipped"):
            pass

    def test_workers_get_disjoint_cpus_inside_their_engines(self, patched, monkeypatch):
        monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "1,2,3")
        pair = config(tensor_parallel_size=2, world_size=2)
        assert launched(patched, pair, 0) == "--physcpubind=12-15 --membind=1"
        assert launched(patched, pair, 1) == "--physcpubind=0-3 --membind=0"
        assert launched(patched, pair, 0, 0, "EngineCore").startswith("--physcpubind=0-3,12-15 ")

    def test_each_data_parallel_engine_gets_its_own(self, patched, monkeypatch):
        from vllm.v1.engine import utils

        shared, found = config(data_parallel_size=4), []
        for rank in range(4):
            if hasattr(utils, "set_assigned_physical_gpu_ids_for_dp_rank"):
                utils.set_assigned_physical_gpu_ids_for_dp_rank(shared, rank)
            else:
                monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", str(rank))
            found.append(launched(patched, shared, 0, rank, "EngineCore"))
        assert found == [
            f"--physcpubind={cpus} --membind={node}"
            for cpus, node in [("8-11", 1), ("12-15", 1), ("0-3", 0), ("4-7", 0)]
        ]

    def test_the_child_inherits_the_plan(self, patched):
        one = config()
        with patched.configure_subprocess(one, 0, 0, "EngineCore"):
            assert one.parallel_config.numa_bind_cpus == ["8-11"]
        assert one.parallel_config.numa_bind_nodes is None

    def test_the_users_choices_win(self, patched):
        assert launched(patched, config(numa_bind_nodes=[0]), 0) == "--cpunodebind=0 --membind=0"
        assert launched(patched, config(numa_bind_cpus=["9"]), 0) == "--physcpubind=9 --membind=1"
        assert launched(patched, config(numa_bind=False), 0) is None
        assert launched(patched, config(numa_bind=None), 0) is None

    def test_torch_npus_own_binding_wins(self, patched, monkeypatch):
        monkeypatch.setenv("CPU_AFFINITY_CONF", "2")
        assert launched(patched, config(), 0) is None

    def test_a_worker_is_never_confined_below_the_floor(self, patched, monkeypatch):
        monkeypatch.delenv("VCOMPAT_AFFINITY_MIN_CPUS")
        assert launched(patched, config(), 0) == "--physcpubind=8-15 --membind=1"

    @needs_two_cpus
    @pytest.mark.skipif(not shutil.which("numactl", path=os.defpath), reason="needs numactl")
    def test_a_real_child_runs_on_its_cpus(self, host):
        numa_utils = import_module("vllm.utils.numa_utils")
        host.nodes({0: format_list(CPUS[:2])})
        host.cards([0, 0])
        pair = config(tensor_parallel_size=2, world_size=2)
        with on_platform("npu"), applied(PATCH):
            for rank in range(2):
                with numa_utils.configure_subprocess(pair, rank):
                    code = "import os; print(*os.sched_getaffinity(0))"
                    command = [multiprocessing.spawn.get_executable(), "-S", "-c", code]
                    assert int(subprocess.check_output(command)) == CPUS[rank]


def test_the_probe_cannot_run_without_an_npu(host):
    with pytest.raises(CannotRun, match="no Ascend NPU"):
        workers_are_bound()
