import inspect
import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from one_patch import applied, on_platform

pytestmark = pytest.mark.vllm(">=0.11")
DTYPES = st.sampled_from(["float32", "float16", "bfloat16"])
TOLERANCE = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 4e-2}


@pytest.fixture(scope="module", autouse=True)
def upstream(pristine_vllm):
    global torch, ops, mrope, probes, RotaryEmbedding
    import torch
    from vllm import _custom_ops as ops
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding, mrope

    from vllm_compat_patches.rope import probes

    with on_platform("cpu"), set_current_vllm_config(VllmConfig()):
        yield


@pytest.fixture
def patched():
    with applied("rope.in-place"):
        yield


def packed_qkv(tokens, heads, head_size, dtype="float32"):
    """A projection's output, and its query and key as the strided views that models pass."""
    torch.manual_seed(0)
    packed = torch.randn(tokens, (heads + 2) * head_size).to(getattr(torch, dtype))
    return packed, *packed.split([heads * head_size, head_size, head_size], dim=-1)[:2]


def assert_close(actual, expected, dtype="float32"):
    torch.testing.assert_close(actual, expected, atol=TOLERANCE[dtype], rtol=TOLERANCE[dtype])


@pytest.mark.vllm("<0.12")
def test_get_cos_sin_is_added():
    with applied("rope.cos-sin"):
        probes.cos_sin()
        rope = mrope.MRotaryEmbedding(16, 8, 16, 10000, True, torch.float32, [2, 1, 1])
        assert torch.equal(torch.cat(rope.get_cos_sin(3), dim=-1), rope.cos_sin_cache[:3])
    with pytest.raises(AttributeError, match="get_cos_sin"):
        probes.cos_sin()


@pytest.mark.vllm(">=0.12")
def test_cos_sin_is_obsolete():
    with applied("rope.cos-sin", expect="obsolete"):
        probes.cos_sin()


def test_both_functions_fail_without_the_patch():
    with applied("rope.in-place"):
        probes.in_place()
    with pytest.raises((AttributeError, NotImplementedError), match="rotary_embedding"):
        probes.in_place()
    x, table = torch.ones(1, 8), torch.ones(3, 1, 4)
    layout = [True] * (mrope.triton_mrope.__code__.co_argcount - 8)
    with pytest.raises((AttributeError, TypeError)):
        mrope.triton_mrope(x, x, table, table, [2, 1, 1], 8, 8, False, *layout)


def test_kernels_that_can_run_are_kept(monkeypatch):
    monkeypatch.setattr("vllm.triton_utils.HAS_TRITON", True)
    before = mrope.triton_mrope, ops.rotary_embedding
    with on_platform("cuda", "CUDA"), applied("rope.in-place", expect="skipped"):
        assert (mrope.triton_mrope, ops.rotary_embedding) == before
    with applied("rope.in-place"):  # As on Ascend with its own Triton.
        assert mrope.triton_mrope is before[0] and ops.rotary_embedding is not before[1]


def test_an_extension_with_a_kernel_for_this_device_is_kept():
    before, library = ops.rotary_embedding, torch.library.Library("_C", "FRAGMENT")
    try:
        if not hasattr(torch.ops._C, "rotary_embedding"):
            library.define("rotary_embedding() -> ()")
        library.impl("rotary_embedding", lambda: None, "CPU")
        with applied("rope.in-place"):
            assert ops.rotary_embedding is before
    finally:
        library._destroy()


def test_rotary_embedding_equals_forward_native(patched):
    @given(
        st.integers(1, 9),
        st.integers(1, 4),
        st.sampled_from([(8, 8), (16, 4), (80, 32), (128, 128)]),
        DTYPES,
        *[st.booleans()] * 4,
    )
    def holds(tokens, heads, widths, dtype, is_neox, has_key, stacked, fp32_cache):
        head_size, rotary_dim = widths
        rope = RotaryEmbedding(head_size, rotary_dim, 64, 10000, is_neox, torch.float32)
        packed, query, key = packed_qkv(tokens, heads, head_size, dtype)
        positions, rest = (
            torch.randint(64, (tokens,)),
            [part.clone() for part in packed.split(head_size, -1)[-2:]],
        )
        expected = rope.forward_native(positions, query.float().clone(), key.float().clone())
        cache = rope.cos_sin_cache if fp32_cache else rope.cos_sin_cache.to(packed.dtype)
        q, k = (x.view(tokens, -1, head_size) if stacked else x for x in (query, key))
        ops.rotary_embedding(positions, q, k if has_key else None, head_size, cache, is_neox)
        assert_close(query.float(), expected[0], dtype)
        assert_close(key.float(), expected[1] if has_key else rest[0].float(), dtype)
        assert torch.equal(packed[:, -head_size:], rest[1])

    holds()


def test_mrope_equals_forward_native(patched):
    @given(st.integers(1, 9), st.integers(1, 4), st.integers(0, 2), DTYPES, *[st.booleans()] * 2)
    def holds(tokens, heads, shape, dtype, is_neox, interleaved):
        head_size, sections = [(128, [24, 20, 20]), (64, [11, 11, 10]), (32, [4, 2, 2])][shape]
        width = 2 * sum(sections)
        rope = mrope.MRotaryEmbedding(
            head_size, width, 64, 10000, is_neox, torch.float32, sections, interleaved
        )
        packed, query, key = packed_qkv(tokens, heads, head_size, dtype)
        positions, value = torch.randint(64, (3, tokens)), packed[:, -head_size:].clone()
        expected = rope.forward_native(positions, query.float().clone(), key.float().clone())
        cos, sin = rope.cos_sin_cache[positions].to(packed.dtype).chunk(2, dim=-1)
        q, k = mrope.triton_mrope(
            query, key, cos, sin, sections, head_size, width, interleaved, is_neox
        )
        assert q is query and k is key
        assert_close((query.float(), key.float()), expected, dtype)
        assert torch.equal(packed[:, -head_size:], value)

    holds()


# Triton turns to its interpreter on import. Two functions start far sooner than all of vLLM.
INTERPRETED = """
import sys, types, torch, triton, triton.language as tl
current_platform = types.SimpleNamespace(is_rocm=lambda: False)
{}
{}
torch.save([triton_mrope(*call) for call in torch.load(sys.argv[1])], sys.argv[1])
"""


@pytest.mark.vllm(">=0.27")
def test_mrope_equals_the_interpreted_kernel(patched, tmp_path):
    calls = []
    for dtype in ("float32", "float16"):
        for head_size, sections in [(128, [16, 24, 24]), (80, [13, 13, 13]), (32, [4, 2, 2])]:
            for interleaved, is_neox in [
                (False, False),
                (False, True),
                (True, False),
                (True, True),
            ]:
                _, query, key = packed_qkv(3, 3, head_size, dtype)
                angles = torch.rand(3, 3, sum(sections)) * 6
                shape = sections, head_size, 2 * sum(sections), interleaved, is_neox
                calls.append((query, key, angles.cos(), angles.sin(), *shape))
    torch.save(calls, tmp_path / "calls")
    sources = map(inspect.getsource, (mrope._triton_mrope_forward, mrope.triton_mrope))
    (tmp_path / "kernel.py").write_text(INTERPRETED.format(*sources))
    command = [sys.executable, tmp_path / "kernel.py", tmp_path / "calls"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True, timeout=300)
    for call, expected in zip(calls, torch.load(tmp_path / "calls"), strict=True):
        # One rounding, as in the kernel: torch's own tolerance for the dtype is enough.
        torch.testing.assert_close(mrope.triton_mrope(*call), expected)


@pytest.mark.parametrize("is_neox", [True, False])
def test_offset_inverse_and_batched_positions(patched, is_neox):
    rope = RotaryEmbedding(8, 8, 64, 10000, is_neox, torch.float32)
    positions, before = torch.randint(64, (2, 3)), torch.randn(2, 3, 4, 24)
    query = before.clone()
    ops.rotary_embedding(positions, query, None, 24, rope.cos_sin_cache, is_neox, 16)
    tail = before[..., 16:].reshape(6, -1)
    assert_close(query[..., 16:].reshape(6, -1), rope.forward_native(positions.flatten(), tail)[0])
    assert torch.equal(query[..., :16], before[..., :16])
    ops.rotary_embedding(positions, query, None, 24, rope.cos_sin_cache, is_neox, 16, inverse=True)
    assert_close(query, before)


def test_an_empty_batch(patched):
    empty, table = torch.ones(0, 16), torch.ones(3, 0, 4)
    ops.rotary_embedding(torch.arange(0), empty, empty, 8, torch.ones(4, 8), True)
    assert mrope.triton_mrope(empty, empty, table, table, [2, 1, 1], 8, 8, True, True)[0] is empty


@pytest.mark.parametrize(
    ("key_shape", "width", "message"),
    [((3, 8), 8, "for tokens"), ((2, 12), 8, "head size 8"), ((2, 8), 16, "do not fit")],
)
def test_a_bad_shape_is_refused_before_anything_is_written(patched, key_shape, width, message):
    query, cache = torch.ones(2, 8), torch.full((4, width), 0.5)
    with pytest.raises(ValueError, match=message):
        ops.rotary_embedding(torch.arange(2), query, torch.ones(key_shape), 8, cache, True)
    with pytest.raises(ValueError, match="rotary_dim / 2"):
        mrope.triton_mrope(query, query, cache, cache, [2, 1, 1], 8, 8, False, True)
    assert torch.equal(query, torch.ones(2, 8))


def test_compiled_equals_eager(patched):
    def layer(packed, positions, cache):
        query, key, _ = packed.split([32, 16, 16], dim=-1)
        ops.rotary_embedding(positions[0], query, key, 16, cache, False)
        cos, sin = cache[positions].chunk(2, dim=-1)
        mrope.triton_mrope(query, key, cos, sin, [2, 1, 1], 16, 8, True, True)

    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    eager, traced = (packed_qkv(5, 2, 16)[0] for _ in range(2))
    arguments = torch.randint(9, (3, 5)), torch.rand(9, 8)
    layer(eager, *arguments)
    compiled(traced, *arguments)
    assert_close(traced, eager)
    torch.compiler.reset()


def npu_rotary_mul(x, r1, r2, rotary_mode):
    """The op's documented formula and layout."""
    assert x.dim() == 4 and r1.shape == r2.shape == (1, x.shape[1], 1, x.shape[3])
    assert x.dtype == r1.dtype == r2.dtype
    if rotary_mode == "half":
        turned = x.roll(x.shape[-1] // 2, -1)
        turned[..., : x.shape[-1] // 2] *= -1
    else:
        turned = torch.stack((-x[..., 1::2], x[..., ::2]), dim=-1).flatten(-2)
    return x * r1 + turned * r2


@pytest.mark.parametrize(
    ("soc", "jit", "heads", "width", "is_neox", "dtype", "fused"),
    [
        (220, False, 3, 64, True, "float16", True),
        (255, False, 999, 2, False, "bfloat16", True),
        (256, False, 3, 64, False, "float16", True),
        (260, False, 3, 64, False, "float16", False),
        (220, False, 1, 894, False, "float32", True),
        (220, False, 1, 896, True, "float32", False),
        (220, False, 1000, 2, True, "float32", False),
        (220, False, 3, 64, True, "float64", False),
        (220, True, 3, 128, True, "float16", True),
        (220, True, 3, 128, False, "float16", False),
        (220, True, 3, 64, True, "float16", False),
        (202, False, 3, 128, True, "float16", True),
        (202, False, 3, 64, True, "float16", False),
    ],
)
def test_the_fused_op_is_used_within_its_limits(
    patched, monkeypatch, soc, jit, heads, width, is_neox, dtype, fused
):
    class OnNPU(torch.Tensor):
        device = SimpleNamespace(type="npu")

    op = mock.Mock(side_effect=npu_rotary_mul)
    npu = SimpleNamespace(is_jit_compile_false=lambda: not jit, get_soc_version=lambda: soc)
    monkeypatch.setitem(sys.modules, "torch_npu", SimpleNamespace(npu_rotary_mul=op, npu=npu))
    (on_cpu, query, _), (on_npu, npu_query, _) = (
        packed_qkv(4, heads, width + 2, dtype) for _ in range(2)
    )
    rest = None, width + 2, torch.rand(4, width).to(on_cpu.dtype), is_neox
    ops.rotary_embedding(torch.arange(4), query, *rest)
    assert not op.called
    ops.rotary_embedding(torch.arange(4), npu_query.as_subclass(OnNPU), *rest)
    assert op.called == fused
    assert_close(on_npu, on_cpu, dtype.replace("64", "32"))
