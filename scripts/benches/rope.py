"""The in-place rope functions against upstream's forward_native, on one CPU thread."""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

ENV = "0.35.0"
HEADS, KV_HEADS, HEAD_SIZE, POSITIONS = 32, 8, 128, 4096
ROUNDS, SECONDS_PER_ROUND = 9, 0.02
#: Function, NeoX layout, rotary dimension, and for M-RoPE whether its sections are interleaved.
SHAPES = [
    ("rotary_embedding", True, 128, None),
    ("rotary_embedding", False, 128, None),
    ("rotary_embedding", True, 64, None),
    ("triton_mrope", True, 128, False),
    ("triton_mrope", True, 128, True),
    ("triton_mrope", False, 64, True),
]
Call = Callable[[], object]


def _seconds(call: Call, repeats: int) -> float:
    start = time.thread_time()
    for _ in range(repeats):
        call()
    return (time.thread_time() - start) / repeats


def _race(native: Call, patched: Call) -> dict[str, float]:
    """Rounds alternate, so that a busy machine slows both alike."""
    _seconds(native, 1), _seconds(patched, 1)
    repeats = max(1, int(SECONDS_PER_ROUND / _seconds(native, 2)))
    rounds = [(_seconds(native, repeats), _seconds(patched, repeats)) for _ in range(ROUNDS)]
    return {
        "native_us": statistics.median(theirs for theirs, _ in rounds) * 1e6,
        "patched_us": statistics.median(ours for _, ours in rounds) * 1e6,
        "speedup": statistics.median(theirs / ours for theirs, ours in rounds),
    }


def _contestants(shape: tuple[Any, ...], tokens: int, dtype: Any) -> tuple[Call, Call]:
    import torch
    from vllm import _custom_ops
    from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding, mrope

    function, is_neox, width, interleaved = shape
    packed = torch.randn(tokens, (HEADS + 2 * KV_HEADS) * HEAD_SIZE).to(dtype)
    query, key, _ = packed.split([n * HEAD_SIZE for n in (HEADS, KV_HEADS, KV_HEADS)], dim=-1)
    settings = HEAD_SIZE, width, POSITIONS, 10000, is_neox, dtype
    if function == "rotary_embedding":
        rope, positions = RotaryEmbedding(*settings), torch.randint(POSITIONS, (tokens,))

        def patched() -> None:
            cache = rope.cos_sin_cache
            _custom_ops.rotary_embedding(positions, query, key, HEAD_SIZE, cache, is_neox)
    else:
        sections = [3 * width // 16, 5 * width // 32, 5 * width // 32]
        rope = mrope.MRotaryEmbedding(*settings, sections, interleaved)
        positions = torch.randint(POSITIONS, (3, tokens))

        def patched() -> None:
            rope.forward_cuda(positions, query, key)  # Looks up cos and sin, as native has to.

    def native() -> Any:
        return rope.forward_native(positions, query, key)

    expected = native()
    patched()
    torch.testing.assert_close((query, key), expected, atol=5e-2, rtol=5e-2)
    return native, patched


def _measure() -> Iterator[dict[str, Any]]:
    from vllm_compat.testing import reference_environment

    os.environ.update(reference_environment(), VLLM_LOGGING_LEVEL="ERROR")
    import torch
    from vllm.config import VllmConfig, set_current_vllm_config

    import vllm_compat.auto  # noqa: F401

    torch.set_num_threads(1)
    torch.manual_seed(0)
    with set_current_vllm_config(VllmConfig()), torch.inference_mode():
        for shape, dtype, tokens in product(SHAPES, ("float32", "bfloat16"), (1, 32, 1024)):
            case = dict(zip(("function", "neox", "rotary_dim", "interleaved"), shape, strict=True))
            timing = _race(*_contestants(shape, tokens, getattr(torch, dtype)))
            yield {**case, "dtype": dtype, "tokens": tokens, **timing}


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench rope", description=__doc__)
    parser.add_argument("--json", action="store_true")
    as_json = parser.parse_args(argv).json
    cases = list(_measure())
    speedups = [case["speedup"] for case in cases]
    least, median = min(speedups), statistics.median(speedups)
    if as_json:
        print(json.dumps({"cases": cases, "least_speedup": least, "median_speedup": median}))
    else:
        for row in [cases[0].keys(), *(case.values() for case in cases)]:
            name, *cells = (f"{cell:.2f}" if isinstance(cell, float) else cell for cell in row)
            print(f"{name:<17}" + "".join(f"{cell!s:>12}" for cell in cells))
        print(f"Speed-up over forward_native: least {least:.2f}, median {median:.2f}. Target: 1.")
    return 0 if least >= 1 else 1
