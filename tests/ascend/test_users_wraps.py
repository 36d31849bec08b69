"""A user's wrap is `active` exactly when the worker's own calls still go through it."""

import pkgutil
import re
import sys
from contextlib import suppress
from functools import partial

import pytest
import torch

from ascend_processes import statuses

_GPU = "vllm.v1.worker.gpu"
_COORDINATOR = "vllm.distributed.parallel_state:GroupCoordinator"
#: For each wrap: the name by which vLLM calls it, its number of arguments, and whether it is kept.
WRAPS = {
    "overwritten": (f"{_GPU}.model_runner:GPUModelRunner.initialize_kv_cache", 2, False),
    "class-swapped": (f"{_COORDINATOR}.destroy", 1, False),
    "kernel-overridden": (f"{_GPU}.sample.states:apply_temperature", 3, False),
    "import-rebound": (f"{_GPU}.model_runner:init_model_state", 4, False),
    "still-called": (
        "vllm.model_executor.model_loader.dummy_loader:initialize_single_dummy_weight",
        1,
        True,
    ),
    "inherited": (f"{_COORDINATOR}.barrier", 1, True),
    "over-method": ("vllm.model_executor.models.step3p5:FusedMoEBlock.__init__", 2, True),
    "over-kernel": (f"{_GPU}.sample.states:apply_min_p", 3, True),
    "over-class": (f"{_COORDINATOR}.__init__", 5, True),
    "over-import": (f"{_GPU}.model_runner:dispatch_cg_and_sync_dp", 6, True),
}


@pytest.fixture(scope="module")
def worker(worker_with):
    with worker_with("0.35.0rc1", VCOMPAT_PACKS="users_pack") as process:
        yield process


def call(name):
    """The wraps that a call passes, and the packages whose code it runs."""
    import users_pack

    symbol, count, _ = WRAPS[name]
    function, packages = pkgutil.resolve_name(symbol), set()
    arguments = [torch.ones(1, 1)] * count
    sys.setprofile(lambda frame, *_: packages.add(frame.f_globals["__name__"].partition(".")[0]))
    with suppress(Exception):  # It need only begin.
        function(*arguments)
    sys.setprofile(None)
    return users_pack.CALLS, packages


@pytest.mark.parametrize("name", WRAPS)
def test_the_state_is_true_and_a_loss_is_logged(worker, name):
    is_kept = WRAPS[name][2]
    calls, packages = worker.run(partial(call, name))
    assert calls.count(name) == is_kept
    assert ("vllm_ascend" in packages) == (name != "inherited")

    status = worker.run(statuses)[f"user.{name}"]
    assert (status.state, status.overwritten) == (
        ("active", False) if is_kept else ("superseded", True)
    ), status
    logged = re.findall(rf".*user\.{name}\b.*", worker.start_up_log)
    assert ["vllm_ascend" in line for line in logged] == [True] * (not is_kept), logged


def test_status_fails_for_the_lost_wraps_alone(worker):
    done = worker.command("status")
    named = set(re.findall(r"user\.(\S+) is superseded", done.stdout))
    assert (done.returncode, named) == (1, {name for name in WRAPS if not WRAPS[name][2]})
