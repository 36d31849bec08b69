"""Compiling edited text. The installed module's ``.pyc`` is never written."""

from __future__ import annotations

import sys
import warnings
from functools import lru_cache
from types import CodeType

from vllm_compat._resolve import start_up_cache


def compile_text(path: str, text: str) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Upstream's invalid escapes are not ours.
        return compile(text, path, "exec", dont_inherit=True)


@lru_cache(maxsize=256)
def compile_cached(path: str, text: str) -> CodeType:
    key = f"code {sys.flags.optimize} {path} {text}"
    code: CodeType | None = start_up_cache.load(key)
    if code is None:
        code = compile_text(path, text)
        start_up_cache.store(key, code)
    return code
