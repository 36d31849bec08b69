"""The program behind ``run_engine``: reads FOLDER/request.json and writes FOLDER/result.json.

It does not import ``vllm_compat.auto``: patches arrive through vLLM's plugins, as in a server.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import vllm_compat
from vllm_compat.testing._processes import live_status


def generate(
    engine: dict[str, Any], prompts: list[list[int]], max_tokens: int, watch: list[str]
) -> dict[str, Any]:
    from vllm import LLM, SamplingParams

    llm = LLM(**{**engine, "disable_log_stats": False})
    if watch:
        llm.collective_rpc("watch_calls", args=(watch,))
    outputs = llm.generate(
        [{"prompt_token_ids": prompt} for prompt in prompts],
        SamplingParams(temperature=0, max_tokens=max_tokens),
        use_tqdm=False,
    )
    calls = llm.collective_rpc("watched_calls") if watch else []
    metrics = llm.get_metrics()

    def total(name: str) -> int:
        return sum(m.value for m in metrics if m.name == f"vllm:spec_decode_num_{name}_tokens")

    return {
        "tokens": [list(output.outputs[0].token_ids) for output in outputs],
        "drafted": total("draft"),
        "accepted": total("accepted"),
        "workers": vllm_compat.gather_status(llm),
        "calls": calls,
        "status": live_status(os.environ),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    result = generate(**json.loads((folder / "request.json").read_text()))
    (folder / "result.json").write_text(json.dumps(result))
