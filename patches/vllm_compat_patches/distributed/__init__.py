"""Collectives and process groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from vllm_compat import Gate, Patch, exists, has_parameter, out_of_tree, source_contains
from vllm_compat_patches._vendors import ascend_source, runs_vllm_ascend
from vllm_compat_patches.distributed import options
from vllm_compat_patches.distributed.hardware import is_310p

COORDINATOR = "vllm.distributed.parallel_state:GroupCoordinator"
ASCEND_COORDINATOR = "vllm_ascend.patch.worker.patch_distributed:GroupCoordinatorPatch"
ASCEND_310P = "vllm_ascend.patch.platform.patch_distributed:communication_adaptation_310p"
Function = Callable[..., Any]


def _no_all_to_all_is_coming() -> bool:
    theirs = ascend_source("patch/worker/patch_distributed.py") if runs_vllm_ascend() else ""
    return "def all_to_all(" not in theirs


# Not `collective`: vLLM never calls the method, so a node that lacks it runs as before.
all_to_all = Patch(
    "distributed.all-to-all",
    why=(
        "GroupCoordinator has no all_to_all, which out-of-tree expert and sequence parallelism use "
        "to move a tensor's split from one dimension to another."
    ),
    remove_when=exists(f"{COORDINATOR}.all_to_all"),
    upstream="https://github.com/vllm-project/vllm-ascend/pull/4869",
    when=out_of_tree & Gate("vllm-ascend does not bring its own", _no_all_to_all_is_coming),
    optional=True,
)
all_to_all.add(f"{COORDINATOR}.all_to_all", f"{__name__}.exchange:all_to_all", versions=">=0.6.4")
all_to_all.probe(f"{__name__}.probes:all_to_all_exchanges")


# Not `optional`: it is on only at the user's request, so a mistake there stops the start.
group_options = Patch(
    "distributed.group-options",
    why=(
        "GroupCoordinator passes no backend options, so every group gets the same HCCL buffer, "
        "however little it sends."
    ),
    remove_when=has_parameter(f"{COORDINATOR}.__init__", "pg_options"),
    upstream="https://github.com/vllm-project/vllm-ascend/pull/3073",
    when=Gate(f"{options.VARIABLE} is set", options.setting),
    collective=True,
    parameters=options.setting,
    variables=[options.VARIABLE],
)
group_options.wrap(f"{COORDINATOR}.__init__", versions=">=0.6.4", over="vllm_ascend")(
    options.with_options
)
group_options.wrap(f"{ASCEND_COORDINATOR}.restore_hccl", versions=">=0.23", package="vllm-ascend")(
    options.also_after_sleep
)
group_options.probe(f"{__name__}.probes:options_reach_their_group")


collectives_310p = Patch(
    "distributed.collectives-310p",
    why=(
        "Ascend 310P lacks broadcast and int64 all_reduce, and vllm-ascend's emulation of them "
        "leaves the input unreduced, refuses MIN and async, and takes the wrong root in subgroups."
    ),
    # No vLLM release decides this. These two calls are what its root and in-place faults lack.
    remove_when=source_contains(ASCEND_310P, "get_group_rank(")
    & source_contains(ASCEND_310P, "tensor.copy_("),
    upstream="https://github.com/vllm-project/vllm-ascend/pull/1478",
    when=Gate("the NPU is an Ascend 310P", is_310p),
    collective=True,
    optional=True,
)
collectives_310p.probe(f"{__name__}.probes:collectives_are_right")


# vllm-ascend wraps the function of each module separately, so neither is an alias of the other.
@collectives_310p.wrap("torch.distributed:broadcast", repairs=ASCEND_310P)
@collectives_310p.wrap("torch.distributed.distributed_c10d:broadcast", repairs=ASCEND_310P)
def _gathered_broadcast(original: Function) -> Function:
    from vllm_compat_patches.distributed.gathered import broadcast_over

    return broadcast_over(original)


@collectives_310p.wrap("torch.distributed:all_reduce", repairs=ASCEND_310P)
@collectives_310p.wrap("torch.distributed.distributed_c10d:all_reduce", repairs=ASCEND_310P)
def _gathered_all_reduce(original: Function) -> Function:
    from vllm_compat_patches.distributed.gathered import all_reduce_over

    return all_reduce_over(original)
