"""The options of an HCCL group, as torch_npu reads them.

torch_npu ignores a key that it does not know, and checks types only at the first collective.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

_INT32, _UINT32 = 2**31 - 1, 2**32 - 1
#: The keys of ``Options.hccl_config`` that take a number, each with its lowest and highest.
NUMBERS = {
    "hccl_buffer_size": (1, _UINT32),
    "hccl_exec_timeout": (0, _INT32),
    "hccl_job_id": (0, 2**64 - 1),
    "hccl_op_expansion_mode": (0, _UINT32),
    "hccl_sdma_qos": (0, _UINT32),
    "hccl_sym_win_max_mem_size_per_rank": (0, _UINT32),
    "hccl_world_rank_id": (0, _UINT32),
    "qos_service_level": (0, _UINT32),
    "qos_traffic_class": (0, _UINT32),
}
TEXTS = ("group_name", "hccl_algo", "hccl_buffer_name", "hccl_retry_enable", "hccl_retry_params")
KEYS = (*NUMBERS, *TEXTS)
UNITS = {"hccl_buffer_size": " of megabytes", "hccl_exec_timeout": " of seconds"}


def fault_of(key: str, value: object) -> str | None:
    """What the value of one of `KEYS` has to be, if it is not."""
    if key in TEXTS:
        return None if isinstance(value, str) else "a string"
    lowest, highest = NUMBERS[key]
    if type(value) is int and lowest <= value <= highest:
        return None
    return f"a whole number{UNITS.get(key, '')}, {lowest} to {highest}"


def with_config(given: Any, config: dict[str, Any]) -> Any:
    """The Options object that the group's maker gave, or else a new one, with `config` on top."""
    if given is None:
        given = import_module("torch_npu")._C._distributed_c10d.ProcessGroupHCCL.Options()
    given.hccl_config = {**given.hccl_config, **config}  # Reading it gives a copy.
    return given
