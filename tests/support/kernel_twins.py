"""Run one scene on upstream's interpreted kernels and on the functions that replace them."""

import os
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from unittest import mock

import torch
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

import vllm_compat
from vllm_compat._select.packs import load_pack
from vllm_compat_patches._sampling import host
from vllm_compat_patches.portable._coverage import RUNNER

SLOTS, LENGTH, STEPS = 6, 40, 3
CPU = torch.device("cpu")
#: The kernels whose replacements have run on tensors without values.
checked_on_meta = set()


def upstream(module):
    return import_module(f"{RUNNER}.{module}")


@cache
def replaced():
    """Force the patches, and give the module and name of all that they have replaced."""
    mend_the_interpreter()
    patches = [p for p in load_pack("vllm_compat_patches").patches if p.id.startswith("portable.")]
    targets = {v.target for p in patches for v in p.variants if v.action == "replace"}
    modules = [(import_module(target.module), target.name) for target in sorted(targets)]
    with mock.patch.dict(os.environ, VCOMPAT_ENABLE="portable.*"):
        vllm_compat.apply()
    return [*modules, (upstream("spec_decode.rejection_sampler_utils"), "rejection_sample")]


def mend_the_interpreter():
    """It has no libdevice, and the top-k kernel needs a loop's variable to be a tensor."""
    import triton.language as tl
    from triton.language.extra import libdevice

    libdevice.log1p, libdevice.isnan = (lambda x: tl.log(1 + x)), (lambda x: x != x)

    class Language:
        def __getattr__(self, name):
            return getattr(tl, name)

        def range(self, *bounds):
            return (tl.full((), value, tl.int32) for value in tl.range(*bounds))

    # The interpreter looks for the real module among the kernel's globals.
    vars(import_module("vllm.v1.sample.ops.topk_topp_triton")).update(tl=Language(), real=tl)


@contextmanager
def upstreams_kernels():
    with ExitStack() as stack:
        for module, name in replaced():
            ours = vars(getattr(module, name))
            theirs = ours.get("fn") or ours.get("__replaced__") or ours["__wrapped__"]
            stack.enter_context(mock.patch.object(module, name, theirs))
        states = upstream("sample.states")
        truncate = import_module("vllm.v1.sample.ops.topk_topp_sampler").apply_top_k_top_p
        for module in (states, upstream("sample.sampler")):
            stack.enter_context(mock.patch.object(module, "apply_top_k_top_p", truncate))
        yield


def _without_values(value):
    if isinstance(value, list):
        return list(map(_without_values, value))
    if not isinstance(value, torch.Tensor):
        return value
    empty = torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    host.note(empty, _without_values(host.noted(value)))
    return empty


class _NoFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64, function
        return result


def on_meta(function, *args, **kwargs):
    """A meta tensor has no values: reading one, or a shape that depends on one, raises."""
    with _NoFloat64():
        function(*_without_values(list(args)), **{k: _without_values(v) for k, v in kwargs.items()})


@contextmanager
def _also_on_meta():
    """Each function, once for each way in which it is called."""

    def checked(key, function):
        def call(**arguments):
            flags = {(k, v) for k, v in arguments.items() if v is None or isinstance(v, bool)}
            way = key, frozenset(flags)
            if way not in checked_on_meta and not arguments.get("use_fp64"):
                on_meta(function, **arguments)
                checked_on_meta.add(way)
            function(**arguments)

        return call

    with ExitStack() as stack:
        for module, name in replaced():
            launcher = getattr(module, name)
            if function := getattr(launcher, "_function", None):
                call = checked(f"{module.__name__}:{name}", function)
                stack.enter_context(mock.patch.object(launcher, "_function", call))
        yield


def compare(scene, seed, **tolerance):
    """`scene` returns tensors. Its random numbers are the same on both sides."""
    results = []
    for side in (upstreams_kernels, _also_on_meta):
        torch.manual_seed(seed)
        with side():
            results.append(scene())
    expected, found = results
    torch.testing.assert_close(found, expected, equal_nan=True, **tolerance)
    return found


def ints(high, *shape, low=0, dtype=torch.int32):
    return torch.randint(low, high, shape, dtype=dtype)


def starts_of(lengths):
    return torch.tensor([0, *lengths]).cumsum(0).int()


def slots_for(lengths):
    return torch.randperm(SLOTS)[: len(lengths)]


def lengths(least=1, most=8):
    return st.lists(st.integers(least, most), min_size=1, max_size=SLOTS - 1)


seeds = st.integers(0, 2**32)
