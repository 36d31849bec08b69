"""Telling upstream's own objects from those that another package has put in their place."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from vllm_compat._runtime.building import RENAMED, AttributeParts, is_a, is_function, is_ours

# Libraries whose decorators and classes upstream uses, often through helpers of its own.
_LIBRARIES = {"numpy", "pydantic", "torch", "transformers", "triton", "typing_extensions"}
# A def, with every following line that is blank, indented further or closes its parameters.
_FUNCTION = re.compile(r"^( *)(?:async )?def .*\n(?:(?:\1[ )].*)?\n)*", re.MULTILINE)


def root_of(module: str) -> str:
    return module.partition(".")[0]


def _globals(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})


def module_text(name: str) -> str:
    file = str(_globals(name).get("__file__"))
    try:
        return Path(file).read_text("utf-8-sig", "replace") if file.endswith(".py") else ""
    except OSError:
        return ""


def author(value: Any) -> str:
    """The module whose code this is. ``__module__`` cannot say: functools.wraps copies it."""
    if is_function(value):
        name = value.__globals__.get("__name__", "")
        generated = value.__code__.co_filename.startswith("<") and name not in sys.modules
        return "builtins" if generated else str(name)
    cls = value if is_a(value, type) else type(value)
    return str(RENAMED[cls][0] if RENAMED and cls in RENAMED else cls.__module__)


def _layers(value: Any) -> Iterator[Any]:
    """The object and those it forwards to, outermost first."""
    for _ in range(20):
        value = AttributeParts.of(value).inner
        if is_ours(value):
            return
        if root_of(type(value).__module__) in ("wrapt", "_wrappers"):
            yield getattr(value, "_self_wrapper", None)
            value = value.__wrapped__
            continue
        yield value
        if is_a(value, type):
            return
        for link in ("func", "__func__", "__wrapped__"):  # partials and vLLM's KernelOverride too
            if inspect.getattr_static(value, link, None) is not None:
                value = getattr(value, link, None)
                break
        else:
            return


def _upstream_uses(library: str, modules: set[str]) -> bool:
    """Whether these modules import the library when they load, or their helpers do at all."""
    statement = rf"(from|import)\s+([\w.]+, *)*{re.escape(library)}\b"
    for name in modules:
        outside_functions = _FUNCTION.sub("", module_text(name))
        if re.search(rf"^\s*{statement}", outside_functions, re.MULTILINE):
            return True
    used = (value for name in modules for value in list(_globals(name).values()))
    helpers = {value.__name__ if is_a(value, ModuleType) else author(value) for value in used}
    roots = set(map(root_of, modules))
    texts = (module_text(name) for name in helpers - modules if root_of(name) in roots)
    return any(re.search(rf"^\s*{statement}", text, re.MULTILINE) for text in texts)


def foreign_owner(value: Any, *homes: str) -> str | None:
    """The module that put `value` in place, unless that was one of upstream's `homes`."""
    authors = [author(layer) for layer in _layers(value)]
    roots = set(map(root_of, homes))
    native = roots | _LIBRARIES | {"builtins", "vllm_compat"}
    for module in authors:
        root = root_of(module)
        if module == "unittest.mock":
            return module
        if root in native or (root in sys.stdlib_module_names and root != "__main__"):
            continue
        if not _upstream_uses(root, {*homes, *(a for a in authors if root_of(a) in roots)}):
            return module
    return None
