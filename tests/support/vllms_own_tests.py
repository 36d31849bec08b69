"""vLLM's own sampler and rope tests, made to run on a CPU: which, with what edits, and which not.

It is also the pytest plugin of their process, in place of vLLM's conftest, which needs a GPU.
"""

import re
import shutil
import sys
from fnmatch import fnmatchcase
from importlib import metadata
from types import SimpleNamespace
from typing import NamedTuple

import pytest

import vllm_compat
from one_patch import platform_class
from vllm_compat._declare.versions import Range, release_of

#: Each file, with the patch that it tests. A release has those of its model runners.
FILES = {
    "tests/v1/sample/test_rejection_sampler.py": "rejection-sampler.v1",
    "tests/v1/spec_decode/test_rejection_sampler_utils.py": "rejection-sampler.v2",
    "tests/kernels/core/test_pos_encoding.py": "rope.in-place",
    "tests/kernels/core/test_mrope.py": "rope.in-place",
}

#: No edit touches an assertion or a tolerance.
EDITS = {
    # The device, and the checks for one.
    r"^CUDA_DEVICES = \[[^\]]*\]": 'CUDA_DEVICES = ["cpu"]',
    r'"cuda"': '"cpu"',
    r"torch\.cuda\.is_available\(\)|current_platform\.is_cuda_alike\(\)": "True",
    # As many trials as upstream's, on a vocabulary for which their logits are not gigabytes.
    r"^VOCAB_SIZE = 4096$": "VOCAB_SIZE = 64",
    r"(num_trials = \d+ \*) VOCAB_SIZE": r"\1 4096",
    # Off CUDA the layer's dispatch would compare PyTorch's rope with itself.
    r"= rope\.forward(_cuda)?\(": "= vllms_own_tests.through_the_kernel(rope, ",
    # Traced as a whole, but not handed to a C++ compiler.
    r'backend="inductor"': 'backend="aot_eager"',
    # No model hub is needed for the shapes of a few models.
    r"Version\(TRANSFORMERS_BASE_VERSION\) < Version\(\S+\)": "False",
    r"= (get_config|AutoConfig\.from_pretrained)\(": "= vllms_own_tests.config_of(",
    r"^import torch$": "import torch, vllms_own_tests",
}


class Exclusion(NamedTuple):
    reason: str
    #: Globs for the test's name, and the parameters with which it is left out.
    names: tuple[str, ...]
    parameters: tuple[tuple[str, object], ...] = ()
    versions: str = ""


_MODE = "The portable sampler refuses this mode: "
_SIZE = "It repeats a smaller case with 8,192 tokens, for gigabytes and minutes on a CPU."
_NOT_OURS = "It tests code that no patch replaces."
_GUMBEL = "It drafts with the Gumbel kernel, which has a portable form only from 0.34."
EXCLUSIONS = [
    Exclusion(_MODE + "block verification.", ("*block_verification*", "*unproposed_drafts")),
    Exclusion(_MODE + "block verification.", ("*",), (("use_block_verification", True),)),
    Exclusion(_MODE + "FLy.", ("test_fly_*",)),
    Exclusion(_MODE + "FLy.", ("*",), (("fly_window_size", 2),)),
    Exclusion(_MODE + "watermarking.", ("test_watermarked_*", "test_repeated_*context*")),
    Exclusion(
        "It launches a Triton kernel whose only caller is the function that the patch replaces.",
        ("test_sample_recovered_tokens*",),
    ),
    Exclusion(_SIZE, ("test_rotary_embedding",), (("seq_len", 8192),)),
    Exclusion(_SIZE, ("test_mrope*",), (("num_tokens", 8192),)),
    Exclusion("It needs 8 GB, for an overflow of Triton's offsets.", ("*row_offset_int64",)),
    Exclusion(_NOT_OURS, ("test_rope_module_cache", "test_apply_interleaved_rope*")),
    Exclusion(_NOT_OURS, ("test_sharded_draft_logits_cache_writes",)),
    Exclusion(_GUMBEL, ("test_gumbel_drafted_*",), versions="<0.34"),
    Exclusion(_GUMBEL, ("test_multiround_*",), (("probabilistic_draft", True),), "<0.34"),
]


def copy_edited(sdist, files, folder):
    """These test files, beside the helpers that they import."""
    shutil.copytree(sdist / "tests", folder / "tests", ignore=_all_but_helpers)
    for file in files:
        text = (sdist / file).read_text()
        for pattern, replacement in EDITS.items():
            text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
        (folder / file).write_text(text)


def _all_but_helpers(folder, names):
    return [name for name in names if name.startswith("test_") or name == "conftest.py"]


def through_the_kernel(rope, positions, query, key):
    from vllm import _custom_ops

    _custom_ops.rotary_embedding(
        positions, query, key, rope.head_size, rope.cos_sin_cache, rope.is_neox_style
    )
    return query, key


def config_of(model, *_):
    """Heads and rope as in that family of models, under every release's names for them."""
    rope, part = {"mrope_section": [16, 24, 24]}, 1.0
    if "GLM" in model:
        rope, part = {"mrope_section": [8, 12, 12]}, 0.5
    elif "Qwen3" in model:
        rope = {"mrope_section": [24, 20, 20], "mrope_interleaved": True}
    rope["rope_type"] = "default"
    shared = {"rope_theta": 1e6, "partial_rotary_factor": part}
    config = SimpleNamespace(
        num_attention_heads=28,
        num_key_value_heads=4,
        hidden_size=28 * 128,
        max_position_embeddings=32768,
        rope_scaling=rope,
        rope_parameters={**rope, **shared},
        get_text_config=lambda: config,
        **shared,
    )
    return config


def pytest_configure():
    """An out-of-tree platform with neither Triton nor the C extension, and the whole pack."""
    import vllm.platforms

    vllm.platforms._current_platform = platform_class(
        "cpu",
        simple_compile_backend="eager",
        is_pin_memory_available=lambda _: False,
        manual_seed_all=lambda _, seed: None,
    )()
    # Some releases have chosen a platform, and asked it things, by the time vllm is imported.
    if early := sys.modules.get("vllm.utils.torch_utils"):
        early.PIN_MEMORY = False
    vllm_compat.revert()
    vllm_compat.apply()
    from vllm.triton_utils import HAS_TRITON

    assert not HAS_TRITON


@pytest.fixture(autouse=True)
def default_vllm_config():
    from vllm.config import VllmConfig, set_current_vllm_config

    with set_current_vllm_config(VllmConfig()):
        yield


def _is_excluded(item, exclusion):
    given = item.callspec.params if hasattr(item, "callspec") else {}
    named = any(fnmatchcase(item.originalname, name) for name in exclusion.names)
    return named and all(given.get(name) == value for name, value in exclusion.parameters)


def pytest_collection_modifyitems(config, items):
    release = release_of(metadata.version("vllm"))
    in_force = [one for one in EXCLUSIONS if release in Range(one.versions)]
    left_out = [item for item in items if any(_is_excluded(item, one) for one in in_force)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
