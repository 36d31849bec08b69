"""Run batches through upstream's Triton kernels, interpreted, and then through the patches.

Triton chooses its interpreter on import, so this is a program. It writes its results to a file.
"""

import json
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch
import triton.language as tl
from triton.language.extra import libdevice

import vllm_compat
from one_patch import applied
from sampler_batch import RELEASE, random_batch, run, synthetic
from vllm_compat._declare.versions import Range
from vllm_compat_patches.rejection_sampler import V1, V2

COUNTS = [3, 0, 1, 2, 3, 3]
GREEDY, MIXED = [0.0] * 6, [0.0, 0.5, 0.0, 2.0, 0.5, 0.0]


def cases(runner):
    """Batches whose result is upstream's exactly, with their options."""
    for seed, dtype in enumerate((torch.float32, torch.bfloat16, torch.float16)):
        yield f"greedy {dtype}", random_batch(seed, GREEDY, COUNTS, dtype=dtype), {}

    ties = random_batch(3, [0.0] * 2, [2, 2], vocab=8500)
    ties.logits[:, :, [300, 301, 4000, 8499]] = 50
    ties.logits[1, :, :4000] = -torch.inf
    ties.drafts[:] = torch.tensor([[300, 301], [4000, 4000]])
    yield "ties across blocks", ties, {}

    if runner == "v1" or RELEASE in Range(">=0.25"):
        padded = random_batch(4, GREEDY, COUNTS)
        padded.drafts[0, 0] = padded.drafts[4, 1:] = -1
        yield "padded drafts", padded, {}

    for with_draft in (False, True):
        certain = random_batch(5, MIXED, COUNTS, with_draft=with_draft)
        certain.logits.scatter_(2, certain.logits.argmax(2, keepdim=True), 200)
        if with_draft:
            certain.draft_logits.scatter_(2, certain.drafts[:, :, None], 200)
        yield f"mixed, draft distribution {with_draft}", certain, {}

    # A perfect drafter is always accepted, but only if its temperature is applied exactly once.
    perfect = random_batch(6, [0.25, 4.0] * 3, [3] * 6)
    perfect.logits[:, -1, 7] = 500
    perfect = replace(perfect, draft_logits=perfect.logits[:, :-1].clone())
    perfect.drafts[::2] = 5
    perfect.logits[::2, :-1, 5] = perfect.logits[::2, :-1].amax(2) - 2
    perfect.draft_logits[::2, :, 5] = perfect.logits[::2, :-1, 5]
    yield "perfect drafter", perfect, {}
    if RELEASE in Range(">=0.34"):
        yield "sharded draft cache", perfect, {"sharded": True}
    if RELEASE in Range(">=0.20"):
        yield "synthetic", random_batch(7, GREEDY, COUNTS), synthetic(runner, [1.0, 1.0, 0.0])

    if runner == "v2" and RELEASE in Range(">=0.31"):
        for with_draft in (False, True):
            seeded = random_batch(9, [1.0, 0.5, 2.0] * 2, COUNTS, with_draft=with_draft)
            yield f"seeded, draft {with_draft}", replace(seeded, seeds=[1, 2, 3, -4, 2**40, 6]), {}

    # These are left to upstream, so even their random tokens must be upstream's.
    seeded = replace(random_batch(8, [1.0] * 2, [3, 2]), seeds=[1, 2])
    if runner == "v2" and RELEASE in Range(">=0.25"):
        yield "delegated block verification", seeded, {"use_block_verification": True}
    if RELEASE in Range(">=0.33"):
        yield "delegated FLy", seeded, {"fly_window_size": 1, "fly_entropy_threshold": 0.3}


def results(runner):
    return {name: run(runner, batch, **options) for name, batch, options in cases(runner)}


def main(output, *runners):
    libdevice.log1p = lambda x: tl.log(1 + x)  # The interpreter has no libdevice.
    report = {}
    for runner in runners:
        module = import_module(V1 if runner == "v1" else V2)
        vllm_compat.revert()
        assert "vllm_compat" not in module.rejection_sample.__code__.co_filename
        upstream = results(runner)
        with applied(f"rejection-sampler.{runner}"):
            report[runner] = {"upstream": upstream, "patched": results(runner)}
    Path(output).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
