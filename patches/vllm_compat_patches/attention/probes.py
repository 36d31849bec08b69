"""Probes of the attention patches."""

from __future__ import annotations

import pkgutil
from contextlib import suppress
from typing import Any

from vllm_compat import CannotRun
from vllm_compat_patches._probing import preparing
from vllm_compat_patches.attention import NAMELESS


def get_name() -> None:
    backends = []
    for names in NAMELESS.values():
        for symbol in names:
            # Each release has only some of them, and the HPU's needs its vendor's library.
            with suppress(ImportError, AttributeError):
                backends.append(pkgutil.resolve_name(symbol))
    if not backends:
        raise CannotRun("none of the backends that lacked a name can be imported")
    for backend in backends:
        assert backend.get_name(), f"{backend.__name__} has an empty name"


def build_layer(name: str) -> Any:
    """Build upstream's attention layer on a backend that has this name and computes nothing."""
    with preparing("an attention backend"):
        from vllm.config import VllmConfig, set_current_vllm_config

        try:
            from vllm.model_executor.layers.attention.attention import Attention
        except ImportError:
            from vllm.attention.layer import Attention
        try:
            from vllm.v1.attention.backend import AttentionBackend
        except ImportError:
            from vllm.attention.backends.abstract import AttentionBackend

        class Impl:
            supports_quant_query_input = False

            def __init__(self, *args: Any, **kwargs: Any) -> None:
                pass

        class Backend(AttentionBackend):
            get_name = staticmethod(lambda: name)
            get_impl_cls = staticmethod(lambda: Impl)

        config = VllmConfig()
    with set_current_vllm_config(config):
        return Attention(num_heads=2, head_size=64, scale=1.0, attn_backend=Backend)


def backend_enum() -> None:
    with preparing("an attention layer under a name that vLLM knows"):
        known = build_layer("TRITON_ATTN").backend
    build_layer("PROBE_BACKEND")
    assert "PROBE_BACKEND" not in type(known).__members__, "the name has leaked into the enum"
