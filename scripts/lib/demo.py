"""The part of scripts/demo that runs in the vLLM environment."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from lib.envs import heartbeat, say
from vllm_compat import CompatError
from vllm_compat.testing.engine import EngineFailed, EngineRun, run_engine
from vllm_compat.testing.models import transformers_tokens

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_PROMPT, MAX_TOKENS = 960, 48
NGRAM = {
    "method": "ngram",
    "num_speculative_tokens": 3,
    "prompt_lookup_min": 1,
    "prompt_lookup_max": 4,
}
KERNELS, SAMPLER = "vllm_compat_patches.portable", "vllm_compat_patches.rejection_sampler"
SAMPLER_CORE = f"{SAMPLER}._core:verify"


def main(question: str) -> int:
    with step(f"Fetching {MODEL}"):
        folder, tokenizer = fetch_model()
    chat = [{"role": "user", "content": question}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    if len(prompt) > MAX_PROMPT:
        raise CompatError(f"The prompt has {len(prompt)} tokens. Keep it to {MAX_PROMPT}.")
    with step("Starting vLLM on the CPU and generating with n-gram speculation"):
        run = run_engine(
            folder,
            [prompt],
            max_tokens=MAX_TOKENS,
            watch=[KERNELS, SAMPLER],
            speculative_config=NGRAM,
            max_model_len=1024,
            skip_tokenizer_init=False,
        )
    with step("Generating with transformers, to compare"):
        expected = transformers_tokens(folder, [prompt], MAX_TOKENS)

    triton = "Triton interpreted" if find_spec("triton") else "no Triton installed"
    print(f"\nvLLM {metadata.version('vllm')}, {triton}, {MODEL}\n")
    print(f"Prompt: {question}")
    print(f"Answer: {tokenizer.decode(run.tokens[0], skip_special_tokens=True)}\n")
    print(table(run.status["processes"]))
    print("A patch is pending in a process that has not imported its target.\n")
    print(f"Speculation: {run.accepted} of {run.drafted} drafted tokens accepted.")
    problems = problems_of(run, expected)
    for problem in problems:
        print(f"FAILED: {problem}")
    if not problems:
        print(
            f"OK: the worker (pid {run.workers[0]['pid']}) made {calls_into(KERNELS, run)} calls "
            f"into the portable kernels, ran the patched rejection sampler "
            f"{run.calls[0][SAMPLER_CORE]} times, and gave the same tokens as transformers."
        )
    return 1 if problems else 0


def fetch_model() -> tuple[str, Any]:
    from huggingface_hub import snapshot_download

    try:
        folder = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    except OSError as error:
        raise CompatError(
            f"Cannot fetch {MODEL}: {error}\nCheck the network, or set HF_ENDPOINT to a mirror."
        ) from None
    from transformers import AutoTokenizer

    return folder, AutoTokenizer.from_pretrained(folder)


def calls_into(package: str, run: EngineRun) -> int:
    return sum(count for name, count in run.calls[0].items() if name.startswith(package))


def problems_of(run: EngineRun, expected: list[list[int]]) -> list[str]:
    problems = [str(problem) for problem in run.status["problems"]]
    if not calls_into(KERNELS, run):
        problems.append("the worker ran no portable kernel. Is Triton installed?")
    if not run.drafted:
        problems.append("no token was drafted. Use a prompt whose answer repeats some of it.")
    elif not run.calls[0].get(SAMPLER_CORE):
        problems.append("the worker did not sample through the patch. Is VCOMPAT_DISABLE set?")
    if run.tokens != expected:
        problems.append(f"vLLM gave the tokens {run.tokens[0]}, and transformers {expected[0]}.")
    return problems


def table(processes: list[dict[str, Any]]) -> str:
    """A line for each patch, with its state in each process."""
    if not processes:
        return "No process has loaded the patches."
    processes = sorted(processes, key=lambda process: process["pid"])
    states = [{patch["id"]: patch["state"] for patch in p["patches"]} for p in processes]
    rows = [["PATCH", *(f"{p['role'].upper()} ({p['pid']})" for p in processes)]]
    rows += [[id_, *(s.get(id_, "-") for s in states)] for id_ in sorted(set().union(*states))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Announce a slow step, and show that it is still going."""
    say(title)
    with heartbeat("Still at it"):
        yield


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1]))
    except EngineFailed as error:
        print(f"FAILED: {error}")
        sys.exit(1)
    except CompatError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
