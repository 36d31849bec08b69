"""The reference platform's worker: vLLM's CPU worker, which can also say what code it ran."""

from __future__ import annotations

import sys
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from types import FrameType

from vllm.v1.worker.cpu_worker import CPUWorker


class ReferenceWorker(CPUWorker):
    def _maybe_get_memory_pool_context(self, tag: str) -> AbstractContextManager[None]:
        # Upstream gives every out-of-tree platform the CUDA allocator.
        return nullcontext()

    def watch_calls(self, packages: list[str]) -> None:
        """Count calls to the functions of these modules or packages. For ``collective_rpc``.

        Patches keep no counters, as those break ``torch.compile``. So this looks from outside, and
        at the code that runs: an installed function has taken its target's name and module.
        """
        prefixes = tuple(f"{package}." for package in packages)
        self._calls: Counter[str] = Counter()

        def count(frame: FrameType, event: str, arg: object) -> None:
            module = frame.f_globals.get("__name__")
            if f"{module}.".startswith(prefixes) and not frame.f_code.co_name.startswith("<"):
                self._calls[f"{module}:{frame.f_code.co_name}"] += 1

        self._displaced_tracer = sys.gettrace()
        sys.settrace(count)

    def watched_calls(self) -> dict[str, int]:
        """End the watch and return its counts, by ``module:function``."""
        sys.settrace(self._displaced_tracer)
        return dict(self._calls)
