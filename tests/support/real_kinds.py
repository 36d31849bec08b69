"""Run as a script: awkward kinds of target in the real vLLM, and what became of each, as JSON.

It is a pack too. One process serves every case, since importing vLLM is what costs.
"""

import json
import os
import pickle
import sys
from typing import Literal

from vllm_compat import Patch, released


def patch(name):
    return Patch(f"test.{name}", why="A test.", remove_when=released(">=999"))


def passing(original):
    return lambda *args, **kwargs: original(*args, **kwargs)


def doubling(original):
    return lambda x: 2 * original(x)


def subclass(original):
    class Made(original):
        pass

    return Made


DISPATCH = "vllm.v1.attention.ops.common:PackSeqTritonKernel.dispatch"
MODELS = "vllm.model_executor.models.registry:_TEXT_GENERATION_MODELS"
BACKENDS = "vllm.v1.attention.backends.registry:AttentionBackendEnum"
#: Each patch that has to be refused, and words of the cause.
REFUSED = {
    "test.literal": "the field CacheConfig.cache_dtype",
    "test.constant": "the field SchedulerConfig.max_num_seqs",
    "test.field": "would not take this one",
    "test.struct": "would not take this one",
    "test.table": "into _VLLM_MODELS",
    "test.source": "has its source read",
    "test.member": "an enum's members",
}
patch("literal").wrap("vllm.config.cache:CacheDType")(lambda old: Literal[old, "mine"])
patch("constant").replace("vllm.config.scheduler:SchedulerConfig.DEFAULT_MAX_NUM_SEQS", 7)
patch("field").add("vllm.config.cache:CacheConfig.mine", 0)
patch("struct").add("vllm.sampling_params:SamplingParams.mine", 0)
patch("table").wrap(MODELS)(lambda old: {**old, "Mine": ("qwen3", "Qwen3ForCausalLM")})
patch("source").wrap(DISPATCH)(passing)
patch("member").add(f"{BACKENDS}.MINE", 1)

patch("block").replace("vllm.config.cache:CacheConfig.DEFAULT_BLOCK_SIZE", 48)
patch("cache").wrap("vllm.utils.platform_utils:is_pin_memory_available")(passing)
patch("class").wrap("vllm.utils.counter:Counter")(subclass)
patch("traced").wrap("vllm.model_executor.layers.rotary_embedding.common:rotate_neox")(doubling)


def main():
    from vllm_compat.testing import reference_environment

    os.environ.update(reference_environment(), VCOMPAT_PACKS="real_kinds", VCOMPAT_ON_ERROR="warn")
    import torch
    import vllm.model_executor.models.registry
    import vllm.v1.attention.ops.common  # noqa: F401
    import wrapt
    from vllm.config import CacheConfig
    from vllm.model_executor.layers.rotary_embedding import common
    from vllm.utils import counter, platform_utils

    import vllm_compat

    spans = []

    def trace(wrapped, instance, args, kwargs):
        spans.append(1)
        return wrapped(*args, **kwargs)

    def rotated():
        return [common.rotate_neox(torch.ones(2)).tolist(), len(spans)]

    wrapt.wrap_function_wrapper(common, "rotate_neox", trace)
    platform_utils.is_pin_memory_available()
    misses = platform_utils.is_pin_memory_available.cache_info().misses
    seen = {"status": {record.id: record.as_dict() for record in vllm_compat.apply()}}
    seen["block"] = CacheConfig().block_size
    seen["class"] = type(pickle.loads(pickle.dumps(counter.Counter()))).__name__
    seen["traced"] = rotated()
    platform_utils.is_pin_memory_available()
    vllm_compat.revert()
    spans.clear()
    seen["reverted"] = rotated()
    platform_utils.is_pin_memory_available()
    seen["recomputed"] = platform_utils.is_pin_memory_available.cache_info().misses - misses
    with open(sys.argv[1], "w") as file:
        json.dump(seen, file)


if __name__ == "__main__":
    main()
