"""The portable rejection sampler beside vllm-ascend's fallback and one pass over the logits."""

from __future__ import annotations
import __future__

import argparse
import ast
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from itertools import accumulate, product
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

ENV = "0.35.0"
VOCAB = 151_936
SHAPES = ((8, 3), (64, 4))
PEER = "0.23.0"
#: The least speed-up over the peer, and the most extra memory in copies of the logits.
SPEEDUP, MEMORY = {"random": 10, "greedy": 2}, 1
#: Mode, whether the drafts come with a distribution, and the dtype of the logits. The V1 runner
#: always passes float32, so the peer is not timed on anything else.
CASES = (
    ("greedy", False, "float32"),
    ("random", False, "float32"),
    ("random", True, "float32"),
    ("random", True, "bfloat16"),
)
#: Seconds for which a call is repeated in each turn.
TURN = 0.25
Call = Callable[[], Any]


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench sampler", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print only JSON")
    parser.add_argument(
        "--threads",
        type=int,
        default=1,
        help="torch's threads. One, the default, is timed in CPU time, which other load hardly "
        "disturbs. More are timed by the clock and need idle cores",
    )
    args = parser.parse_args(argv)
    if args.threads < 1:
        parser.error("--threads must be at least 1")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
    with redirect_stdout(sys.stderr):
        import torch

        torch.set_num_threads(args.threads)
        rows = list(measure_all(time.process_time if args.threads == 1 else time.perf_counter))
    report = {
        "vocab": VOCAB,
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "peer": f"vllm-ascend {PEER}",
        "rows": [row for row in rows if "speedup" in row],
        "rows_without_peer": [row for row in rows if "speedup" not in row],
    }
    print(json.dumps(report, indent=2) if args.json else render(report))
    return 0


def measure_all(clock: Call) -> Iterator[dict[str, Any]]:
    import torch

    from vllm_compat_patches.rejection_sampler import _v1, _v2

    peer = load_peer()
    for runner, (batch, steps), case in product(("v1", "v2"), SHAPES, CASES):
        mode, with_draft, dtype = case
        positions = batch * (steps + (runner == "v2"))
        logits, draft_logits, tokens = make_batch(positions, mode, getattr(torch, dtype))
        build = v1_arguments if runner == "v1" else v2_arguments
        given = build(batch, steps, mode, logits, draft_logits if with_draft else None, tokens)
        ours = _v1.sample_from_logits if runner == "v1" else _v2.sample
        calls = {
            "ms": partial(ours, **given),
            "one_pass_ms": partial(logits.amax if mode == "greedy" else logits.softmax, 1),
        }
        if runner == "v1" and dtype == "float32":
            calls["peer_ms"] = partial(peer, *given.values())
            if mode == "greedy" and not torch.equal(calls["ms"](), calls["peer_ms"]()):
                raise AssertionError("The peer gives other greedy tokens: the timings are void.")
        row: dict[str, Any] = {"runner": runner, "mode": mode, "batch": batch, "drafts": steps}
        row |= {"draft_probs": with_draft, "dtype": dtype, **timings(calls, clock)}
        row["passes"] = round(row["ms"] / row["one_pass_ms"], 2)
        row["extra_memory"] = round(peak_bytes(calls["ms"]) / logits.nbytes, 3)
        row["meets_target"] = row["extra_memory"] <= MEMORY
        if "peer_ms" in row:
            row["speedup"] = round(row["peer_ms"] / row["ms"], 2)
            row["meets_target"] &= row["speedup"] >= SPEEDUP[mode]
        yield row


def make_batch(positions: int, mode: str, dtype: Any) -> tuple[Any, Any, Any]:
    """Target logits, the logits of a draft model that mostly agrees, and that model's tokens."""
    import torch

    torch.manual_seed(0)
    logits = torch.randn(positions, VOCAB).mul_(3)
    draft = torch.randn_like(logits).mul_(0.5).add_(logits)
    if mode == "greedy":
        tokens = draft.argmax(1)
    else:
        tokens = torch.searchsorted(draft.softmax(1).cumsum_(1), torch.rand(positions, 1))[:, 0]
    return logits.to(dtype), draft.to(dtype), tokens.clamp_(max=VOCAB - 1).int()


def v1_arguments(
    batch: int, steps: int, mode: str, logits: Any, draft: Any, tokens: Any
) -> dict[str, Any]:
    import torch

    greedy = mode == "greedy"
    return {
        "draft_token_ids": tokens,
        "num_draft_tokens": [steps] * batch,
        "max_spec_len": steps,
        "cu_num_draft_tokens": torch.arange(1, batch + 1, dtype=torch.int32) * steps,
        "draft_probs": None if draft is None else draft.softmax(1, dtype=torch.float32),
        "target_logits": logits,
        "bonus_token_ids": torch.ones(batch, 1, dtype=torch.int32),
        "sampling_metadata": SimpleNamespace(
            all_greedy=greedy,
            all_random=not greedy,
            temperature=None if greedy else torch.ones(batch),
            generators={},
        ),
    }


def v2_arguments(
    batch: int, steps: int, mode: str, logits: Any, draft: Any, tokens: Any
) -> dict[str, Any]:
    import torch

    width = steps + 1
    position = torch.arange(batch * width, dtype=torch.int32)
    if draft is not None:
        draft = draft.view(batch, width, VOCAB)[:, :steps].contiguous()
    return {
        "target_logits": logits,
        "draft_logits": draft,
        "draft_sampled": tokens.roll(1),
        "cu_num_logits": torch.arange(batch + 1, dtype=torch.int32) * width,
        "pos": position.long(),
        "idx_mapping": position[:batch],
        "expanded_idx_mapping": position // width,
        "expanded_local_pos": position % width,
        "temperature": torch.full((batch,), float(mode == "random")),
        "seed": torch.arange(batch),
        "num_speculative_steps": steps,
        "drafts_are_scaled": False,
    }


def timings(calls: dict[str, Call], clock: Call, rounds: int = 3) -> dict[str, float]:
    """Median milliseconds. The calls take turns, so that noise hits them alike.

    A turn starts with an untimed call, which pays for the pages that the one before gave back.
    """
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _, (name, call) in product(range(rounds), calls.items()):
        call()
        end = clock() + TURN
        while (start := clock()) < end:
            call()
            samples[name].append(clock() - start)
    return {name: round(median(times) * 1000, 3) for name, times in samples.items()}


def peak_bytes(call: Call) -> int:
    """The most that torch's allocator held at once for the call."""
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        call()
    events = [e for e in run.profiler.kineto_results.events() if e.name() == "[memory]"]
    return int(max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))))


def load_peer() -> Any:
    """vllm-ascend's `rejection_sample` from its published wheel, set up as it is without Triton."""
    import torch

    from vllm_compat._fetch import open_source

    def silent(*_: object) -> None:
        return None

    config = SimpleNamespace(
        enable_reduce_sample=False,
        rejection_sampler_config=SimpleNamespace(
            enable_block_verify=False,
            enable_entropy_verify=False,
            posterior_threshold=0.95,
            posterior_alpha=0.4,
        ),
    )
    shared = {"torch": torch, "GREEDY_TEMPERATURE": 0, "PLACEHOLDER_TOKEN_ID": -1}
    upstream = functions(open_source(PEER).root / "vllm/v1/sample/rejection_sampler.py", shared)
    path = open_source(PEER, dist="vllm-ascend").root / "vllm_ascend/sample/rejection_sampler.py"
    environment = {
        "HAS_TRITON": False,
        "generate_uniform_probs": upstream["generate_uniform_probs"],
        "get_ascend_config": lambda: config,
        "logger": SimpleNamespace(debug_once=silent, warning_once=silent),
    }
    return functions(path, shared | environment)["rejection_sample"]


def functions(path: Path, environment: dict[str, Any]) -> dict[str, Any]:
    """Define a file's plain functions without running its imports, which need an NPU.

    Their one change is that they do not pin memory, which needs an accelerator too.
    """
    tree = ast.parse(path.read_text(encoding="utf-8"))
    tree.body = [n for n in tree.body if isinstance(n, ast.FunctionDef) and not n.decorator_list]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            node.keywords = [k for k in node.keywords if k.arg != "pin_memory"]
    namespace = dict(environment)
    exec(compile(tree, path, "exec", __future__.annotations.compiler_flag), namespace)
    return namespace


def render(report: dict[str, Any]) -> str:
    columns = "runner mode batch drafts draft_probs dtype ms peer_ms speedup one_pass_ms passes"
    names = [*columns.split(), "extra_memory", "meets_target"]
    rows = report["rows"] + report["rows_without_peer"]
    table = [names, *([str(row.get(name, "-")) for name in names] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        [
            *("  ".join(map(str.rjust, line, widths)) for line in table),
            f"Vocabulary {VOCAB}, torch {report['torch']}, {report['threads']} thread(s), "
            f"peer {report['peer']}.",
            "One pass is amax (greedy) or softmax (random). Memory is in copies of the logits.",
            f"Targets: random {SPEEDUP['random']}x, greedy {SPEEDUP['greedy']}x, memory {MEMORY}.",
        ]
    )
