"""A patch that is in place beside vllm-ascend takes effect, and the README says which are."""

import inspect
import os
import pkgutil
import re
from functools import partial
from importlib import import_module

import ascend_processes
from ascend_processes import statuses
from ascend_stack import MACHINES
from checkout import ROOT
from vllm_compat._select.packs import load_pack

PATCHES = {patch.id: patch for patch in load_pack("vllm_compat_patches").patches}


def in_place():
    """The patches that are active, once the modules that any of them waits for are imported."""
    for status in statuses().values():
        for module in re.findall(r"waiting for the import of ([\w.]+)", status.reason):
            import_module(module)
    states = {status.id: status.state for status in statuses().values()}
    assert "pending" not in states.values()
    return {patch_id for patch_id, state in states.items() if state == "active"}


def probe(patch_id):
    """What the patch's own probe raises, with the CPU standing in for the device."""
    from vllm.model_executor.layers.rotary_embedding import mrope
    from vllm.platforms import current_platform
    from vllm.triton_utils import HAS_TRITON

    if HAS_TRITON:  # The patch keeps upstream's kernel then, which needs a device.
        assert "vllm_compat" not in mrope.triton_mrope.__code__.co_filename
        mrope.triton_mrope = import_module("vllm_compat_patches.rope.kernels").triton_mrope
    if patch_id != "platform.device-name-logs":
        current_platform.device_type = "cpu"
    cpus = set(range(32))
    os.sched_getaffinity = lambda pid: set(cpus)
    os.sched_setaffinity = lambda pid, chosen: (cpus.clear(), cpus.update(chosen))
    try:
        pkgutil.resolve_name(str(PATCHES[patch_id].probe_function))()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def test_each_active_patch_mends_a_defect_that_is_there_without_it(server):
    without = {}
    for worker in server.workers.values():
        for patch_id in sorted(worker.run(in_place)):
            assert worker.run(partial(probe, patch_id)) is None, patch_id
            if patch_id not in without:
                without[patch_id] = server.control.run(partial(probe, patch_id))
    assert without
    for patch_id, failure in without.items():
        assert failure and not failure.startswith("CannotRun"), (patch_id, failure)


def readme_table():
    """The table's rows, by patch: the cells for a 310P and for an A2 or A3."""
    text = (ROOT / "README.md").read_text()
    table = text.partition("| Patch | 310P | A2, A3 |")[2].partition("\n\n")[0]
    rows = re.findall(r"^\| `(\S+)` \| ([^|]+) \| ([^|]+) \|", table, re.MULTILINE)
    return {patch_id: cells for patch_id, *cells in rows}


def test_the_readme_names_exactly_the_patches_that_are_in_place(server, worker):
    """A cell is 'yes', 'no', or the one kind of host or release on which it is 'yes'."""
    promised = set()
    for patch_id, (on_310p, on_a2_and_a3) in readme_table().items():
        cell = on_310p if server.chip == "310P" else on_a2_and_a3
        assert cell in ("yes", "no", *MACHINES, "0.23.0", "0.35.0rc1")
        if cell in ("yes", worker.machine, server.release):
            promised.add(patch_id)
    assert worker.run(in_place) == promised


def test_the_samplers_and_the_portable_kernels_yield_to_vllm_ascends_own(worker):
    for status in worker.run(statuses).values():
        if status.id.startswith(("rejection-sampler.", "portable.")):
            assert status.state in ("skipped", "obsolete"), status


def test_vllm_ascends_own_attention_backend_needs_no_patch(server):
    def backend_of_a_layer():
        from vllm.v1.attention.selector import get_attn_backend

        dtype = ascend_processes.WORKER.model_config.dtype
        return get_attn_backend(128, dtype, "auto").get_name()

    assert server.control.run(backend_of_a_layer) == "CUSTOM"


def test_only_on_a_310p_does_dflash_call_the_missing_rope_kernel(server):
    def caller():
        from vllm.model_executor.models.qwen3_dflash import DFlashQwen3Model

        assert "ops.rotary_embedding(" in inspect.getsource(DFlashQwen3Model)
        return DFlashQwen3Model.precompute_and_store_context_kv.__module__.partition(".")[0]

    assert server.control.run(caller) == ("vllm" if server.chip == "310P" else "vllm_ascend")


def reduce_on_the_device():
    import torch
    from vllm.distributed.parallel_state import GroupCoordinator

    from vllm_compat_patches.distributed.probes import coordinator
    from vllm_compat_patches.distributed.ranks import on_ranks

    class DeviceTensor(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl
        device = torch.device("meta")

    def work():
        group = coordinator("tp", [[0], [1, 2]], backend="hccl")
        assert "vllm_ascend" in type(group).__module__ and isinstance(group, GroupCoordinator)
        total, sent = (torch.tensor([group.rank + 1]).as_subclass(DeviceTensor) for _ in "ab")
        torch.distributed.all_reduce(total, group=group.device_group)
        return total.item(), group.broadcast(sent, src=0).item()

    return on_ranks(work)


def test_collectives_are_right_through_vllm_ascends_coordinator(server):
    right = [(1, 1), (5, 2), (5, 2)]
    assert server.workers["ARM"].run(reduce_on_the_device) == right
    wrong_on_310p = [(1, 1), (2, 3), (3, 3)]
    assert server.control.run(reduce_on_the_device) == (
        wrong_on_310p if server.chip == "310P" else right
    )
