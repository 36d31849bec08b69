"""Backend options for each named group, handed to torch while vLLM's own constructor runs."""

from __future__ import annotations

import difflib
import inspect
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from importlib import import_module
from typing import Any

from vllm_compat import CompatError
from vllm_compat_patches._vendors import runs_vllm_ascend
from vllm_compat_patches.distributed import hccl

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
    elif name in hccl.KEYS:
        wanted = hccl.fault_of(name, value) or ""
        valid = not wanted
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


def _options_of(group: str) -> Options:
    table = parse(setting())
    defaults = dict(table.get("*", {}))
    if "mc2" in group:  # Its operators lay the buffer out by HCCL_BUFFSIZE, whatever its real size.
        defaults.pop("hccl_buffer_size", None)
    return {**defaults, **table.get(group, {})}


def _hccl_options(options: Options, given: Any) -> Any:
    for name in sorted(options.keys() - hccl.KEYS):
        if name == "is_high_priority_stream":
            raise _refusal(f"torch_npu resets {name!r} when it makes a group, so leave it out")
        similar = difflib.get_close_matches(name, hccl.KEYS, n=1)
        known = f"did you mean {similar[0]}?" if similar else f"it has {', '.join(hccl.KEYS)}"
        raise _refusal(f"the backend hccl has no option {name!r} ({known})")
    return hccl.with_config(given, options)


def _backend_options(backend: str, options: Options, given: Any = None) -> Any:
    """The backend's Options object. torch writes to it, so each group needs its own."""
    if "hccl" in backend:
        return _hccl_options(options, given)
    if "nccl" not in backend:  # torch drops gloo's options without a word.
        raise _refusal(f"the backend {backend} takes only 'timeout', not {sorted(options)}")
    result = given or import_module("torch.distributed").ProcessGroupNCCL.Options()
    for name, value in options.items():
        holder = next((part for part in (result, result.config) if hasattr(part, name)), None)
        if holder is None:
            raise _refusal(f"the backend {backend} has no option {name!r}")
        try:
            setattr(holder, name, value)
        except (AttributeError, TypeError):
            raise _refusal(f"the backend {backend} does not take {value!r} for {name!r}") from None
    return result


def _add_to(keywords: dict[str, Any], backend: str, options: Options) -> None:
    """Put the options among the arguments of new_group."""
    if "timeout" in options:
        keywords["timeout"] = timedelta(seconds=options["timeout"])
    if others := {name: value for name, value in options.items() if name != "timeout"}:
        keywords["pg_options"] = _backend_options(backend, others, keywords.get("pg_options"))


@contextmanager
def _passed_to_torch(name: str, backend: str, groups: Sequence[Sequence[int]]) -> Iterator[None]:
    """Give the first new_group for each list of ranks the options of the group `name`.

    The first is the device group. Its twin for the CPU follows, and may have the same backend.
    torch is changed only for this moment, since torch_npu may want to wrap new_group for good.
    """
    options = _options_of(name)
    if not options:
        yield
        return
    dist: Any = import_module("torch.distributed")
    original = dist.new_group
    waiting = {tuple(ranks) for ranks in groups}

    def new_group(ranks: Any = None, *args: Any, **kwargs: Any) -> Any:
        if str(kwargs.get("backend")) == backend and tuple(ranks or ()) in waiting:
            waiting.remove(tuple(ranks))
            _add_to(kwargs, backend, options)
        return original(ranks, *args, **kwargs)

    dist.new_group = new_group
    try:
        yield
    finally:
        if dist.new_group is new_group:
            dist.new_group = original
    # vllm-ascend reuses an earlier group of the same name and ranks, which has the options already.
    if waiting and not runs_vllm_ascend():
        raise CompatError(
            f"{VARIABLE} did not reach group {name!r}, since vLLM made it without new_group. "
            "Unset VLLM_DISTRIBUTED_USE_SPLIT_GROUP, or give that group no options."
        )
    _logger.info("vllm-compat: group %s has the options %s", name, options)


def with_options(original: Function) -> Function:
    parse(setting())  # A mistake stops the start, long before the first group is made.
    signature = inspect.signature(original)

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        given = signature.bind(self, *args, **kwargs).arguments
        name = given.get("group_name") or "anonymous"
        with _passed_to_torch(name, str(given["torch_distributed_backend"]), given["group_ranks"]):
            original(self, *args, **kwargs)

    return __init__


def also_after_sleep(original: Function) -> Function:
    """vllm-ascend's sleep mode destroys the device groups, and makes them anew on waking."""

    def restore_hccl(self: Any) -> Any:
        with _passed_to_torch(self.group_name, self.backend, self.group_ranks):
            return original(self)

    return restore_hccl
