"""distributed.collectives-310p against gloo's own collectives, and beside vllm-ascend's."""

import itertools
import os
import subprocess
import sys
import warnings
from importlib import import_module

import pytest

from ascend_files import ascend
from one_patch import applied, state_of
from vllm_compat import CannotRun

PATCH = "distributed.collectives-310p"
ASCEND = "vllm_ascend.patch.platform.patch_distributed"


@pytest.fixture
def on_ranks():
    return import_module("vllm_compat_patches.distributed.ranks").on_ranks


@pytest.fixture
def emulated(monkeypatch):
    monkeypatch.setenv("VCOMPAT_ENABLE", PATCH)
    return lambda: applied(PATCH)


def on_device(tensor):
    """The same memory, passing for an accelerator's."""
    import torch

    class DeviceTensor(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        device = torch.device("meta")

    return tensor.as_subclass(DeviceTensor)


def has_group_src():
    import torch

    return torch.__version__ >= "2.6"


def forbid_what_310p_lacks():
    import torch

    def refuse(*args, **kwargs):
        raise AssertionError("the call reached the backend")

    torch.distributed.ProcessGroup.broadcast = torch.distributed.ProcessGroup.allreduce = refuse


def every_case(place):
    """What each call returns and leaves in its tensor on this rank."""
    import torch
    import torch.distributed as dist

    rank, results = dist.get_rank(), {}
    torch.manual_seed(rank)

    def record(key, call, tensor, async_op, **keywords):
        work = call(place(tensor), async_op=async_op, **keywords)
        results[key, async_op] = (work.wait() if async_op else work), tensor.tolist()

    for ranks in ([0, 1, 2], [1, 2], [0, 2], [2]):
        group = dist.new_group(ranks) if len(ranks) < 3 else None
        for shape, async_op in itertools.product([(), (0,), (2, 3)], [False, True]):
            if rank not in ranks:
                continue
            for name in ("SUM", "MIN", "MAX", "PRODUCT", "BAND", "BOR", "BXOR"):
                tensor, op = torch.randint(-(2**62), 2**62, shape), getattr(dist.ReduceOp, name)
                record((*ranks, shape, name), dist.all_reduce, tensor, async_op, op=op, group=group)
            for index, source in enumerate(ranks):
                for key, root in [("src", source), ("group_src", index)][: 1 + has_group_src()]:
                    for dtype in (torch.float16, torch.int64):
                        tensor, keywords = (torch.rand(shape) * 99).to(dtype), {key: root}
                        case = (*ranks, shape, key, root, str(dtype))
                        record(case, dist.broadcast, tensor, async_op, group=group, **keywords)
    return results


def test_results_match_gloos_own(on_ranks, emulated):
    def work():
        forbid_what_310p_lacks()
        return every_case(on_device)

    native = on_ranks(lambda: every_case(lambda tensor: tensor))
    with pytest.raises(RuntimeError, match="reached the backend"):
        on_ranks(work)
    with emulated():
        assert on_ranks(work) == native


def test_async_calls_do_not_block_and_write_once(on_ranks, emulated):
    import torch
    import torch.distributed as dist

    def work():
        groups = [dist.new_group([0, 1, 2]) for _ in range(3)]
        tensors = [on_device(torch.tensor([dist.get_rank() + 1])) for _ in groups]
        order = [(index + dist.get_rank()) % 3 for index in range(3)]  # Blocking would deadlock.
        works = {i: dist.all_reduce(tensors[i], group=groups[i], async_op=True) for i in order}
        works[0].wait()
        assert works[1].get_future().wait()[0].tolist() == [6]
        while not works[2].is_completed():
            os.sched_yield()
        for index, tensor in enumerate(tensors):
            tensor += 1
            works[index].wait()
        return [tensor.item() for tensor in tensors]

    with emulated():
        assert on_ranks(work) == [[7, 7, 7]] * 3


def test_views_parameters_outsiders_and_mistakes(on_ranks, emulated):
    import torch
    import torch.distributed as dist

    def work():
        rank, pair = dist.get_rank(), dist.new_group([1, 2])
        floats = on_device(torch.ones(1))
        dist.all_reduce(floats)
        assert floats.item() == 3
        forbid_what_310p_lacks()
        matrix = torch.full((2, 2), rank + 1)
        dist.all_reduce(on_device(matrix[:, 1]))
        assert matrix.tolist() == [[rank + 1, 6]] * 2
        weight = on_device(torch.full((1,), float(rank))).requires_grad_()
        dist.broadcast(weight, 2)
        assert weight.item() == 2
        if rank == 0:
            with pytest.warns(UserWarning, match="does not belong"):
                assert dist.all_reduce(on_device(matrix), group=pair) is None
            return
        for keywords in ({}, {"src": 0}, {"group_src": 2}, {"src": 1, "group_src": 0}):
            with pytest.raises(ValueError, match=r"either src|not part of group|no rank 2"):
                dist.broadcast(weight, group=pair, **keywords)
        with pytest.raises(ValueError, match="cannot apply"):
            dist.all_reduce(on_device(matrix), dist.ReduceOp.AVG, pair)

    with emulated():
        on_ranks(work)


def cases_gone_wrong():
    """Which of the six faults known in vllm-ascend show on this rank, through either module."""
    import torch
    import torch.distributed as dist

    rank, pair = dist.get_rank(), dist.new_group([1, 2])
    warnings.simplefilter("ignore")
    wrong = set()

    def attempt(name, call, wanted, **keywords):
        tensor = torch.tensor([10 + rank])
        try:
            work = call(on_device(tensor), **keywords)
            if keywords.get("async_op"):
                work.wait()
        except (RuntimeError, AttributeError, IndexError):
            wrong.add(name)
        if tensor.item() != wanted:
            wrong.add(name)

    for module in (dist, dist.distributed_c10d):
        attempt("sum", module.all_reduce, 33)
        attempt("min", module.all_reduce, 10, op=dist.ReduceOp.MIN)
        attempt("async", module.all_reduce, 33, async_op=True)
        if rank:
            attempt("src=1", module.broadcast, 11, src=1, group=pair)
            attempt("src=2", module.broadcast, 12, src=2, group=pair)
            attempt("group_src", module.broadcast, 12, group_src=1, group=pair)
    return wrong


@pytest.mark.parametrize("version", ["0.23.0", "0.35.0rc1"])
def test_vllm_ascends_six_faults_are_cured_in_either_order(on_ranks, tmp_path, version):
    import torch

    def alone():
        import_module(ASCEND)
        return cases_gone_wrong()

    def repaired():
        import_module(ASCEND)
        smallest = torch.tensor([torch.distributed.get_rank() + 5])  # As vLLM does, on the CPU.
        torch.distributed.all_reduce(smallest, torch.distributed.ReduceOp.MIN)
        return cases_gone_wrong(), smallest.item(), state_of(PATCH)

    def theirs_first():
        import_module(ASCEND)
        with applied(PATCH):
            return repaired()

    with ascend(tmp_path, version, "_310P"):
        assert set().union(*on_ranks(alone)) == {
            "sum",
            "min",
            "async",
            "src=1",
            "src=2",
            "group_src",
        }
        assert on_ranks(theirs_first) == [(set(), 5, "active")] * 3
        with applied(PATCH):
            assert on_ranks(repaired) == [(set(), 5, "active")] * 3


def test_other_chips_are_left_alone(tmp_path):
    with ascend(tmp_path, chip="A2"), applied(PATCH, expect="skipped"):
        pass


def test_the_probe_fails_without_and_passes_with(tmp_path, monkeypatch):
    import torch.distributed as dist

    from vllm_compat_patches.distributed.probes import collectives_are_right

    with pytest.raises(CannotRun, match="needs an Ascend NPU"):
        collectives_are_right()
    for module, name in itertools.product(
        (dist, dist.distributed_c10d), ("broadcast", "all_reduce")
    ):
        monkeypatch.setattr(module, name, getattr(module, name))  # To undo vllm-ascend's changes.
    with ascend(tmp_path, chip="_310P"):
        with pytest.raises(RuntimeError, match="int64 all_reduce SUM gave"):
            collectives_are_right()
        with applied(PATCH):
            collectives_are_right()


FRESH_PROCESS = f"""
import sys, vllm_compat, vllm_compat.auto
import torch
from torch.distributed import all_reduce
import {ASCEND}

store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
print(*(record.state for record in vllm_compat.status() if record.id == {PATCH!r}))
for function in (all_reduce, torch.distributed.all_reduce):
    print(function(torch.tensor([1]), torch.distributed.ReduceOp.MIN))
print("vllm" in sys.modules)
"""


def test_it_applies_while_torch_is_still_being_imported(tmp_path):
    with ascend(tmp_path, chip="_310P"):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path), "GLOO_SOCKET_IFNAME": "lo"}
        printed = subprocess.check_output([sys.executable, "-c", FRESH_PROCESS], env=environment)
    assert printed.split()[-4:] == [b"active", b"None", b"None", b"False"]
