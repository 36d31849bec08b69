"""What the runtime will refuse, told from source. `_runtime.refusals` sees it on live objects."""

from __future__ import annotations

import ast
from collections.abc import Collection
from typing import Literal

from vllm_compat._declare.target import Target
from vllm_compat._resolve import causes
from vllm_compat._resolve.classes import OBJECT
from vllm_compat._resolve.codebase import Codebase
from vllm_compat._resolve.copies import import_time_uses, refusal_for
from vllm_compat._resolve.fields import foreign_bases, has_field, has_fields
from vllm_compat._resolve.lookup import Definition
from vllm_compat._resolve.scopes import DefNode, dotted, last_name
from vllm_compat._resolve.source_readers import source_reader
from vllm_compat._resolve.torch_ops import registers_op

#: What a patch puts in place. A `method` is a static or a class method.
NewValue = Literal["function", "method", "property", "class", "data", "unknown"]

_PYDANTIC_HOOKS = {
    *("field_validator", "model_validator", "validator", "root_validator"),
    *("field_serializer", "model_serializer", "computed_field"),
}
_ENUMS = {"Enum", "IntEnum", "StrEnum", "Flag", "IntFlag"}
_WITHOUT_NEW = {"ABC", "Generic", "Protocol", "Module"}
_PROPERTIES = {"property", "cached_property"}


def _decorators(definition: Definition) -> set[str]:
    return set(map(last_name, getattr(definition.node, "decorator_list", ())))


def _class_at(code: Codebase, target: Target) -> Definition | None:
    found = code.resolve(target).definitions
    return found[0] if len(found) == 1 and isinstance(found[0].node, ast.ClassDef) else None


def _is_enum_member(code: Codebase, target: Target) -> bool:
    cls = _class_at(code, target.owner)
    if cls is None or target.name.startswith("_") or foreign_bases(code, cls).isdisjoint(_ENUMS):
        return False
    nodes = [definition.node for definition in code.resolve(target).definitions]
    return any(isinstance(node, ast.Assign | ast.AnnAssign) for node in nodes)


def _is_slot(definition: Definition) -> bool:
    node = definition.node
    targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
    return any(last_name(target) == "__slots__" for target in targets)


def _in_class(code: Codebase, cls: Definition, target: Target) -> str | None:
    name, found = target.name, code.resolve(target)
    bases = foreign_bases(code, cls)
    if any(_decorators(definition) & _PYDANTIC_HOOKS for definition in found.definitions):
        return causes.VALIDATOR
    if has_field(code, cls, name):
        return causes.TUPLE_FIELD if "NamedTuple" in bases else causes.FIELD
    if name == "__post_init__" and not found.is_defined and has_fields(code, cls):
        return causes.POST_INIT
    if _is_enum_member(code, target):
        return causes.ENUM_MEMBER
    if name == "__slots__" or (name in causes.LAYOUT_NAMES and has_fields(code, cls)):
        return causes.LAYOUT
    if any(map(_is_slot, found.definitions)):
        return causes.SLOT
    is_from_object = any(d.target.owner == OBJECT.target for d in found.definitions)
    return (
        causes.OBJECT_NEW
        if name == "__new__" and is_from_object and bases <= _WITHOUT_NEW
        else None
    )


def _is_computed(code: Codebase, target: Target) -> bool:
    """Whether a module's ``__getattr__`` makes it, rather than fetching it from elsewhere."""
    module, found = code.module(target.module), code.resolve(target)
    scope = module.scope if module else None
    if scope is None or not scope.get("__getattr__") or scope.get(target.name):
        return False
    return found.is_defined and all(d.target == target for d in found.definitions)


def _in_module(code: Codebase, target: Target) -> str | None:
    if _is_computed(code, target):
        return causes.COMPUTED
    for definition in code.resolve(target).definitions:
        module = definition.module if isinstance(definition.node, DefNode) else None
        if module and registers_op(module.text, definition.target.name):
            return causes.TORCH_OP
    return None


def _of_target(code: Codebase, target: Target) -> str | None:
    if len(target.path) == 1:
        return _in_module(code, target)
    if cls := _class_at(code, target.owner):
        return _in_class(code, cls, target)
    is_part_of_member = target.name.strip("_") in ("name", "value") and len(target.path) > 2
    return causes.ENUM_MEMBER if is_part_of_member and _is_enum_member(code, target.owner) else None


def _of_addition(code: Codebase, target: Target, new: NewValue) -> str | None:
    cls = _class_at(code, target.owner)
    if cls is None or new != "data":
        return None
    if foreign_bases(code, cls) & _ENUMS and not target.name.startswith("_"):
        return causes.ENUM_MEMBER
    is_field = has_fields(code, cls) and causes.looks_like_a_field(target.name)
    return causes.NEW_FIELD if is_field else None


def _is_kernel(definition: Definition) -> bool:
    for decorator in getattr(definition.node, "decorator_list", ()):
        callee = decorator.func if isinstance(decorator, ast.Call) else decorator
        if dotted(callee) == ["triton", "jit"]:
            return True
    return False


def _of_value(old: Definition, new: NewValue) -> str | None:
    if new == "unknown":
        return None
    if new in ("method", "property") and len(old.target.path) == 1:
        return causes.ONLY_IN_A_CLASS
    if isinstance(old.node, ast.ClassDef):
        return None if new == "class" else causes.NOT_A_CLASS
    if not isinstance(old.node, DefNode):
        return None
    if _is_kernel(old):
        return causes.KERNEL if new == "function" else None
    if new == "data":
        return causes.NOT_A_FUNCTION
    is_property = bool(_decorators(old) & _PROPERTIES)
    return causes.PROPERTY if new == ("method" if is_property else "property") else None


def foreseen_refusal(
    code: Codebase, target: Target, action: str, new: NewValue, mended: Collection[Target]
) -> str | None:
    """Why the runtime will refuse a change. `mended` are the other targets of the same patch."""
    if action == "add" and code.resolve(target).is_defined:
        return None  # Either it collides, or it fills in an abstract method.
    if cause := _of_target(code, target):
        return cause
    if action == "add":
        return _of_addition(code, target, new)
    if action == "wrap" and (place := source_reader(code, target)):
        return causes.source_is_read(place)
    if cause := refusal_for(import_time_uses(code, target, mended)):
        return cause
    definitions = code.resolve(target).definitions
    return _of_value(definitions[0], new) if definitions else None
