"""Importing this module applies the patches, as ``vllm_compat.apply()`` does."""

from vllm_compat._runtime.session import apply

apply()
