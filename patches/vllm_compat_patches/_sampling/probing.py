"""Tensors for probes."""

from __future__ import annotations

from typing import Any

import torch
from vllm.platforms import current_platform

from vllm_compat import CannotRun


def on_device(values: Any, dtype: torch.dtype = torch.int32) -> torch.Tensor:
    # With no accelerator the stock wheel finds no platform, and tensors live on the CPU.
    device = current_platform.device_type or "cpu"
    try:
        return torch.tensor(values, dtype=dtype, device=device)
    except (RuntimeError, AssertionError) as error:
        raise CannotRun(f"no tensor can be made on the device '{device}': {error}") from error
