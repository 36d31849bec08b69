"""Backend options for each named group, handed to torch while vLLM's own constructor runs."""

from __future__ import annotations

import inspect
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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


@contextmanager
def _passed_to_torch(backend: str, waiting: dict[tuple[int, ...], Options]) -> Iterator[None]:
    """Give the first new_group for each list of ranks its arguments, and take those off the list.

    The first is the device group. Its twin for the CPU follows, and may have the same backend.
    torch is changed only for this moment, since torch_npu may want to wrap new_group for good.
    """
    dist: Any = import_module("torch.distributed")
    original = dist.new_group

    def new_group(ranks: Any = None, *args: Any, **kwargs: Any) -> Any:
        if str(kwargs.get("backend")) == backend:
            kwargs.update(waiting.pop(tuple(ranks or ()), {}))
        return original(ranks, *args, **kwargs)

    dist.new_group = new_group
    try:
        yield
    finally:
        if dist.new_group is new_group:
            dist.new_group = original


def with_options(original: Function) -> Function:
    parse(setting())  # A mistake stops the start, long before the first group is made.
    signature = inspect.signature(original)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        name = given.get("group_name") or "anonymous"
        table = parse(setting())
        options = {**table.get("*", {}), **table.get(name, {})}
        if not options:
            original(self, *args, **kwargs)
            return
        backend = str(given["torch_distributed_backend"])
        waiting = {tuple(ranks): _keywords(backend, options) for ranks in given["group_ranks"]}
        with _passed_to_torch(backend, waiting):
            original(self, *args, **kwargs)
        if waiting:
            raise CompatError(
                f"{VARIABLE} did not reach group {name!r}, since vLLM made it without new_group. "
                "Unset VLLM_DISTRIBUTED_USE_SPLIT_GROUP, or give that group no options."
            )
        _logger.info("vllm-compat: group %s has the options %s", name, options)

    return __init__
