"""Messages for the operator."""

from __future__ import annotations

import contextlib
import logging
import sys

# vLLM's logging configuration reaches only loggers below its own.
_logger = logging.getLogger("vllm.vllm_compat")


def warn(message: str) -> None:
    _logger.warning("vllm-compat: %s", message)


def announce(message: str) -> None:
    """Log at INFO, or write to stderr while vLLM has not set up logging and INFO would be lost."""
    if logging.getLogger("vllm").handlers or _logger.isEnabledFor(logging.INFO):
        _logger.info("%s", message)
    else:
        with contextlib.suppress(OSError, ValueError):
            print(message, file=sys.stderr, flush=True)
