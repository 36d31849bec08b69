"""Backend options for each named group.

GroupCoordinator's constructor notes which group it is making, and torch's new_group reads the note.
"""

from __future__ import annotations

import inspect
import json
import logging
import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from importlib import import_module
from typing import Any

from vllm_compat import CompatError

VARIABLE = "VCOMPAT_GROUP_OPTIONS"
MAX_LENGTH = 16_384
MAX_TIMEOUT = 365 * 24 * 3600
_EXAMPLE = '{"tp": {"hccl_buffer_size": 400}, "*": {"timeout": 600}}'
_logger = logging.getLogger("vllm.vllm_compat.distributed")

Function = Callable[..., Any]
Options = dict[str, Any]


def setting() -> str:
    return os.environ.get(VARIABLE, "").strip()


def _refusal(cause: str) -> CompatError:
    return CompatError(f"{VARIABLE}: {cause}. Write it like {_EXAMPLE}.")


def _check(group: str, name: str, value: object) -> None:
    if name == "timeout":
        valid = type(value) in (int, float) and 0 < value <= MAX_TIMEOUT  # type: ignore[operator]
        wanted = f"a number of seconds above 0 and up to {MAX_TIMEOUT}"
    elif name == "hccl_buffer_size":
        valid = type(value) is int and 0 < value < 2**32
        wanted = "a whole number of megabytes, 1 or more"
    else:
        valid = isinstance(value, (str, int, float)) and name.isidentifier()
        wanted = "an option's name with a number, a string, true or false"
    if not valid:
        raise _refusal(f"{name[:40]!r} of group {group[:40]!r} must be {wanted}")


def parse(text: str) -> dict[str, Options]:
    if len(text) > MAX_LENGTH:
        raise _refusal(f"it is longer than {MAX_LENGTH} characters")
    try:
        table = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise _refusal(f"it is not JSON ({error})") from None
    if not isinstance(table, dict) or not all(isinstance(v, dict) for v in table.values()):
        raise _refusal("it must map each group's name to an object of options")
    for group, options in table.items():
        for name, value in options.items():
            _check(group, name, value)
    return table


def _backend_options(backend: str, options: Options) -> Any:
    """A new Options object of the backend. torch writes to it, so each group needs its own."""
    if "hccl" in backend:
        result = import_module("torch_npu")._C._distributed_c10d.ProcessGroupHCCL.Options()
        config = {name: value for name, value in options.items() if name.startswith("hccl_")}
        options = {name: value for name, value in options.items() if name not in config}
        result.hccl_config = config
        holders = [result]
    elif "nccl" in backend:
        result = import_module("torch.distributed").ProcessGroupNCCL.Options()
        holders = [result, result.config]
    else:  # torch drops gloo's options without a word.
        raise _refusal(f"the backend {backend} takes only 'timeout', not {sorted(options)}")
    for name, value in options.items():
        holder = next((holder for holder in holders if hasattr(holder, name)), None)
        if holder is None:
            raise _refusal(f"the backend {backend} has no option {name!r}")
        try:
            setattr(holder, name, value)
        except (AttributeError, TypeError):
            raise _refusal(f"the backend {backend} does not take {value!r} for {name!r}") from None
    return result


def _keywords(backend: str, options: Options) -> dict[str, Any]:
    """The options as arguments of new_group."""
    keywords: dict[str, Any] = {}
    if "timeout" in options:
        keywords["timeout"] = timedelta(seconds=options["timeout"])
    if others := {name: value for name, value in options.items() if name != "timeout"}:
        keywords["pg_options"] = _backend_options(backend, others)
    return keywords


@dataclass
class _Construction:
    backend: str
    #: new_group's extra arguments, for each list of ranks whose device group is not made yet.
    waiting: dict[tuple[int, ...], dict[str, Any]]


_current: ContextVar[_Construction | None] = ContextVar("group construction", default=None)


def naming_the_group(original: Function) -> Function:
    parse(setting())  # A mistake stops the start, long before the first group is made.
    signature = inspect.signature(original)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        name = given.get("group_name") or "anonymous"
        table = parse(setting())
        options = {**table.get("*", {}), **table.get(name, {})}
        backend = str(given["torch_distributed_backend"])
        waiting = {tuple(r): _keywords(backend, options) for r in given["group_ranks"] if options}
        token = _current.set(_Construction(backend, waiting))
        try:
            original(self, *args, **kwargs)
        finally:
            _current.reset(token)
        if waiting:
            raise CompatError(
                f"{VARIABLE} did not reach group {name!r}, since vLLM made it without new_group. "
                "Unset VLLM_DISTRIBUTED_USE_SPLIT_GROUP, or give that group no options."
            )
        if options:
            _logger.info("vllm-compat: group %s has the options %s", name, options)

    return __init__


def passing_options(original: Function) -> Function:
    signature = inspect.signature(original)

    def new_group(*args: Any, **kwargs: Any) -> Any:
        construction = _current.get()
        if construction is not None and construction.waiting:
            given = signature.bind(*args, **kwargs).arguments
            # The device group comes first. Its twin for the CPU may have the same backend.
            if str(given.get("backend")) == construction.backend:
                extra = construction.waiting.pop(tuple(given.get("ranks") or ()), {})
                return original(**{**given, **extra})
        return original(*args, **kwargs)

    return new_group
