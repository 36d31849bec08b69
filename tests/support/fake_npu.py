"""A platform plugin that sets no dispatch key. As a script, it reports what vLLM made of it.

Nothing here applies a patch: that is left to vllm-compat's entry points.
"""

import json
import sys


def plugin():
    return "fake_npu.NPUPlatform"


def __getattr__(name):
    if name != "NPUPlatform":
        raise AttributeError(name)
    from one_patch import platform_class

    return platform_class("npu")


def probe_on_fake_device():
    import torch
    from torch.utils import backend_registration

    from vllm_compat_patches.platform.probes import dispatch_key

    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        return "no fake device"
    backend_registration._setup_privateuseone_for_python_backend("npu")
    kernels = torch.library.Library("aten", "IMPL")
    kernels.impl(
        "empty.memory_format",
        lambda size, **_: torch._C._acc.create_empty_tensor(size, torch.float32),
        "PrivateUse1",
    )
    try:
        dispatch_key()
    except NotImplementedError:
        return "NotImplementedError"
    return "passed"


def keys_of_attention_op():
    import torch

    try:
        import vllm.model_executor.layers.attention.attention
    except ImportError:
        import vllm.attention.layer  # noqa: F401

    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    op = "vllm::unified_attention_with_output"
    return [key for key in ("CPU", "PrivateUse1") if has_kernel(op, key)]


def main():
    import vllm.platforms

    # This one expression chooses the platform and reads its key, with no import in between.
    seen = {"first": vllm.platforms.current_platform.dispatch_key}
    if "--attention" in sys.argv:
        seen["attention"] = keys_of_attention_op()
    seen["probe"] = probe_on_fake_device()

    import vllm_compat

    vllm_compat.revert()
    print(json.dumps({**seen, "reverted": vars(vllm.platforms.Platform)["dispatch_key"]}))


if __name__ == "__main__":
    main()
