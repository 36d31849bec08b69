"""Going beneath wrapt's function wrappers, which is how tracers such as ddtrace instrument vLLM.

Such a wrapper calls whatever its ``__wrapped__`` holds, and is removed by putting that back. So a
patch that goes there runs inside the tracer, and either can be undone without the other.
"""

from __future__ import annotations

import contextlib
import dis
import functools
import sys
from types import CodeType, FunctionType
from typing import Any


def kinds() -> tuple[type, ...]:
    """wrapt's two classes of function wrapper, or none while nobody has imported it."""
    names = getattr(sys.modules.get("wrapt"), "__dict__", {})
    return tuple(names[n] for n in ("FunctionWrapper", "BoundFunctionWrapper") if n in names)


@functools.cache
def _uses_first_parameter(code: CodeType) -> bool:
    name = code.co_varnames[0] if code.co_varnames else None
    for step in dis.get_instructions(code):
        # From Python 3.13 one instruction may load two names.
        if name == step.argval or (type(step.argval) is tuple and name in step.argval):
            return True
    return name in code.co_cellvars


def is_tracer(value: Any) -> bool:
    """A wrapper that never touches what it wraps is a replacement, and so a rival."""
    if not issubclass(type(value), kinds()):
        return False
    wrapper = value._self_wrapper
    return type(wrapper) is not FunctionType or _uses_first_parameter(wrapper.__code__)


def beneath(value: Any) -> Any:
    while is_tracer(value):
        # Taking one of two tracers off a method leaves the other bound. Its parent has the truth.
        parent = value._self_parent
        value = (value if parent is None else parent).__wrapped__
    return value


def put_beneath(tracer: Any, value: object) -> None:
    parent = tracer._self_parent
    if parent is not None:
        put_beneath(parent, value)
    with contextlib.suppress(AttributeError):
        # On a method that was inherited, wrapt 2 would delete the attribute, patch and all.
        tracer.__self_dict__.pop("__wrapt_wrap_object_created_slot__", None)
    if is_tracer(tracer.__wrapped__):
        put_beneath(tracer.__wrapped__, value)
    else:
        tracer.__wrapped__ = value


def assign(space: dict[str, Any], name: str, value: object) -> None:
    """``space[name] = value``, but inside any tracer that is there."""
    if is_tracer(space.get(name)):
        put_beneath(space[name], value)
    else:
        space[name] = value
