"""Probes of the platform patches."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from unittest.mock import MagicMock

import torch

from vllm_compat import CannotRun, current_platform
from vllm_compat_patches._probing import preparing
from vllm_compat_patches.platform.logs import device_name


def dispatch_key() -> None:
    """Register an op as vLLM registers its own, and call it on the device."""
    platform = current_platform()
    library = torch.library.Library("vllm_compat_probe", "FRAGMENT")
    seen = []

    def note_device(x: torch.Tensor) -> None:
        seen.append(x.device.type)

    try:
        with preparing("an op, and a tensor on the device"):
            try:
                from vllm.utils.torch_utils import direct_register_custom_op
            except ImportError:
                from vllm.utils import direct_register_custom_op

            tensor = torch.empty(1, device=platform.device_type)
            direct_register_custom_op(
                "note_device",
                note_device,
                [],
                target_lib=library,
                dispatch_key=platform.dispatch_key,
            )
        torch.ops.vllm_compat_probe.note_device(tensor)
    finally:
        library._destroy()
    # torch_npu answers a missing kernel by copying the arguments to the CPU.
    assert seen == [tensor.device.type], f"an op on {tensor.device} ran on {seen}"


@contextmanager
def recording(logger_name: str) -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger(logger_name), BufferingHandler(capacity=1000)
    level = logger.level
    logger.setLevel(logging.DEBUG)  # An idle engine reports at this level.
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def device_name_logs() -> None:
    """Have upstream write its KV-cache usage line, and read the device's name from it."""
    with preparing("vLLM's statistics logger"):
        from vllm.config import VllmConfig
        from vllm.v1.metrics import loggers

        with recording(loggers.__name__) as records:
            if hasattr(loggers.LoggingStatLogger, "record"):
                loggers.LoggingStatLogger(VllmConfig()).log()
            else:  # Up to 0.7 one call records and, when it is due, logs.
                statistics = loggers.LoggingStatLogger()
                statistics.last_log_time -= 3600
                statistics.log(MagicMock(), MagicMock())
    lines = [line for record in records if "KV cache usage" in (line := record.getMessage())]
    if not lines:
        raise CannotRun("vLLM wrote no line on KV-cache usage")
    assert f"{device_name()} KV cache usage" in lines[0], f"wrong device in: {lines[0]}"
