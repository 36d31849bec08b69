"""Time the decode steps of an engine in this process. Arguments: the result's file, the model."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

from vllm import LLM, SamplingParams
from vllm.triton_utils import HAS_TRITON

from benches.sampler import VOCAB
from lib.demo import fetch_model
from vllm_compat._runtime.kernels import Launcher
from vllm_compat.testing import reference_engine_args
from vllm_compat.testing.models import make_tiny_model

GREEDY, RANDOM = {"temperature": 0}, {"temperature": 0.8}
CASES = {
    "tiny": [("greedy", 1, GREEDY), ("greedy", 4, GREEDY), ("random", 4, RANDOM)],
    "SmolLM2": [
        ("greedy", 1, GREEDY),
        ("greedy", 4, GREEDY),
        ("random", 1, RANDOM),
        ("random", 4, RANDOM),
        ("random, top-k and top-p", 4, RANDOM | {"top_k": 20, "top_p": 0.95}),
        ("random, top-p", 4, RANDOM | {"top_p": 0.95}),
    ],
}
#: The interpreter takes seconds for one, so tokens are compared for no more than it runs.
INTERPRETED_STEPS, STEPS = 4, 30


class Meter:
    """Adds up the CPU time inside the functions that it wraps."""

    seconds = 0.0

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def metered(*args: Any, **kwargs: Any) -> Any:
            start = time.thread_time()
            result = function(*args, **kwargs)
            self.seconds += time.thread_time() - start
            return result

        return metered


def measure(name: str, folder: Path) -> Iterator[dict[str, Any]]:
    model = make_tiny_model(folder, vocab_size=VOCAB) if name == "tiny" else fetch_model()[0]
    engine = LLM(str(model), **reference_engine_args()).llm_engine
    sampler, meter = sys.modules["vllm.v1.worker.gpu.sample.sampler"], Meter()
    sampler.apply_top_k_top_p = meter.around(sampler.apply_top_k_top_p)
    Launcher._launch = meter.around(Launcher._launch)

    for case, requests, settings in CASES[name]:
        for request in range(requests):
            length = INTERPRETED_STEPS if HAS_TRITON else STEPS
            params = SamplingParams(max_tokens=length, seed=request, ignore_eos=True, **settings)
            prompt = {"prompt_token_ids": list(range(100 + request, 132))}
            engine.add_request(f"{case} {requests} {request}", prompt, params)
        whole, ours, tokens = [], [], {}
        while engine.has_unfinished_requests():
            start, meter.seconds = time.thread_time(), 0.0
            outputs = engine.step()
            whole.append(time.thread_time() - start)
            ours.append(meter.seconds)
            tokens |= {o.request_id: o.outputs[0].token_ids[:INTERPRETED_STEPS] for o in outputs}
        # The first step is the prefill.
        times = {"ms": median(whole[1:]), "our_ms": median(ours[1:])}
        times = {key: round(seconds * 1000, 2) for key, seconds in times.items()}
        yield {"case": case, "requests": requests, "tokens": tokens, **times}


if __name__ == "__main__":
    result = Path(sys.argv[1])
    result.write_text(json.dumps(list(measure(sys.argv[2], result.parent))))
