"""Launching a plain function as a kernel. tests/installed/portable does so on the real vLLM."""

from types import SimpleNamespace

import pytest

from vllm_compat import DeclarationError, Patch, released
from vllm_compat._runtime.building import Refusal
from vllm_compat._runtime.kernels import stand_in


def kernel(logits_ptr, logits_stride, K, K_ptr, BLOCK=4): ...


def launched(function, grid, *args, **kwargs):
    stand_in(kernel, function, __name__)[grid](*args, **kwargs)


def test_a_function_gets_the_arguments_that_it_names():
    seen = []
    launched(
        lambda logits, K, block: seen.extend([logits, K, block]), (1,), "a", 2, K=3, num_warps=1
    )
    launched(lambda grid, logits_ptr: seen.extend([grid, logits_ptr]), lambda m: m["BLOCK"], "b")
    assert seen == ["a", 3, 4, 4, "b"]


@pytest.mark.parametrize("function", [lambda logit: 0, lambda k: 0, lambda *arguments: 0])
def test_a_name_that_the_kernel_lacks_or_has_twice_is_refused(function):
    with pytest.raises(Refusal, match=r"asks for \w+, and the kernel takes \(logits_ptr, "):
        stand_in(kernel, function, __name__)


def test_a_value_that_the_launch_left_to_triton_is_named():
    with pytest.raises(TypeError, match="kernel was launched without 'logits_stride'"):
        launched(lambda logits_stride: 0, (1,), "a")


def test_tritons_wrappers_are_looked_through():
    wrapped = SimpleNamespace(fn=SimpleNamespace(fn=kernel))
    assert stand_in(wrapped, lambda logits: 0, __name__).arg_names[0] == "logits_ptr"


def test_only_a_kernel_is_replaced_and_only_by_a_function():
    with pytest.raises(Refusal, match="not a Triton kernel"):
        stand_in(3, lambda: 0, __name__)
    with pytest.raises(Refusal, match="Give a plain function"):
        stand_in(kernel, 3, __name__)


def test_a_watch_is_of_a_module():
    with pytest.raises(DeclarationError, match="takes a module or package"):
        Patch("toy", why="A reason.", remove_when=released(">=9")).watch_kernels("vllm.m:kernel")
