"""Run as a script: what the runtime does to real vLLM and torch, printed as JSON.

It is a pack too. One process serves every case, since importing vLLM is what costs.
"""

import json
import os
import sys

from vllm_compat import Patch, released


def patch(patch_id):
    return Patch(patch_id, why="A test.", remove_when=released(">=999"))


ACTIVATION = "vllm.model_executor.layers.activation"
doubled = patch("test.doubled")
op = patch("test.op")
validator = patch("test.validator")
kernel = patch("test.kernel")


@doubled.wrap(f"{ACTIVATION}:SiluAndMul.forward_native")
@doubled.wrap("vllm.model_executor.layers.rotary_embedding.common:rotate_neox")
def _twice(original):
    def twice(*args):
        return original(*args) * 2

    return twice


op.wrap("vllm.distributed.parallel_state:all_reduce")(_twice)
validator.wrap("vllm.config.cache:CacheConfig._validate_cache_dtype")(_twice)
kernel.replace("vllm.model_executor.layers.rotary_embedding.mrope:_triton_mrope_forward", print)


def main():
    from vllm_compat.testing import reference_environment

    os.environ.update(reference_environment(), TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    os.environ.update(VCOMPAT_PACKS="real_runtime", VCOMPAT_ON_ERROR="warn", VCOMPAT_DISABLE="all")
    import torch
    from vllm.compilation.caching import aot_compile_hash_factors
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.distributed import parallel_state
    from vllm.model_executor.layers.activation import SiluAndMul
    from vllm.model_executor.layers.rotary_embedding import common, mrope  # noqa: F401
    from vllm.ray.ray_env import get_env_vars_to_copy
    from vllm.v1.worker.worker_base import WorkerBase

    import vllm_compat

    def model(x):
        return common.rotate_neox(SiluAndMul.forward_native(x))

    config, x = VllmConfig(), torch.arange(8.0)
    seen = {"forwarded": sorted(get_env_vars_to_copy())}

    def look(name, disable):
        if disable is None:
            vllm_compat.revert()
        else:
            os.environ["VCOMPAT_DISABLE"] = disable
            vllm_compat.apply()
        torch._dynamo.reset()
        seen[name] = {
            "key": aot_compile_hash_factors(config),
            "eager": model(x).tolist(),
            "compiled": torch.compile(model, fullgraph=True, backend="aot_eager")(x).tolist(),
            "status": {record.id: record.as_dict() for record in vllm_compat.status()},
        }

    look("stock", None)
    look("killed", "all")
    look("on", "")
    look("off", "test.doubled")
    look("on again", "")
    config.compilation_config.cache_dir = "/my/cache"
    with set_current_vllm_config(config):
        parallel_state.init_distributed_environment(1, 0, f"file://{sys.argv[1]}.store", 0, "gloo")
    seen["worker"] = WorkerBase.vllm_compat_status(None)
    with open(sys.argv[1], "w") as file:
        json.dump(seen, file, default=repr)  # Some releases hash to bytes.


if __name__ == "__main__":
    main()
