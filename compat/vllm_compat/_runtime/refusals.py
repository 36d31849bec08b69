"""Targets on which an assignment succeeds and does nothing, or less than it seems to."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Iterator
from typing import Any

from vllm_compat._declare.target import Target
from vllm_compat._runtime import aliases
from vllm_compat._runtime.building import AttributeParts, Refusal, is_a, is_function
from vllm_compat._runtime.owners import author, module_text

_OP_REGISTRARS = {"direct_register_custom_op", "impl", "register_kernel", "custom_op"}
_OP_TYPES = {"CustomOpDef", "OpOverload", "OpOverloadPacket"}
_CAPABILITY = re.compile(r"(supports|is|has|requires)_\w+|default_\w*pooling_type|attn_type")


def _registered_as_op(function: Any) -> bool:
    """Whether the function's own module hands it to torch's dispatcher."""
    name = function.__name__
    text = module_text(author(function))
    # Parsing a module costs tens of milliseconds, so the text has to give cause first.
    after = (rest for word in _OP_REGISTRARS for rest in text.split(f"{word}(")[1:])
    if not any(name in re.findall(r"\w+", rest[:1000].partition("\n\n")[0]) for rest in after):
        return False

    def registers(node: ast.AST) -> bool:
        callee = getattr(node, "func", None)
        return getattr(callee, "attr", getattr(callee, "id", None)) in _OP_REGISTRARS

    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Call) and registers(node):
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            if any(isinstance(value, ast.Name) and value.id == name for value in values):
                return True
        is_it = isinstance(node, ast.FunctionDef) and node.name == name
        if is_it and any(map(registers, getattr(node, "decorator_list", ()))):
            return True
    return False


def refuse_target(owner: Any, name: str, value: Any, adding: bool) -> None:
    if not isinstance(owner, type):
        is_op = type(value).__name__ in _OP_TYPES
        if is_op or ("torch" in sys.modules and is_function(value) and _registered_as_op(value)):
            raise Refusal(
                "it is registered as a torch op, and the dispatcher keeps calling what it was "
                "given. Patch a function that it calls, or the caller of the op"
            )
        return
    decorators = inspect.getattr_static(owner, "__pydantic_decorators__", None)
    kinds = getattr(decorators, "__dataclass_fields__", ())
    if any(name in getattr(decorators, kind) for kind in kinds):
        raise Refusal(
            "it is a pydantic validator or serializer, which pydantic has already compiled. "
            "Patch a function that it calls, or __post_init__"
        )
    for table in ("__dataclass_fields__", "__pydantic_fields__"):
        field = inspect.getattr_static(owner, table, {}).get(name)
        if field is not None and "CLASSVAR" not in repr(getattr(field, "_field_type", "")):
            raise Refusal(
                "it is a field, whose default is already part of the constructor. "
                "Wrap __post_init__ or __init__ instead"
            )
    if issubclass(owner, tuple) and name in getattr(owner, "_fields", ()):
        raise Refusal("it is a field of a named tuple. Patch the code that builds the tuple")
    if adding and name == "__post_init__" and hasattr(owner, "__dataclass_fields__"):
        raise Refusal("the generated constructor would never call it. Wrap __init__ instead")


def _is_kernel(value: object) -> bool:
    return any(kind.__name__ == "KernelInterface" for kind in type(value).__mro__)


def refuse_value(new: Any, old: Any) -> None:
    if _is_kernel(old) and not hasattr(type(new), "__getitem__"):
        raise Refusal(
            "it is a Triton kernel, launched as kernel[grid](...), and the new value cannot be. "
            "Give another kernel, patch the function that launches it, or from vLLM 0.31 use "
            "vllm.triton_utils.dispatcher.register_kernels"
        )
    if is_a(old, type) and not is_a(new, type):
        raise Refusal("it is a class and the new value is not. Patch its __init__ instead")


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
