"""Loggers that put the device's name into vLLM's lines on cache size and usage."""

from __future__ import annotations

import re
from logging import Logger, LogRecord
from types import MethodType

from vllm_compat import current_platform

_GPU = re.compile(r"\bGPU(?= KV cache| blocks:)")


def device_name() -> str:
    device_type = current_platform().device_type
    return "GPU" if device_type in ("cuda", "") else str(device_type).upper()


class _NamingDevice(Logger):
    def handle(self, record: LogRecord) -> None:
        if isinstance(record.msg, str):
            if record.msg.startswith("# %s blocks:") and isinstance(record.args, tuple):
                record.args = (device_name(), *record.args[1:])
            record.msg = _GPU.sub(lambda _: device_name(), record.msg)
        super().handle(record)

    @property
    def info_once(self) -> MethodType:
        """vLLM stores this method on each logger, bound to that logger."""
        return MethodType(vars(self)["info_once"].__func__, self)


def naming_device(logger: Logger) -> Logger:
    """A twin that shares the logger's state, so that levels and handlers set on either hold.

    A filter would be simpler, but it would stay on the logger after a revert.
    """
    twin = object.__new__(_NamingDevice)
    twin.__dict__ = vars(logger)
    return twin
