"""Patching a function under ``functools.lru_cache``.

The patch gets a cache of its own. The original's is left as it is, and is there again on revert.
"""

from __future__ import annotations

import functools
from typing import Any

LRU_CACHE: Any = type(functools.lru_cache(len))


class _ClearBoth:
    # Not a closure, which would be reported as a stale holder of the original.
    __slots__ = ("cache", "model")

    def __init__(self, cache: Any, model: Any) -> None:
        self.cache, self.model = cache, model

    def __call__(self) -> None:
        LRU_CACHE.cache_clear(self.cache)
        self.model.cache_clear()


def around(function: Any, model: Any) -> Any:
    """A new cache like `model`. Clearing it clears that one too, which a wrap may be reading."""
    cache = functools.lru_cache(**model.cache_parameters())(function)
    vars(cache)["cache_clear"] = _ClearBoth(cache, model)
    carry_attributes(model, cache)
    return cache


def carry_attributes(source: Any, cache: Any) -> None:
    """Copy what was set on the cache object itself, and not by `lru_cache` or by us."""
    inherited = getattr(source.__wrapped__, "__dict__", {})
    for name, value in vars(source).items():
        is_built_in = name.startswith("__") or name in ("cache_clear", "cache_parameters")
        if not is_built_in and not (name in inherited and inherited[name] is value):
            setattr(cache, name, value)


def has_results_to_keep(cache: Any) -> bool:
    """Whether a wrap has to call the cache, lest it make a second of something made only once.

    Not if the function calls itself: those calls are patched, and would be stored as its own.
    """
    function = cache.__wrapped__
    return cache.cache_info().currsize > 0 and function.__name__ not in function.__code__.co_names
