"""Run a mix of requests through engines in this process. Arguments: output, model, draft model.

With Triton interpreted it runs vLLM's own kernels, the rejection sampler's included.
"""

import json
import sys
from pathlib import Path

import vllm
from transformers import Qwen3MoeConfig
from vllm import LLM, SamplingParams
from vllm.distributed import destroy_model_parallel
from vllm.sampling_params import StructuredOutputsParams
from vllm.triton_utils import HAS_TRITON

from vllm_compat.testing import reference_engine_args

#: The first 64 tokens fill blocks that later requests find in the prefix cache.
SHARED = [(7 * place) % 23 + 65 for place in range(64)]
SETTINGS = {
    "greedy": {"temperature": 0},
    "temperature": {"temperature": 0.7, "logprobs": 2},
    "top-k": {"top_k": 5, "min_p": 0.05},
    "top-p": {"top_p": 0.6, "prompt_logprobs": 1},
    "penalties": {"repetition_penalty": 1.5, "frequency_penalty": 0.5, "presence_penalty": 0.5},
    "bias": {"allowed_token_ids": [65, 66, 67], "logit_bias": {66: 1.0}, "bad_words": ["ab"]},
    "minimum length": {"min_tokens": 5, "stop_token_ids": [9], "logit_bias": {9: 30.0}},
    "structured": {"structured_outputs": StructuredOutputsParams(regex="[a-f]{4}-[0-9]{20}")},
}


def generate(model, speculation):
    # The cache cannot hold two requests to their ends, and no prompt fits in one step.
    tight = {"block_size": 32, "num_gpu_blocks_override": 5, "max_num_batched_tokens": 48}
    options = {"max_model_len": 128, "skip_tokenizer_init": False, "disable_log_stats": False}
    llm = LLM(model, **reference_engine_args() | tight | options, speculative_config=speculation)
    prompts = [{"prompt_token_ids": SHARED + [70 + n] * (26 - n)} for n in range(len(SETTINGS))]
    params = [SamplingParams(max_tokens=10, seed=n, **s) for n, s in enumerate(SETTINGS.values())]
    if speculation and vllm.__version__.startswith("0.34."):  # It refuses these together.
        for request in params:
            request.min_p, request.logit_bias = 0.0, None
    outputs = dict(zip(SETTINGS, llm.generate(prompts, params, use_tqdm=False), strict=True))
    counters = {m.name: m.value for m in llm.get_metrics() if hasattr(m, "value")}
    llm.llm_engine.engine_core.shutdown()
    scored = [
        *outputs["temperature"].outputs[0].logprobs,
        *outputs["top-p"].prompt_logprobs[1:],
    ]
    return {
        "tokens": {name: output.outputs[0].token_ids for name, output in outputs.items()},
        "text": outputs["structured"].outputs[0].text,
        "ranks": [[(token, score.rank) for token, score in step.items()] for step in scored],
        "logprobs": [score.logprob for step in scored for score in step.values()],
        "counters": counters,
    }


def refusal(model, **options):
    try:
        LLM(model, **reference_engine_args(), **options)
    except ValueError as error:
        destroy_model_parallel()  # The next engine would inherit this one's groups.
        return str(error)
    return "It started."


def refusal_of_experts(model):
    """The reference platform has no layer for them, and its worker makes no profile run here."""
    folder = Path(model).with_name("experts")
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
    sizes |= {"vocab_size": 256, "hidden_size": 128, "num_hidden_layers": 1, "head_dim": 32}
    Qwen3MoeConfig(architectures=["Qwen3MoeForCausalLM"], **sizes).save_pretrained(folder)
    return refusal(str(folder), load_format="dummy")


def main(output, model, draft_model):
    if HAS_TRITON:
        import kernel_twins

        kernel_twins.mend_the_interpreter()
    steps = {"num_speculative_tokens": 2}
    drafter = {
        "method": "draft_model",
        "model": draft_model,
        "draft_sample_method": "probabilistic",
    }
    report = {"plain": generate(model, None), "draft model": generate(model, drafter | steps)}
    if not HAS_TRITON:
        report["ngram"] = generate(model, {"method": "ngram", "prompt_lookup_min": 1, **steps})
        report["refusal"] = refusal(model, speculative_config={"method": "suffix"})
        report["experts"] = refusal_of_experts(model)
    Path(output).write_text(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
