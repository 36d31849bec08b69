"""Run as a script: edits against the real Triton, torch.compile and vLLM, written as JSON.

It is a pack too. The arguments are the output file, and whether the modules load `before` or
`after` the patches are applied.
"""

import importlib
import json
import os
import sys
from types import SimpleNamespace

from vllm_compat import Patch, released

GUMBEL = "vllm.v1.worker.gpu.sample.gumbel"
ROTARY = "vllm.model_executor.layers.rotary_embedding.common"
fix = Patch("test.edits", why="A test.", remove_when=released(">=999"))
fix.edit(f"{GUMBEL}:_temperature_kernel", old="logits / temperature", new="logits * temperature")
fix.edit(f"{ROTARY}:rotate_neox", old="return torch.cat(", new="x1 = x1 * 3\nreturn torch.cat(")


def main(output, order):
    from vllm_compat.testing import reference_environment

    os.environ.update(reference_environment(), VCOMPAT_PACKS="real_edits")
    os.environ["VCOMPAT_DISABLE"] = "pack:builtin" if order == "after" else "all"
    import torch
    from torch._dynamo.package import SourceInfo
    from triton.runtime.jit import JITFunction
    from vllm.compilation import caching, decorators
    from vllm.config import VllmConfig

    import vllm_compat

    gumbel, rotary = map(importlib.import_module, (GUMBEL, ROTARY))
    # What a machine with a GPU has in the interpreter's place.
    native, config = JITFunction(gumbel._temperature_kernel.fn), VllmConfig()

    def look():
        logits = torch.full((1, 4), 8.0)
        gumbel.apply_temperature(logits, torch.tensor([0]), torch.tensor([2.0]))
        torch._dynamo.reset()
        compiled = torch.compile(rotary.rotate_neox, fullgraph=True, backend="aot_eager")
        return {
            "kernel": logits[0, 0].item(),
            "source": native.src,
            "kernel key": native.cache_key,
            "eager": rotary.rotate_neox(torch.ones(2)).tolist(),
            "compiled": compiled(torch.ones(2)).tolist(),
            "cache key": caching.aot_compile_hash_factors(config),
        }

    seen = {}
    if order == "before":
        seen["stock"] = look()
        os.environ["VCOMPAT_DISABLE"] = "pack:builtin"
    seen["status"] = [record.as_dict() for record in vllm_compat.apply()]
    seen["edited"] = look()
    traced = SourceInfo(set())
    traced.add_code(rotary.rotate_neox.__code__)
    files = SimpleNamespace(compilation_config=SimpleNamespace(traced_files=set()))
    decorators._verify_source_unchanged(traced, files)  # Raises if vLLM would compile anew.
    vllm_compat.revert()
    seen["reverted"] = look()
    with open(output, "w") as file:
        json.dump(seen, file, default=repr)


if __name__ == "__main__":
    main(*sys.argv[1:])
