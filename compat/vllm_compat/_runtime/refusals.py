"""Targets on which an assignment succeeds and does nothing, or less than it seems to."""

from __future__ import annotations

import enum
import inspect
import re
import sys
from collections.abc import Iterator
from types import MemberDescriptorType
from typing import Any

from vllm_compat._declare.target import Target
from vllm_compat._resolve import causes
from vllm_compat._resolve.torch_ops import registers_op
from vllm_compat._runtime import aliases
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.owners import author, module_text

_OP_TYPES = {"CustomOpDef", "OpOverload", "OpOverloadPacket"}
_CAPABILITY = re.compile(r"(supports|is|has|requires)_\w+|default_\w*pooling_type|attn_type")


def _is_op(value: Any) -> bool:
    if is_function(value) and "torch" in sys.modules:
        return registers_op(module_text(author(value)), value.__name__)
    return type(value).__name__ in _OP_TYPES


def _has_fields(cls: type) -> bool:
    tables = ("__dataclass_fields__", "__pydantic_fields__", "__struct_fields__")
    return any(hasattr(cls, table) for table in tables) or bool(_tuple_fields(cls))


def _tuple_fields(cls: type) -> tuple[str, ...]:
    return getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()


def _is_field(cls: type, name: str) -> bool:
    for table in ("__dataclass_fields__", "__pydantic_fields__"):
        field = inspect.getattr_static(cls, table, {}).get(name)
        if field is not None and "CLASSVAR" not in repr(getattr(field, "_field_type", "")):
            return True
    return name in getattr(cls, "__struct_fields__", ())


def _cause_in_class(cls: type, name: str, value: Any, adding: bool) -> str | None:
    decorators = inspect.getattr_static(cls, "__pydantic_decorators__", None)
    kinds = getattr(decorators, "__dataclass_fields__", ())
    if any(name in getattr(decorators, kind) for kind in kinds):
        return causes.VALIDATOR
    if _is_field(cls, name):
        return causes.FIELD
    if name in _tuple_fields(cls):
        return causes.TUPLE_FIELD
    if adding and name == "__post_init__" and _has_fields(cls):
        return causes.POST_INIT
    if isinstance(cls, enum.EnumMeta) and name in cls.__members__:
        return causes.ENUM_MEMBER
    if type(value) is MemberDescriptorType:
        return causes.SLOT
    if name == "__slots__" or (name in causes.LAYOUT_NAMES and _has_fields(cls)):
        return causes.LAYOUT
    return causes.OBJECT_NEW if value is object.__new__ else None


def refuse_target(owner: Any, name: str, value: Any, adding: bool) -> None:
    if is_a(owner, type):
        if cause := _cause_in_class(owner, name, value, adding):
            raise Refusal(cause)
    elif is_a(owner, enum.Enum) and name.strip("_") in ("name", "value"):
        raise Refusal(causes.ENUM_MEMBER)
    elif _is_op(value):
        raise Refusal(causes.TORCH_OP)


def refuse_addition(owner: Any, name: str, value: Any) -> None:
    """In a class body this value would have become a field or a member. Now it would not."""
    if not is_a(owner, type) or causes.is_code(value):
        return
    if isinstance(owner, enum.EnumMeta) and not name.startswith("_"):
        raise Refusal(causes.ENUM_MEMBER)
    if _has_fields(owner) and causes.looks_like_a_field(name):
        raise Refusal(causes.NEW_FIELD)


def _is_kernel(value: object) -> bool:
    return any(kind.__name__ == "KernelInterface" for kind in type(value).__mro__)


def refuse_value(new: Any, old: Any) -> None:
    if _is_kernel(old) and not hasattr(type(new), "__getitem__"):
        raise Refusal(causes.KERNEL)
    if is_a(old, type) and not is_a(new, type):
        raise Refusal(causes.NOT_A_CLASS)


def _mentions(annotation: Any, cls: type) -> bool:
    arguments = getattr(annotation, "__args__", ())
    return annotation is cls or (
        is_a(arguments, tuple) and any(_mentions(argument, cls) for argument in arguments)
    )


def _class_holders(old: type, new: object) -> Iterator[str]:
    subclasses: list[type] = type.__subclasses__(old)
    for subclass in subclasses:
        if subclass not in getattr(new, "__mro__", ()):
            yield f"the subclass {subclass.__module__}.{subclass.__qualname__}"
    if "pydantic" not in sys.modules:
        return
    classes = {id(v): v for s in aliases.namespaces() for v in list(s.values()) if is_a(v, type)}
    for model in classes.values():
        for name, field in vars(model).get("__pydantic_fields__", {}).items():
            if _mentions(field.annotation, old):
                yield f"the pydantic field {model.__module__}.{model.__qualname__}.{name}"


def _is_running(function: Any) -> bool:
    code = inspect.unwrap(function).__code__
    frame: Any = sys._getframe()
    while frame is not None and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


def _has_compiled() -> bool:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return bool(counters.get("stats", {}).get("unique_graphs"))


def changes_capability(target: Target) -> bool:
    in_model = target.module.startswith("vllm.model_executor.models.") and len(target.path) > 1
    return in_model and bool(_CAPABILITY.fullmatch(target.name))


def cautions(target: Target, old: Any, new: Any, *, late: bool) -> Iterator[str]:
    """Warnings about a change that is in place. `late`: the module was in use before."""
    inner = AttributeParts.of(old).inner
    if is_a(old, type) and (held := list(_class_holders(old, new))):
        yield f"{', '.join(held)} still use(s) the old {target}. Patch its methods instead"
    if is_a(old, type) and f"super({old.__name__}," in module_text(old.__module__):
        yield f"{target} names itself in super(), which recurses after a swap. Patch its methods"
    if late and is_function(inner) and is_function(inspect.unwrap(inner)) and _is_running(inner):
        yield f"{target} is running, and that call is unpatched. Import vllm_compat.auto earlier"
    if late and _has_compiled():
        yield f"graphs compiled before now may keep the old {target}. Patch before models load"
    if late and _is_kernel(old) and getattr(old, "hash", None):
        yield f"the kernel {target} was launched before, and its callers keep their cache keys"
    if changes_capability(target):
        yield (
            f"vLLM caches what it learns about a model, so {target} may be read stale. "
            "Delete the modelinfos folder in VLLM_CACHE_ROOT whenever this patch is toggled"
        )
