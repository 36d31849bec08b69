"""distributed.all-to-all and distributed.group-options, on three gloo ranks."""

import itertools
import json
import os
import sys
from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

import pytest

import vllm_compat
from one_patch import applied, on_platform

ALL_TO_ALL, OPTIONS = "distributed.all-to-all", "distributed.group-options"


@pytest.fixture
def probes():
    return import_module("vllm_compat_patches.distributed.probes")


@pytest.fixture
def on_ranks(probes, monkeypatch):
    monkeypatch.setenv("VCOMPAT_ENABLE", f"{ALL_TO_ALL},{OPTIONS}")
    return probes.on_ranks


@pytest.mark.parametrize(
    ("patch_id", "probe", "symptom"),
    [
        (ALL_TO_ALL, "all_to_all_exchanges", "no attribute 'all_to_all'"),
        (OPTIONS, "options_reach_their_group", "group 'probe' lacks"),
    ],
)
@pytest.mark.usefixtures("on_ranks")
def test_the_probe_fails_without_and_passes_with(probes, patch_id, probe, symptom):
    with pytest.raises(RuntimeError, match=symptom):
        getattr(probes, probe)()
    with applied(patch_id):
        getattr(probes, probe)()


@pytest.mark.vllm(">=0.7")
def test_only_an_out_of_tree_platform_gets_all_to_all():
    with on_platform("cuda", "CUDA"), applied(ALL_TO_ALL, expect="skipped"):
        pass
    with on_platform("npu"), applied(ALL_TO_ALL, expect="active"):
        pass


@pytest.mark.vllm(">=0.7")
@pytest.mark.parametrize(("setting", "state"), [(" ", "skipped"), ('{"tp": {}}', "active")])
def test_group_options_apply_only_when_they_are_given(monkeypatch, setting, state):
    monkeypatch.setenv("VCOMPAT_GROUP_OPTIONS", setting)
    with on_platform("npu"), applied(OPTIONS, expect=state):
        pass


def exchanged_natively(group, tensor, scatter_dim, gather_dim, sizes):
    """The same exchange, made of gloo's own scatter from each rank in turn."""
    import torch

    received = []
    for source in group.ranks:
        part = [None]
        parts = [p.clone() for p in tensor.split(sizes, scatter_dim)]
        torch.distributed.scatter_object_list(part, parts, source, group=group.cpu_group)
        received += part
    return torch.cat(received, gather_dim), [part.shape[gather_dim] for part in received]


def test_all_to_all_matches_gloo(on_ranks, probes):
    import torch

    def compare(group, scatter_dim, gather_dim, uneven, dtype):
        size, rank = group.world_size, group.rank_in_group
        shape, sizes = [6, 12, 18], None
        if uneven:
            shape[gather_dim] = [2, 0, 5][rank]
            same = (scatter_dim - gather_dim) % 3 == 0  # Each rank may then cut in its own way.
            sizes = [3, 1, 0, 4, 2][rank * same :][:size]
            shape[scatter_dim] = sum(sizes)
        torch.manual_seed(group.rank)
        tensor = torch.randint(0, 99, shape[::-1]).to(dtype).permute(2, 1, 0)
        before = tensor.clone()
        cut = sizes or shape[scatter_dim] // size
        wanted, gather_sizes = exchanged_natively(group, tensor, scatter_dim, gather_dim, cut)
        found = group.all_to_all(tensor, scatter_dim, gather_dim, sizes, sizes and gather_sizes)
        assert torch.equal(found, wanted), (group.ranks, scatter_dim, gather_dim, uneven)
        assert found.dtype == dtype
        assert found is tensor if size == 1 else found.is_contiguous()
        assert torch.equal(tensor, before)

    def work():
        dtypes = itertools.cycle([torch.float32, torch.bfloat16, torch.int64, torch.uint8])
        for layout in ([[0, 1, 2]], [[0], [1, 2]]):
            group = probes.coordinator("ep", layout)
            for case in itertools.product([0, 1, -1], [0, -2, 2], [False, True]):
                compare(group, *case, next(dtypes))

    with applied(ALL_TO_ALL):
        on_ranks(work)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 0), "scatter_dim=2 is not a dimension"),
        ((0, -3), "gather_dim=-3 is not a dimension"),
        ((0, 1.0), "gather_dim=1.0 is not a dimension"),
        ((1, 0), "length 4, which does not divide among 3 ranks"),
        ((0, 1, [2, 2, 2]), "gather_sizes is missing"),
        ((0, 1, [3, 3], [4, 4, 4]), "scatter_sizes must list .* each of the 3 ranks"),
        ((0, 1, [2, 2, 2], [4, 4, -4]), "gather_sizes must list"),
        ((0, 1, [1, 1, 1], [4, 4, 4]), "must add up to 6"),
        ((0, 1, [2, 2, 2], [4, 5, 4]), r"gather_sizes\[1\] is 5"),
    ],
)
def test_all_to_all_refuses_bad_arguments_before_sending(arguments, message):
    import torch

    from vllm_compat_patches.distributed.exchange import all_to_all

    with pytest.raises(ValueError, match=message):
        all_to_all(SimpleNamespace(world_size=3, rank_in_group=1), torch.ones(6, 4), *arguments)


def test_a_timeout_reaches_only_the_device_group_of_its_name(on_ranks, probes, monkeypatch):
    import torch

    def seconds(group):
        return group._get_backend(torch.device("cpu")).options._timeout / timedelta(seconds=1)

    def work():
        new_group = torch.distributed.new_group
        groups = [probes.coordinator(name, [[0], [1, 2]]) for name in ("tp", "pp")]
        assert torch.distributed.new_group is new_group
        return [(seconds(group.device_group), seconds(group.cpu_group)) for group in groups]

    monkeypatch.setenv("VCOMPAT_GROUP_OPTIONS", '{"tp": {"timeout": 111}, "*": {"timeout": 222}}')
    with applied(OPTIONS):
        assert on_ranks(work) == [[(111, 1800), (222, 1800)]] * 3


def test_hccl_options_reach_the_backend_of_their_group(on_ranks, probes, monkeypatch):
    """HCCL is played by gloo, registered with torch in the way that torch_npu registers it."""
    import torch
    import torch.distributed as dist

    class Options:
        def __init__(self):
            self.hccl_config = {}

    def work():
        received = []

        def create(common, options):
            received.append(options and vars(options))
            size = (common.group_rank, common.group_size)
            return dist.ProcessGroupGloo(common.store, *size, timeout=common.timeout)

        dist.Backend.register_backend("hccl", create, extended_api=True, devices=["cpu"])
        c10d = SimpleNamespace(ProcessGroupHCCL=SimpleNamespace(Options=Options))
        sys.modules["torch_npu"] = SimpleNamespace(_C=SimpleNamespace(_distributed_c10d=c10d))
        for name in ("tp", "pp", "dp"):
            group = probes.coordinator(name, [[0, 1], [2]], backend="hccl")
        total = torch.ones(1)
        dist.all_reduce(total, group=group.device_group)
        assert total.item() == group.world_size
        with pytest.raises(vllm_compat.CompatError, match="did you mean hccl_buffer_size"):
            probes.coordinator("ep", backend="hccl")
        with pytest.raises(vllm_compat.CompatError, match="torch_npu resets"):
            probes.coordinator("dcp", backend="hccl")
        with pytest.raises(vllm_compat.CompatError, match="gloo takes only 'timeout'"):
            probes.coordinator("tp")
        return received

    table = {
        "tp": {"hccl_buffer_size": 400},
        "dp": {"hccl_buffer_size": 50, "qos_traffic_class": 132},
        "ep": {"hccl_buffsize": 1},
        "dcp": {"is_high_priority_stream": True},
    }
    monkeypatch.setenv("VCOMPAT_GROUP_OPTIONS", json.dumps(table))
    wanted = [
        {"hccl_config": {"hccl_buffer_size": 400}},
        None,
        {"hccl_config": {"hccl_buffer_size": 50, "qos_traffic_class": 132}},
    ]
    with applied(OPTIONS):
        assert on_ranks(work) == [wanted] * 3


def test_nccl_options_are_set_where_torch_keeps_them():
    import torch.distributed as dist

    from vllm_compat_patches.distributed.options import _backend_options

    if not dist.is_nccl_available():
        pytest.skip("this torch has no NCCL")
    made = _backend_options("cpu:gloo,cuda:nccl", {"is_high_priority_stream": True, "max_ctas": 7})
    assert (made.is_high_priority_stream, made.config.max_ctas) == (True, 7)
    with pytest.raises(vllm_compat.CompatError, match="does not take 'few' for 'max_ctas'"):
        _backend_options("nccl", {"max_ctas": "few"})


def test_a_bad_setting_stops_the_start(monkeypatch):
    monkeypatch.setenv("VCOMPAT_GROUP_OPTIONS", "tp=400")
    with pytest.raises(vllm_compat.PatchError, match="it is not JSON"), applied(OPTIONS):
        pass


@pytest.mark.vllm(">=0.23")
def test_options_that_cannot_arrive_are_an_error(on_ranks, probes, monkeypatch):
    import torch.distributed as dist

    def work():
        os.environ["VLLM_DISTRIBUTED_USE_SPLIT_GROUP"] = "1"
        dist.split_group = lambda **_: dist.group.WORLD  # torch's own needs an accelerator.
        probes.coordinator("tp")

    monkeypatch.setenv("VCOMPAT_GROUP_OPTIONS", '{"tp": {"timeout": 5}}')
    with applied(OPTIONS), pytest.raises(RuntimeError, match="did not reach group 'tp'"):
        on_ranks(work, 1)
